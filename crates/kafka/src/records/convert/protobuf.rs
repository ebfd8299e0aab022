//! Reads Protobuf messages by plans compiled from their schema.

use std::collections::HashMap;

use bqferry_model::text::{Civil, MICROS_PER_DAY};

use super::avro::{fixed, varint, zigzag};
use crate::records::data::{Builder, Read};

const MALFORMED: &str = "the message is cut short or malformed";

#[derive(Default)]
pub struct Message {
    /// In the order of their numbers.
    pub fields: Vec<Field>,
    /// The places of the structs that stand for `oneof`s.
    pub unions: Vec<usize>,
}

pub struct Field {
    pub number: u32,
    /// Among the struct's fields, and then among those of a `oneof`.
    pub place: (usize, Option<usize>),
    pub kind: Kind,
    pub absence: Absence,
}

/// What a field holds if the message does not mention it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    Null,
    Zero,
    /// It is repeated.
    NoItems,
}

pub enum Kind {
    Bool,
    Int32,
    Int64,
    Uint64,
    Zigzag,
    Fixed32 { signed: bool },
    Fixed64 { signed: bool },
    Float,
    Double,
    String,
    Bytes,
    Enum { name: String, symbols: HashMap<i32, String> },
    Message(Message),
    Wrapper(Box<Kind>),
    Timestamp,
    Date,
    TimeOfDay,
}

#[derive(Clone, Copy)]
enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32(u32),
}

/// Reads the indexes that lead from a file to the message's type.
pub fn message_path(input: &mut &[u8], mut visit: impl FnMut(usize)) -> Read {
    let mut next = || varint(input).and_then(|value| usize::try_from(zigzag(value)).ok()).ok_or("no message indexes");
    match next()? {
        0 => visit(0),
        count => (0..count).try_for_each(|_| next().map(&mut visit))?,
    }
    Ok(())
}

#[inline(always)]
fn read_wire<'a>(wire_type: u64, input: &mut &'a [u8]) -> Option<Wire<'a>> {
    Some(match wire_type {
        0 => Wire::Varint(varint(input)?),
        1 => Wire::Fixed64(u64::from_le_bytes(fixed(input)?)),
        2 => {
            let length = varint(input)?.try_into().ok()?;
            Wire::Bytes(input.split_off(..length)?)
        }
        5 => Wire::Fixed32(u32::from_le_bytes(fixed(input)?)),
        _ => return None,
    })
}

#[inline(always)]
fn each_field<'a>(mut input: &'a [u8], mut visit: impl FnMut(u64, Wire<'a>) -> Read) -> Read {
    while !input.is_empty() {
        let tag = varint(&mut input).filter(|tag| *tag >= 8).ok_or(MALFORMED)?;
        visit(tag >> 3, read_wire(tag & 7, &mut input).ok_or(MALFORMED)?)?;
    }
    Ok(())
}

/// The integers of a message whose fields are numbered from 1.
fn integers<const N: usize>(message: &[u8]) -> Read<[i64; N]> {
    let mut values = [0; N];
    each_field(message, |number, wire| {
        if let (Some(slot), Wire::Varint(value)) = (values.get_mut(number as usize - 1), wire) {
            *slot = value.cast_signed();
        }
        Ok(())
    })?;
    Ok(values)
}

impl Message {
    pub fn read(&self, message: &[u8], out: &mut Builder) -> Read {
        let row = out.len();
        each_field(message, |number, wire| {
            let Ok(at) = self.fields.binary_search_by_key(&number, |field| field.number.into()) else { return Ok(()) };
            let field = &self.fields[at];
            field.read(wire, row, &mut out.children[field.place.0]).map_err(|flaw| out.blame(field.place.0, flaw))
        })?;
        for field in self.fields.iter().filter(|field| field.place.1.is_none()) {
            let column = &mut out.children[field.place.0];
            match field.absence {
                Absence::NoItems => column.end_list(),
                _ if column.len() > row => {}
                Absence::Zero => field.kind.push(field.kind.zero(), column)?,
                Absence::Null => column.push_null(),
            }
        }
        for &place in &self.unions {
            if out.children[place].len() == row {
                out.children[place].push_null();
            }
        }
        out.end_struct();
        Ok(())
    }
}

