//! keepalived's preprocessor: comments, includes, `@host` lines, `$PARAMETER`s, `~SEQ` and `~LST`.

use std::sync::Arc;

use super::repetition;
use crate::import::limits::{Budget, MAX_HOSTS, MAX_NESTING, check, check_line_length};
use crate::import::variables::{self, Variables};
use crate::import::warning::{Place, Refusal, Warnings};
use crate::import::{Includes, Source};

pub fn is_include(word: &str) -> bool {
    matches!(
        word.strip_prefix("include"),
        Some("" | "r" | "m" | "w" | "b" | "a")
    )
}

/// A file as keepalived reads it on one host.
#[derive(Debug, Default)]
pub struct Expansion {
    pub lines: Vec<(Place, String)>,
    /// Those that `@` lines name, in the order that they first do.
    pub hosts: Vec<String>,
    pub included: Vec<Arc<str>>,
    pub warnings: Warnings,
}

pub fn expand(
    source: &Source,
    host: Option<&str>,
    variables: &Variables,
    includes: &mut dyn Includes,
    budget: &mut Budget,
) -> Result<Expansion, Refusal> {
    let mut expander = Expander {
        host,
        parameters: variables.clone(),
        open_files: Vec::new(),
        includes,
        budget,
        expansion: Expansion::default(),
    };
    expander.file(source)?;
    Ok(expander.expansion)
}

struct Expander<'a> {
    host: Option<&'a str>,
    parameters: Variables,
    open_files: Vec<Arc<str>>,
    includes: &'a mut dyn Includes,
    budget: &'a mut Budget,
    expansion: Expansion,
}

impl Expander<'_> {
    fn file(&mut self, source: &Source) -> Result<(), Refusal> {
        self.open_files.push(source.start.file.clone());
        let mut lines = source.lines();
        while let Some((place, text)) = lines.next() {
            self.budget.spend_line(text.len(), &place)?;
            let mut text = without_comment(text);
            // Only a parameter's definition may go on over several lines.
            while text.contains('=') && text.ends_with('\\') {
                text.pop();
                let next = lines.next().map_or("", |(_, text)| text);
                text = format!("{text}\n{}", without_comment(next));
                self.budget.spend_line(text.len(), &place)?;
            }
            self.line(&text, &place, 0)?;
        }
        self.open_files.pop();
        Ok(())
    }

    fn line(&mut self, text: &str, place: &Place, depth: usize) -> Result<(), Refusal> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(());
        }
        check(depth, MAX_NESTING, "nested parameters", place)?;
        self.budget.spend_line(text.len(), place)?;
        let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        if let Some(condition) = first.strip_prefix('@') {
            if self.applies(condition, place)? {
                self.line(rest, place, depth + 1)?;
            }
        } else if let Some((name, value)) = definition(text) {
            self.parameters.insert(name.into(), value.trim().into());
        } else if let Some(repetition) = repetition::parse(text) {
            for bindings in repetition.rounds {
                self.budget.spend_line(text.len(), place)?;
                self.parameters.extend(bindings);
                self.line(repetition.body, place, depth + 1)?;
            }
        } else if let Some(replaced) = self.substitute(text, place)? {
            for text in replaced.lines() {
                self.line(text, place, depth + 1)?;
            }
        } else if is_include(first) {
            self.include(rest.trim().trim_matches('"'), place)?;
        } else {
            // These stand for characters that would have started a comment.
            let text = text.replace("${_HASH}", "#").replace("${_BANG}", "!");
            self.expansion.lines.push((place.clone(), text));
        }
        Ok(())
    }

    fn applies(&mut self, condition: &str, place: &Place) -> Result<bool, Refusal> {
        let name = condition.trim_start_matches('^');
        let hosts = &mut self.expansion.hosts;
        if !hosts.iter().any(|host| host == name) {
            hosts.push(name.to_owned());
            check(hosts.len(), MAX_HOSTS, "hosts", place)?;
        }
        Ok((self.host == Some(name)) != condition.starts_with('^'))
    }

    /// Replaces each parameter that has a value, once. `None` if there is no such parameter.
    fn substitute(&self, text: &str, place: &Place) -> Result<Option<String>, Refusal> {
        let (mut replaced, mut copied) = (String::new(), 0);
        for (start, _) in text.match_indices('$') {
            let Some(reference) = variables::reference(&text[start..]) else {
                continue;
            };
            let value = match reference.name {
                "_INSTANCE" => self.host,
                // An include is relative to its own file's folder already.
                "_PWD" => Some("."),
                name => self.parameters.get(name).map(String::as_str),
            };
            if let Some(value) = value.filter(|_| start >= copied) {
                replaced.extend([&text[copied..start], value]);
                copied = start + reference.length;
                check_line_length(replaced.len(), place)?;
            }
        }
        Ok((copied > 0).then(|| replaced + &text[copied..]))
    }

    fn include(&mut self, pattern: &str, place: &Place) -> Result<(), Refusal> {
        check(self.open_files.len(), MAX_NESTING, "nested includes", place)?;
        let found = self
            .includes
            .matching(pattern, &self.open_files[0], &place.file);
        let fix = "import a copy without this `include`, or correct it";
        let sources = found.map_err(|cause| Refusal::at(place, cause, fix))?;
        if sources.is_empty() {
            self.expansion.warnings.add(
                place,
                format!("`include {pattern}` matches no file here"),
                "if it does on the master, import there, or copy the whole folder",
            );
        }
        for source in sources {
            let file = &source.start.file;
            if self.open_files.contains(file) {
                let cause = format!("this `include` makes a loop: it leads back to {file}");
                return Err(Refusal::at(place, cause, fix));
            }
            self.budget.spend_line(file.len(), place)?;
            self.expansion.included.push(file.clone());
            self.file(&source)?;
        }
        Ok(())
    }
}

fn definition(text: &str) -> Option<(&str, &str)> {
    let reference = variables::reference(text).filter(|_| !text.starts_with("${"))?;
    Some((reference.name, text[reference.length..].strip_prefix('=')?))
}

/// `#` and `!` start a comment anywhere, even within a word, unless quoted or escaped.
pub fn without_comment(text: &str) -> String {
    let (mut kept, mut quoted) = (String::new(), false);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '#' | '!' if !quoted => break,
            '\\' if !quoted => {
                kept.push(characters.next_if(|c| "#!".contains(*c)).unwrap_or('\\'));
            }
            _ => {
                quoted ^= character == '"';
                kept.push(character);
            }
        }
    }
    kept.trim().to_owned()
}
