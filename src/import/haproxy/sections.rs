//! Groups lines into sections, and ties each proxy to its `defaults`.

use super::conditions::Conditions;
use super::words::{self, Line};
use crate::import::Source;
use crate::import::limits::{Budget, MAX_SECTIONS, check};
use crate::import::variables::Variables;
use crate::import::warning::{Place, Refusal, Warnings};

const OTHER_SECTIONS: [&str; 14] = [
    "acme",
    "cache",
    "crt-store",
    "fcgi-app",
    "http-errors",
    "log-forward",
    "log-profile",
    "mailers",
    "peers",
    "program",
    "resolvers",
    "ring",
    "traces",
    "userlist",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Global,
    Defaults,
    Frontend,
    Backend,
    Listen,
    Other(&'static str),
}

impl Kind {
    pub fn of(keyword: &str) -> Option<Self> {
        match keyword {
            "global" => Some(Self::Global),
            "defaults" => Some(Self::Defaults),
            "frontend" => Some(Self::Frontend),
            "backend" => Some(Self::Backend),
            "listen" => Some(Self::Listen),
            _ => {
                let other = OTHER_SECTIONS.into_iter().find(|name| *name == keyword);
                other.map(Self::Other)
            }
        }
    }
}

#[derive(Debug)]
pub struct Section {
    pub kind: Kind,
    pub name: String,
    pub place: Place,
    pub lines: Vec<Line>,
    /// The index of an earlier section.
    defaults: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Sections(Vec<Section>);

impl Sections {
    /// Adds a file. As with several `-f` options, `defaults` carry on from the one before.
    pub fn read(
        &mut self,
        source: &Source,
        variables: &mut Variables,
        budget: &mut Budget,
        warnings: &mut Warnings,
    ) -> Result<(), Refusal> {
        let mut conditions = Conditions::default();
        let first_section = self.0.len();
        for (place, text) in source.lines() {
            budget.spend_line(text.len(), &place)?;
            let line = words::split(text, place, variables)?;
            if line.words.is_empty() || !conditions.admit(&line, variables, warnings)? {
                continue;
            }
            budget.spend_line(line.bytes(), &line.place)?;
            set_variables(&line, variables);
            match (Kind::of(&line.words[0]), self.0[first_section..].last_mut()) {
                (Some(kind), _) => self.open(kind, line, warnings)?,
                (None, Some(section)) => section.lines.push(line),
                (None, None) => warnings.add(
                    &line.place,
                    "this line is before the first section, so it is left out",
                    "move it into its section, if it is a setting",
                ),
            }
        }
        Ok(())
    }

    fn open(&mut self, kind: Kind, line: Line, warnings: &mut Warnings) -> Result<(), Refusal> {
        check(self.0.len() + 1, MAX_SECTIONS, "sections", &line.place)?;
        let words = line.words();
        let (name, from, address) = match words[1..] {
            ["from", from] => ("", Some(from), None),
            [name, "from", from, ..] => (name, Some(from), None),
            // Until version 1.6 the address could follow the name.
            [name, address, ..] => (name, None, Some(address)),
            [name] => (name, None, None),
            [] => ("", None, None),
        };
        let inherited = |other: &Section| match from {
            Some(from) => other.kind == Kind::Defaults && other.name == from,
            None => other.kind == Kind::Defaults && kind != Kind::Defaults,
        };
        let defaults = self.0.iter().rposition(inherited);
        if let (Some(from), None) = (from, defaults) {
            let cause = format!("no `defaults` named {from} comes before this line");
            warnings.add(&line.place, cause, "name the file that has it first");
        }
        let bind = address.filter(|address| address.contains(':'));
        let bind = bind.map(|address| Line {
            words: vec!["bind".to_owned(), address.to_owned()],
            ..line.clone()
        });
        self.0.push(Section {
            kind,
            name: name.to_owned(),
            place: line.place.clone(),
            lines: bind.into_iter().collect(),
            defaults,
        });
        Ok(())
    }

    pub fn all(&self) -> &[Section] {
        &self.0
    }

    /// The lines that apply to `section`: those of its `defaults`, and then its own.
    pub fn effective<'a>(
        &'a self,
        section: &'a Section,
        budget: &mut Budget,
    ) -> Result<Vec<&'a Line>, Refusal> {
        let parent = |section: &&'a Section| section.defaults.map(|index| &self.0[index]);
        let chain: Vec<_> = std::iter::successors(Some(section), parent).collect();
        let mut lines = Vec::new();
        for link in chain.into_iter().rev() {
            budget.spend_line(0, &section.place)?;
            for line in &link.lines {
                budget.spend_line(line.bytes(), &section.place)?;
                lines.push(line);
            }
        }
        Ok(lines)
    }

    /// Copies from several masters share their names, so the file of `near` is searched first.
    pub fn backend(&self, name: &str, near: &Place) -> Option<&Section> {
        let has_servers = |section: &&Section| matches!(section.kind, Kind::Backend | Kind::Listen);
        let named = self.0.iter().filter(has_servers).filter(|s| s.name == name);
        named.min_by_key(|section| section.place.file != near.file)
    }
}

fn set_variables(line: &Line, variables: &mut Variables) {
    match line.words()[..] {
        ["setenv", name, value] => drop(variables.insert(name.into(), value.into())),
        ["presetenv", name, value] if !variables.contains_key(name) => {
            variables.insert(name.into(), value.into());
        }
        ["unsetenv", ref names @ ..] => names.iter().for_each(|name| drop(variables.remove(*name))),
        _ => {}
    }
}
