//! What a setting of the kubelet is, or will be once kubeadm has run.

use serde_json::Value as Json;

use crate::bootstrap::preflight::facts::HostFiles;
use crate::config::Config;

/// The value of `flag`, or else of the config file's `field`. A flag wins, as it does in the kubelet.
pub fn setting(config: &Config, host: &HostFiles, flag: &str, field: &str) -> Option<String> {
    let planned = config.kubeadm.extra_args.kubelet.get(flag).cloned();
    let mut patches = host.kubelet_patches.iter().flatten().rev();
    (flag_value(&host.kubelet_flags, flag).or(planned))
        .or_else(|| patches.find_map(|patch| patched(patch, field)))
        .or_else(|| text(&host.kubelet_config[field]))
}

fn flag_value(files: &str, flag: &str) -> Option<String> {
    let lines = files
        .lines()
        .filter(|it| !it.trim_start().starts_with(['#', ';']));
    let words = lines.flat_map(|it| it.split([' ', '\t', '=', '"', '\'', '\\']));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let flag = format!("--{flag}");
    let pair = words.windows(2).rfind(|pair| pair[0] == flag)?;
    Some(pair[1].into())
}

/// A patch is a piece of the config, or a list of JSON operations.
fn patched(patch: &Json, field: &str) -> Option<String> {
    let mut operations = patch.as_array().into_iter().flatten();
    let operation = operations.rfind(|it| it["path"] == format!("/{field}"));
    text(operation.map_or(&patch[field], |it| &it["value"]))
}

fn text(value: &Json) -> Option<String> {
    match value {
        Json::String(text) => Some(text.clone()),
        Json::Bool(value) => Some(value.to_string()),
        _ => None,
    }
}
