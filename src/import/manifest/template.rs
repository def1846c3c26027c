//! Parses YAML that may still have a template's placeholders in it.
//!
//! `[${KEYS}]` and `value: {{ .ip }}` are not YAML, so their braces are hidden from the parser.

use crate::config;
use crate::import::limits::Budget;
use crate::import::variables::Variables;
use crate::import::warning::{Place, Refusal};
use crate::import::{Source, envsubst, format};
use crate::yaml::{self, Node, Value};

/// Unicode keeps these two for a program's own use, so no file has them.
const OPEN: &str = "\u{fdd0}";
const CLOSE: &str = "\u{fdd1}";

/// The documents, with variables filled in and with the lines of the file that holds `source`.
pub fn parse(
    source: &Source,
    variables: &Variables,
    budget: &mut Budget,
) -> Result<Vec<Node>, Refusal> {
    let start = &source.start;
    budget.spend(source.text.len(), start)?;
    let mut documents = yaml::parse(&hide_braces(&source.text)).map_err(|error| {
        if let Some(refusal) = format::as_template(source) {
            return refusal;
        }
        // The config's loader stops at the same error, and knows the usual slips.
        let report = config::parse(&source.text, &start.file).err();
        let hint = report.and_then(|report| report.errors.into_iter().next());
        Refusal::at(
            &start.at_line(start.line - 1 + error.position.line),
            format!("not valid YAML: {error}"),
            hint.map_or_else(|| "correct it".to_owned(), |problem| problem.fix),
        )
    })?;
    let mut filler = Filler {
        start,
        variables,
        // clusterctl applies them. Elsewhere they are haproxy's, whose pod may yet give a value.
        takes_defaults: source.text.contains(super::embedded::CLUSTER_API),
        budget,
    };
    documents
        .iter_mut()
        .try_for_each(|node| filler.fill(node))?;
    Ok(documents)
}

fn hide_braces(text: &str) -> String {
    let (mut hidden, mut open) = (String::new(), 0_usize);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '{' if open > 0 || hidden.ends_with('$') || characters.peek() == Some(&'{') => {
                open += 1;
                hidden += OPEN;
            }
            '}' if open > 0 => {
                open -= 1;
                hidden += CLOSE;
            }
            _ => {
                open = if character == '\n' { 0 } else { open };
                hidden.push(character);
            }
        }
    }
    hidden
}

struct Filler<'a> {
    start: &'a Place,
    variables: &'a Variables,
    takes_defaults: bool,
    budget: &'a mut Budget,
}

impl Filler<'_> {
    fn fill(&mut self, node: &mut Node) -> Result<(), Refusal> {
        let lines_above = self.start.line - 1;
        node.position.line += lines_above;
        let place = self.start.at_line(node.position.line);
        match &mut node.value {
            Value::Null => {}
            Value::Text(text) => {
                let written = text.replace(OPEN, "{").replace(CLOSE, "}");
                self.budget.spend(written.len(), &place)?;
                let (variables, defaults) = (self.variables, self.takes_defaults);
                *text = envsubst::fill(&written, variables, defaults, &place, self.budget)?;
            }
            Value::List(items) => items.iter_mut().try_for_each(|item| self.fill(item))?,
            Value::Map(entries) => {
                for entry in entries {
                    entry.key_position.line += lines_above;
                    self.fill(&mut entry.node)?;
                }
            }
        }
        Ok(())
    }
}
