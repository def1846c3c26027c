//! Fills in the variables of a file that is written for envsubst or clusterctl.

use super::limits::Budget;
use super::variables::{Variables, reference};
use super::warning::{Place, Refusal};

/// Replaces each reference that has a value, and leaves the others as written.
/// With `takes_defaults`, `${NAME=default}` and its spellings `:=`, `-` and `:-` always have one.
pub fn fill(
    text: &str,
    variables: &Variables,
    takes_defaults: bool,
    place: &Place,
    budget: &mut Budget,
) -> Result<String, Refusal> {
    let (mut filled, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices('$') {
        let Some(reference) = reference(&text[start..]).filter(|_| start >= copied) else {
            continue;
        };
        let modifier = reference.modifier.trim_start_matches(':');
        let default = modifier.strip_prefix(['=', '-']);
        let given = variables.get(reference.name).map(String::as_str);
        let given = given.filter(|_| modifier.is_empty() || default.is_some());
        if let Some(value) = given.or(default.filter(|_| takes_defaults)) {
            budget.spend(value.len(), place)?;
            filled.extend([&text[copied..start], value]);
            copied = start + reference.length;
        }
    }
    Ok(filled + &text[copied..])
}
