//! The little that we read from a program's headers. The offsets are those in elf(5).

use std::path::PathBuf;

const PT_INTERP: usize = 3;
const PT_NOTE: usize = 4;
const NT_GNU_BUILD_ID: usize = 3;

pub struct Elf {
    pub machine: u16,
    pub loader: Option<PathBuf>,
    /// The linker's hash of the program.
    pub build_id: Option<Vec<u8>>,
}

impl Elf {
    /// `None` unless it is 64-bit and little-endian.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        bytes.strip_prefix(b"\x7fELF\x02\x01")?;
        let table = bytes.get(number(bytes, 32, 8)?..)?;
        let (entry_size, entries) = (number(bytes, 54, 2)?, number(bytes, 56, 2)?);
        let (mut loader, mut build_id) = (None, None);
        for index in 0..entries {
            let entry = table.get(index * entry_size..)?;
            let segment = || {
                let rest = bytes.get(number(entry, 8, 8)?..)?;
                rest.get(..number(entry, 32, 8)?)
            };
            match number(entry, 0, 4)? {
                PT_INTERP => {
                    let path = std::ffi::CStr::from_bytes_until_nul(segment()?).ok()?;
                    loader = Some(path.to_str().ok()?.into());
                }
                PT_NOTE => build_id = build_id.or_else(|| build_id_in(segment()?)),
                _ => {}
            }
        }
        Some(Self {
            machine: number(bytes, 18, 2)? as u16,
            loader,
            build_id,
        })
    }
}

fn build_id_in(mut notes: &[u8]) -> Option<Vec<u8>> {
    loop {
        let (name_size, size) = (number(notes, 0, 4)?, number(notes, 4, 4)?);
        let (name, rest) = (notes.get(12..)?).split_at_checked(name_size.next_multiple_of(4))?;
        if name == b"GNU\0" && number(notes, 8, 4)? == NT_GNU_BUILD_ID {
            return rest.get(..size).map(Vec::from);
        }
        notes = rest.get(size.next_multiple_of(4)..)?;
    }
}

fn number(bytes: &[u8], offset: usize, size: usize) -> Option<usize> {
    let digits = bytes.get(offset..offset + size)?.iter().rev();
    Some(digits.fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}
