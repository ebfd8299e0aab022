//! A column of the Arrow form as plain slices, so that no encoder downcasts inside its loop.

use std::ops::Range;

use arrow::{
    array::{Array, ArrayRef, AsArray},
    buffer::{BooleanBuffer, NullBuffer},
    datatypes::{
        Date32Type, Decimal128Type, Decimal256Type, Float64Type, Int64Type, Time64MicrosecondType,
        TimestampMicrosecondType, i256,
    },
};
use bqferry_model::{Field, Mode, Type, arrow_form, text};

pub struct Column<'a> {
    /// Whether the schema allows NULL.
    pub nullable: bool,
    /// Absent where no value is NULL.
    pub nulls: Option<&'a NullBuffer>,
    pub values: Values<'a>,
}

// An explicit tag makes the match in each encoder's loop a plain jump.
#[repr(u8)]
pub enum Values<'a> {
    Bool(&'a BooleanBuffer),
    Int(&'a [i64]),
    Float(&'a [f64]),
    Numeric(&'a [i128], u8),
    BigNumeric(&'a [i256], u8),
    /// STRING or GEOGRAPHY.
    Text(Strings<'a>),
    Json(Strings<'a>),
    Interval(Strings<'a>),
    Bytes(Strings<'a>),
    Date(&'a [i32]),
    Time(&'a [i64]),
    DateTime(&'a [i64]),
    Timestamp(&'a [i64]),
    Range(Vec<Column<'a>>),
    Struct(Vec<Column<'a>>),
    List(Offsets<'a>, Box<Column<'a>>),
}

#[derive(Clone, Copy)]
pub struct Offsets<'a>(pub &'a [i32]);

#[derive(Clone, Copy)]
pub struct Strings<'a> {
    pub offsets: Offsets<'a>,
    pub data: &'a [u8],
    /// Set by an encoder that has found nothing to escape in the whole column.
    pub plain: bool,
}

/// Some bytes together with what follows them in their buffer, which lets short ones be read at a fixed size.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub onward: &'a [u8],
    pub length: usize,
}

impl<'a> Column<'a> {
    pub fn all(fields: &[Field], arrays: &'a [ArrayRef]) -> Vec<Self> {
        fields.iter().zip(arrays).map(|(field, array)| Self::new(field, array)).collect()
    }

    /// `array` must be in the field's Arrow form.
    pub fn new(field: &Field, array: &'a dyn Array) -> Self {
        if field.mode != Mode::Repeated {
            return Self::single(&field.ty, field.mode == Mode::Nullable, array);
        }
        let list = array.as_list::<i32>();
        let items = Box::new(Self::single(&field.ty, false, list.values()));
        Self { nullable: false, nulls: None, values: Values::List(Offsets(list.value_offsets()), items) }
    }

    fn single(ty: &Type, nullable: bool, array: &'a dyn Array) -> Self {
        let strings = |offsets, data| Strings { offsets: Offsets(offsets), data, plain: false };
        let text = || strings(array.as_string::<i32>().value_offsets(), array.as_string::<i32>().value_data());
        let micros = || &array.as_primitive::<TimestampMicrosecondType>().values()[..];
        let values = match ty {
            Type::Bool => Values::Bool(array.as_boolean().values()),
            Type::Int64 => Values::Int(array.as_primitive::<Int64Type>().values()),
            Type::Float64 => Values::Float(array.as_primitive::<Float64Type>().values()),
            Type::Numeric(digits) => Values::Numeric(array.as_primitive::<Decimal128Type>().values(), digits.scale),
            Type::BigNumeric(digits) => {
                Values::BigNumeric(array.as_primitive::<Decimal256Type>().values(), digits.scale)
            }
            Type::String(_) | Type::Geography => Values::Text(text()),
            Type::Json => Values::Json(text()),
            Type::Interval => Values::Interval(text()),
            Type::Bytes(_) => {
                let bytes = array.as_binary::<i32>();
                Values::Bytes(strings(bytes.value_offsets(), bytes.value_data()))
            }
            Type::Date => Values::Date(array.as_primitive::<Date32Type>().values()),
            Type::Time => Values::Time(array.as_primitive::<Time64MicrosecondType>().values()),
            Type::DateTime => Values::DateTime(micros()),
            Type::Timestamp => Values::Timestamp(micros()),
            Type::Range(of) => Values::Range(Self::all(&arrow_form::range_bounds(*of), array.as_struct().columns())),
            Type::Struct(fields) => Values::Struct(Self::all(fields, array.as_struct().columns())),
        };
        Self { nullable, nulls: array.nulls().filter(|nulls| nulls.null_count() > 0), values }
    }

    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }
}

impl Offsets<'_> {
    #[inline(always)]
    pub fn of(self, row: usize) -> Range<usize> {
        self.across(row..row + 1)
    }

    #[inline(always)]
    pub fn across(self, rows: Range<usize>) -> Range<usize> {
        self.0[rows.start] as usize..self.0[rows.end] as usize
    }
}

impl<'a> Strings<'a> {
    #[inline(always)]
    pub fn get(&self, row: usize) -> Span<'a> {
        let Range { start, end } = self.offsets.of(row);
        Span { onward: &self.data[start..], length: end - start }
    }

    pub fn across(&self, rows: Range<usize>) -> &'a [u8] {
        &self.data[self.offsets.across(rows)]
    }
}

impl<'a> Span<'a> {
    /// The most that is copied at a fixed size.
    pub const WINDOW: usize = 48;

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.onward[..self.length]
    }

    #[inline(always)]
    pub fn append_to(self, out: &mut Vec<u8>) {
        match self.onward.first_chunk::<{ Span::WINDOW }>() {
            Some(window) if self.length <= Self::WINDOW => text::append_prefix(window, self.length, out),
            _ => out.extend_from_slice(self.bytes()),
        }
    }
}
