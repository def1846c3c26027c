//! Reads a crate's modules, and finds which module defines each name that they use.

use std::collections::{BTreeMap, BTreeSet};

use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// Each module by its path, such as `crate::pool::stick`. Code for tests is left out.
#[derive(Default)]
pub struct Crate(pub BTreeMap<String, Module>);

#[derive(Default)]
pub struct Module {
    /// Empty for an inline module.
    pub text: String,
    defined: BTreeSet<String>,
    /// Each name that `use` brings in, and its path as written.
    imported: BTreeMap<String, String>,
    globs: Vec<String>,
    /// Every path in the code, as written.
    paths: BTreeSet<String>,
}

impl Crate {
    /// `source` gives the text of a module's file.
    pub fn read(source: &dyn Fn(&str) -> String) -> Self {
        let mut all = Self::default();
        all.add("crate", None, source);
        all
    }

    fn add(&mut self, name: &str, inline: Option<Vec<Item>>, source: &dyn Fn(&str) -> String) {
        let mut module = Module::default();
        let items = inline.unwrap_or_else(|| {
            module.text = source(name);
            syn::parse_file(&module.text).expect(name).items
        });
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(&child.attrs) => {}
                Item::Mod(child) => {
                    let inline = child.content.map(|(_, items)| items);
                    self.add(&format!("{name}::{}", child.ident), inline, source);
                }
                item => {
                    module.defined.extend(name_of(&item));
                    module.visit_item(&item);
                }
            }
        }
        self.0.insert(name.to_owned(), module);
    }

    /// Every path that a module uses, starting with `crate` or the name of another crate.
    pub fn paths(&self, module: &str) -> BTreeSet<String> {
        let written = self.0[module].paths.iter();
        written.map(|path| self.in_full(module, path)).collect()
    }

    fn in_full(&self, module: &str, path: &str) -> String {
        let (first, rest) = path.split_at(path.find("::").unwrap_or(path.len()));
        let scope = &self.0[module];
        match first {
            "self" if !rest.is_empty() => format!("{module}{rest}"),
            "super" => {
                let (parent, _) = module.rsplit_once("::").expect("the root has no `super`");
                match rest.strip_prefix("::") {
                    Some(rest) if rest.starts_with("super") => self.in_full(parent, rest),
                    _ => format!("{parent}{rest}"),
                }
            }
            // A single word is a local name, or is counted at its `use`.
            _ if rest.is_empty() => path.to_owned(),
            _ if self.0.contains_key(&format!("{module}::{first}")) => format!("{module}::{path}"),
            _ => match scope.imported.get(first) {
                Some(import) if import.split("::").next() != Some(first) => {
                    self.in_full(module, &format!("{import}{rest}"))
                }
                _ => path.to_owned(),
            },
        }
    }

    /// The modules that define what a full path names, through any re-exports. Only a glob has
    /// more than one, and a name from another crate has none.
    pub fn homes(&self, path: &str) -> Vec<&str> {
        let mut modules = self.0.iter().rev();
        let Some((name, module)) = modules.find(|(name, _)| is_within(path, name)) else {
            return Vec::new();
        };
        let follow = |written: &String| self.homes(&self.in_full(name, written));
        let item = path[name.len()..].split("::").nth(1).unwrap_or_default();
        if let Some(import) = module.imported.get(item) {
            return follow(import);
        }
        if item == "*" {
            let written = module.imported.values().chain(&module.globs);
            let is_below = |path: &&String| is_within(&self.in_full(name, path), name);
            let below = written.filter(is_below).flat_map(follow);
            return below.chain([name.as_str()]).collect();
        }
        let globbed = module.globs.iter().flat_map(follow);
        let mut candidates = [name.as_str()].into_iter().chain(globbed);
        let home = candidates.find(|each| self.0[*each].defined.contains(item));
        vec![home.unwrap_or(name)]
    }
}

/// Whether `path` is `module` or lies under it.
pub fn is_within(path: &str, module: &str) -> bool {
    let rest = path.strip_prefix(module);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().flat_map(|each| each.meta.require_list());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

impl Module {
    fn add_use(&mut self, prefix: &str, tree: &UseTree) {
        let (item, alias) = match tree {
            UseTree::Path(path) => {
                return self.add_use(&format!("{prefix}{}::", path.ident), &path.tree);
            }
            UseTree::Group(group) => {
                return (group.items.iter()).for_each(|tree| self.add_use(prefix, tree));
            }
            UseTree::Glob(_) => ("*".to_owned(), None),
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(name) => (name.ident.to_string(), Some(name.rename.to_string())),
        };
        let path = format!("{prefix}{item}");
        let path = path.trim_end_matches("::self").to_owned();
        let last = path.rsplit("::").next().unwrap_or_default().to_owned();
        self.paths.insert(path.clone());
        if item == "*" {
            self.globs.push(path);
        } else {
            self.imported.insert(alias.unwrap_or(last), path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.add_use("", &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|each| each.ident.to_string());
        self.paths.insert(Vec::from_iter(segments).join("::"));
        visit::visit_path(self, path);
    }

    /// A macro's arguments have no grammar, so whatever looks like a path counts as one.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let paths = words.filter(|word| word.contains("::"));
        self.paths.extend(paths.map(String::from));
        self.visit_path(&call.path);
    }
}
