//! Builds one Arrow column from text.
//!
//! A NULL costs nothing when it is read: each value is pushed with its row number, and the rows that were passed
//! over are filled in one step. The same row numbers let a half-built row be taken back.

use std::{mem, ops::Range, sync::Arc};

use arrow::{
    array::{ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, ListArray, PrimitiveArray, StructArray},
    buffer::{BooleanBuffer, NullBuffer, OffsetBuffer},
    datatypes::{
        ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Decimal256Type, Float64Type, Int64Type,
        Time64MicrosecondType, TimestampMicrosecondType, i256,
    },
};
use bqferry_model::{
    Digits, Error, Field, Mode, Result, Type, arrow_form,
    text::{self, Interval, Parsed},
};

use super::{
    checks::check_geography,
    fault::{Cause, Checked, EMPTY_RANGE, Fault, REQUIRED},
    infer::{Evidence, Guess},
    keys::Keys,
    names::Lookup,
    utf8::checked_text,
};

pub struct Column {
    pub values: Values,
    /// The rows up to here have a value or are listed in `gaps`.
    pub len: usize,
    /// What the sample showed, if the type is a guess.
    pub guess: Option<Evidence>,
    gaps: Vec<Range<usize>>,
    /// Of the elements, for an array.
    pub ty: Type,
    pub name: String,
    data_type: DataType,
}

pub enum Values {
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Numeric(Vec<i128>, Digits),
    BigNumeric(Vec<i256>, Digits),
    Date(Vec<i32>),
    Micros(Vec<i64>, fn(&[u8]) -> Parsed<i64>),
    /// A STRING that takes any text.
    Text(Strings),
    Json(Strings),
    /// The other types that Arrow holds as text or bytes.
    Checked(Strings),
    /// A STRUCT, or the bounds of a RANGE.
    Record(Box<Record>),
    List(Vec<i32>, Box<Column>),
}

pub struct Strings {
    offsets: Vec<i32>,
    pub bytes: Vec<u8>,
}

/// The columns of a row or of a STRUCT.
pub struct Record {
    pub columns: Vec<Column>,
    pub keys: Keys<Option<usize>>,
    pub lookup: Lookup,
    required: Vec<usize>,
}

impl Strings {
    fn new() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }

    #[inline]
    pub fn end_value(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }
}

impl Column {
    pub fn new(field: &Field, guess: Option<&Guess>) -> Self {
        let evidence = guess.and_then(|guess| guess.evidence);
        let values = match &field.ty {
            _ if field.mode == Mode::Repeated => {
                Values::List(vec![0], Box::new(Self::new(&Field::new("", field.ty.clone()), guess)))
            }
            Type::Bool => Values::Bool(Vec::new()),
            Type::Int64 => Values::Int(Vec::new()),
            Type::Float64 => Values::Float(Vec::new()),
            Type::Numeric(digits) => Values::Numeric(Vec::new(), *digits),
            Type::BigNumeric(digits) => Values::BigNumeric(Vec::new(), *digits),
            Type::Date => Values::Date(Vec::new()),
            Type::Time => Values::Micros(Vec::new(), text::parse_time),
            Type::DateTime => Values::Micros(Vec::new(), text::parse_datetime),
            Type::Timestamp => Values::Micros(Vec::new(), text::parse_timestamp),
            Type::String(None) if evidence.is_none_or(Evidence::is_text) => Values::Text(Strings::new()),
            Type::Json => Values::Json(Strings::new()),
            Type::String(_) | Type::Bytes(_) | Type::Geography | Type::Interval => Values::Checked(Strings::new()),
            Type::Range(of) => Values::Record(Box::new(Record::new(&arrow_form::range_bounds(*of), &[]))),
            Type::Struct(fields) => {
                Values::Record(Box::new(Record::new(fields, guess.map_or(&[], |guess| &guess.fields))))
            }
        };
        let data_type = arrow_form::field(field).data_type().clone();
        Self {
            values,
            len: 0,
            guess: evidence,
            gaps: Vec::new(),
            ty: field.ty.clone(),
            name: field.name.clone(),
            data_type,
        }
    }

