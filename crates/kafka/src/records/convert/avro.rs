//! Reads Avro datums by steps compiled from their schema.

use crate::records::data::{Builder, Read};

const CUT_SHORT: &str = "the datum ends too early";
const MOST_EMPTY_ITEMS: usize = 1 << 20;

pub enum Step {
    Null,
    Bool,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Record(Vec<Step>),
    /// An array, or a map with a record for each entry.
    Blocks(Box<Step>),
    /// A union of at most one type and null, which fill the same column.
    Optional(Vec<Step>),
    /// Each branch but null fills a field of its own.
    Union(Vec<Option<(usize, Step)>>),
}

/// An unsigned varint, which Protobuf has too.
#[inline(always)]
pub fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for (at, &byte) in input.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7F) << (7 * at);
        if byte < 0x80 {
            *input = &input[at + 1..];
            return (at < 9 || byte < 2).then_some(value);
        }
    }
    None
}

#[inline(always)]
pub fn zigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

#[inline(always)]
pub fn fixed<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

#[inline(always)]
fn long(input: &mut &[u8]) -> Result<i64, &'static str> {
    varint(input).map(zigzag).ok_or(CUT_SHORT)
}

#[inline(always)]
fn bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], &'static str> {
    let length = long(input)? as usize;
    input.split_off(..length).ok_or(CUT_SHORT)
}

#[inline(always)]
fn pick<'a, T>(choices: &'a [T], input: &mut &[u8]) -> Result<&'a T, &'static str> {
    choices.get(long(input)? as usize).ok_or("a symbol or a branch that the schema does not have")
}

impl Step {
    pub fn read_datum(&self, mut datum: &[u8], out: &mut Builder) -> Read {
        match self {
            // Confluent's serializer writes a datum of bytes without its length.
            Self::Bytes => out.push_bytes(std::mem::take(&mut datum)),
            _ => self.read(&mut datum, out)?,
        }
        if datum.is_empty() { Ok(()) } else { Err(format!("{} bytes follow the datum", datum.len())) }
    }

    #[inline(always)]
    fn read(&self, input: &mut &[u8], out: &mut Builder) -> Read {
        let step = if let Self::Optional(branches) = self { pick(branches, input)? } else { self };
        match step {
            Self::Long => out.push_int(long(input)?),
            Self::String => out.push_text(bytes(input)?)?,
            Self::Bytes => out.push_bytes(bytes(input)?),
            Self::Double => out.push_float(f64::from_le_bytes(fixed(input).ok_or(CUT_SHORT)?)),
            Self::Null => out.push_null(),
            _ => step.read_other(input, out)?,
        }
        Ok(())
    }

    fn read_other(&self, input: &mut &[u8], out: &mut Builder) -> Read {
        match self {
            Self::Bool => match fixed(input).ok_or(CUT_SHORT)? {
                [byte @ (0 | 1)] => out.push_int(byte.into()),
                _ => return Err("a boolean that is neither 0 nor 1".into()),
            },
            Self::Float => out.push_float(f32::from_le_bytes(fixed(input).ok_or(CUT_SHORT)?).into()),
            Self::Fixed(size) => out.push_bytes(input.split_off(..*size).ok_or(CUT_SHORT)?),
            Self::Enum(symbols) => out.push_bytes(pick(symbols, input)?.as_bytes()),
            Self::Record(steps) => {
                for (at, (step, field)) in steps.iter().zip(&mut out.children).enumerate() {
                    if let Err(flaw) = step.read(input, field) {
                        return Err(out.blame(at, flaw));
                    }
                }
                out.end_struct();
            }
            Self::Blocks(item) => {
                // Items of no bytes could otherwise fill the memory from a short datum.
                let (length, before) = (input.len(), out.children[0].len());
                let mut allowance = length as u64 + 1024;
                while let count @ (..=-1 | 1..) = long(input)? {
                    if count < 0 {
                        long(input)?;
                    }
                    allowance = allowance.checked_sub(count.unsigned_abs()).ok_or(CUT_SHORT)?;
                    (0..count.unsigned_abs()).try_for_each(|_| item.read(input, &mut out.children[0]))?;
                }
                // So could many such arrays, each within its allowance.
                let items = out.children[0].len();
                if items - before > length - input.len() && items > MOST_EMPTY_ITEMS {
                    return Err("too many items that hold nothing".into());
                }
                out.end_list();
            }
            Self::Union(branches) => match pick(branches, input)? {
                None => out.push_null(),
                Some((chosen, step)) => {
                    for (at, field) in out.children.iter_mut().enumerate() {
                        if at == *chosen { step.read(input, field)? } else { field.push_null() }
                    }
                    out.end_struct();
                }
            },
            _ => self.read(input, out)?,
        }
        Ok(())
    }
}
