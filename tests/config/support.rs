use std::process::{Command, Output};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_kubeha-lb");
/// Two lines, so what a test appends starts on line 3.
pub const BASE: &str = "apiVersion: kubeha-lb/v1\nnodes: [{name: cp1, address: 192.0.2.11}]\n";

pub struct Checked {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Checked {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Checked {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr))
    }
}

pub fn check(file: impl AsRef<[u8]>) -> Checked {
    check_with(Command::new(BINARY), file)
}

/// Runs `check --output json` on `config.yaml`, with `command` ending in the binary.
pub fn check_with(mut command: Command, file: impl AsRef<[u8]>) -> Checked {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("config.yaml"), file).unwrap();
    command.args(["check", "--output", "json", "--config", "config.yaml"]);
    command.current_dir(&directory).output().unwrap().into()
}

#[track_caller]
pub fn settings(file: impl AsRef<[u8]>) -> Value {
    let checked = check(file);
    assert_eq!(checked.code, Some(0), "{}", checked.stderr);
    checked.json()
}

pub fn sample(name: &str) -> String {
    let path = format!("{}/tests/config/samples/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}

/// Each setting's path, as in `nodes[].name`, and its schema.
pub fn schema_keys() -> Vec<(String, Value)> {
    fn collect(path: &str, schema: &Value, keys: &mut Vec<(String, Value)>) {
        let schema = schema["anyOf"].get(0).unwrap_or(schema);
        let (prefix, section) = match schema["items"].get("properties") {
            Some(_) => (format!("{path}[]."), &schema["items"]),
            None if path.is_empty() => (String::new(), schema),
            None => (format!("{path}."), schema),
        };
        if schema.get("properties").is_none() {
            keys.push((path.to_owned(), schema.clone()));
        }
        for (key, schema) in section["properties"].as_object().into_iter().flatten() {
            collect(&format!("{prefix}{key}"), schema, keys);
        }
    }
    let mut keys = Vec::new();
    collect("", &kubeha_lb::config::json_schema(), &mut keys);
    keys
}

/// The values at a path of `schema_keys`.
pub fn values_at<'a>(root: &'a Value, path: &str) -> Vec<&'a Value> {
    path.split('.').fold(vec![root], |values, step| {
        let values = values.into_iter();
        match step.strip_suffix("[]") {
            Some(list) => values
                .filter_map(|it| it[list].as_array())
                .flatten()
                .collect(),
            None => values.filter_map(|it| it.get(step)).collect(),
        }
    })
}
