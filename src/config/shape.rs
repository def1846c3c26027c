//! Fits parsed YAML to the JSON Schema: known keys, lists where lists belong, numbers in range.
//!
//! The schema decides each scalar's type, not YAML, so `"8443"` is a port and `0123` a password.

use serde_json::{Map, Value as Json};

use super::{Config, Problem};
use crate::yaml::{Entry, Node, Value};

pub fn json_schema() -> Json {
    let mut settings = schemars::generate::SchemaSettings::draft07();
    settings.inline_subschemas = true;
    let mut schema = settings.into_generator().into_root_schema_for::<Config>();
    schema.insert("title".into(), "kubeha-lb config".into());
    schema.to_value()
}

pub(super) fn fit(root: &Node) -> Result<Json, Vec<Problem>> {
    let mut fitter = Fitter::default();
    let json = fitter.value(root, &json_schema(), "the config");
    if fitter.problems.is_empty() {
        Ok(json)
    } else {
        Err(fitter.problems)
    }
}

#[derive(Default)]
struct Fitter {
    problems: Vec<Problem>,
}

impl Fitter {
    fn value(&mut self, node: &Node, schema: &Json, name: &str) -> Json {
        let schema = without_null(schema);
        match &node.value {
            Value::Map(entries) if allows(schema, "object") => {
                self.map(node, entries, schema, name)
            }
            Value::List(items) if allows(schema, "array") => self.list(node, items, schema, name),
            Value::Text(_) if allows(schema, "array") && allows(schema, "string") => {
                self.list(node, std::slice::from_ref(node), schema, name)
            }
            Value::Text(text) if allows(schema, "integer") => self.number(node, text, schema, name),
            Value::Text(text) if allows(schema, "boolean") => self.boolean(node, text, name),
            Value::Text(text) if allows(schema, "string") => self.text(node, text, schema, name),
            _ => {
                let (wanted, fix) = if allows(schema, "object") {
                    (
                        "a set of keys",
                        "write `key: value` lines, with a space after each colon",
                    )
                } else if allows(schema, "array") {
                    (
                        "a list",
                        "write [a, b], or start each item's line with `- `",
                    )
                } else {
                    (
                        "a single value",
                        "put it in quotes if it has brackets, braces or `: `",
                    )
                };
                self.refuse(node, format!("{name} must be {wanted}"), fix)
            }
        }
    }

    fn map(&mut self, node: &Node, entries: &[Entry], schema: &Json, name: &str) -> Json {
        let mut object = Map::new();
        let mut misspelt = false;
        for entry in entries {
            let known = schema["properties"].get(&entry.key);
            let free = schema
                .get("additionalProperties")
                .filter(|rule| rule.is_object());
            match known.or(free) {
                None => {
                    misspelt = true;
                    self.problems.push(unknown_key(entry, schema));
                }
                // A section whose every line is commented out.
                Some(_) if entry.node.value == Value::Null && known.is_some() => {}
                Some(rule) => {
                    let value = self.value(&entry.node, rule, &format!("`{}`", entry.key));
                    object.insert(entry.key.clone(), value);
                }
            }
        }
        for key in strings(&schema["required"]) {
            if !object.contains_key(key) && !misspelt {
                let example = strings(&schema["properties"][key]["enum"]).next();
                let fix = format!("add `{key}: {}`", example.unwrap_or("…"));
                self.refuse(node, format!("{name} has no `{key}`"), fix);
            }
        }
        object.into()
    }

    fn list(&mut self, node: &Node, items: &[Node], schema: &Json, name: &str) -> Json {
        if let Some(most) = schema["maxItems"]
            .as_u64()
            .filter(|most| items.len() as u64 > *most)
        {
            let cause = format!("{name} has {} items", items.len());
            return self.refuse(node, cause, format!("list at most {most}"));
        }
        let name = format!("an item of {name}");
        items
            .iter()
            .map(|item| self.value(item, &schema["items"], &name))
            .collect()
    }

    fn number(&mut self, node: &Node, text: &str, schema: &Json, name: &str) -> Json {
        let least = schema["minimum"].as_u64().unwrap_or(0);
        let most = schema["maximum"].as_u64().unwrap_or(u32::MAX.into());
        match text.trim().replace('_', "").parse::<u64>() {
            Ok(number) if (least..=most).contains(&number) => number.into(),
            _ => {
                let fix = format!("write a whole number from {least} to {most}");
                self.refuse(node, format!("{name} can't be `{text}`"), fix)
            }
        }
    }

    fn boolean(&mut self, node: &Node, text: &str, name: &str) -> Json {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => true.into(),
            "false" | "no" | "off" => false.into(),
            _ => self.refuse(
                node,
                format!("{name} can't be `{text}`"),
                "write true or false",
            ),
        }
    }

    fn text(&mut self, node: &Node, text: &str, schema: &Json, name: &str) -> Json {
        if text.contains('\u{fffd}') {
            let cause = format!("{name} has a character that is not UTF-8");
            return self.refuse(node, cause, "save the file as UTF-8");
        }
        let choices: Vec<&str> = strings(&schema["enum"]).collect();
        if choices.is_empty() {
            return text.into();
        }
        match choices
            .iter()
            .find(|choice| simplify(choice) == simplify(text))
        {
            Some(choice) => (*choice).into(),
            None => {
                let fix = format!("write {}", choices.join(" or "));
                self.refuse(node, format!("{name} can't be `{text}`"), fix)
            }
        }
    }

    fn refuse(&mut self, node: &Node, cause: String, fix: impl Into<String>) -> Json {
        self.problems.push(Problem::new(node.position, cause, fix));
        Json::Null
    }
}

fn unknown_key(entry: &Entry, schema: &Json) -> Problem {
    // With no space after its colon, `password:abc` is one key, and the rest is not ours to show.
    let key = entry.key.split([':', '=', ' ']).next().unwrap_or_default();
    let known: Vec<&str> = keys(schema).collect();
    let elsewhere = || {
        let root = json_schema();
        let has_key = |section: &Json| section["properties"].get(key).is_some();
        let section = keys(&root).find(|section| has_key(&root["properties"][section]));
        match section {
            _ if has_key(&root) => Some("it belongs at the top level: remove its indent".into()),
            Some(section) => Some(format!("it belongs under `{section}`")),
            None => None,
        }
    };
    let likeness = |other: &str| strsim::jaro_winkler(&simplify(key), &simplify(other));
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let suggestion = nearest.filter(|other| likeness(other) > 0.8);
    let fix = if known.contains(&key) {
        format!("write `{key}: ` with a space after the colon")
    } else {
        elsewhere()
            .or(suggestion.map(|other| format!("did you mean `{other}`?")))
            .unwrap_or_else(|| format!("the keys here are {}", known.join(", ")))
    };
    Problem::new(entry.key_position, format!("unknown key `{key}`"), fix)
}

/// Case and separators are not worth an error in a choice, nor a missed suggestion in a key.
fn simplify(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace(['-', '_'], "")
}

/// The schema of `T`, given that of `Option<T>`.
fn without_null(schema: &Json) -> &Json {
    schema["anyOf"].get(0).unwrap_or(schema)
}

fn allows(schema: &Json, kind: &str) -> bool {
    schema["type"] == kind || strings(&schema["type"]).any(|allowed| allowed == kind)
}

fn strings(list: &Json) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Json::as_str)
}

fn keys(schema: &Json) -> impl Iterator<Item = &str> {
    let properties = schema["properties"].as_object();
    properties
        .into_iter()
        .flat_map(Map::keys)
        .map(String::as_str)
}
