//! A bound on what an expression can make, so that neither a mistake in it nor a large record fills the memory.

use bqferry_model::MAX_ROW_BYTES;

use super::{Outcome, Value};

pub const TOO_LARGE: &str = "the result is too large";
/// Of an int, or a decimal's digits. Printing one takes time by the square of its length.
pub const MOST_BITS: u64 = 100_000;
/// What a value takes beside its contents.
pub const VALUE_BYTES: usize = size_of::<Value>();

/// For a result of `count` parts of this size, before it is made.
pub fn check(count: usize, bytes_each: usize) -> Outcome<()> {
    Room::default().take_bytes(count.saturating_mul(bytes_each))
}

/// Counts values until they would fill a row.
#[derive(Default)]
pub struct Room(usize);

impl Room {
    /// A part that is shared counts each time, as it would when printed.
    pub fn take(&mut self, value: &Value) -> Outcome<()> {
        self.take_bytes(VALUE_BYTES)?;
        match value {
            Value::Str(text) => self.take_bytes(text.len()),
            Value::Int(digits) => self.take_bytes(digits.bits() as usize / 3),
            Value::Decimal(number) => self.take_bytes(number.digits.bits() as usize / 3),
            Value::List(items) | Value::Tuple(items) | Value::Set(items) => {
                items.iter().try_for_each(|item| self.take(item))
            }
            Value::Dict(pairs) => pairs.iter().try_for_each(|(key, value)| self.take(key).and(self.take(value))),
            _ => Ok(()),
        }
    }

    pub fn keep(&mut self, value: Value) -> Outcome {
        self.take(&value).map(|()| value)
    }

    fn take_bytes(&mut self, bytes: usize) -> Outcome<()> {
        self.0 = self.0.saturating_add(bytes);
        if self.0 > MAX_ROW_BYTES { Err(TOO_LARGE.into()) } else { Ok(()) }
    }
}
