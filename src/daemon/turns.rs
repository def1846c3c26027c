//! The queue of nodes whose daemon `install` wants to restart. No I/O.
//!
//! Each node shows its peers the tickets that it knows of, and draws one above them all. So once
//! every peer shows a node's ticket, none can still draw a lower one (Lamport, 1978).

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::{TAKEN, TurnStage, Turns};

/// `install` repeats its wish well within this, unless it was killed.
const RENEWAL: Duration = Duration::from_secs(30);
/// A node keeps its turn while its daemon is away: long enough for a failed start and its undoing.
const ABSENCE: Duration = Duration::from_secs(300);
/// For `install` to tell a daemon that has just started whose turn it is.
const RETURN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Queue(BTreeMap<String, Place>);

struct Place {
    ticket: u64,
    /// Absent while its node vouches for it.
    until: Option<Instant>,
}

impl Queue {
    /// `elsewhere` are the tickets that the peers show.
    pub fn on_own(
        &mut self,
        me: &str,
        stage: TurnStage,
        elsewhere: impl Iterator<Item = u64>,
        now: Instant,
    ) {
        self.expire(now);
        let ticket = match (stage, self.0.get(me)) {
            (TurnStage::Done, _) => {
                self.0.remove(me);
                return;
            }
            (TurnStage::Taken, _) => TAKEN,
            (TurnStage::Waiting, Some(place)) if place.ticket != TAKEN => place.ticket,
            (TurnStage::Waiting, _) => {
                let known = self.0.values().map(|place| place.ticket);
                let highest = known.chain(elsewhere).max().unwrap_or(TAKEN);
                highest.saturating_add(1)
            }
        };
        let until = Some(now + RENEWAL);
        self.0.insert(me.to_owned(), Place { ticket, until });
    }

    /// `ticket` is the one that the peer shows for itself.
    pub fn on_peer_spoke(&mut self, peer: &str, ticket: Option<u64>, now: Instant) {
        match (ticket, self.0.get_mut(peer)) {
            (Some(ticket), _) => {
                let until = None;
                self.0.insert(peer.to_owned(), Place { ticket, until });
            }
            (
                None,
                Some(Place {
                    until: Some(until), ..
                }),
            ) => *until = (now + RETURN).min(*until),
            (None, _) => drop(self.0.remove(peer)),
        }
    }

    pub fn on_peer_lost(&mut self, peer: &str, now: Instant) {
        if let Some(place) = self.0.get_mut(peer) {
            // One that was only waiting restarts nothing.
            let patience = if place.ticket == TAKEN {
                ABSENCE
            } else {
                RENEWAL
            };
            place.until = Some(now + patience);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        let stands = |place: &Place| place.until.is_none_or(|until| now < until);
        self.0.retain(|_, place| stands(place));
    }

    pub fn turns(&self) -> Turns {
        let places = self.0.iter();
        places
            .map(|(node, place)| (node.clone(), place.ticket))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes_at(queue: &mut Queue, now: Instant) -> Vec<String> {
        queue.expire(now);
        queue.turns().into_keys().collect()
    }

    #[test]
    fn a_ticket_is_drawn_once_above_all_others_and_lapses_with_its_install() {
        let (mut queue, start) = (Queue::default(), Instant::now());
        queue.on_peer_spoke("cp2", Some(4), start);
        queue.on_own("cp1", TurnStage::Waiting, [6].into_iter(), start);
        queue.on_own("cp1", TurnStage::Waiting, [9].into_iter(), start + RETURN);
        assert_eq!(queue.turns()["cp1"], 7);
        assert_eq!(nodes_at(&mut queue, start + RENEWAL), ["cp1", "cp2"]);
        assert_eq!(nodes_at(&mut queue, start + RENEWAL + RETURN), ["cp2"]);
        queue.on_peer_spoke("cp2", None, start);
        assert!(queue.turns().is_empty());
    }

    #[test]
    fn a_turn_outlasts_the_restart_but_not_a_node_that_stays_away() {
        let (mut queue, start) = (Queue::default(), Instant::now());
        for peer in ["cp2", "cp3"] {
            queue.on_peer_spoke(peer, Some(TAKEN), start);
            queue.on_peer_lost(peer, start);
        }
        let back = start + ABSENCE / 2;
        queue.on_peer_spoke("cp2", None, back);
        assert_eq!(nodes_at(&mut queue, back + RETURN / 2), ["cp2", "cp3"]);
        assert_eq!(nodes_at(&mut queue, back + RETURN), ["cp3"]);
        assert!(nodes_at(&mut queue, start + ABSENCE).is_empty());
    }
}
