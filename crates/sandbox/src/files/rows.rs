//! From rows of values to batches, and from batches to groups of a chosen size.

use crate::error::Result;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use bqferry_sandbox_sql::{Field, RowError, Schema, Type, Value, build_column};
use std::collections::BTreeMap;

/// A struct of the schema's fields, or why the row is bad. The error's row number is not yet set.
pub type Parsed = Result<Value, RowError>;

pub fn bad(message: impl ToString) -> RowError {
    RowError { row: 0, field: String::new(), message: message.to_string() }
}

/// Adds the enclosing field to an error's path.
pub fn within(name: &str, error: RowError) -> RowError {
    let field = if error.field.is_empty() { name.to_owned() } else { format!("{name}.{}", error.field) };
    RowError { field, ..error }
}

/// A RANGE travels as a record of these.
pub fn range_fields(bound: &Type) -> [Field; 2] {
    ["start", "end"].map(|name| Field::new(name, bound.clone()))
}

pub fn range(bounds: Vec<Value>) -> Value {
    Value::Range(Box::new([bounds[0].clone(), bounds[1].clone()]))
}

/// The good rows in their stored form, and the bad ones by number.
pub fn build(schema: &Schema, rows: Vec<Parsed>) -> Result<(RecordBatch, BTreeMap<usize, RowError>)> {
    let (mut good, mut numbers, mut errors) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (row, parsed) in rows.into_iter().enumerate() {
        match parsed {
            Ok(value) => {
                good.push(value);
                numbers.push(row);
            }
            Err(error) => drop(errors.insert(row, RowError { row, ..error })),
        }
    }
    let batch = RecordBatch::from(build_column(&Type::Struct(schema.fields.clone()), good).as_struct());
    if let Ok(stored) = schema.conform(&batch) {
        return Ok((stored, errors));
    }
    let refused = schema.row_errors(&batch).into_iter();
    errors.extend(refused.map(|error| (numbers[error.row], RowError { row: numbers[error.row], ..error })));
    let keep: BooleanArray = numbers.iter().map(|row| Some(!errors.contains_key(row))).collect();
    Ok((schema.conform(&filter_record_batch(&batch, &keep)?)?, errors))
}

/// Cuts and joins batches into groups, without copying. `limit` says how many rows like a batch's fill a group.
pub fn regroup(batches: &[RecordBatch], limit: impl Fn(&RecordBatch) -> usize) -> Vec<Vec<RecordBatch>> {
    let (mut groups, mut group, mut filled) = (Vec::new(), Vec::new(), 0.0);
    for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
        let (limit, mut start) = (limit(batch).max(1) as f64, 0);
        while start < batch.num_rows() {
            let length = (((1.0 - filled) * limit).round() as usize).min(batch.num_rows() - start);
            if length == 0 {
                groups.push(std::mem::take(&mut group));
                filled = 0.0;
                continue;
            }
            group.push(batch.slice(start, length));
            start += length;
            filled += length as f64 / limit;
        }
    }
    groups.extend((!group.is_empty()).then_some(group));
    groups
}

/// A scalar as text extracts write it.
pub fn extracted(value: &Value) -> String {
    match value {
        Value::Timestamp(_) => value.to_string().replace("+00", " UTC"),
        Value::Datetime(_) => value.to_string().replace(' ', "T"),
        Value::Float64(number) if !number.is_finite() => value.to_rest(false).as_str().unwrap_or_default().to_owned(),
        _ => value.to_string(),
    }
}
