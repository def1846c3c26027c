//! Takes figures in interleaved rounds, and sums them up.

use std::fmt;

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

    /// Where the true median lies, with 95% confidence: the count of rounds below it is binomial.
    /// `None` if there are too few rounds to say.
    pub fn confidence(&self) -> Option<[f64; 2]> {
        let margin = 0.98 / (self.0.len() as f64).sqrt();
        (self.0.len() >= 9).then(|| [0.5 - margin, 0.5 + margin].map(|share| self.quantile(share)))
    }

    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self(self.0.iter().copied().map(change).collect())
    }

    /// Round by round, so that a slow spell of the machine cancels out.
    pub fn over(&self, other: &Self) -> Self {
        let pairs = self.0.iter().zip(&other.0);
        Self(pairs.map(|(one, other)| one / other).collect())
    }

    /// Round by round too.
    pub fn less(&self, other: &Self) -> Self {
        let pairs = self.0.iter().zip(&other.0);
        Self(pairs.map(|(one, other)| one - other).collect())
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

/// Measures each subject once a round, in a new order each time, so that none always follows the
/// same one. Returns each of the `N` figures as a series for each subject.
pub fn interleave<T, const N: usize>(
    rounds: usize,
    subjects: &[T],
    mut measure: impl FnMut(&T) -> [f64; N],
) -> [Vec<Series>; N] {
    let mut figures = std::array::from_fn(|_| vec![Series::default(); subjects.len()]);
    let mut order: Vec<usize> = (0..subjects.len()).collect();
    for _ in 0..rounds {
        fastrand::shuffle(&mut order);
        for &index in &order {
            for (series, figure) in figures.iter_mut().zip(measure(&subjects[index])) {
                series[index].0.push(figure);
            }
        }
    }
    figures
}
