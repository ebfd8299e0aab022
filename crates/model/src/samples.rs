//! Schemas and rows for tests. Every value is one that BigQuery accepts and gives back unchanged.

use std::sync::Arc;

use arrow::{
    array::{
        ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, PrimitiveArray, RecordBatch,
        StringArray, StructArray,
    },
    buffer::{NullBuffer, OffsetBuffer},
    datatypes::{
        ArrowPrimitiveType, Date32Type, Decimal128Type, Decimal256Type, Time64MicrosecondType,
        TimestampMicrosecondType, i256,
    },
};
use fastrand::Rng;

use crate::{
    Digits, Field, Mode, RangeOf, Schema, Type, arrow_form,
    text::{self, DATE_RANGE, Interval, MICROS_PER_DAY, MICROS_RANGE},
};

const SCALARS: [Type; 17] = [
    Type::Bool,
    Type::Int64,
    Type::Float64,
    Type::NUMERIC,
    Type::BIGNUMERIC,
    Type::STRING,
    Type::BYTES,
    Type::Date,
    Type::Time,
    Type::DateTime,
    Type::Timestamp,
    Type::Geography,
    Type::Json,
    Type::Interval,
    Type::Range(RangeOf::Date),
    Type::Range(RangeOf::DateTime),
    Type::Range(RangeOf::Timestamp),
];

const TEXTS: [&str; 14] = [
    "",
    "NULL",
    "NA",
    " padded ",
    "a,b;c\td",
    "say \"hi\"",
    "two\nlines\r\nand\rmore",
    "back\\slash \\N 'it'",
    "\0\u{1}\u{1f}\u{7f}",
    "\u{feff}é漢😀\u{2028}\u{10ffff}",
    "007",
    "\"",
    "{\"not\": json}",
    "a value that is longer than any window, prefix or statistic that an encoder may keep of it, and then some more ...\
     so that its length needs a second byte",
];
const GEOGRAPHIES: [&str; 4] =
    ["POINT(1 2)", "POINT(-122.35 47.62)", "LINESTRING(0 0, 1 1)", "POLYGON((0 0, 1 0, 1 1, 0 0))"];
/// In BigQuery's normal form. JSON's `null` is last.
const DOCUMENTS: [&str; 9] = [
    r#"{"a":[1,2.5,null],"b":{"c":"é \"q\"\n"}}"#,
    "{}",
    "[]",
    r#""text""#,
    r#""""#,
    "9223372036854775807",
    "-0.5",
    "true",
    "null",
];

/// All 17 types: alone, in arrays, in a record and in an array of records. `id` counts the rows from 1.
/// The rows go through each type's extremes, and in the last one all else is NULL or empty.
pub fn all_types() -> (Schema, RecordBatch) {
    const ROWS: usize = TEXTS.len() + 1;
    let scalars = |suffix: &str, mode| {
        let name = |ty: &Type| ty.to_string().to_lowercase().replace('<', "_").replace('>', "");
        SCALARS.map(|ty| Field::new(format!("{}_{suffix}", name(&ty)), ty).with_mode(mode)).to_vec()
    };
    let inner = Type::Struct([scalars("value", Mode::Nullable), scalars("list", Mode::Repeated)].concat());
    let mut fields = vec![Field::new("id", Type::Int64).with_mode(Mode::Required)];
    fields.extend_from_slice(inner.fields());
    fields.push(Field::new("record", inner.clone()));
    fields.push(Field::new("records", inner).with_mode(Mode::Repeated));

    let mut maker = Maker { rng: &mut Rng::with_seed(0), in_order: true };
    let mut columns = maker.columns(&fields, ROWS);
    columns[0] = Arc::new(Int64Array::from_iter_values(1..=ROWS as i64));
    let schema = Schema::new(fields);
    let batch = batch(&schema, columns);
    (schema, batch)
}

