//! Keeps one nftables table as the plan has it.
//!
//! The table outlives the daemon, so that a crash or an upgrade cuts nothing. It is not marked as
//! owned, which would protect it from a flush: the kernel would then refuse a saved rule set that
//! includes it, and with that the host's whole firewall.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::plan::Plan;
use super::rules::{Chain, Ruleset};
use crate::net::nftables::{Batch, Family, Nftables, Rule, Table};

/// Its one rule makes conntrack count bytes. The name records that the host didn't before.
const ACCOUNTING: [&str; 2] = ["accounting", "accounting_was_off"];
const ACCOUNTING_SYSCTL: &str = "/proc/sys/net/netfilter/nf_conntrack_acct";
/// This many keys fit one commit, even if each is both added and deleted.
pub const KEYS_PER_COMMIT: usize = 1024;

pub struct RuleTable {
    nftables: Nftables,
    pub table: Table,
    accounting_was_off: bool,
    installed: Option<Installed>,
}

struct Installed {
    plan: Plan,
    /// A saved copy that is loaded again can have the very same rules, with stale sets.
    handle: Option<u64>,
    /// As the kernel lists them.
    rules: Vec<Vec<u8>>,
    /// Of the whole rule set, when the rules were last found unchanged.
    generation: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Applied {
    Unchanged,
    Updated,
    /// Its sets are empty, and its connections may have suffered while it was gone.
    Created,
}

impl RuleTable {
    /// It changes nothing yet.
    pub fn open(service: SocketAddr) -> io::Result<Self> {
        Self::named(Table::for_service(Family::of(service.ip()), service))
    }

    /// The table of the faster first hop, which has the same name in another family.
    pub fn open_shortcut(&self) -> io::Result<Self> {
        Self::named(Table {
            family: Family::Netdev,
            name: self.table.name.clone(),
        })
    }

    /// Every table of direct forwarding on this host, whichever process made it.
    pub fn all() -> io::Result<Vec<Self>> {
        let nftables = Nftables::open()?;
        let tables = [
            nftables.tables(Family::Netdev)?,
            nftables.tables(Family::Ip)?,
            nftables.tables(Family::Ip6)?,
        ]
        .concat();
        let ours = tables.into_iter().filter(|it| it.service().is_some());
        let mut all = ours.map(Self::named).collect::<io::Result<Vec<_>>>()?;
        // Only the first port's table saw how the host was, and only the last to go restores that.
        let was_off = all.iter().any(|one| one.accounting_was_off);
        (all.iter_mut()).for_each(|one| one.accounting_was_off = was_off);
        Ok(all)
    }

    fn named(table: Table) -> io::Result<Self> {
        let nftables = Nftables::open()?;
        let is_on =
            std::fs::read_to_string(ACCOUNTING_SYSCTL).is_ok_and(|value| value.trim() == "1");
        let accounting_was_off = !is_on
            || nftables
                .chains(&table)?
                .iter()
                .any(|chain| chain == ACCOUNTING[1]);
        Ok(Self {
            nftables,
            table,
            accounting_was_off,
            installed: None,
        })
    }

    pub fn exists(&self) -> bool {
        self.nftables
            .chains(&self.table)
            .is_ok_and(|chains| !chains.is_empty())
    }

    /// `None` until the rules are in, and after they have been found damaged.
    pub fn plan(&self) -> Option<&Plan> {
        self.installed.as_ref().map(|installed| &installed.plan)
    }

    /// Returns whether another program has changed the rules, so that they must be applied again.
    pub fn find_damage(&mut self) -> bool {
        let Some(installed) = &mut self.installed else {
            return false;
        };
        let generation = self.nftables.generation().unwrap_or_default();
        if generation == installed.generation {
            return false;
        }
        let (Ok(handle), Ok(rules)) = (
            self.nftables.handle(&self.table),
            self.nftables.rules(&self.table),
        ) else {
            return false;
        };
        installed.generation = generation;
        let is_damaged = handle != installed.handle || rules != installed.rules;
        self.installed.take_if(|_| is_damaged).is_some()
    }

