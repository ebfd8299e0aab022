//! Rows as JSON objects.

use std::ops::Range;

use arrow::array::{Array, RecordBatch};
use bqferry_model::{
    Field, Type, arrow_form,
    text::{self, Interval},
};

use super::{
    airbyte,
    column::{Column, Span, Strings, Values},
};

/// Who reads the JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonDialect {
    /// JSONL files, and nested values inside other text.
    File,
    /// A load job.
    Load,
    /// The rows of an insertAll request.
    InsertAll,
    /// The data of an Airbyte record.
    Airbyte,
}

/// All that differs between the dialects.
struct Rules {
    /// Whether NULL is `null` rather than an absent key.
    writes_nulls: bool,
    /// Whether that holds in a JSON column too, where `null` is also a value.
    conflates_nulls: bool,
    /// Whether decimals, and integers that a double cannot hold, are strings.
    quotes_exact_numbers: bool,
    /// Whether a JSON value is a string that holds its text.
    quotes_json: bool,
    iso_intervals: bool,
    /// Whether times always have six decimals, an INTERVAL as few as it can, and a RANGE is a string.
    airbyte_times: bool,
    /// The strings for NaN, infinity and minus infinity.
    non_finite: [&'static str; 3],
}

impl JsonDialect {
    fn rules(self) -> Rules {
        match self {
            Self::File => Rules {
                writes_nulls: true,
                conflates_nulls: false,
                airbyte_times: false,
                quotes_exact_numbers: false,
                quotes_json: false,
                iso_intervals: false,
                non_finite: ["NaN", "Infinity", "-Infinity"],
            },
            Self::Load => Rules {
                writes_nulls: false,
                quotes_exact_numbers: true,
                quotes_json: false,
                iso_intervals: true,
                non_finite: ["nan", "+inf", "-inf"],
                ..Self::File.rules()
            },
            Self::Airbyte => Rules { conflates_nulls: true, airbyte_times: true, ..Self::File.rules() },
            // An absent key would take the column's default.
            Self::InsertAll => {
                Rules { writes_nulls: true, quotes_json: true, iso_intervals: false, ..Self::Load.rules() }
            }
        }
    }
}

pub struct JsonEncoder {
    fields: Vec<Field>,
    members: Vec<Member>,
    rules: Rules,
}

/// A batch that is ready to be printed row by row.
pub struct JsonRows<'a> {
    encoder: &'a JsonEncoder,
    columns: Vec<Column<'a>>,
}

/// A field's part of an object.
struct Member {
    /// `,"name":null`, padded to be copied at a fixed size.
    text: Vec<u8>,
    /// How much of the text goes before a value.
    key_length: usize,
    /// How much of it stands for NULL.
    null_length: usize,
    children: Vec<Member>,
}

impl JsonEncoder {
    pub fn new(fields: &[Field], dialect: JsonDialect) -> Self {
        let rules = dialect.rules();
        Self { fields: fields.to_vec(), members: members(fields, &rules), rules }
    }

    /// The batch's columns must be the encoder's fields, in their Arrow form.
    pub fn bind<'a>(&'a self, batch: &'a RecordBatch) -> JsonRows<'a> {
        self.bind_columns(Column::all(&self.fields, batch.columns()), 0..batch.num_rows())
    }

    /// Prepares to print only these rows.
    pub(super) fn bind_columns<'a>(&'a self, mut columns: Vec<Column<'a>>, rows: Range<usize>) -> JsonRows<'a> {
        columns.iter_mut().for_each(|column| mark_plain(column, rows.clone()));
        JsonRows { encoder: self, columns }
    }
}

/// One value of any type as JSON; NULL is `null`.
pub fn write_json_value(field: &Field, array: &dyn Array, row: usize, dialect: JsonDialect, out: &mut Vec<u8>) {
    JsonEncoder::new(std::slice::from_ref(field), dialect)
        .bind_columns(vec![Column::new(field, array)], row..row + 1)
        .write_value(0, row, out);
}

impl JsonRows<'_> {
    /// Appends the row as one object, without a line break.
    #[inline]
    pub fn write_row(&self, row: usize, out: &mut Vec<u8>) {
        self.encoder.rules.write_object(&self.encoder.members, &self.columns, row, out);
    }

    /// Appends one column's value; NULL is `null`.
    pub fn write_value(&self, column: usize, row: usize, out: &mut Vec<u8>) {
        self.encoder.rules.write_item(&self.encoder.members[column], &self.columns[column], row, out);
    }
}