impl Field {
    #[inline]
    fn read(&self, wire: Wire, row: usize, out: &mut Builder) -> Read {
        if self.absence == Absence::NoItems {
            let (items, wire_type) = (&mut out.children[0], self.kind.wire_type());
            let (Wire::Bytes(mut packed), 0 | 1 | 5) = (wire, wire_type) else { return self.kind.push(wire, items) };
            while !packed.is_empty() {
                self.kind.push(read_wire(wire_type, &mut packed).ok_or(MALFORMED)?, items)?;
            }
            return Ok(());
        }
        // The last of several values counts.
        if out.len() > row {
            if matches!(self.kind, Kind::Message(_)) && self.place.1.is_none_or(|at| !out.children[at].ends_in_null()) {
                return Err("a message in several parts, which is not supported".into());
            }
            out.truncate(row);
        }
        let Some(chosen) = self.place.1 else { return self.kind.push(wire, out) };
        for (at, branch) in out.children.iter_mut().enumerate() {
            if at == chosen { self.kind.push(wire, branch)? } else { branch.push_null() }
        }
        out.end_struct();
        Ok(())
    }
}

impl Kind {
    fn wire_type(&self) -> u64 {
        match self {
            Self::Bool | Self::Int32 | Self::Int64 | Self::Uint64 | Self::Zigzag | Self::Enum { .. } => 0,
            Self::Fixed64 { .. } | Self::Double => 1,
            Self::Fixed32 { .. } | Self::Float => 5,
            _ => 2,
        }
    }

    fn zero(&self) -> Wire<'static> {
        match self.wire_type() {
            0 => Wire::Varint(0),
            1 => Wire::Fixed64(0),
            5 => Wire::Fixed32(0),
            _ => Wire::Bytes(&[]),
        }
    }

    fn push(&self, wire: Wire, out: &mut Builder) -> Read {
        match (self, wire) {
            (Self::Bool, Wire::Varint(value)) => out.push_int((value != 0).into()),
            (Self::Int32, Wire::Varint(value)) => out.push_int((value as i32).into()),
            (Self::Int64, Wire::Varint(value)) | (Self::Fixed64 { signed: true }, Wire::Fixed64(value)) => {
                out.push_int(value.cast_signed());
            }
            (Self::Uint64, Wire::Varint(value)) | (Self::Fixed64 { .. }, Wire::Fixed64(value)) => {
                out.push_int(value.try_into().map_err(|_| format!("{value} is more than INT64 holds"))?);
            }
            (Self::Zigzag, Wire::Varint(value)) => out.push_int(zigzag(value)),
            (Self::Fixed32 { signed: true }, Wire::Fixed32(value)) => out.push_int(value.cast_signed().into()),
            (Self::Fixed32 { .. }, Wire::Fixed32(value)) => out.push_int(value.into()),
            (Self::Float, Wire::Fixed32(bits)) => out.push_float(f32::from_bits(bits).into()),
            (Self::Double, Wire::Fixed64(bits)) => out.push_float(f64::from_bits(bits)),
            (Self::String, Wire::Bytes(text)) => out.push_text(text)?,
            (Self::Bytes, Wire::Bytes(bytes)) => out.push_bytes(bytes),
            (Self::Enum { name, symbols }, Wire::Varint(number)) => match symbols.get(&(number as i32)) {
                Some(symbol) => out.push_bytes(symbol.as_bytes()),
                None => out.push_bytes(format!("UNKNOWN_ENUM_VALUE_{name}_{}", number as i32).as_bytes()),
            },
            (Self::Message(message), Wire::Bytes(bytes)) => message.read(bytes, out)?,
            (Self::Wrapper(kind), Wire::Bytes(bytes)) => {
                let mut value = kind.zero();
                each_field(bytes, |number, wire| {
                    value = if number == 1 { wire } else { value };
                    Ok(())
                })?;
                kind.push(value, out)?;
            }
            // Clocks give nanoseconds as a matter of course, and BigQuery has no place for them.
            (Self::Timestamp, Wire::Bytes(bytes)) => {
                let [seconds, nanos] = integers(bytes)?;
                out.push_int(seconds.saturating_mul(1_000_000).saturating_add(nanos.div_euclid(1000)));
            }
            (Self::TimeOfDay, Wire::Bytes(bytes)) => {
                let [hours, minutes, seconds, nanos] = integers(bytes)?.map(i128::from);
                let micros = ((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + nanos / 1000;
                out.push_int(micros.clamp(-1, MICROS_PER_DAY.into()) as i64);
            }
            (Self::Date, Wire::Bytes(bytes)) => {
                let [year, month, day] = integers(bytes)?.map(|part| part.clamp(0, 10_000));
                out.push_int(Civil { year: year as _, month: month as _, day: day as _ }.to_days()?.into());
            }
            _ => return Err("a value of another type than the schema's".into()),
        }
        Ok(())
    }
}
