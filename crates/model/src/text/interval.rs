//! INTERVAL: months, days and time, each with a sign of its own.

use std::io::Write;

use super::{Parsed, temporal::Scanner};

const SHAPE: &str = "not an interval such as 1-2 3 4:5:6.5 or P1Y2M3DT4H5M6.5S";
const SECOND: i128 = 1_000_000;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub const MAX: Self = Self { months: 120_000, days: 3_660_000, micros: 87_840_000 * HOUR as i64 };

    pub fn new(months: i128, days: i128, micros: i128) -> Parsed<Self> {
        let max = Self::MAX;
        if months.abs() > max.months.into() || days.abs() > max.days.into() || micros.abs() > max.micros.into() {
            return Err("outside the range of INTERVAL");
        }
        Ok(Self { months: months as i32, days: days as i32, micros: micros as i64 })
    }

    /// Takes BigQuery's `Y-M D H:M:S[.f]` and ISO 8601.
    pub fn parse(text: &[u8]) -> Parsed<Self> {
        let mut scanner = Scanner(text);
        let outer_sign = sign(&mut scanner);
        let parts = if scanner.skip(b'P') {
            parse_iso(&mut scanner).map(|parts| parts.map(|part| part * outer_sign))
        } else {
            parse_canonical(&mut Scanner(text))
        };
        let [months, days, micros] = parts.ok_or(SHAPE)?;
        Self::new(months, days, micros)
    }

    /// BigQuery's `Y-M D H:M:S[.f]`, with decimals in groups of three.
    pub fn print(self, out: &mut Vec<u8>) {
        let minus = |negative| if negative { "-" } else { "" };
        let (months, micros) = (self.months.unsigned_abs(), i128::from(self.micros).abs());
        let (years, months) = (months / 12, months % 12);
        let (hours, minutes) = (micros / HOUR, micros % HOUR / MINUTE);
        let (date_sign, time_sign) = (minus(self.months < 0), minus(self.micros < 0));
        let seconds = seconds_text(micros);
        write!(out, "{date_sign}{years}-{months} {} {time_sign}{hours}:{minutes}:{seconds}", self.days)
            .expect("a vector takes any write");
    }

    /// ISO 8601 with a sign on each part, as JSON load jobs want it.
    pub fn print_iso(self, out: &mut Vec<u8>) {
        let micros = i128::from(self.micros);
        let (years, months) = (self.months / 12, self.months % 12);
        let (hours, minutes) = (micros / HOUR, micros % HOUR / MINUTE);
        let (sign, seconds) = (if micros % MINUTE < 0 { "-" } else { "" }, seconds_text(micros.abs()));
        write!(out, "P{years}Y{months}M{}DT{hours}H{minutes}M{sign}{seconds}S", self.days)
            .expect("a vector takes any write");
    }
}

fn seconds_text(micros: i128) -> String {
    match (micros % MINUTE / SECOND, micros % SECOND) {
        (seconds, 0) => seconds.to_string(),
        (seconds, fraction) if fraction % 1000 == 0 => format!("{seconds}.{:03}", fraction / 1000),
        (seconds, fraction) => format!("{seconds}.{fraction:06}"),
    }
}

fn sign(scanner: &mut Scanner) -> i128 {
    if scanner.skip(b'-') {
        return -1;
    }
    scanner.skip(b'+');
    1
}

fn amount(scanner: &mut Scanner) -> Option<i128> {
    let length = scanner.0.iter().take(20).take_while(|byte| byte.is_ascii_digit()).count();
    let (digits, rest) = scanner.0.split_at(length);
    scanner.0 = rest;
    str::from_utf8(digits).ok()?.parse().ok()
}

fn parse_canonical(scanner: &mut Scanner) -> Option<[i128; 3]> {
    let months = sign(scanner) * (amount(scanner)? * 12 + i128::from(scanner.part(b'-')?));
    scanner.skip(b' ').then_some(())?;
    let days = sign(scanner) * amount(scanner)?;
    scanner.skip(b' ').then_some(())?;
    let time_sign = sign(scanner);
    let whole = amount(scanner)? * HOUR + i128::from(scanner.part(b':')?) * MINUTE;
    let micros = whole + i128::from(scanner.part(b':')?) * SECOND + i128::from(scanner.fraction().ok()?);
    scanner.0.is_empty().then_some([months, days, time_sign * micros])
}

fn parse_iso(scanner: &mut Scanner) -> Option<[i128; 3]> {
    let (mut parts, mut in_time) = ([0; 3], false);
    loop {
        in_time |= scanner.skip(b'T');
        let (sign, whole, fraction) = (sign(scanner), amount(scanner)?, scanner.fraction().ok()?);
        let (unit, rest) = scanner.0.split_first()?;
        let (part, size) = match (in_time, unit, fraction) {
            (false, b'Y', 0) => (0, 12),
            (false, b'M', 0) => (0, 1),
            (false, b'W', 0) => (1, 7),
            (false, b'D', 0) => (1, 1),
            (true, b'H', 0) => (2, HOUR),
            (true, b'M', 0) => (2, MINUTE),
            (true, b'S', _) => (2, SECOND),
            _ => return None,
        };
        parts[part] += sign * (whole * size + i128::from(fraction));
        scanner.0 = rest;
        if rest.is_empty() {
            return Some(parts);
        }
    }
}
