//! Guesses what someone meant, from the slips that people make.

use serde_json::Value as Json;

use super::json_schema::{json_schema, keys, without_null};
use crate::yaml::{SyntaxError, SyntaxKind};

/// Characters that word processors, web pages and input methods put in place of YAML's.
const LOOKALIKES: [(&str, &str, &str); 5] = [
    (
        "\u{a0}\u{202f}\u{2002}\u{2003}\u{2009}\u{3000}",
        "a special space",
        "type a plain space",
    ),
    (
        "\u{200b}\u{200c}\u{200d}\u{200e}\u{200f}\u{2060}\u{feff}\u{ad}",
        "an invisible character",
        "delete it",
    ),
    ("“”‘’„", "a curly quote", "type a straight one"),
    (
        "：，．。［］｛｝０１２３４５６７８９",
        "a full-width character",
        "type it in ASCII",
    ),
    ("–—−", "a long dash", "type a hyphen"),
];

/// The fix for a line that only looks right.
pub fn lookalike(line: &str) -> Option<String> {
    line.chars().zip(1..).find_map(|(c, column)| {
        let (_, what, fix) = LOOKALIKES.iter().find(|(set, ..)| set.contains(c))?;
        let code = u32::from(c);
        Some(format!("column {column} has {what} (U+{code:04X}): {fix}"))
    })
}

pub fn syntax(error: &SyntaxError, source: &str) -> &'static str {
    let line = source.lines().nth(error.position.line - 1);
    let line = line.unwrap_or_default();
    match error.kind {
        SyntaxKind::PastLimit => "check that this is the right file",
        SyntaxKind::RepeatedKey => "keep one of them",
        _ if source.contains('\0') => "save the file as UTF-8 text",
        _ if line.starts_with("```") => "remove the ``` lines that were pasted with it",
        _ if line.contains("{{") => "fill in the template's {{ }} first",
        _ if line.contains("]:") || line.trim_end().ends_with("::") => {
            "put the IPv6 address in quotes, as in \"[2001:db8::11]:6443\" or \"::\""
        }
        _ if line.contains('\t') => "indent with spaces, not tabs",
        _ => "check the indent, and quote a value that has any of `: # [ { * & ! @ %`",
    }
}

/// The fix for `key`, which the section with the schema `section` does not have.
pub fn unknown_key(key: &str, section: &Json) -> String {
    let known: Vec<&str> = keys(section).collect();
    let plain = simplify(key);
    if known.contains(&key) {
        return format!("write `{key}: ` with a space after the colon");
    }
    if plain == "port" && known.contains(&"weight") {
        return "write it in `address`, as in 192.0.2.11:6443".into();
    }
    if ["kind", "metadata", "spec"].contains(&key) && known.contains(&"apiVersion") {
        return "this file is no Kubernetes object: remove it, or check that this is the right file".into();
    }
    let nearest = |is_near: &dyn Fn(&str) -> bool| {
        let likeness = |other: &str| strsim::jaro_winkler(&plain, &simplify(other));
        let near = known.iter().filter(|other| is_near(&simplify(other)));
        let best = near.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        best.map(|other| format!("did you mean `{other}`?"))
    };
    let elsewhere = || {
        Some(match home_of(&plain, &json_schema())?.as_str() {
            path if !path.contains('.') => {
                format!("`{path}` belongs at the top level: remove its indent")
            }
            path => {
                let (section, key) = path.rsplit_once('.')?;
                format!("`{key}` belongs under `{section}`")
            }
        })
    };
    nearest(&|other| strsim::damerau_levenshtein(&plain, other) <= 1)
        .or_else(elsewhere)
        .or_else(|| {
            nearest(&|other| strsim::jaro_winkler(&plain, other) > 0.8 || plain.ends_with(other))
        })
        .unwrap_or_else(|| format!("the keys here are {}", known.join(", ")))
}

/// The path of a key that is spelt like `plain`, the shallower first.
fn home_of(plain: &str, section: &Json) -> Option<String> {
    let section = without_null(section.get("items").unwrap_or(section));
    let here = keys(section).find(|key| simplify(key) == plain);
    here.map(str::to_owned).or_else(|| {
        let below = |key| {
            Some(format!(
                "{key}.{}",
                home_of(plain, &section["properties"][key])?
            ))
        };
        keys(section)
            .filter_map(below)
            .min_by_key(|path| path.matches('.').count())
    })
}

/// Case and separators are not worth an error in a choice, nor a missed suggestion in a key.
pub fn simplify(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace(['-', '_'], "")
}
