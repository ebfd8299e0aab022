use arrow::datatypes::i256;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::Digits;

const BIGNUMERIC_MAX: &str = "578960446186580977117854925043439539266.34992332820282019728792003956564819967";
const BIGNUMERIC_MIN: &str = "-578960446186580977117854925043439539266.34992332820282019728792003956564819968";

fn numeric(text: &str) -> Parsed<String> {
    parse_numeric(text.as_bytes(), Digits::NUMERIC).map(|value| to_string(value, |v, out| print_numeric(v, 9, out)))
}

#[test]
fn decimals_are_exact_or_refused() {
    for (text, printed) in [("1.50", "1.5"), ("-.5", "-0.5"), ("5.", "5"), ("1e-9", "0.000000001"), ("-0", "0")] {
        assert_eq!(numeric(text).as_deref(), Ok(printed));
    }
    assert_eq!(numeric("0.1234567890000000000000").as_deref(), Ok("0.123456789"));
    for text in ["0.1234567891", "1e29", "1e999999999", "1e-999999999", "", ".", "-", "1..2", "1e", "1,5", " 1"] {
        assert!(numeric(text).is_err(), "{text}");
    }
    assert!(parse_numeric(b"1000", Digits { precision: 5, scale: 2 }).is_err());
}

#[test]
fn bignumeric_reaches_its_77_digit_extremes() {
    for (text, value) in [(BIGNUMERIC_MAX, i256::MAX), (BIGNUMERIC_MIN, i256::MIN), ("0", i256::ZERO)] {
        assert_eq!(parse_bignumeric(text.as_bytes(), Digits::BIGNUMERIC), Ok(value));
        assert_eq!(to_string(value, |v, out| print_bignumeric(v, 38, out)), text);
    }
    assert!(parse_bignumeric(&BIGNUMERIC_MIN.as_bytes()[1..], Digits::BIGNUMERIC).is_err());
}

#[test]
fn integers_never_round() {
    assert_eq!(parse_int(b"-9223372036854775808"), Ok(i64::MIN));
    assert_eq!(parse_int(b"1.0e3"), Ok(1000));
    assert_eq!(parse_int(b"1.9"), Err("not a whole number"));
    assert!(parse_int(b"9223372036854775808").is_err());
}

#[test]
fn floats_keep_their_special_values_and_do_not_overflow_into_them() {
    assert_eq!(parse_float(b"-Infinity"), Ok(f64::NEG_INFINITY));
    assert!(parse_float(b"nan").unwrap().is_nan());
    assert!(parse_float(b"1e999").is_err());
}

#[test]
fn every_date_agrees_with_chrono() {
    for days in DATE_RANGE.step_by(97).chain([*DATE_RANGE.end(), 11_016]) {
        let expected = chrono::NaiveDate::from_epoch_days(days).unwrap().to_string();
        assert_eq!(to_string(days, print_date), expected);
        assert_eq!(parse_date(expected.as_bytes()), Ok(days));
    }
    for text in ["1900-02-29", "2024-02-30", "2024-13-01", "0000-01-01", "2024-01-01x", "24-01-01"] {
        assert!(parse_date(text.as_bytes()).is_err(), "{text}");
    }
}

#[test]
fn timestamps_take_zones_and_keep_leading_zeros_of_fractions() {
    for (text, printed) in [
        ("2025-03-09 08:15:30.000042 UTC", "2025-03-09T08:15:30.000042Z"),
        ("2025-03-09T09:45:30.007+01:30", "2025-03-09T08:15:30.007000Z"),
        ("1969-12-31 15:59:59.999999000-0800", "1969-12-31T23:59:59.999999Z"),
        ("2025-3-9", "2025-03-09T00:00:00Z"),
    ] {
        assert_eq!(to_string(parse_timestamp(text.as_bytes()).unwrap(), print_timestamp), printed);
    }
    assert!(parse_timestamp(b"2025-03-09T08:15:30.0000001Z").is_err());
    assert!(parse_timestamp(b"0001-01-01T00:00:00+01:00").is_err());
    assert!(parse_datetime(b"2025-03-09T08:15:30Z").is_err());
}

#[test]
fn intervals_keep_three_signs() {
    let interval = Interval::parse(b"-0-3 4 -0:0:1.5").unwrap();
    assert_eq!(interval, Interval { months: -3, days: 4, micros: -1_500_000 });
    assert_eq!(to_string(interval, Interval::print), "-0-3 4 -0:0:1.500");
    assert_eq!(to_string(Interval::MAX, Interval::print), "10000-0 3660000 87840000:0:0");
    assert!(Interval::parse(b"0-0 0 87840000:0:1").is_err());
}

#[test]
fn ranges_split_into_bounds() {
    assert_eq!(split_range(b"[2024-01-01, UNBOUNDED)"), Ok([Some(&b"2024-01-01"[..]), None]));
    assert_eq!(
        to_string([None, Some(0)], |bounds, out| print_range(bounds, print_date, out)),
        "[UNBOUNDED, 1970-01-01)"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_printed_parses_back(
        low: u128, high: i128, shift in 0..255u8, float: f64, micros in MICROS_RANGE, bytes: Vec<u8>,
        months in -120_000..120_000, days in -3_660_000..3_660_000, time in -Interval::MAX.micros..Interval::MAX.micros,
    ) {
        let big = i256::from_parts(low, high) >> shift;
        let text = to_string(big, |value, out| print_bignumeric(value, 38, out));
        prop_assert_eq!(parse_bignumeric(text.as_bytes(), Digits::BIGNUMERIC), Ok(big));
        let small = high >> (1 + shift / 2).min(127);
        let text = to_string(small, |value, out| print_numeric(value, 9, out));
        prop_assert_eq!(parse_numeric(text.as_bytes(), Digits::NUMERIC), Ok(small));
        prop_assert_eq!(parse_float(to_string(float, print_float).as_bytes()).map(f64::to_bits), Ok(float.to_bits()));
        prop_assert_eq!(parse_timestamp(to_string(micros, print_timestamp).as_bytes()), Ok(micros));
        let interval = Interval { months, days, micros: time };
        for print in [Interval::print, Interval::print_iso] {
            prop_assert_eq!(Interval::parse(to_string(interval, print).as_bytes()), Ok(interval));
        }
        let mut decoded = Vec::new();
        parse_bytes(to_string(&bytes[..], print_bytes).as_bytes(), &mut decoded).unwrap();
        prop_assert_eq!(decoded, bytes);
    }
}

#[test]
fn a_number_reads_the_same_with_other_bytes_after_it() {
    const ALPHABET: &[u8] = b"0019.-e/\xFF";
    for seed in 0..60_000_u64 {
        let mixed = u128::from(seed).wrapping_mul(0x9E37_79B9_7F4A_7C15_F39C_C060_5CED_C835).to_be_bytes();
        let variety = 4 + seed as usize % 6;
        let bytes = mixed.map(|byte| ALPHABET[usize::from(byte) % variety]);
        let len = seed as usize % 11;
        assert_eq!(parse_plain_prefix(&bytes, len), parse_plain(&bytes[..len]), "{:?}", bytes[..len].escape_ascii());
    }
}
