//! What the user is told: warnings, and the reason for a refusal.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::variables;
use crate::text::printable;

pub const MAX_WARNINGS: usize = 200;
const LONGEST_MESSAGE: usize = 600;

/// A line of an input file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Place {
    pub file: Arc<str>,
    pub line: usize,
}

impl Place {
    pub fn new(file: &str, line: usize) -> Self {
        let file = file.into();
        Self { file, line }
    }

    pub fn at_line(&self, line: usize) -> Self {
        let file = self.file.clone();
        Self { file, line }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)
    }
}

/// Something that was not carried over, or was guessed. It never quotes a password.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Warning {
    /// Absent where no one file is at fault.
    pub file: Option<String>,
    pub line: Option<usize>,
    pub cause: String,
    pub fix: String,
}

impl Warning {
    fn new(place: Option<&Place>, cause: &str, fix: &str) -> Self {
        // Messages quote the files, whose text may be long and must not act on a terminal.
        let shown = |text: &str| printable(&String::from_iter(text.chars().take(LONGEST_MESSAGE)));
        Self {
            file: place.map(|place| shown(&place.file)),
            line: place.map(|place| place.line),
            cause: shown(cause),
            fix: shown(fix),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let (Some(file), Some(line)) = (&self.file, self.line) {
            write!(formatter, "{file}:{line}: ")?;
        }
        write!(formatter, "{}\n  help: {}", self.cause, self.fix)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Warnings {
    list: Vec<Warning>,
    overflowed: bool,
}

impl Warnings {
    pub fn add(&mut self, place: &Place, cause: impl AsRef<str>, fix: impl AsRef<str>) {
        self.push(Warning::new(Some(place), cause.as_ref(), fix.as_ref()));
    }

    pub fn add_general(&mut self, cause: impl AsRef<str>, fix: impl AsRef<str>) {
        self.push(Warning::new(None, cause.as_ref(), fix.as_ref()));
    }

    pub fn dropped(&mut self, place: &Place, directive: &str, fix: &str) {
        self.add(place, format!("`{directive}` is not carried over"), fix);
    }

    /// For a directive that no reader has anything particular to say about.
    pub fn unsupported(&mut self, place: &Place, directive: &str) {
        let fix = "kubeha-lb has no such setting; check that the apiserver's clients don't need it";
        self.dropped(place, directive, fix);
    }

    /// Passes `parsed` on, with a warning if there is none. Never give it a password.
    pub fn require<T>(
        &mut self,
        parsed: Option<T>,
        place: &Place,
        directive: &str,
        value: &str,
    ) -> Option<T> {
        match (&parsed, variables::first_reference(value)) {
            (Some(_), _) => {}
            (None, Some(name)) => self.unset(place, directive, name),
            (None, None) => self.add(
                place,
                format!("`{value}` can't be read as a value of `{directive}`, so it is left out"),
                "correct it and import again, or set the value in the config",
            ),
        }
        parsed
    }

    pub fn unset(&mut self, place: &Place, directive: &str, variable: &str) {
        self.add(
            place,
            format!("`{directive}` needs the variable {variable}, which is not set"),
            format!("pass --env {variable}=VALUE"),
        );
    }

    pub fn extend(&mut self, other: &Self) {
        other.list.iter().for_each(|each| self.push(each.clone()));
        self.overflowed |= other.overflowed;
    }

    /// Copies of a file from several masters would otherwise say everything several times.
    fn push(&mut self, warning: Warning) {
        let same = |other: &Warning| other.line == warning.line && other.cause == warning.cause;
        if self.list.iter().any(same) {
            return;
        }
        match self.list.len() < MAX_WARNINGS {
            true => self.list.push(warning),
            false => self.overflowed = true,
        }
    }

    /// In the order of the files, and then those about the whole result.
    pub fn into_sorted(mut self) -> Vec<Warning> {
        self.list
            .sort_by_key(|each| (each.file.is_none(), each.file.clone(), each.line));
        if self.overflowed {
            let cause = format!("there are more warnings than the limit of {MAX_WARNINGS}");
            let fix = "import a copy that has only the apiserver's part";
            self.list.push(Warning::new(None, &cause, fix));
        }
        self.list
    }
}

/// Why no valid config can be made.
#[derive(Debug, Clone, Serialize, thiserror::Error)]
#[error("{error}")]
pub struct Refusal {
    pub error: Warning,
    /// What was found before, which often holds the deeper cause.
    pub warnings: Vec<Warning>,
}

impl Refusal {
    pub(super) fn at(place: &Place, cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::from(Warning::new(Some(place), cause.as_ref(), fix.as_ref()))
    }

    pub(super) fn general(cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::from(Warning::new(None, cause.as_ref(), fix.as_ref()))
    }
}

impl From<Warning> for Refusal {
    fn from(error: Warning) -> Self {
        let warnings = Vec::new();
        Self { error, warnings }
    }
}
