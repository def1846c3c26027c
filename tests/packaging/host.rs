//! A mount namespace in which packages are installed for real, and which takes them with it.

use lab::{Host, Output, Process};

use super::{dist, files};

const OWN_DIRECTORIES: &str = "
for directory in /run /var/lib /var/log /usr/local/bin /dev/shm; do mount -t tmpfs tmpfs $directory; done
mkdir /run/etc /run/etc-work
mount -t overlay -o userxattr,lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
# Slim images tell dpkg to skip manuals.
rm -rf /etc/dpkg/dpkg.cfg.d /etc/kubernetes";

pub struct PrivateHost<'a> {
    network: &'a Host,
    namespace: Process,
}

impl<'a> PrivateHost<'a> {
    pub fn on(network: &'a Host) -> Self {
        let usr = files::make_usr_writable(dist());
        let script = format!("{OWN_DIRECTORIES}\n{usr}\necho ready; exec sleep infinity");
        let namespace = network.spawn("unshare", &["--mount", "sh", "-ec", &script]);
        namespace.wait_for_output("ready\n");
        Self { network, namespace }
    }

    /// The words that run a command inside.
    pub fn entry(&self) -> String {
        format!("nsenter --mount=/proc/{}/ns/mnt", self.namespace.pid())
    }

    pub fn try_sh(&self, script: &str) -> Output {
        let mut command = self.network.command("env");
        command.args(self.entry().split(' '));
        lab::run(command.args(["sh", "-ec", script]))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).success()
    }
}
