//! Puts a lab host's addresses on a bond or a VLAN.

use lab::{Host, INTERFACE, eventually};

pub const BOND: &str = "bond0";
const SLAVES: [&str; 2] = ["slave0", "slave1"];

/// Two cables from a host to a switch of its own, whose uplink is the host's port in the lab.
pub struct Bond {
    host: Host,
    switch: Host,
}

impl Bond {
    /// `options` are those of `ip link add type bond`. The bond has no address yet.
    pub fn new(host: &Host, options: &str) -> Self {
        let switch = host.lab().unplugged_host("switch", 0);
        let pid = switch.namespace_pid();
        switch.sysctl("ipv6/conf/default/disable_ipv6", "1");
        host.ip(&format!(
            "link set {INTERFACE} netns {pid}
             link add {BOND} type bond miimon 100 {options}"
        ));
        switch.ip(&format!(
            "link add lan up type bridge forward_delay 0 mcast_snooping 0
             link set {INTERFACE} master lan up"
        ));
        let master = match options.contains("802.3ad") {
            true => {
                switch.ip(&format!(
                    "link add {BOND} up master lan type bond miimon 100 {options}"
                ));
                BOND
            }
            false => "lan",
        };
        for slave in SLAVES {
            host.ip(&format!(
                "link add {slave} type veth peer name {slave} netns {pid}
                 link set {slave} master {BOND}"
            ));
            switch.ip(&format!(
                "link set {slave} master {master}\nlink set {slave} up"
            ));
        }
        let primary = match options.contains("active-backup") {
            true => format!("link set {BOND} type bond primary {}\n", SLAVES[0]),
            false => String::new(),
        };
        host.ip(&format!("{primary}link set {BOND} up"));
        let host = host.clone();
        let bond = Self { host, switch };
        (0..SLAVES.len()).for_each(|cable| bond.set_carrier(cable, true));
        bond
    }

    /// Pulls a cable that is in use, or puts one back, and waits until the bond has noticed.
    pub fn set_carrier(&self, cable: usize, present: bool) {
        let (slave, state) = (SLAVES[cable], if present { "up" } else { "down" });
        let details = || (self.host).exec("ip", &["-details", "link", "show", slave]);
        if !present {
            eventually(&format!("{slave} is in use"), || {
                details().contains("bond_slave state ACTIVE")
            });
        }
        self.switch.ip(&format!("link set {slave} {state}"));
        eventually(&format!("the bond finds {slave} {state}"), || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let details = details();
            let is_aggregated = !details.contains("ad_aggregator_id") || {
                let partner = details.split("ad_partner_oper_port_state_str").nth(1);
                partner.is_some_and(|state| state.contains("distributing"))
            };
            // The kernel may take a second to act on a new carrier, unless it is asked.
            self.switch.ip(&format!("link show {slave}"));
            match present {
                true => details.contains("mii_status UP") && is_aggregated,
                false => details.contains("mii_status DOWN"),
            }
        });
    }
}

/// Returns the new interface's name. It has no address yet.
pub fn add_vlan(host: &Host, parent: &str, id: u16) -> String {
    let name = format!("{parent}.{id}");
    host.ip(&format!(
        "link add {name} up link {parent} type vlan id {id}"
    ));
    name
}

/// Leaves the host's addresses on `link` alone.
pub fn move_addresses(host: &Host, link: &str) {
    let (v4, v6) = (host.address(), host.address6());
    let link_local = v6.to_string().replace("2001:db8", "fe80");
    host.ip(&format!(
        "address flush scope global
         address add {v4}/24 dev {link}
         address add {v6}/64 dev {link} nodad
         address add {link_local}/64 dev {link} nodad
         link show {link}"
    ));
}

/// Tags all that a client sends. Its VLAN takes the name by which the lab knows its interface.
pub fn join_vlan(client: &Host, id: u16) {
    client.ip(&format!(
        "link set {INTERFACE} down
         address flush dev {INTERFACE}
         link set {INTERFACE} name trunk up
         link add {INTERFACE} link trunk type vlan id {id}
         link show trunk"
    ));
    client.link_up();
}
