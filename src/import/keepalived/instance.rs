//! Reads a `vrrp_instance`, with the rules by which keepalived overrides its settings.

use std::net::IpAddr;
use std::time::Duration;

use super::tree::Statement;
use super::{File, globals, tracking, values};
use crate::config::{Period, Secret, Vip, Vrrp};
use crate::import::inventory::Router;
use crate::import::variables::{first_reference, is_filled};
use crate::import::warning::{Place, Warnings};

const DEFAULT_PRIORITY: u8 = 100;
const OWNER_PRIORITY: u8 = 255;
const PASSWORD_BYTES: usize = 8;
const ONE_SECOND: Period = Period::from_secs(1);
const SWITCH_AT_ONCE: &str =
    "remove it from every keepalived first, or the two won't hear each other";

/// These are read below, or tune what we do in our own way.
const READ_OR_HARMLESS: [&str; 46] = [
    "accept",
    "advert_int",
    "authentication",
    "check_unicast_src",
    "debug",
    "dont_track_primary",
    "down_timer_adverts",
    "garp_lower_prio_delay",
    "garp_lower_prio_repeat",
    "garp_master_delay",
    "garp_master_refresh_repeat",
    "garp_master_repeat",
    "higher_prio_send_advert",
    "interface",
    "kernel_rx_buf_size",
    "linkbeat_use_polling",
    "lower_prio_no_advert",
    "lvs_sync_daemon_interface",
    "mcast_dst_ip",
    "mcast_src_ip",
    "native_ipv6",
    "no_accept",
    "nopreempt",
    "notify_priority_changes",
    "old_unicast_checksum",
    "owner_ignore_adverts",
    "preempt",
    "preempt_delay",
    "priority",
    "promote_secondaries",
    "skip_check_adv_addr",
    "state",
    "strict_mode",
    "thread_timer_expired",
    "timer_expired_backup",
    "track_src_ip",
    "unicast_fault_no_peer",
    "unicast_peer",
    "unicast_src_ip",
    "unicast_ttl",
    "v3_checksum_as_v2",
    "version",
    "virtual_ipaddress",
    "virtual_ipaddress_excluded",
    "virtual_router_id",
    "vmac_xmit_base",
];

pub fn read(instance: &Statement, file: &File) -> Router {
    let mut router = Router::new(instance.value(), &instance.place);
    router.host = file.host_name();
    let interface = instance.last("interface");
    router.interface = interface.and_then(|each| each.parsed(&mut router.warnings, plain_word));
    read_vips(instance, &mut router);
    read_addresses(instance, &mut router);
    router.vrrp = Some(vrrp(instance, file, &mut router));
    for statement in &instance.block {
        if !READ_OR_HARMLESS.contains(&statement.keyword()) {
            warn_of(statement, file, &mut router);
        }
    }
    for group in file.named("vrrp_sync_group") {
        let members = group.last("group").map_or(&[][..], |list| &list.block);
        let mut names = members.iter().flat_map(Statement::words);
        if names.clone().any(|name| name == instance.value()) {
            if names.any(|name| name != instance.value()) {
                let fix = "this VIP now moves alone; once keepalived is gone, list in `vip` the \
                           addresses that must move with it";
                router.warnings.dropped(&group.place, group.keyword(), fix);
            }
            for statement in group.block.iter().filter(|each| each.keyword() != "group") {
                warn_of(statement, file, &mut router);
            }
        }
    }
    router
}

fn plain_word(text: &str) -> Option<String> {
    is_filled(text).then(|| text.to_owned())
}

fn entries<'a>(instance: &'a Statement, keyword: &'a str) -> impl Iterator<Item = &'a Statement> {
    let lists = instance
        .block
        .iter()
        .filter(move |s| s.keyword() == keyword);
    lists.flat_map(|list| &list.block)
}

fn read_vips(instance: &Statement, router: &mut Router) {
    for entry in entries(instance, "virtual_ipaddress") {
        let vips = vips_of(entry, "virtual_ipaddress", router);
        router.vips.extend(vips);
    }
    // Advertisements carry one family, so the other's addresses can't make ours differ.
    let is_ipv4 = router.vips.first().map(|vip| vip.ip.is_ipv4());
    for entry in entries(instance, "virtual_ipaddress_excluded") {
        for vip in vips_of(entry, "virtual_ipaddress_excluded", router) {
            if Some(vip.ip.is_ipv4()) != is_ipv4 {
                router.vips.push(vip);
                continue;
            }
            router.warnings.add(
                &entry.place,
                format!(
                    "{vip} in `virtual_ipaddress_excluded` is not carried over: keepalived would \
                     reject advertisements that list it"
                ),
                "add it to `vip` once keepalived is gone",
            );
        }
    }
    let mut seen = std::collections::HashSet::new();
    router.vips.retain(|vip| seen.insert(vip.ip));
}

