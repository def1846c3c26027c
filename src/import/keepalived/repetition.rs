//! `~SEQ(…)` and `~LST(…)`, which repeat the rest of their line with other parameters each time.

type Bindings = Vec<(String, String)>;

pub struct Repetition<'a> {
    /// Lazy, since a file can ask for any number of them.
    pub rounds: Box<dyn Iterator<Item = Bindings> + 'a>,
    pub body: &'a str,
}

/// `None` also while its numbers are still parameters.
pub fn parse(text: &str) -> Option<Repetition<'_>> {
    let (keyword, rest) = text.strip_prefix('~')?.split_once('(')?;
    let (arguments, body) = rest.split_once(')')?;
    let rounds = match keyword {
        "SEQ" | "SEQx" => sequence(arguments, keyword == "SEQx")?,
        "LST" => list(arguments)?,
        _ => return None,
    };
    Some(Repetition { rounds, body })
}

fn sequence(arguments: &str, hexadecimal: bool) -> Option<Box<dyn Iterator<Item = Bindings> + '_>> {
    let mut arguments = arguments.split(',').map(str::trim);
    let name = arguments.next()?;
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => i32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    };
    let numbers: Vec<i32> = arguments.map(number).collect::<Option<_>>()?;
    let toward = |start: i32, end: i32| if end < start { -1 } else { 1 };
    let (start, step, end) = match numbers[..] {
        [end] => (toward(0, end), toward(0, end), end),
        [start, end] => (start, toward(start, end), end),
        [start, step, end] if step != 0 => (start, step, end),
        _ => return None,
    };
    let values = std::iter::successors(Some(start), move |value| value.checked_add(step));
    let values = values.take_while(move |value| *value == end || (*value < end) == (step > 0));
    Some(Box::new(values.map(move |value| {
        let value = match hexadecimal {
            true => format!("{value:x}"),
            false => value.to_string(),
        };
        vec![(name.to_owned(), value)]
    })))
}

/// Either `name, a, b` or `{name, other}, {a, 1}, {b, 2}`.
fn list(arguments: &str) -> Option<Box<dyn Iterator<Item = Bindings> + '_>> {
    let mut groups: Box<dyn Iterator<Item = &str>> = match arguments.trim().starts_with('{') {
        true => Box::new(
            arguments
                .split('{')
                .filter_map(|g| Some(g.split_once('}')?.0)),
        ),
        false => Box::new(arguments.split(',')),
    };
    let names = groups.next()?;
    Some(Box::new(groups.map(move |values| {
        let values = values.split(',').chain(std::iter::repeat(""));
        let pairs = names.split(',').zip(values);
        pairs
            .map(|(n, v)| (n.trim().into(), v.trim().into()))
            .collect()
    })))
}