fn members(fields: &[Field], rules: &Rules) -> Vec<Member> {
    let member = |field: &Field| {
        let mut text = b",\"".to_vec();
        escape(field.name.as_bytes(), &mut text);
        text.extend_from_slice(b"\":");
        let key_length = text.len();
        text.extend_from_slice(b"null");
        // In a JSON column `null` is a value, so only an absent key can say NULL.
        let is_json = field.ty == Type::Json;
        let null_length = if rules.writes_nulls && (!is_json || rules.conflates_nulls) { text.len() } else { 0 };
        text.resize(text.len().max(Span::WINDOW), 0);
        let children = match &field.ty {
            Type::Range(of) => members(&arrow_form::range_bounds(*of), &JsonDialect::File.rules()),
            other => members(other.fields(), rules),
        };
        Member { text, key_length, null_length, children }
    };
    fields.iter().map(member).collect()
}

/// Scans each text column once, so that most values are simply copied.
fn mark_plain(column: &mut Column, rows: Range<usize>) {
    match &mut column.values {
        Values::Text(strings) | Values::Interval(strings) => {
            // No early exit inside a stretch, so that the compiler can use vector instructions.
            let is_plain = |stretch: &[u8]| !stretch.iter().fold(false, |found, &byte| found | needs_escape(byte));
            strings.plain = strings.across(rows).chunks(512).all(is_plain);
        }
        Values::Json(strings) => strings.plain = memchr::memchr2(b'\n', b'\r', strings.across(rows)).is_none(),
        Values::Struct(children) => children.iter_mut().for_each(|child| mark_plain(child, rows.clone())),
        Values::List(offsets, items) => mark_plain(items, offsets.across(rows)),
        _ => {}
    }
}

impl Rules {
    fn write_object(&self, members: &[Member], columns: &[Column], row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        for (member, column) in members.iter().zip(columns) {
            let is_null = column.is_null(row);
            let length = if is_null { member.null_length } else { member.key_length };
            Span { onward: &member.text, length }.append_to(out);
            if !is_null {
                self.write_present(member, column, row, out);
            }
        }
        enclose(start, *b"{}", out);
    }

    #[inline(never)]
    fn write_item(&self, member: &Member, column: &Column, row: usize, out: &mut Vec<u8>) {
        if column.is_null(row) { out.extend_from_slice(b"null") } else { self.write_present(member, column, row, out) }
    }

    #[inline(always)]
    fn write_present(&self, member: &Member, column: &Column, row: usize, out: &mut Vec<u8>) {
        const EXACT_IN_A_DOUBLE: u64 = 1 << 53;
        let exact = self.quotes_exact_numbers;
        match &column.values {
            Values::Bool(values) => text::print_bool(values.value(row), out),
            Values::Int(values) if exact && values[row].unsigned_abs() >= EXACT_IN_A_DOUBLE => {
                quoted(values[row], text::print_int, out);
            }
            Values::Int(values) => text::print_int(values[row], out),
            Values::Float(values) if values[row].is_finite() => text::print_float(values[row], out),
            Values::Float(values) => {
                let spelling = if values[row].is_nan() { 0 } else { 1 + usize::from(values[row] < 0.0) };
                quoted(self.non_finite[spelling].as_bytes(), escape, out);
            }
            Values::Numeric(values, scale) if exact => {
                quoted(values[row], |value, out| text::print_numeric(value, *scale, out), out);
            }
            Values::Numeric(values, scale) => text::print_numeric(values[row], *scale, out),
            Values::BigNumeric(values, scale) if exact => {
                quoted(values[row], |value, out| text::print_bignumeric(value, *scale, out), out);
            }
            Values::BigNumeric(values, scale) => text::print_bignumeric(values[row], *scale, out),
            Values::Interval(strings) if self.airbyte_times => {
                quoted(strings.get(row).bytes(), airbyte::print_interval, out)
            }
            Values::Time(values) if self.airbyte_times => quoted(values[row], airbyte::print_time, out),
            Values::DateTime(values) if self.airbyte_times => quoted(values[row], airbyte::print_datetime, out),
            Values::Timestamp(values) if self.airbyte_times => quoted(values[row], airbyte::print_timestamp, out),
            Values::Range(bounds) if self.airbyte_times => {
                quoted(row, |row, out| airbyte::print_range(bounds, row, out), out)
            }
            Values::Interval(strings) if self.iso_intervals => quoted(strings.get(row).bytes(), print_iso, out),
            Values::Text(strings) | Values::Interval(strings) => write_string(strings, row, out),
            Values::Json(strings) if self.quotes_json => quoted(strings.get(row).bytes(), escape, out),
            Values::Json(strings) if strings.plain => strings.get(row).append_to(out),
            // A raw line break can only be white space between the parts of the value.
            Values::Json(strings) => out.extend(strings.get(row).bytes().iter().filter(|byte| !b"\n\r".contains(byte))),
            Values::Bytes(strings) => quoted(strings.get(row).bytes(), text::print_bytes, out),
            Values::Date(values) => quoted(values[row], text::print_date, out),
            Values::Time(values) => quoted(values[row], text::print_time, out),
            Values::DateTime(values) => quoted(values[row], text::print_datetime, out),
            Values::Timestamp(values) => quoted(values[row], text::print_timestamp, out),
            Values::Range(children) | Values::Struct(children) => {
                self.write_object(&member.children, children, row, out);
            }
            Values::List(offsets, items) => {
                let start = out.len();
                for item in offsets.of(row) {
                    out.push(b',');
                    self.write_item(member, items, item, out);
                }
                enclose(start, *b"[]", out);
            }
        }
    }
}

