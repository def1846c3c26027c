//! Finds the daemon's control socket, even if its config is invalid: `status` is how one learns
//! that it is.

use std::path::PathBuf;

use anyhow::bail;

use super::Global;
use crate::config::{self, Admin};

pub(super) fn find(global: &Global) -> anyhow::Result<PathBuf> {
    let path = &global.config;
    let error = match config::load(path) {
        Ok(loaded) => return Ok(global.state().socket_in_use(&loaded.config.admin.socket)),
        Err(error) => error,
    };
    if let Some(last_good) = global.state().last_good() {
        return Ok(last_good.config.admin.socket);
    }
    let named = match crate::text::read(path, config::MAX_FILE_BYTES) {
        Ok(source) => socket_setting(&source).map(|socket| path.with_file_name("").join(socket)),
        Err(_) if path.as_os_str() == config::DEFAULT_PATH => None,
        // A mistyped path must not send a command to some other daemon.
        Err(_) => bail!("{error:#}; or name the daemon with --socket PATH"),
    };
    Ok(named.unwrap_or(Admin::default().socket))
}

/// The value of the config's only key named `socket`, from text that may not even be YAML.
fn socket_setting(source: &str) -> Option<&str> {
    let uncommented = source
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let mut pairs = uncommented
        .filter_map(|line| line.split(" #").next())
        .flat_map(|line| line.split(['{', ',', '}']))
        .filter_map(|pair| pair.split_once(':'));
    let (_, value) = pairs.find(|(key, _)| unquoted(key) == "socket")?;
    Some(unquoted(value)).filter(|value| !value.is_empty())
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_socket_is_found_in_a_broken_file() {
        for source in [
            "admin:\n\tsocket: /run/a.sock # ours\nport: [",
            "# socket: /old\nadmin: {listen: \":1\", socket: '/run/a.sock'}}",
            "{\"criSocket\": \"/run/cri\", \"admin\": {\"socket\": \"/run/a.sock\"",
        ] {
            assert_eq!(socket_setting(source), Some("/run/a.sock"), "{source}");
        }
        assert_eq!(socket_setting("port: 1 # socket: /old"), None);
    }
}
