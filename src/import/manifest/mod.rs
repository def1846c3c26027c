//! Reads YAML: pods that run keepalived, kube-vip or haproxy, ConfigMaps, and earlier configs.

mod container;
mod kube_vip;
mod osixia;

use super::Source;
use super::format::{self, Format};
use super::inventory::{Inventory, MountedFile, Program};
use super::limits::{MAX_SECTIONS, check};
use super::warning::{Place, Refusal};
use crate::config;
use crate::yaml::{self, Node};
use container::Container;

/// Returns the haproxy and keepalived files that ConfigMaps hold.
pub fn read(source: &Source, inventory: &mut Inventory) -> Result<Vec<(Format, Source)>, Refusal> {
    let start = &source.start;
    let documents = yaml::parse(&source.text).map_err(|error| {
        // The config's loader stops at the same error, and knows the usual slips.
        let report = config::parse(&source.text, &start.file).err();
        let hint = report.and_then(|report| report.errors.into_iter().next());
        Refusal::at(
            &start.at_line(error.position.line),
            format!("not valid YAML: {error}"),
            hint.map_or_else(|| "correct it".to_owned(), |problem| problem.fix),
        )
    })?;
    let listed = documents.iter().filter_map(|each| each.get("items"));
    let (mut embedded, mut recognised) = (Vec::new(), false);
    for object in documents.iter().chain(listed.flat_map(Node::items)) {
        if text_at(object, &["apiVersion"]).is_some_and(|v| v.starts_with("kubeha-lb/")) {
            read_earlier_config(source, inventory)?;
            return Ok(Vec::new());
        }
        embedded.extend(config_map_files(object, start));
        recognised |= kube_vip::read_config_file(object, start, inventory);
        let pod = node_at(object, &["spec", "template", "spec"]).or(object.get("spec"));
        for container in pod.into_iter().flat_map(|pod| Container::all(pod, start)) {
            recognised |= read_container(&container, inventory)?;
            check(inventory.routers.len(), MAX_SECTIONS, "containers", start)?;
        }
    }
    if !recognised && embedded.is_empty() {
        let cause = format!(
            "{} has no keepalived, kube-vip or haproxy, so it is skipped",
            start.file
        );
        inventory
            .warnings
            .add(start, cause, "check that this is the right file");
    }
    Ok(embedded)
}

/// Says whether it runs a program that we replace.
fn read_container(container: &Container, inventory: &mut Inventory) -> Result<bool, Refusal> {
    let program = if container.runs("kube-vip") {
        kube_vip::read_container(container, inventory);
        return Ok(true);
    } else if osixia::is_set_up_by_environment(container) {
        osixia::read(container, inventory)?;
        return Ok(true);
    } else if container.runs("keepalived") {
        Program::Keepalived
    } else if container.runs("haproxy") {
        Program::Haproxy
    } else {
        return Ok(false);
    };
    let values = container.environment.iter();
    let values = values.filter_map(|each| Some((each.name.to_owned(), each.value?.to_owned())));
    for (name, value) in values {
        inventory.variables.entry(name).or_insert(value);
    }
    inventory.mounted_files.push(MountedFile {
        place: container.place.clone(),
        program,
        host_path: container.host_path_of_settings().map(str::to_owned),
    });
    Ok(true)
}

fn read_earlier_config(source: &Source, inventory: &mut Inventory) -> Result<(), Refusal> {
    let loaded = config::parse(&source.text, &source.start.file).map_err(|_| {
        let fix = format!(
            "see why with `kubeha-lb check --config {}`",
            source.start.file
        );
        Refusal::at(&source.start, "this kubeha-lb config is not valid", fix)
    })?;
    inventory.earlier_config.get_or_insert(loaded.config);
    Ok(())
}

fn config_map_files(object: &Node, start: &Place) -> Vec<(Format, Source)> {
    let is_config_map = text_at(object, &["kind"]) == Some("ConfigMap");
    let data = object.get("data").filter(|_| is_config_map);
    let files = data
        .map_or(&[][..], Node::entries)
        .iter()
        .filter_map(|entry| {
            let text = entry.node.text()?;
            let format = format::recognise(text).filter(|format| *format != Format::Yaml)?;
            let source = Source {
                // A block of text starts on the line after its key.
                start: start.at_line(entry.key_position.line + 1),
                text: text.to_owned(),
            };
            Some((format, source))
        });
    files.collect()
}

fn node_at<'a>(node: &'a Node, path: &[&str]) -> Option<&'a Node> {
    path.iter().try_fold(node, |node, key| node.get(key))
}

fn text_at<'a>(node: &'a Node, path: &[&str]) -> Option<&'a str> {
    node_at(node, path)?.text()
}

fn items_at<'a>(node: &'a Node, key: &str) -> &'a [Node] {
    node.get(key).map_or(&[], Node::items)
}