    /// Takes any text that the type's parser takes; nested types take JSON. The text must be UTF-8.
    /// After a failure the row has to be truncated.
    pub fn push_text(&mut self, row: usize, text: &[u8]) -> Checked {
        self.reach(row);
        let parsed = match &mut self.values {
            Values::Bool(values) => text::parse_bool(text).map(|value| values.push(value)),
            Values::Int(values) => text::parse_int(text).map(|value| values.push(value)),
            Values::Float(values) => text::parse_float(text).map(|value| values.push(value)),
            Values::Numeric(values, digits) => text::parse_numeric(text, *digits).map(|value| values.push(value)),
            Values::BigNumeric(values, digits) => text::parse_bignumeric(text, *digits).map(|value| values.push(value)),
            Values::Date(values) => text::parse_date(text).map(|value| values.push(value)),
            Values::Micros(values, parse) => parse(text).map(|value| values.push(value)),
            Values::Text(strings) | Values::Checked(strings) => {
                append_checked(&self.ty, text, &mut strings.bytes).map(|()| strings.end_value())
            }
            Values::Record(bounds) if matches!(self.ty, Type::Range(_)) && !text.starts_with(b"{") => {
                let texts = text::split_range(text).map_err(|reason| Fault::of(text, reason))?;
                for (column, bound) in bounds.columns.iter_mut().zip(texts) {
                    bound.map_or(Ok(()), |bound| column.push_text(row, bound))?;
                }
                bounds.check_range(row)
            }
            Values::Json(_) | Values::Record(_) | Values::List(..) => return self.push_json_text(row, text),
        };
        parsed.map_err(|reason| Fault::of(text, reason))?;
        self.len += 1;
        Ok(())
    }

    /// Names this column in a fault. If its type was a guess, the guess is to blame.
    #[cold]
    pub fn blame(&self, fault: Box<Fault>) -> Box<Fault> {
        let guessed = self.guess.is_some() && fault.cause == Cause::Value;
        if guessed { fault.caused_by(Cause::Misfit) } else { fault }.within(&self.name)
    }

    /// Makes `row` the next one, with NULL in the rows before it that have no value.
    #[inline(always)]
    pub fn reach(&mut self, row: usize) {
        if self.len < row {
            self.gaps.push(self.len..row);
            self.resize(row);
        }
    }

    /// Takes back the rows from `len` on, and any part of a value that failed.
    pub fn truncate(&mut self, len: usize) {
        let len = len.min(self.len);
        while self.gaps.pop_if(|gap| gap.start >= len).is_some() {}
        if let Some(gap) = self.gaps.last_mut() {
            gap.end = gap.end.min(len);
        }
        self.resize(len);
        match &mut self.values {
            Values::Text(strings) | Values::Json(strings) | Values::Checked(strings) => {
                strings.bytes.truncate(strings.offsets[len] as usize);
            }
            Values::Record(record) => record.truncate(len),
            Values::List(offsets, items) => items.truncate(offsets[len] as usize),
            _ => {}
        }
    }

    fn resize(&mut self, len: usize) {
        match &mut self.values {
            Values::Bool(values) => values.resize(len, false),
            Values::Int(values) | Values::Micros(values, _) => values.resize(len, 0),
            Values::Float(values) => values.resize(len, 0.0),
            Values::Numeric(values, _) => values.resize(len, 0),
            Values::BigNumeric(values, _) => values.resize(len, i256::ZERO),
            Values::Date(values) => values.resize(len, 0),
            Values::Text(Strings { offsets, .. })
            | Values::Json(Strings { offsets, .. })
            | Values::Checked(Strings { offsets, .. })
            | Values::List(offsets, _) => offsets.resize(len + 1, offsets[self.len]),
            Values::Record(_) => {}
        }
        self.len = len;
    }

