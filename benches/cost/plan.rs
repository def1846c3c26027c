//! What the command line asks for.

use std::path::Path;

use crate::contender::Kind;

#[derive(Clone)]
pub struct Plan {
    /// Ours comes first.
    pub kinds: Vec<Kind>,
    rounds: Option<usize>,
}

impl Plan {
    pub const OPTIONS: &str = "--rounds=N, --against=BINARY";

    pub fn new() -> Self {
        Self {
            kinds: [Kind::Kubeha].into_iter().chain(Kind::PEERS).collect(),
            rounds: None,
        }
    }

    /// `None` if it is no valid option.
    pub fn take_option(&mut self, argument: &'static str) -> Option<()> {
        match argument.split_once('=')? {
            ("--rounds", count) => self.rounds = Some(count.parse().ok().filter(|n| *n > 0)?),
            ("--against", path) if Path::new(path).is_file() => self.kinds.push(Kind::Build(path)),
            _ => return None,
        }
        Some(())
    }

    pub fn with(&self, kind: Kind) -> Self {
        let mut plan = self.clone();
        plan.kinds.push(kind);
        plan
    }

    /// For a figure that takes many short turns to resolve.
    pub fn rounds(&self, usual: usize) -> usize {
        self.rounds.unwrap_or(usual)
    }

    /// For a figure that is slow to take, or hardly varies.
    pub fn rounds_up_to(&self, most: usize) -> usize {
        self.rounds(most).min(most)
    }
}
