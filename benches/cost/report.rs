//! Interleaves rounds, and prints medians, spread and ratios.

use std::fmt;

use crate::contender::Kind;

/// `sorted` must not be empty.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = (sorted.len() - 1) as f64 * share;
    let (low, high) = (
        sorted[place.floor() as usize],
        sorted[place.ceil() as usize],
    );
    low + (high - low) * place.fract()
}

/// One figure for each round.
#[derive(Clone, Default)]
pub struct Series(pub Vec<f64>);

impl Series {
    fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        quantile(&sorted, share)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self(self.0.iter().copied().map(change).collect())
    }

    /// Round by round, so that a slow spell of the machine cancels out.
    pub fn over(&self, other: &Self) -> Self {
        Self(
            self.0
                .iter()
                .zip(&other.0)
                .map(|(one, other)| one / other)
                .collect(),
        )
    }
}

/// The median, and the quartiles if there are several rounds.
impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| self.quantile(share));
        let digits = [100.0, 10.0]
            .into_iter()
            .filter(|step| median < *step)
            .count();
        write!(formatter, "{median:.digits$}")?;
        if self.0.len() > 1 {
            write!(formatter, " ({low:.digits$} to {high:.digits$})")?;
        }
        Ok(())
    }
}

/// Measures each of `N` subjects once a round, starting each round with the next.
pub fn interleave<const N: usize>(
    rounds: usize,
    mut measure: impl FnMut(usize) -> f64,
) -> [Series; N] {
    let mut series: [Series; N] = std::array::from_fn(|_| Series::default());
    for round in 0..rounds {
        for subject in (0..N).map(|turn| (round + turn) % N) {
            series[subject].0.push(measure(subject));
        }
    }
    series
}

pub fn heading(title: &str) {
    println!("\n{title}");
}

pub fn row(label: &str, figure: impl fmt::Display) {
    println!("  {label:<44}{figure}");
}

pub fn verdict(figure: f64, most: f64) -> String {
    let outcome = if figure <= most { "met" } else { "MISSED" };
    format!("target at most {most}: {outcome}")
}

/// `series` is in the order of [`Kind::ALL`], and less is better.
pub fn compare(title: &str, series: &[Series], target: Option<f64>) {
    heading(title);
    for (kind, figures) in Kind::ALL.iter().zip(series) {
        row(kind.name(), figures);
    }
    let peers = series[1..Kind::ALL.len()].iter();
    let best = peers.min_by(|one, other| one.median().total_cmp(&other.median()));
    let ratio = series[0].over(best.expect("there are peers"));
    if let Some(most) = target {
        let verdict = verdict(ratio.median(), most);
        row("ratio to the best peer", format!("{ratio}; {verdict}"));
    }
}
