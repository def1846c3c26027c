//! Decides when the override of a backend that has left the config ends.
//!
//! During a rollout some nodes still list the backend, and a drain must hold there. A node that
//! doesn't report may be one of them. So the override ends once every node is known to lack the
//! backend, or else when the backend returns to a node that saw it go.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Overrides;

/// What this node has seen of the backends that have an override. It is stored, and not shared.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Removals {
    /// Our config has had them. Any other may be new, and not have reached this node yet.
    listed: BTreeSet<String>,
    /// They then left every node that reports, under the override with this stamp.
    removed: BTreeMap<String, u64>,
}

/// Which configs have a backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Here,
    /// A peer's does, or it is too early to tell.
    Elsewhere,
    /// None that we know, but some peer doesn't report.
    NowhereKnown,
    Nowhere,
}

impl Removals {
    /// Returns the backends whose overrides have to end now. `listing` gets a backend's name, and
    /// whether our config has had it.
    pub fn review(
        &mut self,
        overrides: &Overrides,
        listing: impl Fn(&str, bool) -> Listing,
    ) -> Vec<String> {
        let (before, mut ended) = (std::mem::take(self), Vec::new());
        for (name, stamp) in overrides.in_force() {
            let was_listed = before.listed.contains(name);
            let listing = listing(name, was_listed);
            let is_removed = before.removed.get(name) == Some(&stamp)
                || (was_listed && listing == Listing::NowhereKnown);
            if listing == Listing::Nowhere || (listing == Listing::Here && is_removed) {
                ended.push(name.to_owned());
                continue;
            }
            if was_listed || listing == Listing::Here {
                self.listed.insert(name.to_owned());
            }
            if is_removed {
                self.removed.insert(name.to_owned(), stamp);
            }
        }
        ended
    }
}
