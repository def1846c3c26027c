//! The parts of a pod's container that say what it runs, and with what settings.

use super::{items_at, text_at};
use crate::import::warning::{Place, Warnings};
use crate::yaml::Node;

#[derive(Debug, Clone)]
pub struct Setting<'a> {
    pub name: &'a str,
    /// Absent where it comes from a Secret, a ConfigMap or the pod's own fields.
    pub value: Option<&'a str>,
    pub place: Place,
}

pub struct Container<'a> {
    pub place: Place,
    pub image: &'a str,
    pub environment: Vec<Setting<'a>>,
    node: &'a Node,
    pod: &'a Node,
}

impl<'a> Container<'a> {
    pub fn all(pod: &'a Node, file: &Place) -> Vec<Self> {
        let read = |node: &'a Node| {
            let variables = items_at(node, "env").iter().filter_map(|variable| {
                let empty = variable.get("valueFrom").is_none().then_some("");
                Some(Setting {
                    name: text_at(variable, &["name"])?,
                    value: text_at(variable, &["value"]).or(empty),
                    place: file.at_line(variable.position.line),
                })
            });
            Self {
                place: file.at_line(node.position.line),
                image: text_at(node, &["image"]).unwrap_or_default(),
                environment: variables.collect(),
                node,
                pod,
            }
        };
        items_at(pod, "containers").iter().map(read).collect()
    }

    /// Goes by the image's last part, since mirrors change the rest, or by the container's name.
    pub fn runs(&self, program: &str) -> bool {
        let image = self.image.rsplit('/').next().unwrap_or_default();
        let is_helper = image.contains("cloud-provider") || image.contains("exporter");
        !is_helper && (image.contains(program) || text_at(self.node, &["name"]) == Some(program))
    }

    /// Each word of `command` and `args`.
    pub fn arguments(&self) -> Vec<(&'a str, Place)> {
        let words = ["command", "args"].map(|key| items_at(self.node, key));
        let placed = |word: &'a Node| Some((word.text()?, self.place.at_line(word.position.line)));
        words.into_iter().flatten().filter_map(placed).collect()
    }

    pub fn warn_of_env_from(&self, warnings: &mut Warnings) {
        if let Some(sources) = self.node.get("envFrom") {
            warnings.add(
                &self.place.at_line(sources.position.line),
                "the variables of `envFrom` are in the cluster, where import doesn't look",
                "pass --env NAME=VALUE for each",
            );
        }
    }

    /// The mount that looks like the program's own file, or its folder.
    pub fn settings_mount(&self) -> Option<&'a Node> {
        let endings = [
            "haproxy.cfg",
            "keepalived.conf",
            "nginx.conf",
            "/nginx",
            "/haproxy",
            "/keepalived",
            "/assets",
        ];
        items_at(self.node, "volumeMounts").iter().find(|mount| {
            let path = text_at(mount, &["mountPath"]).unwrap_or_default();
            endings
                .iter()
                .any(|end| path.trim_end_matches('/').ends_with(end))
        })
    }

    pub fn host_path_of_settings(&self) -> Option<&'a str> {
        let name = text_at(self.settings_mount()?, &["name"]);
        let mut volumes = items_at(self.pod, "volumes").iter();
        let volume = volumes.find(|volume| text_at(volume, &["name"]) == name)?;
        text_at(volume, &["hostPath", "path"])
    }
}
