//! Opens the files that the user names, and those that they include.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{
    Imported, Includes, MAX_EXPANDED_BYTES, MAX_FILE_BYTES, MAX_FILES, Options, Refusal, Source,
    format,
};

/// Where the programs' files live on a host. Elsewhere, a copy's own folder stands for these.
const HOME_FOLDERS: [&str; 5] = [
    "/etc/keepalived/",
    "/usr/local/etc/keepalived/",
    "/etc/nginx/",
    "/usr/local/etc/nginx/",
    "/usr/local/nginx/conf/",
];

pub fn import_files(paths: &[PathBuf], options: &Options) -> Result<Imported, Refusal> {
    if paths.len() > MAX_FILES {
        let cause = format!("there are more files than the limit of {MAX_FILES}");
        return Err(Refusal::general(cause, "name only the load balancer's"));
    }
    let mut disk = Disk::default();
    let mut sources = Vec::new();
    let mut seen = HashSet::new();
    for path in paths.iter().filter(|path| seen.insert(identity(path))) {
        let source = disk.read(path).map_err(|cause| {
            Refusal::general(
                cause,
                "name each haproxy.cfg, nginx.conf, keepalived.conf or manifest",
            )
        })?;
        let by_includes = || format::by_includes(&source).filter(|_| !format::is_script(&source));
        sources.push((format::recognise(&source)?.or_else(by_includes), source));
    }
    super::import(sources, options, &mut disk)
}

#[derive(Default)]
struct Disk {
    bytes_read: usize,
    /// A file has one name however it is reached, which is how a loop shows.
    sources: HashMap<PathBuf, Source>,
    included: HashSet<PathBuf>,
}

impl Disk {
    fn read(&mut self, path: &Path) -> Result<Source, String> {
        let identity = identity(path);
        if let Some(source) = self.sources.get(&identity) {
            return Ok(source.clone());
        }
        let name = path.display().to_string();
        let text = crate::text::read(path, MAX_FILE_BYTES)
            .map_err(|error| format!("cannot read {name}: {error}"))?;
        self.bytes_read += text.len();
        if self.bytes_read > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            return Err(format!("{name} is past the limit of {limit} MiB in all"));
        }
        let source = Source::new(&name, &text);
        self.sources.insert(identity, source.clone());
        Ok(source)
    }
}

impl Includes for Disk {
    fn matching(&mut self, pattern: &str, root: &str, from: &str) -> Result<Vec<Source>, String> {
        let within_home = HOME_FOLDERS.iter().find_map(|f| pattern.strip_prefix(f));
        let mut paths = within_home.map_or_else(Vec::new, |rest| find(root, rest));
        if paths.is_empty() {
            paths = find(from, pattern);
        }
        self.included.extend(paths.iter().map(|p| identity(p)));
        if self.included.len() > MAX_FILES {
            return Err(format!(
                "this is past the limit of {MAX_FILES} included files"
            ));
        }
        paths.iter().map(|path| self.read(path)).collect()
    }

    fn has_included(&self, file: &str) -> bool {
        self.included.contains(&identity(Path::new(file)))
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The regular files that `pattern` matches, if relative then from the folder of `beside`.
fn find(beside: &str, pattern: &str) -> Vec<PathBuf> {
    let folder = Path::new(beside).parent().unwrap_or(Path::new(""));
    let folder = PathBuf::from(glob::Pattern::escape(&folder.to_string_lossy()));
    let as_glob_3 = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let matches = alternatives(pattern).into_iter().flat_map(|mut pattern| {
        // To glob(3), `**` is `*`, not a walk of every folder below.
        while pattern.contains("**") {
            pattern = pattern.replace("**", "*");
        }
        let found = glob::glob_with(&folder.join(pattern).to_string_lossy(), as_glob_3);
        found.into_iter().flatten().flatten()
    });
    let files = matches.filter(|path| path.is_file());
    files.take(MAX_FILES + 1).collect()
}

/// Expands `{a,b}`, innermost first.
fn alternatives(pattern: &str) -> Vec<String> {
    let (mut pending, mut done) = (vec![pattern.to_owned()], Vec::new());
    while let Some(pattern) = pending.pop().filter(|_| done.len() <= MAX_FILES) {
        let group = pattern.split_once('}').and_then(|(head, after)| {
            let (before, choices) = head.rsplit_once('{')?;
            Some((before, choices, after))
        });
        match group {
            Some((before, choices, after)) => {
                let choices = choices.split(',').take(MAX_FILES + 1);
                let expanded: Vec<_> = choices.map(|c| format!("{before}{c}{after}")).collect();
                pending.extend(expanded.into_iter().rev());
            }
            None => done.push(pattern),
        }
    }
    let mut seen = HashSet::new();
    done.retain(|pattern| seen.insert(pattern.clone()));
    done
}
