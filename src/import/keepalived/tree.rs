//! Builds the tree of statements and their `{ }` blocks.

use crate::import::limits::{MAX_NESTING, MAX_SECTIONS, check};
use crate::import::warning::{Place, Refusal, Warnings};

/// These never come inside a block, so one of them shows where a `}` is missing.
pub const TOP_LEVEL: [&str; 9] = [
    "global_defs",
    "static_ipaddress",
    "static_routes",
    "virtual_server",
    "virtual_server_group",
    "vrrp_instance",
    "vrrp_script",
    "vrrp_sync_group",
    "vrrp_track_process",
];

#[derive(Debug, Clone)]
pub struct Statement {
    pub place: Place,
    /// Never empty.
    words: Vec<String>,
    pub block: Vec<Statement>,
}

impl Statement {
    pub fn keyword(&self) -> &str {
        &self.words[0]
    }

    /// The word after the keyword, or else nothing.
    pub fn value(&self) -> &str {
        self.words.get(1).map_or("", String::as_str)
    }

    pub fn words(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }

    /// As in keepalived, a later statement overrides an earlier one.
    pub fn last(&self, keyword: &str) -> Option<&Statement> {
        self.block.iter().rfind(|each| each.keyword() == keyword)
    }

    /// The value, if `parse` can read it, and otherwise a warning.
    pub fn parsed<T>(
        &self,
        warnings: &mut Warnings,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let value = self.value();
        warnings.require(parse(value), &self.place, self.keyword(), value)
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Token {
    Word(String),
    Open,
    Close,
}

pub fn parse(
    lines: &[(Place, String)],
    warnings: &mut Warnings,
) -> Result<Vec<Statement>, Refusal> {
    let mut builder = Builder::default();
    for (place, text) in lines {
        let mut continues = false;
        for token in tokens(text) {
            let is_word = matches!(token, Token::Word(_));
            match token {
                Token::Word(word) if continues => builder.extend_last(word),
                Token::Word(word) => builder.begin(word, place, warnings),
                Token::Open => builder.open(place, warnings)?,
                Token::Close if builder.close() => {}
                Token::Close => warnings.add(
                    place,
                    "this `}` closes nothing",
                    "check that the block above doesn't end too early",
                ),
            }
            continues = is_word;
            check(
                builder.current.len(),
                MAX_SECTIONS,
                "statements in a block",
                place,
            )?;
        }
    }
    builder.close_all(warnings);
    Ok(builder.current)
}

#[derive(Default)]
struct Builder {
    current: Vec<Statement>,
    /// For each open block, its statement and the ones before that.
    open: Vec<(Statement, Vec<Statement>)>,
}

impl Builder {
    fn begin(&mut self, keyword: String, place: &Place, warnings: &mut Warnings) {
        if TOP_LEVEL.contains(&keyword.as_str()) {
            self.close_all(warnings);
        }
        self.current.push(Statement {
            place: place.clone(),
            words: vec![keyword],
            block: Vec::new(),
        });
    }

    fn extend_last(&mut self, word: String) {
        if let Some(statement) = self.current.last_mut() {
            statement.words.push(word);
        }
    }

    /// The block belongs to the statement before, on this line or an earlier one.
    fn open(&mut self, place: &Place, warnings: &mut Warnings) -> Result<(), Refusal> {
        match self.current.pop() {
            Some(owner) => self.open.push((owner, std::mem::take(&mut self.current))),
            None => warnings.add(place, "this `{` follows no keyword", "remove it"),
        }
        check(self.open.len(), MAX_NESTING, "nested blocks", place)
    }

    fn close(&mut self) -> bool {
        let Some((mut owner, siblings)) = self.open.pop() else {
            return false;
        };
        let block = std::mem::replace(&mut self.current, siblings);
        owner.block.extend(block);
        self.current.push(owner);
        true
    }

    fn close_all(&mut self, warnings: &mut Warnings) {
        if let Some((outermost, _)) = self.open.first() {
            warnings.add(
                &outermost.place,
                format!("a `}}` is missing in this `{}`", outermost.keyword()),
                "add it and import again, since lines may have been read into the wrong block",
            );
        }
        while self.close() {}
    }
}

fn tokens(text: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let is_password = matches!(tokens.last(), Some(Token::Word(word)) if word == "auth_pass");
        let after;
        if let Some(quoted) = rest.strip_prefix('"') {
            let word;
            (word, after) = quoted.split_once('"').unwrap_or((quoted, ""));
            tokens.push(Token::Word(word.to_owned()));
        } else {
            let end = rest.find(|c: char| c.is_whitespace() || c == '"');
            let word;
            (word, after) = rest.split_at(end.unwrap_or(rest.len()));
            match is_password {
                true => tokens.push(Token::Word(word.to_owned())),
                false => split_braces(word, &mut tokens),
            }
        }
        rest = after.trim_start();
    }
    tokens
}

/// People leave out the space beside a brace. Those of `${NAME}` and `{{ name }}` stay.
fn split_braces(word: &str, tokens: &mut Vec<Token>) {
    if ["${", "{{", "}}", "{%", "%}"]
        .iter()
        .any(|mark| word.contains(mark))
    {
        return tokens.push(Token::Word(word.to_owned()));
    }
    for piece in word.split_inclusive(['{', '}']) {
        let text = piece.trim_end_matches(['{', '}']);
        tokens.extend((!text.is_empty()).then(|| Token::Word(text.to_owned())));
        tokens.extend(piece.ends_with('{').then_some(Token::Open));
        tokens.extend(piece.ends_with('}').then_some(Token::Close));
    }
}
