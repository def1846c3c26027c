//! Commands as the docs give them.

/// The first shell block after `heading`.
pub fn commands<'a>(page: &'a str, heading: &str) -> &'a str {
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
    let (_, block) = section.split_once("```sh\n").unwrap();
    block.split_once("```").unwrap().0
}
