//! nginx's grammar: directives that end in `;` or in a block, quotes, comments and `include`.
//!
//! What nginx would refuse is refused here, since a guess could swallow a `server` line.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::Arc;

use crate::import::limits::{Budget, MAX_NESTING, MAX_SECTIONS, check, check_line_length};
use crate::import::variables::Variables;
use crate::import::warning::{Place, Refusal};
use crate::import::{Includes, Source, envsubst};

/// One of these at the start of a line, but within a directive, shows where a `;` is missing.
const KEYWORDS: [&str; 14] = [
    "allow",
    "deny",
    "hash",
    "include",
    "least_conn",
    "listen",
    "proxy_connect_timeout",
    "proxy_pass",
    "proxy_protocol",
    "proxy_timeout",
    "random",
    "server",
    "stream",
    "upstream",
];

const CHECK_IT: &str = "correct it, so that `nginx -t` passes";

#[derive(Debug)]
pub struct Directive {
    pub place: Place,
    /// Never empty.
    words: Vec<String>,
    pub block: Vec<Directive>,
}

impl Directive {
    pub fn name(&self) -> &str {
        &self.words[0]
    }

    pub fn words(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }

    /// The word after the name, or else nothing.
    pub fn value(&self) -> &str {
        self.words.get(1).map_or("", String::as_str)
    }

    pub fn bytes(&self) -> usize {
        self.words.iter().map(String::len).sum()
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Directive> {
        self.block.iter().filter(move |each| each.name() == name)
    }
}

pub struct Parser<'a> {
    pub variables: &'a Variables,
    pub includes: &'a mut dyn Includes,
    pub budget: &'a mut Budget,
    pub open_files: Vec<Arc<str>>,
}

impl Parser<'_> {
    /// An `include` is replaced by what it matches, and stays in place if that is nothing.
    pub fn file(&mut self, source: &Source, depth: usize) -> Result<Vec<Directive>, Refusal> {
        self.budget.spend(source.text.len(), &source.start)?;
        self.open_files.push(source.start.file.clone());
        let mut scanner = Scanner {
            characters: source.text.chars().peekable(),
            place: source.start.clone(),
        };
        let directives = self.block(&mut scanner, None, depth)?;
        self.open_files.pop();
        Ok(directives)
    }

    /// Reads up to the `}` that answers `opened`, or without that to the end of the file.
    fn block(
        &mut self,
        scanner: &mut Scanner,
        opened: Option<&Place>,
        depth: usize,
    ) -> Result<Vec<Directive>, Refusal> {
        check(
            depth,
            MAX_NESTING,
            "nested blocks and includes",
            &scanner.place,
        )?;
        let mut directives = Vec::new();
        loop {
            let (words, place, end) = self.words(scanner)?;
            let refuse = |place: &Place, cause: &str| Err(Refusal::at(place, cause, CHECK_IT));
            let block = match (end, words.is_empty(), opened) {
                (None, true, None) | (Some('}'), true, Some(_)) => return Ok(directives),
                (None, true, Some(opened)) => return refuse(opened, "this block has no `}`"),
                (Some(mark), true, _) => {
                    return refuse(&place, &format!("nginx doesn't allow this `{mark}`"));
                }
                (Some(';'), ..) => Vec::new(),
                (Some('{'), ..) if words[0].ends_with("_by_lua_block") => {
                    scanner.skip_foreign_block();
                    Vec::new()
                }
                (Some('{'), ..) => self.block(scanner, Some(&place), depth + 1)?,
                _ => return Err(missing_semicolon(&place)),
            };
            let directive = Directive {
                place,
                words,
                block,
            };
            match directive.name() {
                "include" => self.include(directive, depth, &mut directives)?,
                _ => directives.push(directive),
            }
            check(
                directives.len(),
                MAX_SECTIONS,
                "statements in a block",
                &scanner.place,
            )?;
        }
    }

    /// The words of a directive, its place, and the mark that ends it if the file doesn't.
    fn words(
        &mut self,
        scanner: &mut Scanner,
    ) -> Result<(Vec<String>, Place, Option<char>), Refusal> {
        scanner.skip_space();
        let place = scanner.place.clone();
        let (mut words, mut bytes, mut line) = (Vec::new(), 0, place.line);
        loop {
            scanner.skip_space();
            if scanner.characters.peek().is_none_or(|c| ";{}".contains(*c)) {
                self.budget.spend(0, &place)?;
                return Ok((words, place, scanner.next()));
            }
            let starts_line = scanner.place.line > line;
            let word =
                envsubst::fill(&scanner.word()?, self.variables, false, &place, self.budget)?;
            if starts_line && KEYWORDS.contains(&word.as_str()) {
                return Err(missing_semicolon(&place));
            }
            line = scanner.place.line;
            bytes += word.len() + 1;
            check_line_length(bytes, &place)?;
            self.budget.spend(0, &place)?;
            words.push(word);
        }
    }

    fn include(
        &mut self,
        include: Directive,
        depth: usize,
        directives: &mut Vec<Directive>,
    ) -> Result<(), Refusal> {
        let (place, fix) = (
            &include.place,
            "import a copy without this `include`, or correct it",
        );
        // A relative path starts at the main file's folder, whichever file has it.
        let root = &self.open_files[0];
        let found = self.includes.matching(include.value(), root, root);
        let sources = found.map_err(|cause| Refusal::at(place, cause, fix))?;
        for source in &sources {
            let file = &source.start.file;
            if self.open_files.contains(file) {
                let cause = format!("this `include` makes a loop: it leads back to {file}");
                return Err(Refusal::at(place, cause, fix));
            }
            directives.extend(self.file(source, depth + 1)?);
        }
        directives.extend(sources.is_empty().then_some(include));
        Ok(())
    }
}

