//! How the daemon's last run ended, for `status` to tell when it is down.

use std::path::PathBuf;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

use super::{StateDirectory, read_json, replace};
use crate::clock;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// RFC 3339, in UTC.
    pub time: String,
    pub ending: Ending,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// Written at the start. It stays if the daemon gets no chance to say more.
    Unannounced {
        boot: String,
    },
    Stopped,
    Refused(String),
    Panicked(String),
}

impl Ending {
    pub fn unannounced() -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self::Unannounced {
            boot: boot.trim().to_owned(),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let time = &self.time;
        formatter.write_str(&match &self.ending {
            Ending::Stopped => format!("it was asked to stop, and did so at {time}"),
            Ending::Refused(cause) => format!("it could not start at {time}: {cause}"),
            Ending::Panicked(cause) => {
                format!("it stopped at {time} after a bug; please report it: {cause}")
            }
            ending if *ending == Ending::unannounced() => format!(
                "it started at {time}, and was killed; look in `dmesg` for a lack of memory, and \
                 in the kubelet's log for a failed liveness probe"
            ),
            Ending::Unannounced { .. } => format!(
                "it started at {time}, and ran until the host crashed or lost power; it has not \
                 started since"
            ),
        })
    }
}

impl StateDirectory {
    /// It means nothing while the daemon runs.
    pub fn last_exit(&self) -> Option<Exit> {
        read_json(&self.exit_file()).ok()
    }

    pub fn save_exit(&self, ending: Ending) -> io::Result<()> {
        let time = clock::now_in_rfc3339();
        replace(
            &self.exit_file(),
            &serde_json::to_vec(&Exit { time, ending })?,
        )
    }

    fn exit_file(&self) -> PathBuf {
        self.path().join("exit.json")
    }
}
