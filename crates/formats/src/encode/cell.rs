//! A value as the text of one cell: what CSV holds, before quoting.

use std::{ops::Range, slice};

use arrow::array::{Array, StringArray};
use bqferry_model::{Field, text};

use super::{
    JsonDialect, JsonEncoder, JsonRows,
    column::{Column, Values},
};

/// The value as CSV has it, unquoted; `None` for NULL.
pub fn cell_text(field: &Field, array: &dyn Array, row: usize) -> Option<String> {
    let texts = texts(field, array, row..row + 1);
    texts.is_valid(0).then(|| texts.value(0).to_owned())
}

/// [`cell_text`] for a whole column.
pub fn column_text(field: &Field, array: &dyn Array) -> StringArray {
    texts(field, array, 0..array.len())
}

fn texts(field: &Field, array: &dyn Array, rows: Range<usize>) -> StringArray {
    let encoder = CellEncoder::new(field);
    let cells = encoder.bind(array, rows.clone());
    let mut builder = arrow::array::StringBuilder::with_capacity(rows.len(), rows.len() * 8);
    let mut cell = Vec::new();
    for row in rows {
        if cells.column.is_null(row) {
            builder.append_null();
        } else {
            cell.clear();
            cells.write(row, &mut cell);
            builder.append_value(str::from_utf8(&cell).expect("text columns and printers hold UTF-8"));
        }
    }
    builder.finish()
}

pub(super) struct CellEncoder {
    field: Field,
    json: JsonEncoder,
}

pub(super) struct Cells<'a> {
    pub column: Column<'a>,
    /// The same column again, if it is a STRUCT or an ARRAY.
    nested: Option<JsonRows<'a>>,
}

impl CellEncoder {
    pub fn new(field: &Field) -> Self {
        Self { field: field.clone(), json: JsonEncoder::new(slice::from_ref(field), JsonDialect::File) }
    }

    pub fn bind<'a>(&'a self, array: &'a dyn Array, rows: Range<usize>) -> Cells<'a> {
        let column = Column::new(&self.field, array);
        let is_nested = matches!(column.values, Values::Struct(_) | Values::List(..));
        let nested = is_nested.then(|| self.json.bind_columns(vec![Column::new(&self.field, array)], rows));
        Cells { column, nested }
    }
}

impl Cells<'_> {
    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match &self.nested {
            Some(json) => json.write_value(0, row, out),
            None => write_scalar(&self.column, row, out),
        }
    }
}

/// Appends the text of a value that is not NULL, and neither a STRUCT nor an ARRAY.
#[inline(always)]
pub(super) fn write_scalar(column: &Column, row: usize, out: &mut Vec<u8>) {
    match &column.values {
        Values::Bool(values) => text::print_bool(values.value(row), out),
        Values::Int(values) => text::print_int(values[row], out),
        Values::Float(values) => text::print_float(values[row], out),
        Values::Numeric(values, scale) => text::print_numeric(values[row], *scale, out),
        Values::BigNumeric(values, scale) => text::print_bignumeric(values[row], *scale, out),
        Values::Text(strings) | Values::Json(strings) | Values::Interval(strings) => strings.get(row).append_to(out),
        Values::Bytes(strings) => text::print_bytes(strings.get(row).bytes(), out),
        Values::Date(values) => text::print_date(values[row], out),
        Values::Time(values) => text::print_time(values[row], out),
        Values::DateTime(values) => text::print_datetime(values[row], out),
        Values::Timestamp(values) => text::print_timestamp(values[row], out),
        Values::Range(bounds) => write_range(bounds, row, out),
        Values::Struct(_) | Values::List(..) => unreachable!("nested values are printed as JSON"),
    }
}

#[inline(never)]
fn write_range(bounds: &[Column], row: usize, out: &mut Vec<u8>) {
    let bounds = [&bounds[0], &bounds[1]].map(|bound| (!bound.is_null(row)).then_some(bound));
    text::print_range(bounds, |bound, out| write_scalar(bound, row, out), out);
}
