//! Values in one of Parquet's physical types, as they wait for a page or stand in a dictionary.

use arrow::datatypes::i256;
use parquet::{
    basic::{Encoding, Type as Physical},
    data_type::{ByteArray, FixedLenByteArray},
    file::statistics::{Statistics, ValueStatistics},
    schema::types::ColumnDescriptor,
};
use xxhash_rust::xxh3::xxh3_128;

use super::packing::write_deltas;
use crate::encode::column::Span;

pub trait Store: Default + Send {
    type Value<'a>: Copy;
    /// What is known of a column chunk's least and greatest value.
    type Bounds: Default + Send;
    /// The encoding of [`Self::write_page`].
    const ENCODING: Encoding = Encoding::PLAIN;
    const SUITS_DICTIONARY: bool = true;

    fn extend<'a>(&mut self, values: impl Iterator<Item = Self::Value<'a>>);
    fn get(&self, index: usize) -> Self::Value<'_>;
    fn len(&self) -> usize;
    fn bytes(&self) -> usize;
    fn clear(&mut self);

    /// Equal values have equal keys.
    fn key(value: Self::Value<'_>) -> u128;
    /// Whether the value is the one at `index`, given that their keys are equal.
    fn confirm(&self, index: usize, value: Self::Value<'_>) -> bool;

    fn write_plain(&self, column: &ColumnDescriptor, out: &mut Vec<u8>);
    fn write_page(&self, column: &ColumnDescriptor, out: &mut Vec<u8>) {
        self.write_plain(column, out);
    }

    fn widen(&self, bounds: &mut Self::Bounds);
    fn statistics(bounds: Self::Bounds, nulls: u64, column: &ColumnDescriptor) -> Statistics;
}

/// A value of fixed size.
pub trait Fixed: Copy + Default + PartialOrd + Send {
    const ENCODING: Encoding = Encoding::PLAIN;
    const SUITS_DICTIONARY: bool = true;

    fn key(self) -> u128;
    fn write_plain(values: &[Self], column: &ColumnDescriptor, out: &mut Vec<u8>);
    fn write_page(values: &[Self], column: &ColumnDescriptor, out: &mut Vec<u8>) {
        Self::write_plain(values, column, out);
    }
    fn statistics(bounds: FixedBounds<Self>, nulls: u64, column: &ColumnDescriptor) -> Statistics;
}

#[derive(Default)]
pub struct FixedBounds<T> {
    ends: Option<[T; 2]>,
    has_nan: bool,
}

#[derive(Default)]
pub struct FixedValues<T>(Vec<T>);

impl<T: Fixed> Store for FixedValues<T> {
    type Value<'a> = T;
    type Bounds = FixedBounds<T>;
    const ENCODING: Encoding = T::ENCODING;
    const SUITS_DICTIONARY: bool = T::SUITS_DICTIONARY;

    #[inline(always)]
    fn extend<'a>(&mut self, values: impl Iterator<Item = Self::Value<'a>>) {
        self.0.extend(values);
    }

    fn get(&self, index: usize) -> T {
        self.0[index]
    }

    fn len(&self) -> usize {
        self.0.len()
    }

    fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    fn clear(&mut self) {
        self.0.clear();
    }

    #[inline(always)]
    fn key(value: T) -> u128 {
        value.key()
    }

    #[inline(always)]
    fn confirm(&self, index: usize, value: T) -> bool {
        size_of::<T>() <= size_of::<u128>() || self.0[index] == value
    }

    fn write_plain(&self, column: &ColumnDescriptor, out: &mut Vec<u8>) {
        T::write_plain(&self.0, column, out);
    }

    fn write_page(&self, column: &ColumnDescriptor, out: &mut Vec<u8>) {
        T::write_page(&self.0, column, out);
    }

    fn widen(&self, bounds: &mut FixedBounds<T>) {
        let is_nan = |value: &T| value.partial_cmp(value).is_none();
        bounds.has_nan |= self.0.iter().any(is_nan);
        let start = bounds.ends.or_else(|| self.0.iter().find(|value| !is_nan(value)).map(|&first| [first; 2]));
        let include = |[least, most]: [T; 2], &value: &T| {
            [if value < least { value } else { least }, if value > most { value } else { most }]
        };
        bounds.ends = start.map(|start| self.0.iter().fold(start, include));
    }

    fn statistics(bounds: FixedBounds<T>, nulls: u64, column: &ColumnDescriptor) -> Statistics {
        T::statistics(bounds, nulls, column)
    }
}

