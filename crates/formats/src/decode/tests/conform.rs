use arrow::{
    array::*,
    datatypes::{Field as ArrowField, Int8Type, Int32Type, IntervalMonthDayNano, i256},
};
use bqferry_model::{Chunk, Digits, Positions, Unit};

use super::*;

/// The values that arrive, with `!` for each that is refused.
fn convert(array: impl Array + 'static, to: Field) -> Vec<String> {
    let batch = RecordBatch::try_from_iter([("V", Arc::new(array) as ArrayRef)]).unwrap();
    let to = Schema::new(vec![to]);
    let conformer = Conformer::new(&batch.schema(), &to).unwrap();
    let chunk = conformer.apply(Chunk::new(batch, Positions::counting("t".into(), Unit::Row, 0))).unwrap();
    let mut values = rows(&to, &chunk.batch);
    chunk.rejects.iter().for_each(|reject| values.insert(reject.position.number as usize, "!".into()));
    values
}

fn to(ty: Type) -> Field {
    Field::new("v", ty)
}

#[test]
fn scalars_arrive_exactly_or_not_at_all() {
    let nanos = || TimestampNanosecondArray::from(vec![Some(-1000), Some(1), None]);
    assert_eq!(convert(nanos(), to(Type::Timestamp)), ["1969-12-31T23:59:59.999999Z", "!", "-"]);
    assert_eq!(convert(nanos(), to(Type::STRING))[1], "1970-01-01T00:00:00.000000001");
    assert_eq!(
        convert(TimestampSecondArray::from(vec![86_400, 1, i64::MAX]), to(Type::Date)),
        ["1970-01-02", "!", "!"]
    );
    assert_eq!(convert(Date32Array::from(vec![0, 3_000_000]), to(Type::Date)), ["1970-01-01", "!"]);
    assert_eq!(convert(Time32SecondArray::from(vec![61, 86_400]), to(Type::Time)), ["00:01:01", "!"]);

    let decimals = || Decimal128Array::from(vec![1500, 1501, 10_000_000]).with_precision_and_scale(20, 3).unwrap();
    assert_eq!(convert(decimals(), to(Type::Numeric(Digits { precision: 4, scale: 2 }))), ["1.5", "!", "!"]);
    assert_eq!(convert(decimals(), to(Type::BIGNUMERIC)), ["1.5", "1.501", "10000"]);
    assert_eq!(convert(decimals(), to(Type::Int64)), ["!", "!", "10000"]);
    let huge = Decimal256Array::from(vec![i256::ONE, i256::MAX]).with_precision_and_scale(76, 0).unwrap();
    assert_eq!(convert(huge, to(Type::BIGNUMERIC)), ["1", "!"]);
    assert_eq!(convert(UInt64Array::from(vec![1, u64::MAX]), to(Type::Int64)), ["1", "!"]);
    assert_eq!(convert(UInt64Array::from(vec![u64::MAX]), to(Type::NUMERIC)), [u64::MAX.to_string()]);
    assert_eq!(convert(Float64Array::from(vec![2.0, 1.9, f64::NAN]), to(Type::Int64)), ["2", "!", "!"]);
    assert_eq!(convert(Int32Array::from(vec![Some(1), None]), to(Type::Int64).with_mode(Mode::Required)), ["1", "!"]);

    let spans = [1000, 1].map(|nanos| IntervalMonthDayNano::new(14, -3, nanos));
    assert_eq!(
        convert(IntervalMonthDayNanoArray::from(spans.to_vec()), to(Type::Interval)),
        ["1-2 -3 0:0:0.000001", "!"]
    );
    assert_eq!(convert(DurationMillisecondArray::from(vec![-1500]), to(Type::Interval)), ["0-0 0 -0:0:1.500"]);
}

#[test]
fn text_is_parsed_whatever_its_encoding() {
    let words: DictionaryArray<Int8Type> = [Some("12"), None, Some("x"), Some("12")].into_iter().collect();
    assert_eq!(convert(words, to(Type::Int64)), ["12", "-", "!", "12"]);
    assert_eq!(convert(StringViewArray::from(vec!["{\"a\":1}", "{"]), to(Type::Json)), ["{\"a\":1}", "!"]);
    assert_eq!(convert(LargeStringArray::from(vec!["äöü", "abcd"]), to(Type::String(Some(3)))), ["äöü", "!"]);
}

#[test]
fn nested_values_keep_their_shape() {
    let lists = || [Some(vec![Some(9)]), Some(vec![Some(1), Some(2)]), None, Some(vec![Some(3), None]), Some(vec![])];
    let large = || LargeListArray::from_iter_primitive::<Int32Type, _, _>(lists()).slice(1, 4);
    assert_eq!(convert(large(), repeated("v", Type::Int64)), ["[1,2]", "[]", "!", "[]"]);
    assert_eq!(convert(large(), to(Type::Json)), ["[1,2]", "-", "[3,null]", "[]"]);
    let pairs = FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>([None, Some([Some(1), Some(2)])], 2);
    assert_eq!(convert(pairs, repeated("v", Type::Int64)), ["[]", "[1,2]"]);

    let map = || MapArray::new_from_strings(["k"].into_iter(), &Int32Array::from(vec![1]), &[0, 1]).unwrap();
    assert_eq!(convert(map(), to(Type::STRING)), [r#"{"k":1}"#]);
    let entries = arrow_form::field_from_arrow(&ArrowField::new("v", map().data_type().clone(), true)).unwrap();
    assert_eq!(convert(map(), entries.clone()).concat().replace("s\"", "\""), r#"[{"key":"k","value":1}]"#);

    // What lies under a NULL record is not looked at.
    let child: ArrayRef = Arc::new(StringArray::from(vec![Some("1"), Some("junk"), None]));
    let fields = vec![ArrowField::new("A", child.data_type().clone(), true)];
    let record = StructArray::new(fields.into(), vec![child], Some(vec![true, false, true].into()));
    let target =
        Type::Struct(vec![repeated("new", Type::Bool), Field::new("a", Type::Int64).with_mode(Mode::Required)]);
    assert_eq!(convert(record, to(target)), [r#"{"new":[],"a":1}"#, "-", "!"]);
}

#[test]
fn what_cannot_be_converted_is_named_before_any_row() {
    let from = arrow_form::schema(&schema([("at", Type::Timestamp)]));
    let message = |to| Conformer::new(&from, &to).err().unwrap().message;
    assert_eq!(message(schema([("at", Type::Int64)])), "column `at`: TIMESTAMP does not convert to INT64");
    assert_eq!(message(schema([("other", Type::Timestamp)])), "the destination has no column `at`");
}
