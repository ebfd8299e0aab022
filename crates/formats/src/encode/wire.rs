//! What Avro, protobuf and Parquet have in common: variable-length integers, and narrow rules for names.

use std::collections::HashSet;

use bqferry_model::{Field, is_classic_name, text::append_prefix};

/// Seven bits in each byte, lowest first.
#[inline(always)]
pub(super) fn write_varint(value: u64, out: &mut Vec<u8>) {
    if value >= 1 << 28 {
        return write_long_varint(value, out);
    }
    let length = ((value | 1).ilog2() * 37 / 256 + 1) as usize;
    let continued = 0x0080_8080 >> (32 - 8 * length);
    append_prefix(&(spread(value as u32) | continued).to_le_bytes(), length, out);
}

#[inline(never)]
fn write_long_varint(value: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(&(spread(value as u32) | 0x8080_8080).to_le_bytes());
    write_varint(value >> 28, out);
}

/// The lowest 28 bits, seven to a byte.
#[inline(always)]
fn spread(value: u32) -> u32 {
    let halves = (value & 0x3fff) | (value & 0x0fff_c000) << 2;
    (halves & 0x007f_007f) | (halves & 0x3f80_3f80) << 1
}

/// A varint that keeps small negative numbers short.
#[inline(always)]
pub(super) fn write_zigzag(value: i64, out: &mut Vec<u8>) {
    write_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

/// A name of letters, digits and underscores for each field: its own if it is one, else a look-alike that no sibling has.
pub(super) fn classic_names(fields: &[Field]) -> Vec<String> {
    let mut taken: HashSet<String> = fields.iter().map(|field| Field::fold(&field.name)).collect();
    let name = |field: &Field| {
        if is_classic_name(&field.name) {
            return field.name.clone();
        }
        let mut stem = field.name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        if !stem.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
            stem.insert_str(0, "col_");
        }
        let (mut name, mut number) = (stem.clone(), 1);
        while !taken.insert(Field::fold(&name)) {
            number += 1;
            name = format!("{stem}_{number}");
        }
        name
    };
    fields.iter().map(name).collect()
}
