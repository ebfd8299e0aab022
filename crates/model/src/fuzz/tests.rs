use std::fmt::Debug;

use super::{bytes, text};
use crate::{Digits, GcsPath, Resource, Schema, TableRef, arrow_form, text::*};

/// If the text parses, its value must print as text that parses to the same.
fn round_trip<T: Copy + Debug>(
    input: &[u8],
    parse: impl Fn(&[u8]) -> Parsed<T>,
    print: impl Fn(T, &mut Vec<u8>),
) -> bool {
    let Ok(value) = parse(input) else { return false };
    assert_eq!(format!("{:?}", parse(to_string(value, print).as_bytes())), format!("Ok({value:?})"));
    true
}

#[test]
fn numbers() {
    let samples = ["0", "-12.50", "1e3", "+.5E-7", "9223372036854775807", "0.00000000000000000000012", "-Infinity"];
    text(30_000, &samples, |text| {
        let (input, narrow) = (text.as_bytes(), Digits { precision: 5, scale: 2 });
        round_trip(input, parse_int, print_int);
        for digits in [Digits::NUMERIC, narrow] {
            round_trip(input, |text| parse_numeric(text, digits), |n, out| print_numeric(n, digits.scale, out));
        }
        round_trip(input, |text| parse_bignumeric(text, Digits::BIGNUMERIC), |n, out| print_bignumeric(n, 38, out));
        assert_eq!(parse_plain_prefix(&[input, b"12345678"].concat(), input.len()), parse_plain(input));

        // The standard library is the judge of what a number's text means.
        if let Ok(whole) = text.parse::<i64>() {
            assert_eq!(parse_int(input), Ok(whole));
        }
        if let Ok(exact) = parse_bignumeric(input, Digits::BIGNUMERIC) {
            let printed = to_string(exact, |n, out| print_bignumeric(n, 38, out));
            assert_eq!(printed.parse::<f64>(), text.parse::<f64>());
        }
        if let Some(float) = text.parse::<f64>().ok().filter(|float| float.is_finite()) {
            assert_eq!(parse_float(input).map(f64::to_bits), Ok(float.to_bits()));
        }
        round_trip(input, parse_float, print_float)
    });
}

#[test]
fn times_and_other_values() {
    let samples = [
        "2024-02-29",
        "23:59:59.999999",
        "0001-1-1 0:00",
        "9999-12-31T23:59:59.5Z",
        "1969-12-31T15:59:59.000001-08:00",
        "2025-03-09 08:15:30 UTC",
        "-1-2 3 -4:5:6.007",
        "P1Y2M3W4DT5H-6M7.8S",
        "[2024-01-01, UNBOUNDED)",
        "AQID/w==",
        "true",
    ];
    bytes(50_000, &samples, |input| {
        let by_chrono = str::from_utf8(input).ok().and_then(|text| chrono::DateTime::parse_from_rfc3339(text).ok());
        if let (Ok(ours), Some(theirs)) = (parse_timestamp(input), by_chrono) {
            assert_eq!(ours, theirs.timestamp_micros());
        }
        let mut decoded = Vec::new();
        let is_base64 = parse_bytes(input, &mut decoded).is_ok();
        assert!(if is_base64 {
            to_string(&decoded[..], print_bytes).as_bytes().starts_with(input)
        } else {
            decoded.is_empty()
        });
        [
            round_trip(input, parse_date, print_date),
            round_trip(input, parse_time, print_time),
            round_trip(input, parse_datetime, print_datetime),
            round_trip(input, parse_timestamp, print_timestamp),
            round_trip(input, Interval::parse, Interval::print),
            round_trip(input, Interval::parse, Interval::print_iso),
            round_trip(input, parse_bool, print_bool),
            split_range(input).is_ok(),
            is_base64,
        ]
        .contains(&true)
    });
}

#[test]
fn addresses() {
    let samples =
        ["bq://p/d/t", "bq://p.d.my table", "bq://example.com:sales/d/größe-1", "bq://p/", "gs://b.c/a/*.csv"];
    text(30_000, &samples, |text| {
        if let Ok(table) = text.parse::<TableRef>() {
            assert_eq!(table.to_string().parse::<TableRef>().unwrap(), table);
        }
        if let Ok(path) = text.parse::<GcsPath>() {
            assert_eq!(path.to_string().parse::<GcsPath>().unwrap(), path);
        }
        text.parse::<Resource>().is_ok() || text.parse::<GcsPath>().is_ok()
    });
}

#[test]
fn schemas() {
    let samples = [
        r#"[{"name":"a","type":"NUMERIC","precision":10,"scale":"2","mode":"REQUIRED","description":"b"}]"#,
        r#"[{"name":"a","type":"BIGNUMERIC","precision":"76","scale":38},{"name":"b","type":"STRING","maxLength":9}]"#,
        r#"{"fields":[{"name":"r","type":"RECORD","mode":"REPEATED","fields":[{"name":"j","type":"JSON"}]}]}"#,
        r#"[{"name":"stay","type":"RANGE","rangeElementType":{"type":"DATE"}}]"#,
    ];
    text(10_000, &samples, |text| {
        let Ok(schema) = Schema::from_json(text) else { return false };
        assert_eq!(Schema::from_json(&serde_json::to_string(&schema).unwrap()).unwrap(), schema);
        arrow::array::RecordBatch::new_empty(arrow_form::schema(&schema));
        true
    });
}

#[test]
#[should_panic(expected = "these inputs fail")]
fn a_planted_bug_is_found() {
    text(1000, &["1"], |text| text.parse::<i64>().is_ok_and(|number| number.checked_add(1).unwrap() != 0));
}
