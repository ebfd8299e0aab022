//! Hashes of values and rows under BigQuery's equality.
//!
//! Cursor states store these hashes, so the functions are frozen. NULL, an empty array and an absent column all
//! hash to 0, which lets a table gain columns without changing the hashes of its old rows.

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    datatypes::Float64Type,
};
use bqferry_model::{Field, Mode, Type, arrow_form, text};
use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// One hash for each row, over the chosen columns, whatever their order.
pub fn rows(fields: &[Field], batch: &RecordBatch, columns: &[usize]) -> Vec<u64> {
    combine(batch.num_rows(), columns.iter().map(|&index| cells(&fields[index], batch.column(index))))
}

/// One hash for each value of a column. It covers the column's name too, so that values cannot swap columns.
pub fn cells(field: &Field, array: &ArrayRef) -> Vec<u64> {
    let mut hashes = if field.mode == Mode::Repeated { lists(&field.ty, array) } else { values(&field.ty, array) };
    let name = xxh3_64(Field::fold(&field.name).as_bytes());
    hashes.iter_mut().filter(|hash| **hash != 0).for_each(|hash| *hash = chain(name, *hash));
    hashes
}

/// The hash of each row from those of its cells. The sum is hashed again, or a sum over rows could not tell
/// which values share a row.
pub fn combine(rows: usize, columns: impl IntoIterator<Item = impl AsRef<[u64]>>) -> Vec<u64> {
    let mut sums = vec![0_u64; rows];
    for column in columns {
        sums.iter_mut().zip(column.as_ref()).for_each(|(sum, hash)| *sum = sum.wrapping_add(*hash));
    }
    sums.into_iter().map(|sum| chain(0, sum)).collect()
}

fn chain(earlier: u64, next: u64) -> u64 {
    xxh3_64_with_seed(&next.to_le_bytes(), earlier)
}

fn lists(element: &Type, array: &ArrayRef) -> Vec<u64> {
    let list = array.as_list::<i32>();
    let offsets = list.offsets();
    let (first, last) = (offsets[0] as usize, offsets[list.len()] as usize);
    let elements = values(element, &list.values().slice(first, last - first));
    let of_row = |ends: &[i32]| &elements[ends[0] as usize - first..ends[1] as usize - first];
    offsets.windows(2).map(|ends| of_row(ends).iter().copied().fold(0, chain)).collect()
}

fn values(ty: &Type, array: &ArrayRef) -> Vec<u64> {
    let texts = |hash: fn(&str) -> u64| array.as_string::<i32>().iter().map(|text| text.map_or(0, hash)).collect();
    let record = |fields: &[Field]| {
        combine(array.len(), fields.iter().zip(array.as_struct().columns()).map(|(field, child)| cells(field, child)))
    };
    let mut hashes: Vec<u64> = match ty {
        Type::Bool => array.as_boolean().values().iter().map(|value| 1 + u64::from(value)).collect(),
        Type::Float64 => array.as_primitive::<Float64Type>().values().iter().copied().map(float).collect(),
        Type::String(_) | Type::Interval => texts(|text| xxh3_64(text.as_bytes())),
        Type::Json => texts(|text| serde_json::from_str(text).map_or_else(|_| xxh3_64(text.as_bytes()), |v| json(&v))),
        Type::Geography => texts(geography),
        Type::Bytes(_) => array.as_binary::<i32>().iter().map(|bytes| bytes.map_or(0, xxh3_64)).collect(),
        Type::Struct(fields) => record(fields),
        Type::Range(of) => record(&arrow_form::range_bounds(*of)),
        _ => {
            let data = array.to_data();
            let width = data.data_type().primitive_width().expect("every other type has a fixed width");
            data.buffers()[0].chunks_exact(width).skip(data.offset()).take(data.len()).map(xxh3_64).collect()
        }
    };
    if let Some(nulls) = array.nulls() {
        hashes.iter_mut().zip(nulls).filter(|(_, valid)| !valid).for_each(|(hash, _)| *hash = 0);
    }
    hashes
}

/// All NaNs are one value, and so are the two zeros.
fn float(value: f64) -> u64 {
    chain(1, if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits())
}

/// Spacing, the order of keys and the spelling of numbers carry no meaning.
fn json(value: &Value) -> u64 {
    match value {
        Value::Null => 3,
        Value::Bool(truth) => 1 + u64::from(*truth),
        Value::Number(number) => {
            let double = number.as_f64().unwrap_or_default();
            match number.as_i128().filter(|&whole| double as i128 != whole) {
                Some(whole) => xxh3_64(&whole.to_le_bytes()),
                None => float(double),
            }
        }
        Value::String(text) => xxh3_64_with_seed(text.as_bytes(), 4),
        Value::Array(items) => items.iter().map(json).fold(5, chain),
        Value::Object(members) => {
            members.iter().map(|(key, value)| chain(xxh3_64(key.as_bytes()), json(value))).fold(6, u64::wrapping_add)
        }
    }
}

/// Spacing, letter case and the spelling of numbers carry no meaning in WKT.
fn geography(wkt: &str) -> u64 {
    let spaced = wkt.to_ascii_uppercase().replace('(', " ( ").replace(')', " ) ").replace(',', " , ");
    let token = |word: &str| text::parse_float(word.as_bytes()).map_or_else(|_| xxh3_64(word.as_bytes()), float);
    spaced.split_whitespace().map(token).fold(7, chain)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, StringArray};

    use super::*;

    fn texts(ty: Type, texts: Vec<Option<&str>>) -> Vec<u64> {
        cells(&Field::new("c", ty), &(Arc::new(StringArray::from(texts)) as ArrayRef))
    }

    #[test]
    fn equal_means_equal_in_bigquery() {
        let docs = [r#"{"a": 1.0, "b": [null]}"#, r#"{"b":[null],"a":1}"#, "9007199254740993", "9007199254740992"];
        let docs = texts(Type::Json, docs.map(Some).to_vec());
        assert_eq!(docs[0], docs[1]);
        assert_ne!(docs[2], docs[3]);
        let places = texts(Type::Geography, vec![Some("point (1.0 2)"), Some("POINT(1 2)"), Some("POINT(2 1)")]);
        assert_eq!(places[0], places[1]);
        assert_ne!(places[1], places[2]);
        let floats: ArrayRef = Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, -f64::NAN]));
        let floats = cells(&Field::new("c", Type::Float64), &floats);
        assert_eq!([floats[0], floats[2]], [floats[1], floats[3]]);
    }

    #[test]
    fn null_differs_from_the_empty_string() {
        let hashes = texts(Type::STRING, vec![None, Some("")]);
        assert_eq!(hashes[0], 0);
        assert_ne!(hashes[1], 0);
    }
}
