//! Looks functions up in an ELF file, without loading it or reading all of it.

use std::collections::HashMap;
use std::path::Path;

use memchr::memmem;
use object::read::elf::{ElfFile64, Sym};
use object::{Endianness, Object, ObjectSection, ObjectSegment, ReadCache};

/// The functions among `names` that a file defines, each with its distance from the file's start in
/// memory. Of a shared library, only the exported functions count.
pub fn defined_functions<'a>(
    file: &Path,
    names: &[&'a str],
    is_program: bool,
) -> Option<HashMap<&'a str, u64>> {
    let data = ReadCache::new(std::fs::File::open(file).ok()?);
    let elf = ElfFile64::<Endianness, _>::parse(&data).ok()?;
    let table = if is_program { elf.elf_symbol_table() } else { elf.elf_dynamic_symbol_table() };
    let strings = elf.section_by_index(table.string_section()).ok()?.data().ok()?;
    // A table has up to a million names, so the few that are wanted are searched for at once.
    let mut by_position = HashMap::new();
    for &name in names {
        for position in memmem::find_iter(strings, &format!("{name}\0")) {
            by_position.insert(position, name);
        }
    }
    let mut found = HashMap::new();
    if by_position.is_empty() {
        return Some(found);
    }
    let endian = elf.endian();
    let start = elf.segments().map(|segment| segment.address()).min()?;
    for symbol in table.symbols() {
        if symbol.st_type() == object::elf::STT_FUNC
            && !symbol.is_undefined(endian)
            && let Some(&name) = by_position.get(&(symbol.st_name(endian) as usize))
        {
            found.insert(name, symbol.st_value(endian).checked_sub(start)?);
        }
    }
    Some(found)
}