    /// Replaces all rules in one commit, and keeps what the sets hold if it can.
    pub fn apply(&mut self, plan: Plan) -> io::Result<Applied> {
        if self.plan() == Some(&plan) {
            return Ok(Applied::Unchanged);
        }
        self.installed = None;
        let ruleset = self.ruleset(&plan);
        let (old_chains, old_sets) = (
            self.nftables.chains(&self.table)?,
            self.nftables.sets(&self.table),
        );
        let old_sets = old_sets.unwrap_or_default();
        let is_updated = !old_sets.is_empty() && self.write(&ruleset, false).is_ok();
        if is_updated {
            // Older kernels count a chain as used until the commit that drops its last rule.
            let _ = self.delete_unused(&ruleset, old_chains, old_sets);
        } else {
            self.write(&ruleset, true)?;
        }
        let rules = self.nftables.rules(&self.table)?;
        let expected: usize = ruleset.chains.iter().map(|chain| chain.rules.len()).sum();
        // If they are damaged again already, the next check finds a difference.
        let rules = if rules.len() == expected {
            rules
        } else {
            vec![Vec::new()]
        };
        self.installed = Some(Installed {
            plan,
            handle: self.nftables.handle(&self.table)?,
            rules,
            generation: 0,
        });
        Ok(if is_updated {
            Applied::Updated
        } else {
            Applied::Created
        })
    }

    /// Finds out whether the kernel takes the rules, without any packet meeting them.
    pub fn try_out(&self, plan: &Plan) -> io::Result<()> {
        let table = Table {
            name: format!("trial_{}", self.table.name),
            ..self.table
        };
        let mut batch = Batch::new(&table);
        add_ruleset(batch.add_table(), &Ruleset::of(plan));
        self.nftables.commit(batch.delete_table())
    }

    pub fn remove(&mut self) -> io::Result<()> {
        self.installed = None;
        self.nftables
            .commit(Batch::new(&self.table).add_table().delete_table())?;
        if self.accounting_was_off && Self::all()?.is_empty() {
            // In a container it is read-only, and counting costs little.
            let _ = std::fs::write(ACCOUNTING_SYSCTL, "0");
        }
        Ok(())
    }

    /// The keys in a set whose elements last for `life`, and when each was last added or refreshed.
    pub fn read(&self, set: &str, life: Duration) -> io::Result<Vec<(Vec<u8>, Instant)>> {
        let elements = self.nftables.elements(&self.table, set)?;
        let now = Instant::now();
        let at = |expires_in| {
            now.checked_sub(life.saturating_sub(expires_in))
                .unwrap_or(now)
        };
        Ok(elements
            .into_iter()
            .map(|element| (element.key, at(element.expires_in)))
            .collect())
    }

    pub fn add(&self, set: &str, keys: &[Vec<u8>]) -> io::Result<()> {
        keys.chunks(KEYS_PER_COMMIT)
            .try_for_each(|keys| self.change(|batch| batch.add_elements(set, keys)))
    }

    pub fn change<'a>(
        &'a self,
        change: impl for<'b> FnOnce(&'b mut Batch<'a>) -> &'b mut Batch<'a>,
    ) -> io::Result<()> {
        self.nftables.commit(change(&mut Batch::new(&self.table)))
    }

    fn ruleset(&self, plan: &Plan) -> Ruleset {
        if self.table.family == Family::Netdev {
            return Ruleset::shortcut(plan);
        }
        let mut ruleset = Ruleset::of(plan);
        ruleset.chains.push(Chain {
            name: ACCOUNTING[usize::from(self.accounting_was_off)].into(),
            hook: None,
            rules: vec![Rule::like(plan.me().address).if_counted()],
        });
        ruleset
    }

    fn write(&self, ruleset: &Ruleset, from_scratch: bool) -> io::Result<()> {
        let mut batch = Batch::new(&self.table);
        match from_scratch {
            // Adding first lets the deletion succeed whether or not there was one.
            true => batch.add_table().delete_table().add_table(),
            false => batch.delete_rules(),
        };
        add_ruleset(&mut batch, ruleset);
        self.nftables.commit(&batch)
    }

    fn delete_unused(
        &self,
        ruleset: &Ruleset,
        mut chains: Vec<String>,
        mut sets: Vec<String>,
    ) -> io::Result<()> {
        chains.retain(|name| ruleset.chains.iter().all(|chain| chain.name != *name));
        sets.retain(|name| ruleset.sets.iter().all(|set| set.name != *name));
        if chains.is_empty() && sets.is_empty() {
            return Ok(());
        }
        self.change(|batch| {
            let batch = chains
                .iter()
                .fold(batch, |batch, chain| batch.delete_chain(chain));
            sets.iter().fold(batch, |batch, set| batch.delete_set(set))
        })
    }
}

fn add_ruleset(batch: &mut Batch, ruleset: &Ruleset) {
    for set in &ruleset.sets {
        batch.add_set(set);
    }
    for chain in &ruleset.chains {
        batch.add_chain(&chain.name, chain.hook.as_ref());
    }
    for chain in &ruleset.chains {
        for rule in &chain.rules {
            batch.add_rule(&chain.name, rule.clone());
        }
    }
}