/// A random schema with up to 40 rows, or now and then none.
pub fn random(seed: u64) -> (Schema, RecordBatch) {
    let rng = &mut Rng::with_seed(seed);
    let schema = random_schema(rng);
    let batch = random_batch(&schema, rng.usize(0..=40), rng);
    (schema, batch)
}

/// Any types and modes, with some parameters and flexible names.
pub fn random_schema(rng: &mut Rng) -> Schema {
    let flexible = rng.u8(0..4) == 0;
    Schema::new(random_fields(3, flexible, rng))
}

/// A mixture of extremes, ordinary values and NULLs.
pub fn random_batch(schema: &Schema, rows: usize, rng: &mut Rng) -> RecordBatch {
    batch(schema, Maker { rng, in_order: false }.columns(&schema.fields, rows))
}

fn batch(schema: &Schema, columns: Vec<ArrayRef>) -> RecordBatch {
    RecordBatch::try_new(arrow_form::schema(schema), columns).expect("the columns are in the Arrow form")
}

fn random_fields(depth: usize, flexible: bool, rng: &mut Rng) -> Vec<Field> {
    let count = rng.usize(1..=2 + 2 * depth);
    let field = |index| {
        let stems = ["c", "Col_", "_x", "two words ", "größe", "a-b%", "1st"];
        let name = format!("{}{index}", stems[rng.usize(..if flexible { stems.len() } else { 3 })]);
        let ty = match rng.usize(..SCALARS.len() + 6).checked_sub(SCALARS.len()) {
            Some(0) => Type::Numeric(random_digits(9, 28, rng)),
            Some(1) => Type::BigNumeric(random_digits(38, 38, rng)),
            Some(2) => [Type::String, Type::Bytes][rng.usize(..2)](Some(rng.u64(1..20))),
            Some(_) if depth > 0 => Type::Struct(random_fields(depth - 1, flexible, rng)),
            _ => SCALARS[rng.usize(..SCALARS.len())].clone(),
        };
        Field::new(name, ty).with_mode([Mode::Nullable, Mode::Nullable, Mode::Required, Mode::Repeated][rng.usize(..4)])
    };
    (0..count).map(field).collect()
}

fn random_digits(most_scale: u8, most_whole: u8, rng: &mut Rng) -> Digits {
    let scale = rng.u8(0..=most_scale);
    Digits { precision: (scale + rng.u8(0..=most_whole)).max(1), scale }
}

struct Maker<'a> {
    rng: &'a mut Rng,
    /// Whether to go through the extremes one by one and end with NULL.
    in_order: bool,
}

