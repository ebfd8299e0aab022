//! Where Airbyte's BigQuery source spells a value otherwise than our text forms do.

use bqferry_model::text;

use super::column::{Column, Values};

const MICROS_PER_SECOND: i64 = 1_000_000;

#[inline]
pub fn print_time(micros: i64, out: &mut Vec<u8>) {
    text::print_time(micros, out);
    pad_whole_second(micros, out);
}

#[inline]
pub fn print_datetime(micros: i64, out: &mut Vec<u8>) {
    text::print_datetime(micros, out);
    pad_whole_second(micros, out);
}

#[inline]
pub fn print_timestamp(micros: i64, out: &mut Vec<u8>) {
    print_datetime(micros, out);
    out.push(b'Z');
}

#[inline]
fn pad_whole_second(micros: i64, out: &mut Vec<u8>) {
    if micros % MICROS_PER_SECOND == 0 {
        out.extend_from_slice(b".000000");
    }
}

/// Without zeros after the last decimal.
#[inline(never)]
pub fn print_interval(canonical: &[u8], out: &mut Vec<u8>) {
    let zeros = canonical.iter().rev().take_while(|&&byte| byte == b'0').count();
    out.extend_from_slice(&canonical[..canonical.len() - if canonical.contains(&b'.') { zeros } else { 0 }]);
}

/// As BigQuery casts it to STRING: `[2020-12-31 00:00:00.500+00, UNBOUNDED)`.
#[inline(never)]
pub fn print_range(bounds: &[Column], row: usize, out: &mut Vec<u8>) {
    let print = |bound: &Column, out: &mut Vec<u8>| match &bound.values {
        Values::Date(days) => text::print_date(days[row], out),
        Values::DateTime(micros) => print_bound(micros[row], b"", out),
        Values::Timestamp(micros) => print_bound(micros[row], b"+00", out),
        _ => unreachable!("a RANGE is of dates or times"),
    };
    text::print_range([&bounds[0], &bounds[1]].map(|bound| (!bound.is_null(row)).then_some(bound)), print, out);
}

fn print_bound(micros: i64, zone: &[u8], out: &mut Vec<u8>) {
    text::print_date(micros.div_euclid(text::MICROS_PER_DAY) as i32, out);
    out.push(b' ');
    text::print_time(micros.rem_euclid(text::MICROS_PER_DAY), out);
    if micros % 1000 == 0 && micros % MICROS_PER_SECOND != 0 {
        out.truncate(out.len() - 3);
    }
    out.extend_from_slice(zone);
}
