//! Failures of the host's network, each with its fix.

use std::io;

use rustix::thread::{CapabilitySet, capabilities};

pub type Result<T> = std::result::Result<T, Error>;

const GRANT: &str = "run as root, or add NET_ADMIN and NET_RAW to the container's capabilities";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this host has no interface named `{}`; set `interface` to one of {}, or leave it out",
        .name.escape_debug(),
        .present.join(", ")
    )]
    NoSuchInterface { name: String, present: Vec<String> },
    #[error("this process lacks {0}, and cannot hold a VIP; {GRANT}")]
    MissingCapability(&'static str),
    #[error("cannot {action}: {cause}{}", .fix.map(|fix| format!("; {fix}")).unwrap_or_default())]
    System {
        action: String,
        cause: io::Error,
        fix: Option<&'static str>,
    },
}

impl Error {
    /// Replaces the general advice where the caller knows better what one of `codes` means.
    pub(super) fn advising(mut self, codes: &[i32], advice: &'static str) -> Self {
        if let Self::System { cause, fix, .. } = &mut self
            && (cause.raw_os_error()).is_some_and(|code| codes.contains(&code))
        {
            *fix = Some(advice);
        }
        self
    }
}

pub(super) trait ErrorContext<T> {
    /// Says what failed. `action` completes "cannot …".
    fn doing(self, action: impl ToString) -> Result<T>;
}

impl<T> ErrorContext<T> for io::Result<T> {
    fn doing(self, action: impl ToString) -> Result<T> {
        self.map_err(|cause| Error::System {
            action: action.to_string(),
            fix: cause.raw_os_error().and_then(usual_fix),
            cause,
        })
    }
}

fn usual_fix(code: i32) -> Option<&'static str> {
    Some(match code {
        libc::EPERM | libc::EACCES => GRANT,
        libc::ENODEV | libc::ENXIO => "the interface is gone; bring it back, or change `interface`",
        libc::ENETDOWN => "bring the interface up",
        libc::ENETUNREACH | libc::EHOSTUNREACH => "check this node's address and routes",
        libc::EAFNOSUPPORT => "enable this address family in the kernel and in any sandbox",
        libc::EMFILE | libc::ENFILE => "raise the limit on open files, or lower `maxConnections`",
        _ => return None,
    })
}

/// Checks for what holding a VIP needs, so that a start fails before it has changed anything.
pub fn require_capabilities() -> Result<()> {
    let sets = capabilities(None).map_err(io::Error::from);
    let held = sets.doing("read this process's capabilities")?.effective;
    let missing = match (
        held.contains(CapabilitySet::NET_ADMIN),
        held.contains(CapabilitySet::NET_RAW),
    ) {
        (true, true) => return Ok(()),
        (false, true) => "CAP_NET_ADMIN",
        (true, false) => "CAP_NET_RAW",
        (false, false) => "CAP_NET_ADMIN and CAP_NET_RAW",
    };
    Err(Error::MissingCapability(missing))
}
