//! What is wrong with a config file, shown with the line in question.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

use super::{hints, redact};
use crate::yaml::Position;

pub(super) const MAX_PROBLEMS: usize = 20;

/// One fault in the file, and its fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    #[serde(flatten)]
    pub position: Position,
    pub cause: String,
    pub fix: String,
    /// The line itself, where it cannot hold a secret.
    #[serde(skip)]
    excerpt: Option<String>,
    /// The most characters of the line that may be shown.
    #[serde(skip)]
    showable: usize,
}

impl Problem {
    pub(super) fn new(
        position: Position,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            position,
            cause: cause.into(),
            fix: fix.into(),
            excerpt: None,
            showable: usize::MAX,
        }
    }

    /// Shows only `length` characters from the position on, as what follows may be a secret.
    pub(super) fn showing(mut self, length: usize) -> Self {
        self.showable = self.position.column - 1 + length;
        self
    }

    /// Names a character that only looks right, since that is the likelier cause of an error.
    pub(super) fn suspect_lookalikes(&mut self, source: &str) {
        if let Some(fix) = hints::lookalike(self.line_in(source)) {
            self.fix = fix;
        }
    }

    /// YAML notices a broken `key: value` only at the next key, so the slip may be just above.
    pub(super) fn suspect_lookalikes_above(&mut self, source: &str) {
        let above = source
            .lines()
            .take(self.position.line - 1)
            .map(without_comment);
        let written = above.zip(1..).filter(|(line, _)| !line.trim().is_empty());
        if let Some((line, number)) = written.last()
            && let Some(fix) = hints::lookalike(line)
        {
            self.fix = format!("on line {number}, {fix}");
        }
    }

    /// Makes the message safe to show, and adds its line if `is_quotable` and it holds no secret.
    pub(super) fn finish(&mut self, source: &str, is_quotable: bool) {
        const LONGEST_EXCERPT: usize = 200;
        let line = self.line_in(source);
        self.cause = redact::message(&self.cause, line);
        self.fix = redact::one_line(&self.fix);
        let shown: String = line.chars().take(self.showable).collect();
        if is_quotable && shown.len() <= LONGEST_EXCERPT && !redact::has_random_word(&shown) {
            self.excerpt = Some(shown);
        }
    }

    fn line_in<'a>(&self, source: &'a str) -> &'a str {
        let line = source.lines().nth(self.position.line - 1);
        without_comment(line.unwrap_or_default())
    }

    fn render(&self, file: &str, level: Level<'static>) -> String {
        let Position { line, column } = self.position;
        let title = level.primary_title(&self.cause);
        let marked = self.excerpt.as_deref().and_then(|text| {
            let (start, _) = text.char_indices().nth(column - 1)?;
            let word = text[start..].split([' ', ',', '}']).next()?;
            let mark = AnnotationKind::Primary.span(start..start + word.len());
            Some(
                Snippet::source(text)
                    .line_start(line)
                    .path(file)
                    .annotation(mark),
            )
        });
        let group = match marked {
            Some(snippet) => title.element(snippet),
            None => title.element(
                annotate_snippets::Origin::path(file)
                    .line(line)
                    .char_column(column),
            ),
        };
        Renderer::plain().render(&[group.element(Level::HELP.message(&self.fix))])
    }
}

/// Comments are where people keep old passwords.
fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices('#').map(|(index, _)| index);
    let start = marks.find(|index| *index == 0 || line[..*index].ends_with([' ', '\t']));
    line[..start.unwrap_or(line.len())].trim_end_matches([' ', '\t'])
}

/// Everything found in one file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    pub file: String,
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl Report {
    /// The problems without excerpts, a line each, for the log and `status`.
    pub fn lines(&self) -> Vec<String> {
        let line = |problem: &Problem| {
            let Position { line, column } = problem.position;
            format!(
                "{}:{line}:{column}: {}; {}",
                self.file, problem.cause, problem.fix
            )
        };
        self.errors.iter().chain(&self.warnings).map(line).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let errors = self
            .errors
            .iter()
            .map(|p| p.render(&self.file, Level::ERROR));
        let warnings = self
            .warnings
            .iter()
            .map(|p| p.render(&self.file, Level::WARNING));
        formatter.write_str(&errors.chain(warnings).collect::<Vec<_>>().join("\n\n"))
    }
}

impl std::error::Error for Report {}

/// One line that says why a config, or anything else, was refused.
pub fn first_cause(error: &anyhow::Error) -> String {
    match error.downcast_ref::<Report>() {
        Some(report) => report.lines().swap_remove(0),
        None => format!("{error:#}"),
    }
}