/// An address and its options, or several addresses on one line.
fn vips_of(entry: &Statement, list: &str, router: &mut Router) -> Vec<Vip> {
    let (place, warnings) = (&entry.place, &mut router.warnings);
    let first = entry.keyword();
    let Some(vip) = router
        .vip_warnings
        .require(first.parse().ok(), place, list, first)
    else {
        return Vec::new();
    };
    let mut vips = vec![vip];
    let mut words = entry.words().into_iter().skip(1);
    while let Some(word) = words.next() {
        match word {
            "brd" | "broadcast" | "scope" | "preferred_lft" | "track_group" => drop(words.next()),
            "nodad" | "no_track" | "noprefixroute" => {}
            "dev" => match (words.next(), &router.interface) {
                (Some(device), Some(interface)) if device != interface => warnings.add(
                    place,
                    format!("`dev {device}` is not carried over: the VIP goes on {interface}"),
                    format!("set `interface: {device}` if the VIP's network is only there"),
                ),
                (device, None) => router.interface = device.and_then(plain_word),
                _ => {}
            },
            "label" => {
                words.next();
                let fix = "have scripts look for the address itself, with `ip address`";
                warnings.dropped(place, word, fix);
            }
            _ => match word.parse() {
                Ok(vip) => vips.push(vip),
                Err(_) => {
                    warnings.unsupported(place, word);
                    break;
                }
            },
        }
    }
    vips
}

fn read_addresses(instance: &Statement, router: &mut Router) {
    let warnings = &mut router.warnings;
    let is_source = |s: &&Statement| ["unicast_src_ip", "mcast_src_ip"].contains(&s.keyword());
    let source = instance.block.iter().rfind(is_source);
    router.own_address = source.and_then(|source| source.parsed(warnings, values::address));
    for entry in entries(instance, "unicast_peer") {
        let words = entry.words().into_iter();
        for word in words.take_while(|word| !word.ends_with("_ttl")) {
            let peer = values::address(word);
            let peer = warnings.breaking(|it| it.require(peer, &entry.place, "unicast_peer", word));
            router.peers.extend(peer);
        }
    }
}

fn vrrp(instance: &Statement, file: &File, router: &mut Router) -> Vrrp {
    let over_ipv6 = router.vips.first().is_some_and(|vip| vip.ip.is_ipv6());
    let warnings = &mut router.warnings;
    let mut number = |statement: Option<&Statement>, lowest: u8, highest: u8| {
        let in_range = |number: &u8| (lowest..=highest).contains(number);
        let statement = statement?;
        warnings.breaking(|it| statement.parsed(it, |text| text.parse().ok().filter(in_range)))
    };
    let version = instance.last("version").or(file.global("vrrp_version"));
    let version = if over_ipv6 {
        Some(3)
    } else {
        number(version, 2, 3)
    };
    let router_id = number(instance.last("virtual_router_id"), 1, 255);
    let state = instance.last("state").map(Statement::value);
    let priority = number(instance.last("priority"), 1, 255).unwrap_or(match state {
        Some("MASTER") if instance.last("priority").is_none() => OWNER_PRIORITY,
        _ => DEFAULT_PRIORITY,
    });
    let defaults = Vrrp::default();
    if router_id.is_none() {
        let used = defaults.router_id;
        let cause = format!("no `virtual_router_id` is known, so {used} is used");
        let fix = "set `vrrp.routerId` to the one that keepalived uses";
        warnings.breaking(|it| it.add(&instance.place, cause, fix));
    }
    let strict = instance.last("strict_mode").or(file.global("vrrp_strict"));
    let strict = strict.is_some_and(values::is_on);
    let mut vrrp = Vrrp {
        version: version.unwrap_or(2),
        router_id: router_id.unwrap_or(defaults.router_id),
        priority,
        multicast: router.peers.is_empty(),
        ..defaults
    };
    vrrp.advert_interval = advert_interval(instance, vrrp.version, warnings);
    // Outside strict mode keepalived keeps an instance's own `version 2`, though no RFC has that.
    match instance
        .last("version")
        .filter(|it| it.value() == "2" && over_ipv6 && !strict)
    {
        Some(version) => warnings.breaking(|it| {
            it.add(
                &version.place,
                "`version 2` is not carried over: an IPv6 VIP needs version 3",
                "set `version 3` in every keepalived first, or the two won't hear each other",
            );
        }),
        None => vrrp.password = password(instance, vrrp.version, strict, warnings),
    }
    if !strict {
        globals::warn_of_down_timer(instance, file, warnings);
    }
    // Strict mode lets only the owner start as master.
    let starts_as_master = priority == OWNER_PRIORITY || (state == Some("MASTER") && !strict);
    preemption(instance, starts_as_master, strict, &mut vrrp, warnings);
    if vrrp.multicast {
        warn_of_other_group(instance, file, over_ipv6, warnings);
    }
    vrrp
}

/// Rounded to what the version's packets can say, as keepalived does.
fn advert_interval(instance: &Statement, version: u8, warnings: &mut Warnings) -> Period {
    let written = instance.last("advert_int");
    let written = written.and_then(|each| warnings.breaking(|it| each.parsed(it, values::seconds)));
    let (step, most_steps) = if version == 2 {
        (1000, 255)
    } else {
        (10, 4095)
    };
    let milliseconds = written.unwrap_or(ONE_SECOND).0.as_millis() as u64;
    let steps = ((milliseconds + step / 2) / step).clamp(1, most_steps);
    Period(Duration::from_millis(steps * step))
}

