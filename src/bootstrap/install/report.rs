//! What `install` or `uninstall` did, for people and for Ansible.

use std::fmt;

use serde::Serialize;

use crate::bootstrap::pod::ImageName;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// Whether anything changed, or in a dry run would.
    pub changed: bool,
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    pub items: Vec<Item>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Item {
    /// A path, or a description of what is not a file.
    pub name: String,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Unchanged,
    Create,
    Update,
    Remove,
}

impl Outcome {
    pub(super) fn new(dry_run: bool, image: Option<&ImageName>) -> Self {
        Self {
            changed: false,
            dry_run,
            image: image.map(ImageName::to_string),
            items: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub(super) fn record(&mut self, name: impl fmt::Display, action: Action) {
        self.changed |= action != Action::Unchanged;
        let name = name.to_string();
        self.items.push(Item { name, action });
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for Item { name, action } in &self.items {
            let verb = match (action, self.dry_run) {
                (Action::Unchanged, _) => "kept",
                (Action::Create, false) => "created",
                (Action::Update, false) => "updated",
                (Action::Remove, false) => "removed",
                (Action::Create, true) => "would create",
                (Action::Update, true) => "would update",
                (Action::Remove, true) => "would remove",
            };
            writeln!(formatter, "{verb} {name}")?;
        }
        formatter.write_str(match (self.changed, self.dry_run) {
            (false, _) => "nothing to do",
            (true, false) => "changed",
            (true, true) => "dry run: nothing was touched",
        })
    }
}