fn between<T>(ends: Option<[T; 2]>, nulls: u64) -> ValueStatistics<T> {
    let (least, most) = ends.map(<(T, T)>::from).unzip();
    ValueStatistics::new(least, most, None, Some(nulls), false)
}

impl Fixed for bool {
    const SUITS_DICTIONARY: bool = false;

    fn key(self) -> u128 {
        self.into()
    }

    fn write_plain(values: &[Self], _: &ColumnDescriptor, out: &mut Vec<u8>) {
        let byte = |group: &[bool]| group.iter().rev().fold(0, |bits, &bit| bits << 1 | u8::from(bit));
        out.extend(values.chunks(8).map(byte));
    }

    fn statistics(bounds: FixedBounds<Self>, nulls: u64, _: &ColumnDescriptor) -> Statistics {
        Statistics::Boolean(between(bounds.ends, nulls))
    }
}

/// INT64, and INT32 too: our dates and nine-digit decimals are never so far apart that a difference overflows it.
impl Fixed for i64 {
    const ENCODING: Encoding = Encoding::DELTA_BINARY_PACKED;

    #[inline(always)]
    fn key(self) -> u128 {
        (self as u64).into()
    }

    fn write_plain(values: &[Self], column: &ColumnDescriptor, out: &mut Vec<u8>) {
        match column.physical_type() {
            Physical::INT32 => out.extend(values.iter().flat_map(|&value| (value as i32).to_le_bytes())),
            _ => out.extend(values.iter().flat_map(|value| value.to_le_bytes())),
        }
    }

    fn write_page(values: &[Self], _: &ColumnDescriptor, out: &mut Vec<u8>) {
        write_deltas(values, out);
    }

    fn statistics(bounds: FixedBounds<Self>, nulls: u64, column: &ColumnDescriptor) -> Statistics {
        match column.physical_type() {
            Physical::INT32 => Statistics::Int32(between(bounds.ends.map(|ends| ends.map(|end| end as i32)), nulls)),
            _ => Statistics::Int64(between(bounds.ends, nulls)),
        }
    }
}

impl Fixed for f64 {
    #[inline(always)]
    fn key(self) -> u128 {
        self.to_bits().into()
    }

    fn write_plain(values: &[Self], _: &ColumnDescriptor, out: &mut Vec<u8>) {
        out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }

    fn statistics(bounds: FixedBounds<Self>, nulls: u64, _: &ColumnDescriptor) -> Statistics {
        // Readers disagree on where NaN sorts, so no bounds are safe beside one.
        if bounds.has_nan {
            return Statistics::Double(between(None, nulls));
        }
        let cover_both_zeros =
            |[least, most]: [f64; 2]| [if least == 0.0 { -0.0 } else { least }, if most == 0.0 { 0.0 } else { most }];
        Statistics::Double(between(bounds.ends.map(cover_both_zeros), nulls).with_nan_count(Some(0)))
    }
}

impl Fixed for i128 {
    #[inline(always)]
    fn key(self) -> u128 {
        self as u128
    }

    fn write_plain(values: &[Self], column: &ColumnDescriptor, out: &mut Vec<u8>) {
        write_decimals(values.iter().map(|value| value.to_be_bytes()), column, out);
    }

    fn statistics(bounds: FixedBounds<Self>, nulls: u64, column: &ColumnDescriptor) -> Statistics {
        decimal_statistics(bounds, nulls, column)
    }
}

impl Fixed for i256 {
    fn key(self) -> u128 {
        xxh3_128(&self.to_le_bytes())
    }

    fn write_plain(values: &[Self], column: &ColumnDescriptor, out: &mut Vec<u8>) {
        write_decimals(values.iter().map(|value| value.to_be_bytes()), column, out);
    }

    fn statistics(bounds: FixedBounds<Self>, nulls: u64, column: &ColumnDescriptor) -> Statistics {
        decimal_statistics(bounds, nulls, column)
    }
}

fn write_decimals<const N: usize>(values: impl Iterator<Item = [u8; N]>, column: &ColumnDescriptor, out: &mut Vec<u8>) {
    match N - column.type_length() as usize {
        0 => values.for_each(|bytes| out.extend_from_slice(&bytes)),
        spare => values.for_each(|bytes| out.extend_from_slice(&bytes[spare..])),
    }
}

fn decimal_statistics<T: Fixed>(bounds: FixedBounds<T>, nulls: u64, column: &ColumnDescriptor) -> Statistics {
    let plain = |end| {
        let mut bytes = Vec::new();
        T::write_plain(&[end], column, &mut bytes);
        FixedLenByteArray::from(bytes)
    };
    Statistics::FixedLenByteArray(between(bounds.ends.map(|ends| ends.map(plain)), nulls))
}

