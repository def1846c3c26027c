//! Moves bytes in one direction, with as few system calls as it can.

use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, shutdown};
use rustix::pipe::{SpliceFlags, splice};

use super::buffers;
use super::pipes::Pipe;
use super::shared::Shared;
use super::side::Side;

/// The size of a worker's one buffer, and so the most that a slow reader can make us hold.
pub(super) const SCRATCH_BYTES: usize = 32 << 10;
/// Below this, copying is cheaper than splicing.
const BULK_BYTES: usize = 16 << 10;
/// The most that one splice takes, and so that a slow reader can leave in a pipe.
const SPLICE_BYTES: usize = 512 << 10;
/// A flow that has moved this much lets the others have their turn.
const TURN_BYTES: usize = 256 << 10;

/// Bytes that were read and that the receiver has no room for yet.
enum Held {
    Copied { bytes: Box<[u8]>, sent: usize },
    Piped { pipe: Pipe, length: usize },
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Stage {
    #[default]
    Copying,
    Splicing,
    /// The sender has finished.
    Ended,
    /// And the receiver has been told.
    Shut,
}

#[derive(Default)]
pub(super) struct Flow {
    held: Option<Held>,
    stage: Stage,
    is_bounded: bool,
    /// Bytes delivered.
    pub bytes: u64,
}

impl Flow {
    /// Moves what it can. Returns whether it stopped only to let others have a turn.
    pub fn pump(
        &mut self,
        from: &mut Side,
        to: &mut Side,
        scratch: &mut [u8],
        shared: &Shared,
    ) -> bool {
        let mut moved = 0;
        while self.flush(to, shared) && from.readable && !self.is_finished() {
            if moved >= TURN_BYTES {
                return true;
            }
            if self.bytes >= buffers::BOUND_AFTER && !std::mem::replace(&mut self.is_bounded, true)
            {
                buffers::bound(&from.socket, &to.socket);
            }
            let splices = self.stage == Stage::Splicing && !from.had_urgent_data;
            moved += match splices.then(|| shared.pipes.borrow(&shared.descriptors)) {
                Some(Some(pipe)) => self.fill(pipe, from, shared),
                _ => self.copy(from, to, scratch),
            };
        }
        false
    }

    /// The sender has finished, and all its bytes are delivered.
    pub fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Ended | Stage::Shut) && self.held.is_none()
    }

    /// Passes a half-close on.
    pub fn shut_if_finished(&mut self, to: &mut Side) {
        if self.stage == Stage::Ended && self.held.is_none() {
            self.stage = Stage::Shut;
            to.failed |= shutdown(&to.socket, Shutdown::Write).is_err();
        }
    }

    fn copy(&mut self, from: &mut Side, to: &mut Side, scratch: &mut [u8]) -> usize {
        let result = recv(&from.socket, &mut *scratch, RecvFlags::empty());
        let Some(length) = from.read(result.map(|(length, _)| length)) else {
            return 0;
        };
        // A short read shows that the socket is empty, which saves the call that would say so.
        let is_empty = length < scratch.len() && !from.had_urgent_data && !from.failed;
        from.readable = !is_empty;
        self.stage = match length {
            0 => Stage::Ended,
            _ if is_empty && from.hung_up => Stage::Ended,
            BULK_BYTES.. => Stage::Splicing,
            _ => Stage::Copying,
        };
        let sent = self.send(&scratch[..length], to);
        if sent < length {
            let bytes = scratch[sent..length].into();
            self.held = Some(Held::Copied { bytes, sent: 0 });
        }
        length
    }

    fn send(&mut self, bytes: &[u8], to: &mut Side) -> usize {
        if bytes.is_empty() || !to.writable {
            return 0;
        }
        let sent = to.wrote(send(&to.socket, bytes, SendFlags::NOSIGNAL));
        let sent = sent.unwrap_or(0);
        to.writable = sent == bytes.len();
        self.bytes += sent as u64;
        sent
    }

    /// A short splice may only mean a full pipe, and an empty one may mean urgent data, so the
    /// socket stays readable, and the end of the stream is left for a plain read to find.
    fn fill(&mut self, pipe: Pipe, from: &mut Side, shared: &Shared) -> usize {
        let flags = SpliceFlags::NONBLOCK;
        let result = splice(&from.socket, None, &pipe.writer, None, SPLICE_BYTES, flags);
        let length = from.read(result);
        if length.is_some_and(|length| length < BULK_BYTES) {
            self.stage = Stage::Copying;
        }
        match length {
            Some(length @ 1..) => self.held = Some(Held::Piped { pipe, length }),
            _ => shared.pipes.give_back(pipe),
        }
        length.unwrap_or(0)
    }

    /// Returns whether nothing is held any more.
    fn flush(&mut self, to: &mut Side, shared: &Shared) -> bool {
        while to.writable
            && let Some(held) = self.held.take()
        {
            match held {
                Held::Copied { bytes, mut sent } => {
                    sent += self.send(&bytes[sent..], to);
                    self.held = (sent < bytes.len()).then_some(Held::Copied { bytes, sent });
                }
                Held::Piped { pipe, length } => {
                    let flags = SpliceFlags::NONBLOCK;
                    let result = splice(&pipe.reader, None, &to.socket, None, length, flags);
                    let sent = to.wrote(result).unwrap_or(0);
                    self.bytes += sent as u64;
                    match length - sent {
                        0 => shared.pipes.give_back(pipe),
                        length => self.held = Some(Held::Piped { pipe, length }),
                    }
                }
            }
        }
        self.held.is_none()
    }
}