/// Every part since `start` began with a comma; the first of those becomes the opening bracket.
#[inline(always)]
fn enclose(start: usize, [opening, closing]: [u8; 2], out: &mut Vec<u8>) {
    match out.get_mut(start) {
        Some(comma) => *comma = opening,
        None => out.push(opening),
    }
    out.push(closing);
}

#[inline(always)]
fn quoted<T>(value: T, print: impl FnOnce(T, &mut Vec<u8>), out: &mut Vec<u8>) {
    out.push(b'"');
    print(value, out);
    out.push(b'"');
}

#[inline(always)]
fn write_string(strings: &Strings, row: usize, out: &mut Vec<u8>) {
    out.push(b'"');
    if strings.plain {
        strings.get(row).append_to(out);
    } else {
        escape_span(strings.get(row), out);
    }
    out.push(b'"');
}

/// Text that is no interval goes as it is, for BigQuery to refuse.
fn print_iso(canonical: &[u8], out: &mut Vec<u8>) {
    match Interval::parse(canonical) {
        Ok(interval) => interval.print_iso(out),
        Err(_) => escape(canonical, out),
    }
}

#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

fn escape(text: &[u8], out: &mut Vec<u8>) {
    escape_span(Span { onward: text, length: text.len() }, out);
}

/// Copies eight bytes at a time, up to the next one that needs an escape.
fn escape_span(text: Span, out: &mut Vec<u8>) {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut at = 0;
    while at < text.length {
        let rest = &text.onward[at..];
        let word = rest.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|i| *rest.get(i).unwrap_or(&0)));
        let bits = u64::from_le_bytes(word);
        // A byte's top bit ends up set where the subtraction borrows. That is exact up to the first such byte.
        let below = |bits: u64, limit: u8| bits.wrapping_sub(ONES * u64::from(limit)) & !bits;
        let equal = |byte: u8| below(bits ^ (ONES * u64::from(byte)), 1);
        let marks = (below(bits, b' ') | equal(b'"') | equal(b'\\')) & (ONES << 7);
        let left = text.length - at;
        if marks == 0 && left >= 8 {
            out.extend_from_slice(&word);
            at += 8;
            continue;
        }
        let plain = left.min(marks.trailing_zeros() as usize / 8);
        text::append_prefix(&word, plain, out);
        if plain < left {
            escape_byte(rest[plain], out);
        }
        at += plain + 1;
    }
}

#[inline(always)]
fn escape_byte(byte: u8, out: &mut Vec<u8>) {
    let letter = match byte {
        b'"' | b'\\' => byte,
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        _ => {
            let [high, low] = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
            return out.extend_from_slice(&[b'\\', b'u', b'0', b'0', high, low]);
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}
