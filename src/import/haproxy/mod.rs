//! Reads haproxy.cfg.

mod checks;
mod conditions;
mod global;
mod listener;
mod others;
mod page;
mod proxy;
mod sections;
mod servers;
mod values;
mod words;

use super::Source;
use super::inventory::{Bind, Inventory, Proxy};
use super::limits::{Budget, MAX_SECTIONS, check};
use super::warning::{Refusal, Warnings};
use crate::config::Config;
use global::Global;
use sections::{Kind, Section, Sections};
use words::Line;

pub fn starts_section(word: &str) -> bool {
    Kind::of(word).is_some()
}

/// The files may be parts of one set-up, copies from several masters, or both.
pub fn read(
    sources: &[&Source],
    budget: &mut Budget,
    inventory: &mut Inventory,
) -> Result<(), Refusal> {
    let mut sections = Sections::default();
    let mut variables = inventory.variables.clone();
    for source in sources {
        sections.read(source, &mut variables, budget, &mut inventory.warnings)?;
    }
    let mut reader = Reader {
        sections: &sections,
        global: Global::default(),
        budget,
        inventory,
    };
    for section in sections.all() {
        reader.global.read(section, &mut reader.inventory.warnings);
    }
    let mut reached: Vec<&Section> = Vec::new();
    for section in sections.all() {
        if matches!(section.kind, Kind::Frontend | Kind::Listen) {
            reached.extend(reader.read_listener(section)?);
        }
    }
    for section in sections.all().iter().filter(|s| s.kind == Kind::Backend) {
        let has_servers = section.lines.iter().any(|line| line.words[0] == "server");
        if has_servers && !reached.iter().any(|other| std::ptr::eq(*other, section)) {
            reader.read_proxy(section, &[], section, &[], Warnings::default())?;
        }
    }
    Ok(())
}

struct Reader<'a> {
    sections: &'a Sections,
    global: Global,
    budget: &'a mut Budget,
    inventory: &'a mut Inventory,
}

impl<'a> Reader<'a> {
    /// Returns the backends that it leads to.
    fn read_listener(&mut self, front: &'a Section) -> Result<Vec<&'a Section>, Refusal> {
        let mut lines = self.sections.effective(front, self.budget)?;
        let mut warnings = Warnings::default();
        let binds = listener::binds(&lines, &mut warnings);
        let general = &mut self.inventory.warnings;
        let backends = listener::destinations(front, &lines, self.sections, general);
        let is_switch = |line: &&&Line| matches!(line.words()[..], ["disabled" | "enabled"]);
        if lines
            .iter()
            .rfind(is_switch)
            .is_some_and(|line| line.words[0] == "disabled")
        {
            return Ok(backends);
        }
        let mut has_servers = false;
        for back in &backends {
            has_servers |= self.read_proxy(front, &lines, back, &binds, warnings.clone())?;
        }
        for back in backends.iter().filter(|back| !std::ptr::eq(**back, front)) {
            lines.extend(&back.lines);
        }
        let page = binds.first();
        match page.and_then(|bind| page::read(&front.name, bind, &lines, has_servers)) {
            Some(page) => self.inventory.pages.push(page),
            // It has nothing for us, but the user must hear that it stays behind.
            None if backends.is_empty() => {
                self.inventory.warnings.extend(&warnings);
                self.inventory.proxies.push(Proxy {
                    name: front.name.clone(),
                    pool: front.name.clone(),
                    place: front.place.clone(),
                    binds,
                    settings: Config::default(),
                    apiserver_port: None,
                    warnings,
                });
            }
            None => {}
        }
        Ok(backends)
    }

    /// Says whether `back` has servers.
    fn read_proxy(
        &mut self,
        front: &'a Section,
        front_lines: &[&'a Line],
        back: &'a Section,
        binds: &[Bind],
        warnings: Warnings,
    ) -> Result<bool, Refusal> {
        let back_lines = self.sections.effective(back, self.budget)?;
        if !back_lines.iter().any(|l| l.words[0].starts_with("server")) {
            return Ok(false);
        }
        for line in front_lines {
            self.budget.spend_line(line.bytes(), &front.place)?;
        }
        let port = binds.first().map(|bind| bind.port);
        let mut reader = proxy::Reader::new(&back.name, port, warnings);
        reader.read(front_lines, &back_lines);
        if let Some((owner, rule)) = reader.stick_table {
            let sections = [self.sections.backend(owner, rule), Some(front)];
            let mut lines = sections.into_iter().flatten().flat_map(|s| &s.lines);
            reader.read_stick_table(lines.find(|line| line.words[0] == "stick-table"), rule);
        }
        let (settings, warnings) = reader.finish(&self.global);
        let proxies = &mut self.inventory.proxies;
        proxies.push(Proxy {
            name: front.name.clone(),
            pool: back.name.clone(),
            place: front.place.clone(),
            binds: binds.to_vec(),
            settings,
            apiserver_port: None,
            warnings,
        });
        check(proxies.len(), MAX_SECTIONS, "proxies", &front.place)?;
        Ok(true)
    }
}
