//! Which build this program is. Two builds of one version differ in their id.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use crate::elf::Elf;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Linkers put the id in the first page, so that core dumps have it.
const HEADER_BYTES: u64 = 4096;
const ID_BYTES: usize = 6;

/// The start of the linker's build id, as `file` shows it. Empty if the linker wrote none.
pub fn id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        let mut header = Vec::new();
        let program = File::open("/proc/self/exe");
        let _ = program.and_then(|file| file.take(HEADER_BYTES).read_to_end(&mut header));
        let id = Elf::parse(&header).and_then(|elf| elf.build_id);
        crate::text::hex(id.iter().flatten().take(ID_BYTES))
    });
    &ID
}

/// Of this program, as `0.2.0+74a92ac4740a`.
pub fn own_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| name(VERSION, id()));
    &NAME
}

/// A release that reports no id has its version alone.
pub fn name(version: &str, id: &str) -> String {
    match id {
        "" => version.to_owned(),
        id => format!("{version}+{id}"),
    }
}
