//! Reads the calibration table that ONNX Runtime writes for its TensorRT provider. The table holds
//! each tensor's name and range, as lines of text or as a FlatBuffer.

/// Parses a line such as `conv1 4.5` into a name and a range. A name may contain spaces.
pub fn parse_line(line: &str) -> Option<(&str, f32)> {
    let (name, range) = line.rsplit_once([' ', '\t'])?;
    Some((name.trim(), parse_range(range)?))
}

/// ONNX Runtime writes the upper end of a range, which is negative for a tensor that is never
/// positive. So the sign is dropped.
fn parse_range(text: &str) -> Option<f32> {
    let range: f32 = text.parse().ok()?;
    range.is_finite().then_some(range.abs())
}

/// Parses a FlatBuffer whose root table has one list. Each element of the list is a table of two
/// strings: a name and a range. Returns `None` for any other bytes, and for an empty list.
pub fn parse_flatbuffer(bytes: &[u8]) -> Option<Vec<(&str, f32)>> {
    let buffer = FlatBuffer(bytes);
    let root = buffer.follow_offset(0)?;
    let list = buffer.field(root, 0)?;
    let mut entries = Vec::new();
    for index in 0..buffer.u32_at(list)? as usize {
        let table = buffer.follow_offset(list + 4 + 4 * index)?;
        let name = buffer.string_at(buffer.field(table, 0)?)?;
        let range = buffer.string_at(buffer.field(table, 1)?)?;
        entries.push((name, parse_range(range)?));
    }
    if entries.is_empty() { None } else { Some(entries) }
}

/// The bytes of a FlatBuffer. Each method returns `None` if it would read out of bounds.
struct FlatBuffer<'a>(&'a [u8]);

impl<'a> FlatBuffer<'a> {
    fn u16_at(&self, position: usize) -> Option<u16> {
        Some(u16::from_le_bytes(*self.0.get(position..)?.first_chunk()?))
    }

    fn u32_at(&self, position: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0.get(position..)?.first_chunk()?))
    }

    /// The position that the relative offset stored at `position` points to.
    fn follow_offset(&self, position: usize) -> Option<usize> {
        position.checked_add(self.u32_at(position)? as usize)
    }

    /// The position of the string or list in one field of a table.
    fn field(&self, table: usize, index: usize) -> Option<usize> {
        // A table starts with the signed distance back to its vtable. The vtable has four bytes of
        // sizes, and then the offset of each field within the table.
        let distance = self.u32_at(table)?.cast_signed() as isize;
        let vtable = table.checked_add_signed(-distance)?;
        let offset = self.u16_at(vtable + 4 + 2 * index)?;
        self.follow_offset(table + usize::from(offset))
    }

    fn string_at(&self, position: usize) -> Option<&'a str> {
        let length = self.u32_at(position)? as usize;
        let bytes = self.0.get(position + 4..)?.get(..length)?;
        str::from_utf8(bytes).ok()
    }
}
