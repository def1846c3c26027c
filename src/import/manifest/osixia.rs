//! The osixia/keepalived image, which writes a keepalived.conf from its environment.

use super::container::Container;
use crate::import::inventory::Inventory;
use crate::import::keepalived;
use crate::import::variables::Variables;
use crate::import::warning::{Place, Refusal, Warnings};

const PREFIX: &str = "KEEPALIVED_";

/// Each variable, less its prefix, with the image's default.
const DEFAULTS: [(&str, &str); 9] = [
    ("INTERFACE", "eth0"),
    ("PASSWORD", "d0cker"),
    ("PRIORITY", "150"),
    ("ROUTER_ID", "51"),
    ("STATE", "BACKUP"),
    ("UNICAST_PEERS", "192.168.1.10 192.168.1.11"),
    ("VIRTUAL_IPS", "192.168.1.231 192.168.1.232"),
    ("NOTIFY", ""),
    ("COMMAND_LINE_ARGUMENTS", ""),
];

/// A keepalived.conf that is mounted into the container replaces the one that it would write.
pub fn is_set_up_by_environment(container: &Container) -> bool {
    let has = |name: &str| container.environment.iter().any(|each| each.name == name);
    let is_image = container.image.contains("osixia") && container.runs("keepalived");
    has("KEEPALIVED_VIRTUAL_IPS") || (is_image && container.settings_mount().is_none())
}

pub fn read(container: &Container, inventory: &mut Inventory) -> Result<(), Refusal> {
    let warnings = &mut inventory.warnings;
    container.warn_of_env_from(warnings);
    for variable in &container.environment {
        let name = variable.name.strip_prefix(PREFIX);
        if name.is_some_and(|name| DEFAULTS.iter().all(|known| known.0 != name)) {
            let fix = "osixia/keepalived ignores it too; for another image, import the \
                       keepalived.conf in the running container";
            warnings.dropped(&variable.place, variable.name, fix);
        }
    }
    let [
        interface,
        password,
        priority,
        router_id,
        mut state,
        peers,
        vips,
        notify,
        _,
    ] = DEFAULTS
        .map(|(name, default)| value(container, name, default, &inventory.variables, warnings));
    // Before keepalived 2 the image had no variable for it.
    if container.image.contains("keepalived:1.") {
        state.1 = "BACKUP".to_owned();
    }

    let fixed = |text: &str| (container.place.clone(), text.to_owned());
    let setting = |keyword: &str, (place, value): &(Place, String)| {
        let line = keepalived::without_comment(&format!("{keyword} {value}"));
        (place.clone(), line)
    };
    let mut lines = vec![
        fixed("vrrp_instance VI_1 {"),
        setting("interface", &interface),
        setting("state", &state),
        setting("virtual_router_id", &router_id),
        setting("priority", &priority),
        (state.0, "nopreempt".to_owned()),
        fixed("authentication {"),
        fixed("auth_type PASS"),
        setting("auth_pass", &password),
        fixed("}"),
    ];
    for (keyword, (place, list)) in [("unicast_peer {", peers), ("virtual_ipaddress {", vips)] {
        lines.push(fixed(keyword));
        lines.extend(items(&list).map(|item| (place.clone(), item.to_owned())));
        lines.push(fixed("}"));
    }
    // The image's own script only logs.
    if !notify.1.is_empty() && !notify.1.starts_with("/container/service/") {
        lines.push(setting("notify", &notify));
    }
    lines.push(fixed("}"));
    keepalived::read_lines(&lines, None, inventory)
}

fn value(
    container: &Container,
    name: &str,
    default: &str,
    given: &Variables,
    warnings: &mut Warnings,
) -> (Place, String) {
    let variable = format!("{PREFIX}{name}");
    let setting = container
        .environment
        .iter()
        .rfind(|each| each.name == variable);
    let place = setting.map_or(&container.place, |setting| &setting.place);
    let written = setting.and_then(|setting| setting.value);
    let value = given.get(&variable).map(String::as_str).or(written);
    let is_example = default.starts_with("192.168.");
    if value.is_none() && (setting.is_some() || is_example) {
        warnings.add(
            place,
            format!("the manifest has no value for {variable}, so the image's default is used"),
            format!("pass --env {variable}=VALUE"),
        );
    }
    (place.clone(), value.unwrap_or(default).trim().to_owned())
}

/// A list is written `#PYTHON2BASH:['a', 'b']`, or with spaces between its items.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let bracketed = list
        .starts_with('#')
        .then(|| list.split_once(':'))
        .flatten();
    let list = bracketed.map_or(list, |(_, list)| list);
    let quotes = |c: char| c.is_whitespace() || "[]'\"".contains(c);
    let items = list.split(',').map(move |item| item.trim_matches(quotes));
    items.filter(|item| !item.is_empty())
}
