//! Samples, and assertions on what an import gave.

use std::fs;
use std::path::{Path, PathBuf};

use kubeha_lb::import::{self, Imported, Options, Refusal, Warning};
use serde_json::Value;

pub fn sample_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/import/samples")
        .join(name)
}

pub fn sample(name: &str) -> String {
    fs::read_to_string(sample_path(name)).unwrap()
}

/// The options that `--node` gives for each of `nodes`.
pub fn with_nodes(nodes: &[&str]) -> Options {
    let nodes = nodes.iter().map(|node| node.parse().unwrap()).collect();
    Options {
        nodes,
        ..Options::default()
    }
}

pub fn with_variable(name: &str, value: &str) -> Options {
    let variables = [(name.to_owned(), value.to_owned())].into();
    Options {
        variables,
        ..Options::default()
    }
}

/// Writes all `files` into a new folder, and imports the first `named` of them.
pub fn import_folder(
    files: &[(&str, impl AsRef<[u8]>)],
    named: usize,
    options: &Options,
) -> Result<Imported, Refusal> {
    let folder = tempfile::tempdir().unwrap();
    let mut paths = Vec::new();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        paths.push(path);
    }
    import::import_files(&paths[..named], options)
}

#[track_caller]
pub fn import_all(files: &[(&str, impl AsRef<[u8]>)], options: &Options) -> Imported {
    import_folder(files, files.len(), options).unwrap()
}

/// A refusal at this line, with all these words in its cause or its fix.
#[track_caller]
pub fn assert_refused_at(result: Result<Imported, Refusal>, line: usize, words: &[&str]) {
    let error = result.unwrap_err().error;
    let text = error.to_string();
    let has_words = words.iter().all(|word| text.contains(word));
    assert!(
        error.line == Some(line) && has_words,
        "no {words:?} at line {line}: {text}"
    );
}

pub trait Checked {
    /// The config has each setting of this YAML. Lists must match in length.
    fn has(&self, yaml: &str) -> &Self;
    /// One warning, at this line, has all these words in its cause or its fix.
    fn warns(&self, line: usize, words: &[&str]) -> &Self;
    fn never_mentions(&self, word: &str) -> &Self;
    /// The warnings that break the migration are those whose causes have these words, in order.
    fn dangers(&self, words: &[&str]) -> &Self;
}

impl Checked for Imported {
    #[track_caller]
    fn has(&self, yaml: &str) -> &Self {
        let expected: Value = serde_saphyr::from_str(yaml).unwrap();
        let actual = serde_json::to_value(&self.config).unwrap();
        let config = self.config.to_yaml();
        assert!(
            contains(&actual, &expected),
            "expected {yaml}\nin:\n{config}"
        );
        self
    }

    #[track_caller]
    fn warns(&self, line: usize, words: &[&str]) -> &Self {
        let matches = |warning: &Warning| {
            let text = format!("{} {}", warning.cause, warning.fix);
            warning.line.unwrap_or(0) == line && words.iter().all(|word| text.contains(word))
        };
        let all = &self.warnings;
        assert!(
            all.iter().any(matches),
            "no {words:?} at line {line} in {all:#?}"
        );
        self
    }

    #[track_caller]
    fn never_mentions(&self, word: &str) -> &Self {
        let mentions = |each: &&Warning| each.cause.contains(word) || each.fix.contains(word);
        assert_eq!(self.warnings.iter().find(mentions), None);
        self
    }

    #[track_caller]
    fn dangers(&self, words: &[&str]) -> &Self {
        let all = &self.warnings;
        let count = all.iter().filter(|each| each.breaks_migration).count();
        let fits =
            |(each, word): (&Warning, &&str)| each.breaks_migration && each.cause.contains(word);
        assert!(
            count == words.len() && all.iter().zip(words).all(fits),
            "not {words:?}: {all:#?}"
        );
        self
    }
}

fn contains(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .all(|(key, value)| actual.get(key).is_some_and(|has| contains(has, value))),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(a, e)| contains(a, e))
        }
        _ => actual == expected,
    }
}
