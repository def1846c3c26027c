//! Prints medians, spread and ratios.

use std::fmt;

use crate::contender::Kind;
use crate::series::Series;

pub const NO_BALANCER: &str = "no balancer";

pub fn heading(title: &str) {
    println!("\n{title}");
}

pub fn row(label: &str, figure: impl fmt::Display) {
    println!("  {label:<43} {figure}");
}

pub fn verdict(figure: f64, most: f64) -> String {
    let outcome = if figure <= most { "met" } else { "MISSED" };
    format!("target at most {most}: {outcome}")
}

pub fn ratio(ratios: &Series) -> String {
    match ratios.confidence() {
        Some([low, high]) => format!("{:.3}, 95% within {low:.3} to {high:.3}", ratios.median()),
        None => ratios.to_string(),
    }
}

/// `series` is in the order of `kinds`, and less is better.
pub fn compare(title: &str, kinds: &[Kind], series: &[Series], target: Option<f64>) {
    heading(title);
    let contenders = || kinds.iter().zip(series);
    contenders().for_each(|(kind, figures)| row(kind.name(), figures));
    let peers = contenders().filter(|(kind, _)| Kind::PEERS.contains(kind));
    let (best, outcome) = against_best(&series[0], peers, target);
    row(&format!("ratio to the best peer, {best}"), outcome);
    let others = contenders().filter(|(kind, _)| !Kind::PEERS.contains(kind));
    for (kind, figures) in others.skip(1) {
        let label = format!("ratio to {}", kind.name());
        row(&label, ratio(&series[0].over(figures)));
    }
}

/// The best peer, which is the one that we fare worst against, and our ratio to it.
pub fn against_best<'a>(
    ours: &Series,
    peers: impl Iterator<Item = (&'a Kind, &'a Series)>,
    target: Option<f64>,
) -> (&'static str, String) {
    let (best, ratios) = peers
        .map(|(kind, figures)| (kind, ours.over(figures)))
        .max_by(|(_, one), (_, other)| one.median().total_cmp(&other.median()))
        .expect("there are peers");
    let verdict = target.map(|most| format!("; {}", verdict(ratios.median(), most)));
    (best.name(), ratio(&ratios) + &verdict.unwrap_or_default())
}

/// For times that a client feels. `series` ends with that of no balancer.
pub fn compare_times(title: &str, kinds: &[Kind], series: &[Series]) {
    let (plain, proxied) = series.split_last().expect("it was measured last");
    compare(title, kinds, proxied, Some(1.05));
    row(NO_BALANCER, plain);
}
