//! The one place that knows the YAML library.
//!
//! It is `serde-saphyr` because `serde_yaml` is archived, and it and its forks write `on` and `no`
//! unquoted, which Kubernetes reads as booleans.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_saphyr::{Location, Spanned};

const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 100_000;
const MAX_ALIASES: usize = 1_000;
const MAX_SCALAR_BYTES: usize = 8 << 20;

/// A place in a file. Both numbers count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };
}

impl From<Location> for Position {
    fn from(location: Location) -> Self {
        Self {
            line: location.line().max(1) as usize,
            column: location.column().max(1) as usize,
        }
    }
}

/// A value and where it was written.
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub position: Position,
    pub value: Value,
}

/// Scalars stay as typed, so that a password such as `0123` or a version such as `1.30` survives.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub key: String,
    pub key_position: Position,
    pub node: Node,
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        let entry = self.entries().iter().find(|entry| entry.key == key)?;
        Some(&entry.node)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    pub position: Position,
    pub message: String,
    pub kind: SyntaxKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyntaxKind {
    Malformed,
    RepeatedKey,
    PastLimit,
}

/// Parses every document that is not empty.
pub fn parse(source: &str) -> Result<Vec<Node>, SyntaxError> {
    let documents: Vec<Spanned<Parsed>> =
        serde_saphyr::from_multiple_with_options(source, limits()).map_err(syntax_error)?;
    let characters: Vec<char> = source.chars().collect();
    let nodes = documents.into_iter().map(|root| to_node(root, &characters));
    Ok(nodes.filter(|node| node.value != Value::Null).collect())
}

/// Parses one document whose scalars take their types from YAML, as another program reads them.
pub fn parse_typed(source: &str) -> Result<serde_json::Value, SyntaxError> {
    serde_saphyr::from_str_with_options(source, limits()).map_err(syntax_error)
}

fn limits() -> serde_saphyr::Options {
    serde_saphyr::options! {
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_aliases: MAX_ALIASES,
            max_total_scalar_bytes: MAX_SCALAR_BYTES,
        },
    }
}

/// Writes one document, quoting whatever a YAML 1.1 reader would take for another type.
pub fn to_string<T: Serialize>(value: &T) -> String {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options)
        .expect("our values have string keys, and a String takes every write")
}

fn syntax_error(error: serde_saphyr::Error) -> SyntaxError {
    use serde_saphyr::Error;
    let rendered =
        (error.original_error()).render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let cause = rendered.split(" at line ").next().unwrap_or_default();
    let past_limit = || {
        let message = format!(
            "the file is past the limit of {MAX_DEPTH} levels, {MAX_NODES} values, \
             {MAX_ALIASES} aliases or {} MiB of text",
            MAX_SCALAR_BYTES >> 20
        );
        (SyntaxKind::PastLimit, message)
    };
    let (kind, message) = match error.original_error() {
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            (SyntaxKind::RepeatedKey, format!("`{key}` is set twice"))
        }
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => past_limit(),
        // The scanner looks ahead through brackets, and meets its own limit before ours.
        _ if cause.contains("recursion limit") => past_limit(),
        _ => (SyntaxKind::Malformed, cause.to_owned()),
    };
    SyntaxError {
        position: error.location().map_or(Position::START, Position::from),
        message,
        kind,
    }
}

enum Parsed {
    Null,
    Text(String),
    /// A number or boolean, whose spelling only the source still has.
    Typed,
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

fn to_node(parsed: Spanned<Parsed>, source: &[char]) -> Node {
    let value = match parsed.value {
        Parsed::Null => Value::Null,
        Parsed::Text(text) => Value::Text(text),
        Parsed::Typed => {
            let span = parsed.defined.span();
            let typed = source.iter().skip(span.offset() as usize);
            Value::Text(typed.take(span.len() as usize).collect())
        }
        Parsed::List(items) => Value::List(items.into_iter().map(|i| to_node(i, source)).collect()),
        Parsed::Map(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Entry {
                key_position: key.defined.into(),
                key: key.value,
                node: to_node(value, source),
            });
            Value::Map(entries.collect())
        }
    };
    let position = parsed.defined.into();
    Node { position, value }
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedVisitor)
    }
}

struct ParsedVisitor;

impl<'de> Visitor<'de> for ParsedVisitor {
    type Value = Parsed;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_i128<E: de::Error>(self, _: i128) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_u128<E: de::Error>(self, _: u128) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Parsed, E> {
        Ok(Parsed::Typed)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Parsed, A::Error> {
        let items = std::iter::from_fn(|| sequence.next_element().transpose());
        items.collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parsed, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Parsed::Map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_keep_their_spelling() {
        for typed in [
            "0123",
            "1.30",
            "0x1F",
            "1e3",
            "1e999",
            "no",
            "123456789012345678901234",
        ] {
            let source = format!("# größe\na: &x {typed} # note\nb: [*x]\n");
            let root = parse(&source).unwrap().remove(0);
            assert_eq!(root.get("a").unwrap().text(), Some(typed));
            assert_eq!(root.get("b").unwrap().items()[0].text(), Some(typed));
        }
    }

    #[test]
    fn words_that_kubernetes_reads_as_other_types_are_quoted() {
        for word in ["on", "no", "y", "1.30", "0123", "null", "1_000"] {
            assert_eq!(to_string(&[word]).trim(), format!("- \"{word}\""));
        }
    }
}
