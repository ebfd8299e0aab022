use ::parquet::{
    arrow::arrow_reader::ParquetRecordBatchReaderBuilder,
    basic::{ColumnOrder, Encoding},
    file::{metadata::ParquetMetaData, statistics::Statistics},
};
use arrow::array::{Float64Array, Int64Array, StringArray};

use super::*;

/// Checks that the file holds the batch, with its Arrow schema.
fn round_trip(schema: &Schema, batch: &RecordBatch, memory: usize) -> Arc<ParquetMetaData> {
    let bytes = bytes::Bytes::from(write_to("parquet", schema, batch, Vec::new(), memory).unwrap());
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap();
    let metadata = builder.metadata().clone();
    let orders = metadata.file_metadata().column_orders().unwrap();
    assert!(orders.iter().all(|order| matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_))));
    let read_schema = arrow_form::from_arrow(builder.schema()).unwrap();
    assert_eq!(read_schema, arrow_form::from_arrow(&batch.schema()).unwrap());
    let batches: Vec<_> = builder.build().unwrap().map(Result::unwrap).collect();
    assert_rows(batches.iter().flat_map(|read| (0..read.num_rows()).map(|row| Cell::row(read.columns(), row))), batch);
    metadata
}

fn statistics(ty: Type, values: impl Array + 'static) -> Statistics {
    let (schema, batch) = table(vec![(Field::new("a", ty), Arc::new(values))]);
    round_trip(&schema, &batch, 1 << 20).row_group(0).column(0).statistics().unwrap().clone()
}

#[test]
fn every_value_comes_back() {
    for (schema, batch) in tables() {
        round_trip(&schema, &batch, 64 << 20);
    }
}

#[test]
fn little_memory_makes_many_pages_and_row_groups() {
    let mut most_groups = 0;
    for seed in 0..12 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let schema = samples::random_schema(rng);
        let batch = samples::random_batch(&schema, 5000, rng);
        most_groups = most_groups.max(round_trip(&schema, &batch, 200_000).num_row_groups());
    }
    assert!(most_groups > 2);
}

#[test]
fn differences_of_every_width_come_back() {
    let rng = &mut fastrand::Rng::with_seed(3);
    let mut value = 0_i64;
    let values = (0..64).flat_map(|shift| [shift; 200]).map(|shift| {
        value = value.wrapping_add(rng.i64(..) >> shift).wrapping_add(1000);
        value
    });
    let (schema, batch) = table(vec![(Field::new("a", Type::Int64), Arc::new(Int64Array::from_iter_values(values)))]);
    let metadata = round_trip(&schema, &batch, 1 << 20);
    assert!(metadata.row_group(0).column(0).encodings().any(|used| used == Encoding::DELTA_BINARY_PACKED));
}

#[test]
fn the_data_chooses_the_encoding() {
    const ROWS: i64 = 50_000;
    let ints = |value: fn(i64) -> i64| Arc::new(Int64Array::from_iter_values((0..ROWS).map(value))) as ArrayRef;
    let texts = |value: fn(i64) -> String| Arc::new(StringArray::from_iter_values((0..ROWS).map(value))) as ArrayRef;
    let (schema, batch) = table(vec![
        (Field::new("rising", Type::Int64), ints(|row| row / 4)),
        (Field::new("few", Type::Int64), ints(|row| row % 7 * 1_000_003)),
        (Field::new("unique", Type::STRING), texts(|row| format!("note {row}"))),
        (Field::new("unique_later", Type::STRING), texts(|row| format!("{:0100}", row.max(20_000)))),
    ]);
    let metadata = round_trip(&schema, &batch, 64 << 20);
    let of_pages = |column: usize| {
        let mask = metadata.row_group(0).column(column).encodings_mask();
        [Encoding::RLE_DICTIONARY, Encoding::DELTA_BINARY_PACKED].map(|encoding| mask.is_set(encoding))
    };
    assert_eq!([0, 1, 2, 3].map(of_pages), [[false, true], [true, false], [false, false], [true, false]]);
    // The last column outgrew its dictionary, and its bounds cover the pages before and after.
    let bounds = metadata.row_group(0).column(3).statistics().unwrap();
    assert!(bounds.min_bytes_opt().unwrap() <= format!("{:0100}", 20_000).as_bytes());
    assert!(bounds.max_bytes_opt().unwrap() >= format!("{:0100}", ROWS - 1).as_bytes());
}

#[test]
fn statistics_bound_the_values() {
    for repeats in [1, 50] {
        let ints = statistics(Type::Int64, Int64Array::from([Some(5), None, Some(-3), Some(9)].repeat(repeats)));
        let Statistics::Int64(ints) = ints else { panic!("{ints}") };
        assert_eq!(
            (ints.min_opt(), ints.max_opt(), ints.null_count_opt()),
            (Some(&-3), Some(&9), Some(repeats as u64))
        );

        let bounds = |values: &[&str]| {
            let known = statistics(Type::STRING, StringArray::from(values.repeat(repeats)));
            let [least, most] = [known.min_bytes_opt(), known.max_bytes_opt()].map(Option::unwrap);
            (String::from_utf8(least.into()).unwrap(), String::from_utf8(most.into()).unwrap(), known.max_is_exact())
        };
        assert_eq!(bounds(&["b", "é", "", "z", "éa"]), (String::new(), "éa".into(), true));
        assert_eq!(bounds(&[&"漢".repeat(40)]), ("漢".repeat(21), "漢".repeat(20) + "漣", false));
    }
    let floats = |values: Vec<f64>| {
        let known = statistics(Type::Float64, Float64Array::from(values));
        [known.min_bytes_opt(), known.max_bytes_opt()].map(|end| end.map(<[u8]>::to_vec))
    };
    assert_eq!(floats(vec![0.0, 2.5]), [-0.0, 2.5].map(|end: f64| Some(end.to_le_bytes().into())));
    assert_eq!(floats(vec![f64::NAN, 2.5]), [None, None]);
}
