//! Fits parsed YAML to the JSON Schema: known keys, lists where lists belong, numbers in range.
//!
//! The schema decides each scalar's type, not YAML, so `"8443"` is a port and `0123` a password.

use std::net::Ipv6Addr;

use serde_json::{Map, Value as Json};

use super::hints::{self, simplify};
use super::json_schema::{allows, json_schema, keys, strings, without_null};
use super::nodes::{AUTO, AUTO_PATTERN};
use super::problem::MAX_PROBLEMS;
use super::{Problem, redact};
use crate::yaml::{Entry, Node, Value};

/// Left empty, as by a template or an unquoted `#`, these would silently switch something off.
const NEVER_EMPTY: [&str; 4] = ["vip", "secret", "secretFile", "password"];
const LONGEST_KEY: usize = 64;

pub(super) fn fit(root: &Node) -> Result<Json, Vec<Problem>> {
    let mut checker = SchemaChecker::default();
    let json = checker.value(root, &json_schema(), "the config");
    if checker.problems.is_empty() {
        Ok(json)
    } else {
        Err(checker.problems)
    }
}

#[derive(Default)]
struct SchemaChecker {
    problems: Vec<Problem>,
}

impl SchemaChecker {
    fn value(&mut self, node: &Node, schema: &Json, name: &str) -> Json {
        let schema = without_null(schema);
        match &node.value {
            Value::Map(entries) if allows(schema, "object") => {
                self.map(node, entries, schema, name)
            }
            Value::List(items) if allows(schema, "array") => self.list(node, items, schema, name),
            Value::Text(text) if schema["pattern"] == AUTO_PATTERN => self.auto(node, text, name),
            Value::Text(_) if allows(schema, "array") && allows(schema, "string") => {
                self.list(node, std::slice::from_ref(node), schema, name)
            }
            Value::Text(text) if allows(schema, "integer") => self.number(node, text, schema, name),
            Value::Text(text) if allows(schema, "boolean") => self.boolean(node, text, name),
            Value::Text(text) if allows(schema, "string") => self.text(node, text, schema, name),
            _ => match bracketed_address(node).filter(|_| allows(schema, "string")) {
                Some(address) => address.into(),
                None => self.mismatch(node, schema, name),
            },
        }
    }

    fn mismatch(&mut self, node: &Node, schema: &Json, name: &str) -> Json {
        if node.value == Value::Null {
            let fix = "write one, in quotes if it starts with `#`, `&` or `!`, or remove the line";
            return self.refuse(node, format!("{name} has no value"), fix);
        }
        let (wanted, fix) = if allows(schema, "object") {
            let required: Vec<_> = strings(&schema["required"]).collect();
            let example = match &required[..] {
                [] => keys(schema).next().unwrap_or("key").to_owned(),
                required => required.join(": …, "),
            };
            let fix = format!("write it as in `{{{example}: …}}`, with a space after each colon");
            ("a set of keys", fix)
        } else if allows(schema, "array") {
            let fix = "write [a, b], or start each item's line with `- `";
            ("a list", fix.to_owned())
        } else {
            let fix = "put it in quotes if it has brackets, braces or `: `";
            ("a single value", fix.to_owned())
        };
        self.refuse(node, format!("{name} must be {wanted}"), fix)
    }

    fn map(&mut self, node: &Node, entries: &[Entry], schema: &Json, name: &str) -> Json {
        let mut object = Map::new();
        let mut misspelt = false;
        for (index, entry) in entries.iter().enumerate() {
            if self.problems.len() >= MAX_PROBLEMS {
                return Json::Null;
            }
            let known = schema["properties"].get(&entry.key);
            let free = schema
                .get("additionalProperties")
                .filter(|rule| rule.is_object());
            match known.or(free) {
                None => {
                    misspelt = true;
                    let previous = entries[..index].last();
                    self.problems.push(unknown_key(entry, previous, schema));
                }
                // A section whose every line is commented out.
                Some(_)
                    if entry.node.value == Value::Null
                        && known.is_some()
                        && !NEVER_EMPTY.contains(&entry.key.as_str()) => {}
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

    fn auto(&mut self, node: &Node, text: &str, name: &str) -> Json {
        if simplify(text) == AUTO {
            return AUTO.into();
        }
        let fix = "write `auto`, or start each item's line with `- `";
        self.refuse(node, format!("{name} must be a list or `auto`"), fix)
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
        if text.starts_with(['“', '‘', '„']) {
            let cause = format!("{name} is in curly quotes, which would become part of it");
            return self.refuse(node, cause, "type straight quotes");
        }
        let choices: Vec<&str> = strings(&schema["enum"]).collect();
        if choices.is_empty() {
            // A `|` block ends in a line break that nobody means.
            return text.trim_end_matches('\n').into();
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

/// Unquoted, `[2001:db8::11]` is a list to YAML, and `[2001:db8::]` a list that holds a key.
fn bracketed_address(node: &Node) -> Option<String> {
    let [item] = node.items() else {
        return None;
    };
    let text = match (item.text(), item.entries()) {
        (Some(text), _) => text.to_owned(),
        (_, [entry]) if entry.node.value == Value::Null => format!("{}:", entry.key),
        _ => return None,
    };
    text.parse::<Ipv6Addr>()
        .is_ok()
        .then(|| format!("[{text}]"))
}

fn unknown_key(entry: &Entry, previous: Option<&Entry>, schema: &Json) -> Problem {
    let position = entry.key_position;
    if entry.node.value == Value::Null
        && previous.is_some_and(|previous| redact::names_secret(&previous.key))
    {
        let cause = "this is an unknown key, or the rest of the secret before it";
        let fix = "put a secret in quotes, on the line of its key";
        return Problem::new(position, cause, fix).showing(0);
    }
    // With no space after its colon, `password:abc` is one key, and the rest is not ours to show.
    let mut words = entry
        .key
        .trim()
        .split(|c: char| ":=：".contains(c) || c.is_whitespace());
    let key: String = words
        .next()
        .unwrap_or_default()
        .chars()
        .take(LONGEST_KEY)
        .collect();
    let fix = hints::unknown_key(&key, schema);
    Problem::new(position, format!("unknown key `{key}`"), fix).showing(key.chars().count())
}
