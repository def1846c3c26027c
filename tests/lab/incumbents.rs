//! Real haproxy and keepalived.

use super::{Host, Process};

pub fn haproxy(host: &Host, config: &str) -> Process {
    let name = format!("{}/haproxy.cfg", host.name());
    let path = host.lab().scratch().write(&name, format!("{config}\n"));
    let mut command = host.command("haproxy");
    command.arg("-db").arg("-f").arg(path);
    Process::spawn(&format!("haproxy on {}", host.name()), &mut command)
}

/// keepalived is two processes: kill or freeze it with `signal_group`.
pub fn keepalived(host: &Host, config: &str) -> Process {
    let name = format!("{}/keepalived.conf", host.name());
    let path = host.lab().scratch().write(&name, format!("{config}\n"));
    let mut command = host.command("keepalived");
    command.args([
        "--dont-fork",
        "--log-console",
        "--log-detail",
        "--no-syslog",
    ]);
    command.arg("--use-file").arg(&path);
    for option in ["pid", "vrrp_pid", "checkers_pid"] {
        let pid_file = path.with_extension(option);
        let _ = std::fs::remove_file(&pid_file);
        command.arg(format!("--{option}")).arg(pid_file);
    }
    Process::spawn(&format!("keepalived on {}", host.name()), &mut command)
}
