//! Splits a line into words, as section 2.2 of haproxy's configuration manual has it.

use crate::import::limits::check_line_length;
use crate::import::variables::{self, Variables};
use crate::import::warning::{Place, Refusal};

#[derive(Debug, Clone)]
pub struct Line {
    pub place: Place,
    pub words: Vec<String>,
    /// A quoted variable without a value. It stays in its word as written.
    pub unset: Option<String>,
}

impl Line {
    pub fn words(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }

    pub fn bytes(&self) -> usize {
        self.words.iter().map(|word| word.len() + 1).sum()
    }

    fn end_word(&mut self, word: &mut Option<String>) {
        self.words.extend(word.take());
    }
}

pub fn split(text: &str, place: Place, variables: &Variables) -> Result<Line, Refusal> {
    let mut line = Line {
        place,
        words: Vec::new(),
        unset: None,
    };
    let (mut word, mut quote, mut rest) = (None::<String>, None, text);
    let mut expanded_bytes = 0;
    while let Some(character) = rest.chars().next() {
        let reference = variables::reference(rest).filter(|_| quote != Some('\''));
        // haproxy expands bare variables only in addresses, but templates use them anywhere.
        let value = reference.as_ref().and_then(|reference| {
            let set = variables.get(reference.name).map(String::as_str);
            set.or(reference.modifier.strip_prefix('-'))
        });
        if let (Some(reference), Some(value)) = (&reference, value) {
            expanded_bytes += value.len();
            check_line_length(expanded_bytes, &line.place)?;
            for character in value.chars() {
                if character.is_whitespace() && (reference.modifier == "[*]" || quote.is_none()) {
                    line.end_word(&mut word);
                } else {
                    word.get_or_insert_default().push(character);
                }
            }
            rest = &rest[reference.length..];
            continue;
        }
        if let (Some(reference), Some('"')) = (reference, quote) {
            line.unset.get_or_insert_with(|| reference.name.to_owned());
        }
        rest = &rest[character.len_utf8()..];
        match (character, quote) {
            ('#', None) => break,
            ('"' | '\'', None) => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            (_, Some(open)) if character == open => quote = None,
            ('\\', None | Some('"')) => {
                let (escaped, length) = unescape(rest, quote.is_some());
                word.get_or_insert_default().push(escaped);
                rest = &rest[length..];
            }
            (_, None) if character.is_whitespace() => line.end_word(&mut word),
            _ => word.get_or_insert_default().push(character),
        }
    }
    line.end_word(&mut word);
    Ok(line)
}

/// What a backslash before `rest` stands for, and how many bytes of `rest` that takes.
fn unescape(rest: &str, quoted: bool) -> (char, usize) {
    let hexadecimal = || u8::from_str_radix(rest.get(1..3)?, 16).ok();
    match rest.chars().next() {
        Some(character @ (' ' | '#' | '\\' | '\'' | '"')) => (character, 1),
        Some('$') if quoted => ('$', 1),
        Some('n') => ('\n', 1),
        Some('r') => ('\r', 1),
        Some('t') => ('\t', 1),
        Some('x') => hexadecimal().map_or(('\\', 0), |byte| (byte.into(), 3)),
        _ => ('\\', 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        let variables = Variables::from([("LIST".to_owned(), "a b".to_owned())]);
        split(text, Place::new("", 1), &variables).unwrap().words
    }

    #[test]
    fn quotes_and_escapes_protect_spaces_and_hashes() {
        assert_eq!(words("a\\ b\t'c #'\"d\"#e"), ["a b", "c #d"]);
        assert_eq!(
            words(r#"\x41\# "\$LIST" '' \q"#),
            ["A#", "$LIST", "", "\\q"]
        );
    }

    #[test]
    fn variables_expand_except_in_single_quotes() {
        assert_eq!(words(r#""$LIST" '$LIST'"#), ["a b", "$LIST"]);
        assert_eq!(words(r#""${LIST[*]}" "${NONE-c}:1""#), ["a", "b", "c:1"]);
    }
}
