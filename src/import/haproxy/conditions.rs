//! `.if`, `.elif`, `.else` and `.endif`.

use super::words::Line;
use crate::import::limits::{MAX_NESTING, check};
use crate::import::variables::{Variables, first_reference};
use crate::import::warning::{Refusal, Warnings};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Branch {
    Taking,
    /// No branch has been true yet.
    Seeking,
    Done,
}

#[derive(Debug, Default)]
pub struct Conditions(Vec<Branch>);

impl Conditions {
    /// Follows the conditional directives, and says whether `line` is a statement that counts.
    pub fn admit(
        &mut self,
        line: &Line,
        variables: &Variables,
        warnings: &mut Warnings,
    ) -> Result<bool, Refusal> {
        let active = self.0.iter().all(|branch| *branch == Branch::Taking);
        let mut test = || match holds(line, variables, warnings) {
            true => Branch::Taking,
            false => Branch::Seeking,
        };
        match (line.words[0].as_str(), self.0.last_mut()) {
            (".if", _) => self.0.push(if active { test() } else { Branch::Done }),
            (".elif", Some(branch @ Branch::Seeking)) => *branch = test(),
            (".else", Some(branch @ Branch::Seeking)) => *branch = Branch::Taking,
            (".elif" | ".else", Some(branch)) => *branch = Branch::Done,
            (".endif", _) => drop(self.0.pop()),
            (keyword, _) => return Ok(active && !keyword.starts_with('.')),
        }
        check(self.0.len(), MAX_NESTING, "nested conditions", &line.place)?;
        Ok(false)
    }
}

fn holds(line: &Line, variables: &Variables, warnings: &mut Warnings) -> bool {
    let text = line.words[1..].concat();
    let mut expression = Expression {
        rest: &text,
        variables,
        unset: None,
        assumes_version: false,
    };
    let value = expression.any(0).filter(|_| expression.rest.is_empty());
    let taken = format!("is taken as {}", value.unwrap_or(false));
    let settle = "if that is wrong, import a copy without the condition";
    if let Some(name) = expression.unset {
        let cause = format!("{name} is not set, so this condition {taken}");
        warnings.add(&line.place, cause, format!("pass --env {name}=VALUE"));
    } else if expression.assumes_version {
        let cause = format!("this condition {taken}, as by the newest haproxy");
        warnings.add(&line.place, cause, settle);
    } else if value.is_none() {
        let cause = format!("this condition can't be read, and {taken}");
        warnings.add(&line.place, cause, settle);
    }
    value.unwrap_or(false)
}

struct Expression<'a> {
    rest: &'a str,
    variables: &'a Variables,
    unset: Option<&'a str>,
    assumes_version: bool,
}

impl<'a> Expression<'a> {
    fn take(&mut self, token: &str) -> bool {
        let after = self.rest.strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn any(&mut self, depth: usize) -> Option<bool> {
        let mut value = self.all(depth)?;
        while self.take("||") {
            value |= self.all(depth)?;
        }
        Some(value)
    }

    fn all(&mut self, depth: usize) -> Option<bool> {
        let mut value = self.term(depth)?;
        while self.take("&&") {
            value &= self.term(depth)?;
        }
        Some(value)
    }

    fn term(&mut self, depth: usize) -> Option<bool> {
        if depth > MAX_NESTING {
            return None;
        }
        if self.take("!") {
            return self.term(depth + 1).map(|value| !value);
        }
        if self.take("(") {
            return self.any(depth + 1).filter(|_| self.take(")"));
        }
        let end = self.rest.find(['(', ')', '&', '|']);
        let (name, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        if !self.take("(") {
            let number = self.value(name);
            return Some(!number.is_empty() && number.parse::<i64>().ok()? != 0);
        }
        let (arguments, rest) = self.rest.split_once(')')?;
        self.rest = rest;
        self.predicate(name, arguments)
    }

    fn predicate(&mut self, name: &str, arguments: &'a str) -> Option<bool> {
        match name {
            "defined" => {
                let defined = self.variables.contains_key(arguments);
                self.unset = self.unset.or((!defined).then_some(arguments));
                Some(defined)
            }
            "streq" | "strneq" | "strstr" => {
                let (left, right) = arguments.split_once(',')?;
                let (left, right) = (self.value(left), self.value(right));
                Some(match name {
                    "streq" => left == right,
                    "strneq" => left != right,
                    _ => left.contains(right),
                })
            }
            "feature" | "enabled" | "version_atleast" | "version_before" => {
                self.assumes_version = true;
                Some(name != "version_before")
            }
            _ => None,
        }
    }

    /// To haproxy a variable without a value is empty.
    fn value(&mut self, text: &'a str) -> &'a str {
        let unset = first_reference(text);
        self.unset = self.unset.or(unset);
        if unset.is_some() { "" } else { text }
    }
}