fn missing_semicolon(place: &Place) -> Refusal {
    Refusal::at(
        place,
        "this nginx directive has no `;` at its end",
        CHECK_IT,
    )
}

struct Scanner<'a> {
    characters: Peekable<Chars<'a>>,
    place: Place,
}

impl Scanner<'_> {
    fn next_if(&mut self, wanted: impl FnOnce(&char) -> bool) -> Option<char> {
        let character = self.characters.next_if(wanted)?;
        self.place.line += usize::from(character == '\n');
        Some(character)
    }

    fn next(&mut self) -> Option<char> {
        self.next_if(|_| true)
    }

    /// A `#` starts a comment only where a word could start.
    fn skip_space(&mut self) {
        while let Some(character) = self.next_if(|c| c.is_whitespace() || *c == '#') {
            while character == '#' && self.next_if(|c| *c != '\n').is_some() {}
        }
    }

    fn word(&mut self) -> Result<String, Refusal> {
        let start = self.place.clone();
        let quote = self.next_if(|c| "\"'".contains(*c));
        let mut word = String::new();
        loop {
            let is_variable = word.ends_with('$');
            let ends_word = |c: char| c.is_whitespace() || c == ';' || (c == '{' && !is_variable);
            match self.next_if(|c| quote.is_some() || !ends_word(*c)) {
                None if quote.is_some() => {
                    return Err(Refusal::at(&start, "this quote is never closed", CHECK_IT));
                }
                None => return Ok(word),
                closing if closing == quote => return Ok(word),
                Some('\\') => word.extend(self.next()),
                Some(character) => word.push(character),
            }
        }
    }

    /// Lua has a grammar of its own, and only its end matters.
    fn skip_foreign_block(&mut self) {
        let mut depth = 1_usize;
        while depth > 0 {
            match self.next() {
                Some('{') => depth += 1,
                Some('}') => depth -= 1,
                Some(_) => {}
                None => return,
            }
        }
    }
}