fn preemption(
    instance: &Statement,
    starts_as_master: bool,
    strict: bool,
    vrrp: &mut Vrrp,
    warnings: &mut Warnings,
) {
    let is_switch = |s: &&Statement| ["preempt", "nopreempt"].contains(&s.keyword());
    let switch = instance.block.iter().rfind(is_switch);
    let nopreempt = switch.filter(|switch| switch.keyword() == "nopreempt");
    vrrp.preempt = nopreempt.is_none() || starts_as_master;
    let delay = instance.last("preempt_delay");
    if !starts_as_master {
        let delay = delay.filter(|_| vrrp.preempt && !strict);
        let delay = delay.and_then(|delay| delay.parsed(warnings, values::seconds));
        vrrp.preempt_delay = delay.unwrap_or_default();
        return;
    }
    let ignored = [
        (nopreempt, "set `vrrp.preempt: false` if you meant it"),
        (delay, "set `vrrp.preemptDelay` if you meant it"),
    ];
    for (statement, fix) in ignored.into_iter().filter_map(|(s, fix)| Some((s?, fix))) {
        let keyword = statement.keyword();
        let cause = format!(
            "keepalived ignores `{keyword}` with `state MASTER` or priority 255, so the config \
             does too"
        );
        warnings.add(&statement.place, cause, fix);
    }
}

fn password(
    instance: &Statement,
    version: u8,
    strict: bool,
    warnings: &mut Warnings,
) -> Option<Secret> {
    // The block may be written on one line, so its words are taken as one list.
    let words: Vec<(&str, &Place)> = entries(instance, "authentication")
        .flat_map(|entry| entry.words().into_iter().map(|word| (word, &entry.place)))
        .collect();
    let value = |key: &str| Some(words.windows(2).rfind(|pair| pair[0].0 == key)?[1]);
    let (password, place) = value("auth_pass")?;
    let ignored_because = match value("auth_type") {
        _ if version == 3 => "VRRP version 3 has no passwords",
        _ if strict => "`vrrp_strict` turns passwords off",
        Some(("AH", place)) => {
            warnings.breaking(|it| it.dropped(place, "auth_type AH", SWITCH_AT_ONCE));
            return None;
        }
        Some(("PASS", _)) => {
            if let Some(name) = first_reference(password).filter(|_| password.starts_with("${")) {
                warnings.breaking(|it| it.unset(place, "auth_pass", name));
                return None;
            }
            let password = &password[..password.ceil_char_boundary(PASSWORD_BYTES)];
            if password.contains(char::REPLACEMENT_CHARACTER) {
                let cause = "`auth_pass` is not UTF-8, so the config's password will differ";
                warnings.breaking(|it| {
                    it.add(place, cause, "give every keepalived an ASCII one first")
                });
            }
            return (!password.is_empty()).then(|| Secret::new(password));
        }
        _ => "there is no `auth_type PASS`",
    };
    let cause = format!("keepalived ignores this `auth_pass`, since {ignored_because}");
    warnings.add(
        place,
        cause,
        "none is needed: the config has no password either",
    );
    None
}

fn warn_of_other_group(instance: &Statement, file: &File, ipv6: bool, warnings: &mut Warnings) {
    let (keyword, standard): (_, IpAddr) = match ipv6 {
        true => ("vrrp_mcast_group6", [0xff02, 0, 0, 0, 0, 0, 0, 0x12].into()),
        false => ("vrrp_mcast_group4", [224, 0, 0, 18].into()),
    };
    let group = instance.last("mcast_dst_ip").or(file.global(keyword));
    if let Some(group) = group.filter(|group| values::address(group.value()) != Some(standard)) {
        warnings.breaking(|it| it.dropped(&group.place, group.keyword(), SWITCH_AT_ONCE));
    }
}

fn warn_of(statement: &Statement, file: &File, router: &mut Router) {
    let (keyword, place) = (statement.keyword(), &statement.place);
    let fix = match keyword {
        _ if keyword.starts_with("track_") => return tracking::read(statement, file, router),
        _ if keyword.starts_with("notify") => {
            "if it must still run, put it in `notify.command`, where it gets the role in KUBEHA_ROLE"
        }
        "auth_hmac" => {
            return (router.warnings).breaking(|it| it.dropped(place, keyword, SWITCH_AT_ONCE));
        }
        "smtp_alert" if !values::is_on(statement) => return,
        "smtp_alert" => "use the alert rules in manifests/monitoring",
        "use_vmac" | "use_vmac_addr" | "use_ipvlan" => {
            "the VIP uses its holder's own MAC address; check that nothing pins the virtual one"
        }
        "garp_master_refresh" => globals::ANNOUNCED_AS_NEEDED,
        "virtual_routes" | "virtual_rules" => "add and remove them in `notify.command`",
        _ => return router.warnings.unsupported(place, keyword),
    };
    router.warnings.dropped(place, keyword, fix);
}
