//! Rows, and their form in REST replies.

use arrow::array::RecordBatch;
use serde_json::{Value as Json, json};

use super::time::{SECOND, civil};
use super::{Value, decimal, range_text};
use crate::Schema;

/// Batches in the stored form of their schema.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub schema: Schema,
    pub batches: Vec<RecordBatch>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows from number `start` on.
    pub fn values(&self, start: usize) -> impl Iterator<Item = Vec<Value>> {
        let mut skip = start;
        self.batches.iter().flat_map(move |batch| {
            let first = skip.min(batch.num_rows());
            skip -= first;
            let cells = || batch.columns().iter().zip(&self.schema.fields);
            (first..batch.num_rows()).map(move |row| cells().map(|(c, field)| Value::at(c, row, &field.ty)).collect())
        })
    }

    /// The rows from number `start` on, each as `{"f": [{"v": ...}]}`.
    pub fn to_rest(&self, start: usize, int64_timestamps: bool) -> impl Iterator<Item = Json> {
        self.values(start).map(move |row| Value::Struct(row).to_rest(int64_timestamps))
    }
}

impl Value {
    /// The `v` of a REST cell.
    pub fn to_rest(&self, int64_timestamps: bool) -> Json {
        let cells = |values: &[Self]| values.iter().map(|v| json!({ "v": v.to_rest(int64_timestamps) })).collect();
        match self {
            Self::Null => Json::Null,
            Self::Array(items) => Json::Array(cells(items)),
            Self::Struct(fields) => json!({ "f": Json::Array(cells(fields)) }),
            scalar => scalar.rest_text(int64_timestamps).into(),
        }
    }

    pub(crate) fn rest_text(&self, int64_timestamps: bool) -> String {
        let clock = |micros: i64| civil(micros).format(if micros % SECOND == 0 { "%T" } else { "%T%.6f" });
        match self {
            Self::Float64(x) => java_float(*x),
            Self::Time(micros) => clock(*micros).to_string(),
            Self::Datetime(micros) => format!("{}T{}", civil(*micros).date(), clock(*micros)),
            Self::Timestamp(micros) if int64_timestamps => micros.to_string(),
            Self::Timestamp(micros) => java_float(decimal::text(micros, 6).parse().unwrap_or_default()),
            Self::Range(range) => range_text(range, |bound| bound.rest_text(int64_timestamps)),
            other => other.to_string(),
        }
    }
}

/// The service prints doubles as Java does.
fn java_float(x: f64) -> String {
    if x.is_infinite() {
        return if x > 0.0 { "Infinity" } else { "-Infinity" }.into();
    }
    if x == 0.0 || x.is_nan() || (1e-3..1e7).contains(&x.abs()) {
        return format!("{x:?}");
    }
    let text = format!("{x:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}
