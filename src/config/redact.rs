//! Keeps secrets out of error messages, also where a slip has put one in the wrong place.

use crate::yaml::{Node, Value};

/// Longer values are cut in messages.
const LONGEST_QUOTE: usize = 80;

/// The lines that hold anything under a key that looks like a secret's, misspelt or not.
pub fn sensitive_lines(root: &Node) -> Vec<usize> {
    let mut lines = Vec::new();
    collect_lines(root, false, &mut lines);
    lines
}

fn collect_lines(node: &Node, within_secret: bool, lines: &mut Vec<usize>) {
    // With no space after its colon, `password:abc` is one value.
    let is_glued =
        matches!(&node.value, Value::Text(text) if text.contains(':') && names_secret(text));
    if within_secret || is_glued {
        lines.push(node.position.line);
    }
    for item in node.items() {
        collect_lines(item, within_secret, lines);
    }
    for entry in node.entries() {
        // haproxy's logins are written `user:password`.
        let secret = within_secret || names_secret(&entry.key) || entry.key == "user";
        if secret {
            lines.push(entry.key_position.line);
        }
        collect_lines(&entry.node, secret, lines);
    }
}

pub fn names_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let is_near = |word| key.len() < 16 && strsim::damerau_levenshtein(&key, word) <= 2;
    let words = ["secret", "password", "token"];
    words
        .iter()
        .any(|word| key.contains(&word[..4]) || is_near(word))
}

/// Whether `text` has a word like those of a generator of secrets: long base64 or hex.
pub fn has_random_word(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/-_".contains(c));
    words.any(|word| {
        let has = |kind: fn(&u8) -> bool| word.as_bytes().iter().any(kind);
        let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
        let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit());
        word.len() >= 16 && (is_hex || is_mixed && (has(u8::is_ascii_digit) || word.len() >= 32))
    })
}

/// Makes a message that quotes the file in backticks fit for one line of a terminal or a log.
/// `line` is the line that it is about.
pub fn message(text: &str, line: &str) -> String {
    let parts = text.split('`').enumerate().map(|(index, part)| {
        // YAML folds a wrongly indented line into the value above it.
        let is_folded = index % 2 == 1 && !line.contains(part);
        match part.split_once(' ') {
            Some((first, _)) if is_folded && !has_random_word(first) => format!("{} …", cut(first)),
            _ if index % 2 == 0 => part.to_owned(),
            _ if has_random_word(part) => "…".to_owned(),
            _ => cut(part),
        }
    });
    one_line(&parts.collect::<Vec<_>>().join("`"))
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Spells out control characters, and bounds the length.
pub fn one_line(text: &str) -> String {
    let spell = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().take(600).map(spell).collect()
}
