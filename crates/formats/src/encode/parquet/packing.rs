//! Parquet's two ways to pack integers: runs mixed with bit-packed groups, and bit-packed differences.

use bqferry_model::text::append_prefix;

use crate::encode::wire::{write_varint, write_zigzag};

/// The bits that the number needs.
pub fn bit_width(value: u64) -> usize {
    (u64::BITS - value.leading_zeros()) as usize
}

/// The RLE and bit-packing hybrid. No group is padded, so the results of several calls concatenate.
pub fn write_hybrid<T: Copy + Eq + Into<u64>>(mut values: &[T], width: usize, out: &mut Vec<u8>) {
    // A shorter run saves less than its header costs.
    let shortest_run = if width < 3 { 24 } else { 8 };
    while !values.is_empty() {
        let starts_run = |at: usize| values.get(at..at + shortest_run).is_some_and(all_equal);
        let groups = (0..values.len() / 8).take_while(|group| !starts_run(group * 8)).count();
        let (packed, rest) = values.split_at(groups * 8);
        if groups > 0 {
            write_varint((groups as u64) << 1 | 1, out);
            pack(packed, width, out);
        }
        let Some(&value) = rest.first() else { return };
        let whole = rest.as_chunks::<32>().0.iter().take_while(|&stretch| all_are(stretch, value)).count() * 32;
        let run = whole + rest[whole..].iter().take_while(|&&next| next == value).count();
        write_varint((run as u64) << 1, out);
        append_prefix(&value.into().to_le_bytes(), width.div_ceil(8), out);
        values = &rest[run..];
    }
}

#[inline(always)]
fn all_equal<T: Copy + Eq>(values: &[T]) -> bool {
    let (head, tail) = values.split_at(8);
    all_are(head, head[0]) && all_are(tail, head[0])
}

/// Without an early exit, so that it compiles to vector instructions.
#[inline(always)]
fn all_are<T: Copy + Eq>(values: &[T], value: T) -> bool {
    values.iter().fold(true, |same, &next| same & (next == value))
}

/// Packs groups of eight numbers into `width` bytes each, lowest bit first.
#[inline(always)]
fn pack<T: Copy + Into<u64>>(values: &[T], width: usize, out: &mut Vec<u8>) {
    let join = |values: &[T]| values.iter().rev().fold(0, |bits: u64, &value| bits << width | value.into());
    let (groups, _) = values.as_chunks::<8>();
    match width {
        0 => {}
        1..=8 => groups.iter().for_each(|group| append_prefix(&join(group).to_le_bytes(), width, out)),
        9..=16 => {
            for group in groups {
                let bits = u128::from(join(&group[..4])) | u128::from(join(&group[4..])) << (4 * width);
                append_prefix(&bits.to_le_bytes(), width, out);
            }
        }
        _ => {
            let (mut word, mut filled) = (0_u64, 0);
            for &value in values {
                let value: u64 = value.into();
                word |= value << filled;
                filled += width;
                if filled >= 64 {
                    out.extend_from_slice(&word.to_le_bytes());
                    filled -= 64;
                    word = value >> 1 >> (width - filled - 1);
                }
            }
            append_prefix(&word.to_le_bytes(), filled / 8, out);
        }
    }
}

/// DELTA_BINARY_PACKED.
pub fn write_deltas(values: &[i64], out: &mut Vec<u8>) {
    const BLOCK: usize = 128;
    const MINIBLOCK: usize = 32;
    [BLOCK, BLOCK / MINIBLOCK, values.len()].into_iter().for_each(|count| write_varint(count as u64, out));
    write_zigzag(values.first().copied().unwrap_or(0), out);
    for start in (1..values.len()).step_by(BLOCK) {
        let block = &values[start..values.len().min(start + BLOCK)];
        let deltas = || block.iter().zip(&values[start - 1..]).map(|(value, before)| value.wrapping_sub(*before));
        let least = deltas().fold(i64::MAX, i64::min);
        let mut excess = [0; BLOCK];
        excess.iter_mut().zip(deltas()).for_each(|(excess, delta)| *excess = delta.wrapping_sub(least) as u64);
        // Miniblocks past the end hold only zeros, and so take no bytes.
        let (miniblocks, _) = excess.as_chunks::<MINIBLOCK>();
        let widths: [usize; BLOCK / MINIBLOCK] =
            std::array::from_fn(|at| bit_width(miniblocks[at].iter().fold(0, |bits, excess| bits | excess)));
        write_zigzag(least, out);
        out.extend_from_slice(&widths.map(|width| width as u8));
        miniblocks.iter().zip(widths).for_each(|(miniblock, width)| pack(miniblock, width, out));
    }
}
