//! Which clients' stick entries have changed backend, for a copy of the table to follow.

use std::collections::HashMap;
use std::net::IpAddr;

use super::BackendId;

/// Past this many, comparing the whole copy is no more work.
const MOST_MOVES: usize = 32_768;

#[derive(Debug, Default, PartialEq, Eq)]
pub enum Moves {
    /// Nobody keeps a copy.
    #[default]
    Unwatched,
    /// Each client, with the backend that the copy has for it.
    Listed(HashMap<IpAddr, Option<BackendId>>),
    /// Any entry may have changed.
    Unlisted,
}

impl Moves {
    pub fn none() -> Self {
        Self::Listed(HashMap::new())
    }

    pub(super) fn record(&mut self, client: IpAddr, former: Option<BackendId>) {
        match self {
            Self::Listed(moves) if moves.len() < MOST_MOVES => {
                moves.entry(client).or_insert(former);
            }
            _ => self.record_all(),
        }
    }

    pub(super) fn record_all(&mut self) {
        if *self != Self::Unwatched {
            *self = Self::Unlisted;
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Unwatched => true,
            Self::Listed(moves) => moves.is_empty(),
            Self::Unlisted => false,
        }
    }
}