impl Maker<'_> {
    fn columns(&mut self, fields: &[Field], rows: usize) -> Vec<ArrayRef> {
        fields.iter().map(|field| self.column(field, rows)).collect()
    }

    fn column(&mut self, field: &Field, rows: usize) -> ArrayRef {
        // Of ten values, so many are NULL or empty.
        let gaps = [0, 1, 3, 9][self.rng.usize(..4)];
        let mut is_present = |row| if self.in_order { row + 1 < rows } else { self.rng.u8(..10) >= gaps };
        let present: Vec<bool> = (0..rows).map(|row| field.mode == Mode::Required || is_present(row)).collect();
        if field.mode != Mode::Repeated {
            return self.values(field, &present);
        }
        let offsets = OffsetBuffer::from_lengths(present.iter().map(|&is| usize::from(is) * self.rng.usize(1..=3)));
        let items = self.values(field, &vec![true; offsets[rows] as usize]);
        Arc::new(ListArray::new(Arc::new(arrow_form::item(&field.ty)), offsets, items, None))
    }

    fn values(&mut self, field: &Field, present: &[bool]) -> ArrayRef {
        let ty = &field.ty;
        match ty {
            Type::Bool => Arc::new(BooleanArray::from(self.pick(present, &[true, false], Rng::bool))),
            Type::Int64 => {
                let extremes = [i64::MIN, i64::MAX, 0, -1, (1 << 53) + 1, -(1 << 53) - 1];
                Arc::new(Int64Array::from(self.pick(present, &extremes, |rng| rng.i64(..) >> rng.u8(..64))))
            }
            Type::Float64 => {
                let extremes = [
                    f64::MAX,
                    f64::MIN,
                    5e-324,
                    0.0,
                    -0.0,
                    f64::NAN,
                    f64::INFINITY,
                    f64::NEG_INFINITY,
                    0.1 + 0.2,
                    1e21,
                ];
                let any = |rng: &mut Rng| match f64::from_bits(rng.u64(..)) {
                    value if value.is_finite() && rng.bool() => value,
                    _ => f64::from(rng.i32(..)) / 100.0,
                };
                Arc::new(Float64Array::from(self.pick(present, &extremes, any)))
            }
            Type::Numeric(digits) => {
                let values = self.decimals(present, *digits).into_iter().map(|value| value.map(i256::as_i128));
                primitives::<Decimal128Type>(ty, values)
            }
            Type::BigNumeric(digits) => primitives::<Decimal256Type>(ty, self.decimals(present, *digits)),
            Type::String(limit) => {
                let any = |rng: &mut Rng| (0..rng.usize(..24)).map(|_| random_char(rng)).collect();
                let cut = |text: String| text.chars().take(limit.unwrap_or(u64::MAX) as usize).collect::<String>();
                let texts = self.pick(present, &TEXTS.map(String::from), any);
                Arc::new(texts.into_iter().map(|text| text.map(cut)).collect::<StringArray>())
            }
            Type::Bytes(limit) => {
                // The last one spells NULL in base64.
                let extremes = [vec![], vec![0], (0..=255).collect(), vec![0x35, 0x42, 0xcb]];
                let values = self.pick(present, &extremes, |rng| (0..rng.usize(..24)).map(|_| rng.u8(..)).collect());
                let cut = |bytes: Vec<u8>| bytes[..bytes.len().min(limit.unwrap_or(u64::MAX) as usize)].to_vec();
                Arc::new(values.into_iter().map(|bytes| bytes.map(cut)).collect::<BinaryArray>())
            }
            Type::Date | Type::DateTime | Type::Timestamp => moments(ty, self.moments(ty, present)),
            Type::Time => {
                let values = self.pick(present, &[0, MICROS_PER_DAY - 1, 1, 7000], |rng| rng.i64(0..MICROS_PER_DAY));
                primitives::<Time64MicrosecondType>(ty, values)
            }
            Type::Geography => self.texts(present, &GEOGRAPHIES),
            // Among the items of a JSON array, `null` would read as a NULL item, which BigQuery refuses.
            Type::Json if field.mode == Mode::Repeated => self.texts(present, &DOCUMENTS[..DOCUMENTS.len() - 1]),
            Type::Json => self.texts(present, &DOCUMENTS),
            Type::Interval => self.intervals(present),
            Type::Range(of) => self.ranges(*of, field.mode, present),
            Type::Struct(fields) => record(fields, self.columns(fields, present.len()), present),
        }
    }

    fn pick<T: Clone>(&mut self, present: &[bool], extremes: &[T], any: impl Fn(&mut Rng) -> T) -> Vec<Option<T>> {
        let mut value = |row: usize| match self.rng.usize(..2 * extremes.len()) {
            _ if self.in_order => extremes[row % extremes.len()].clone(),
            choice => extremes.get(choice).cloned().unwrap_or_else(|| any(self.rng)),
        };
        present.iter().enumerate().map(|(row, is_present)| is_present.then(|| value(row))).collect()
    }

    fn texts(&mut self, present: &[bool], choices: &[&str]) -> ArrayRef {
        Arc::new(StringArray::from(self.pick(present, choices, |_| choices[0])))
    }

    fn decimals(&mut self, present: &[bool], digits: Digits) -> Vec<Option<i256>> {
        let power = |exponent: u8| i256::from(10).checked_pow(exponent.into());
        let most = power(digits.precision).map_or(i256::MAX, |limit| limit - i256::ONE);
        let least = if most == i256::MAX { i256::MIN } else { -most };
        let any = |rng: &mut Rng| {
            let value = (i256::from_parts(rng.u128(..), rng.i128(..)) % most) >> rng.u8(..digits.precision * 3);
            let unit = power(rng.u8(0..=digits.scale)).unwrap_or(i256::ONE);
            value / unit * unit
        };
        self.pick(present, &[least, most, i256::ZERO, i256::ONE, i256::MINUS_ONE], any)
    }

    /// Days for a DATE, and microseconds otherwise.
    fn moments(&mut self, ty: &Type, present: &[bool]) -> Vec<Option<i64>> {
        let days = i64::from(*DATE_RANGE.start())..=i64::from(*DATE_RANGE.end());
        let range = if *ty == Type::Date { days } else { MICROS_RANGE };
        self.pick(present, &[*range.start(), *range.end(), 0, -1, 7000], |rng| rng.i64(range.clone()))
    }

    fn intervals(&mut self, present: &[bool]) -> ArrayRef {
        let Interval { months, days, micros } = Interval::MAX;
        let extremes = [(months, days, micros), (-months, -days, -micros), (0, 0, 0), (-1, 1, -1), (14, -3, 6_789_000)];
        let any = |rng: &mut Rng| {
            (rng.i32(-months..=months), rng.i32(-days..=days), rng.i64(-micros..=micros) >> rng.u8(..40))
        };
        let print = |(months, days, micros)| text::to_string(Interval { months, days, micros }, Interval::print);
        Arc::new(self.pick(present, &extremes, any).into_iter().map(|parts| parts.map(print)).collect::<StringArray>())
    }

    fn ranges(&mut self, of: RangeOf, mode: Mode, present: &[bool]) -> ArrayRef {
        let element = of.element();
        let ends = self.moments(&element, &vec![true; 2 * present.len()]);
        let bounds = ends.chunks(2).enumerate().map(|(row, pair)| {
            let [start, end] = if pair[0] == pair[1] { [Some(0), Some(1)] } else { [pair[0], pair[1]] };
            // BigQuery reads an open bound of a REQUIRED range back as 1970.
            let open = if mode == Mode::Required { 0 } else { row % 6 };
            (start.min(end).filter(|_| open != 1 && open != 3), start.max(end).filter(|_| open != 2 && open != 3))
        });
        let (starts, ends) = bounds.unzip();
        record(&arrow_form::range_bounds(of), vec![moments(&element, starts), moments(&element, ends)], present)
    }
}

fn random_char(rng: &mut Rng) -> char {
    match rng.u8(..12) {
        0 => rng.char(..),
        1 => rng.char('\0'..='\u{7f}'),
        _ => rng.alphanumeric(),
    }
}

fn primitives<T: ArrowPrimitiveType>(ty: &Type, values: impl IntoIterator<Item = Option<T::Native>>) -> ArrayRef {
    let (values, present): (Vec<_>, Vec<_>) =
        values.into_iter().map(|value| (value.unwrap_or_default(), value.is_some())).unzip();
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls(&present)).with_data_type(arrow_form::data_type(ty)))
}

fn moments(ty: &Type, values: Vec<Option<i64>>) -> ArrayRef {
    match ty {
        Type::Date => primitives::<Date32Type>(ty, values.into_iter().map(|days| days.map(|days| days as i32))),
        _ => primitives::<TimestampMicrosecondType>(ty, values),
    }
}

fn record(fields: &[Field], columns: Vec<ArrayRef>, present: &[bool]) -> ArrayRef {
    Arc::new(StructArray::new(arrow_form::fields(fields), columns, nulls(present)))
}

fn nulls(present: &[bool]) -> Option<NullBuffer> {
    present.contains(&false).then(|| NullBuffer::from(present))
}