    /// Hands over the first `rows` rows, and starts again.
    pub fn finish(&mut self, rows: usize) -> Result<ArrayRef> {
        self.reach(rows);
        self.len = 0;
        let nulls = (!self.gaps.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            for gap in self.gaps.drain(..) {
                valid.append_n(gap.start - valid.len(), true);
                valid.append_n(gap.len(), false);
            }
            valid.append_n(rows - valid.len(), true);
            NullBuffer::new(valid.finish())
        });
        let data_type = &self.data_type;
        Ok(match (&mut self.values, data_type) {
            (Values::Bool(values), _) => {
                let bits = BooleanBuffer::collect_bool(rows, |row| values[row]);
                values.clear();
                Arc::new(BooleanArray::new(bits, nulls))
            }
            (Values::Int(values), _) => primitive::<Int64Type>(values, nulls, data_type),
            (Values::Float(values), _) => primitive::<Float64Type>(values, nulls, data_type),
            (Values::Numeric(values, _), _) => primitive::<Decimal128Type>(values, nulls, data_type),
            (Values::BigNumeric(values, _), _) => primitive::<Decimal256Type>(values, nulls, data_type),
            (Values::Date(values), _) => primitive::<Date32Type>(values, nulls, data_type),
            (Values::Micros(values, _), DataType::Time64(_)) => {
                primitive::<Time64MicrosecondType>(values, nulls, data_type)
            }
            (Values::Micros(values, _), _) => primitive::<TimestampMicrosecondType>(values, nulls, data_type),
            (Values::Text(strings) | Values::Json(strings) | Values::Checked(strings), _) => {
                if i32::try_from(strings.bytes.len()).is_err() {
                    return Err(Error::failed(format!("column `{}` holds more than 2 GiB in one batch", self.name)));
                }
                let (offsets, bytes) = (take_offsets(&mut strings.offsets), take(&mut strings.bytes).into());
                let bytes = BinaryArray::try_new(offsets, bytes, nulls)?;
                if *data_type == DataType::Binary { Arc::new(bytes) } else { Arc::new(checked_text(bytes)?) }
            }
            (Values::Record(record), DataType::Struct(fields)) => {
                Arc::new(StructArray::try_new_with_length(fields.clone(), record.finish(rows)?, nulls, rows)?)
            }
            (Values::List(offsets, items), DataType::List(item)) => {
                let items = items.finish(offsets[rows] as usize)?;
                Arc::new(ListArray::try_new(item.clone(), take_offsets(offsets), items, None)?)
            }
            _ => unreachable!("the values and the Arrow type come from the same field"),
        })
    }
}

impl Record {
    pub fn new(fields: &[Field], guesses: &[Guess]) -> Self {
        Self {
            columns: fields.iter().enumerate().map(|(index, field)| Column::new(field, guesses.get(index))).collect(),
            keys: Keys::default(),
            lookup: Lookup::new(fields),
            required: (0..fields.len()).filter(|&index| fields[index].mode == Mode::Required).collect(),
        }
    }

    #[inline]
    pub fn check_required(&self, rows: Range<usize>) -> Checked {
        let has_gap =
            |column: &&Column| column.len < rows.end || column.gaps.last().is_some_and(|gap| gap.end > rows.start);
        match self.required.iter().map(|&index| &self.columns[index]).find(has_gap) {
            Some(column) => Err(Fault::new(REQUIRED).within(&column.name)),
            None => Ok(()),
        }
    }

    pub fn check_range(&self, row: usize) -> Parsed<()> {
        let bound = |index: usize| match &self.columns[index].values {
            Values::Date(days) => days.get(row).copied().map(i64::from),
            Values::Micros(micros, _) => micros.get(row).copied(),
            _ => None,
        };
        if bound(0).zip(bound(1)).is_some_and(|(start, end)| start >= end) { Err(EMPTY_RANGE) } else { Ok(()) }
    }

    pub fn truncate(&mut self, len: usize) {
        self.columns.iter_mut().for_each(|column| column.truncate(len));
    }

    pub fn finish(&mut self, rows: usize) -> Result<Vec<ArrayRef>> {
        self.columns.iter_mut().map(|column| column.finish(rows)).collect()
    }
}

fn append_checked(ty: &Type, text: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    let within = |length: usize, limit: &Option<u64>| match limit {
        Some(limit) if length as u64 > *limit => Err("longer than the column allows"),
        _ => Ok(()),
    };
    match ty {
        Type::Interval => return Interval::parse(text).map(|interval| interval.print(out)),
        Type::Bytes(limit) => {
            let start = out.len();
            return text::parse_bytes(text, out).and_then(|()| within(out.len() - start, limit));
        }
        Type::String(limit @ Some(_)) => within(String::from_utf8_lossy(text).chars().count(), limit)?,
        Type::Geography => check_geography(text)?,
        _ => {}
    }
    out.extend_from_slice(text);
    Ok(())
}

/// Leaves room for a batch a little larger than this one, so that the next need not grow.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    mem::replace(values, Vec::with_capacity(values.len() + values.len() / 8 + 48 / size_of::<T>()))
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}

fn primitive<T: ArrowPrimitiveType>(values: &mut Vec<T::Native>, nulls: Option<NullBuffer>, ty: &DataType) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(take(values).into(), nulls).with_data_type(ty.clone()))
}

/// The bytes that a row of these fields takes even when every value is NULL.
pub fn row_width(fields: &[Field]) -> usize {
    let width = |field: &Field| match &field.ty {
        _ if field.mode == Mode::Repeated => 4,
        Type::Struct(children) => row_width(children),
        Type::Range(_) => 16,
        ty => arrow_form::data_type(ty).primitive_width().unwrap_or(4),
    };
    fields.iter().map(width).sum()
}