/// Text and bytes, kept in their PLAIN encoding: each after its length.
#[derive(Default)]
pub struct ByteArrays {
    plain: Vec<u8>,
    starts: Vec<u32>,
}

/// Statistics keep no more of a value.
const BOUND_BYTES: usize = 64;

impl Store for ByteArrays {
    type Value<'a> = Span<'a>;
    type Bounds = Option<[Vec<u8>; 2]>;

    #[inline(always)]
    fn extend<'a>(&mut self, values: impl Iterator<Item = Self::Value<'a>>) {
        for value in values {
            self.starts.push(self.plain.len() as u32);
            self.plain.extend_from_slice(&(value.length as u32).to_le_bytes());
            value.append_to(&mut self.plain);
        }
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Span<'_> {
        let entry = &self.plain[self.starts[index] as usize..];
        let (length, onward) = entry.split_first_chunk().expect("each value follows its length");
        Span { onward, length: u32::from_le_bytes(*length) as usize }
    }

    fn len(&self) -> usize {
        self.starts.len()
    }

    fn bytes(&self) -> usize {
        self.plain.len()
    }

    fn clear(&mut self) {
        self.plain.clear();
        self.starts.clear();
    }

    /// A short value is its own key, with its length in the top byte.
    #[inline(always)]
    fn key(value: Span) -> u128 {
        const MASKS: [u128; 16] = {
            let (mut masks, mut length) = ([0; 16], 0);
            while length < masks.len() {
                masks[length] = (1 << (8 * length)) - 1;
                length += 1;
            }
            masks
        };
        let Some(mask) = MASKS.get(value.length) else { return xxh3_128(value.bytes()) | 1 << 127 };
        let window = match value.onward.first_chunk() {
            Some(window) => *window,
            None => std::array::from_fn(|at| *value.onward.get(at).unwrap_or(&0)),
        };
        u128::from_le_bytes(window) & mask | (value.length as u128) << 120
    }

    #[inline(always)]
    fn confirm(&self, index: usize, value: Span) -> bool {
        value.length < 16 || self.get(index).bytes() == value.bytes()
    }

    fn write_plain(&self, _: &ColumnDescriptor, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.plain);
    }

    fn widen(&self, bounds: &mut Self::Bounds) {
        // One byte more than is kept shows that a bound was cut.
        let head = |index| self.get(index).bytes().split_at(self.get(index).length.min(BOUND_BYTES + 1)).0;
        let known = bounds.as_ref().map(|[least, most]| [least.as_slice(), most.as_slice()]);
        let Some([mut least, mut most]) = known.or_else(|| (self.len() > 0).then(|| [head(0); 2])) else { return };
        for index in 0..self.len() {
            // The first byte settles most comparisons.
            let first = self.get(index).bytes().first();
            if first <= least.first() {
                least = least.min(head(index));
            }
            if first >= most.first() {
                most = most.max(head(index));
            }
        }
        *bounds = Some([least.to_vec(), most.to_vec()]);
    }

    fn statistics(bounds: Self::Bounds, nulls: u64, _: &ColumnDescriptor) -> Statistics {
        let [least_is_exact, most_is_exact] =
            bounds.as_ref().map_or([false; 2], |ends| ends.each_ref().map(|end| end.len() <= BOUND_BYTES));
        let ends = bounds.and_then(|[least, most]| Some([cut_down(least), cut_up(most)?].map(ByteArray::from)));
        let known = ends.is_some();
        let statistics = between(ends, nulls).with_min_is_exact(known && least_is_exact);
        Statistics::ByteArray(statistics.with_max_is_exact(known && most_is_exact))
    }
}

/// A short value that is no greater, and that splits no UTF-8 character.
fn cut_down(mut bytes: Vec<u8>) -> Vec<u8> {
    if bytes.len() > BOUND_BYTES {
        bytes.truncate(bytes.iter().rposition(|byte| byte & 0xc0 != 0x80).unwrap_or(0));
    }
    bytes
}

/// A short value that is no less, and still UTF-8 if the value is.
fn cut_up(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    if bytes.len() <= BOUND_BYTES {
        return Some(bytes);
    }
    let text = bytes.utf8_chunks().next()?.valid();
    let successor = |(at, letter): (usize, char)| Some((at, char::from_u32(u32::from(letter) + 1)?));
    let (at, next) = text.char_indices().rev().find_map(successor)?;
    bytes.truncate(at);
    bytes.extend_from_slice(next.encode_utf8(&mut [0; 4]).as_bytes());
    Some(bytes)
}
