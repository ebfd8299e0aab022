//! DATE as days since 1970, TIME as microseconds since midnight, DATETIME and TIMESTAMP as microseconds since 1970.

use std::ops::RangeInclusive;

use super::Parsed;

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
/// BigQuery's dates: the years 1 to 9999.
pub const DATE_RANGE: RangeInclusive<i32> = -719_162..=2_932_896;
/// The same years, for DATETIME and TIMESTAMP.
pub const MICROS_RANGE: RangeInclusive<i64> = -719_162 * MICROS_PER_DAY..=2_932_897 * MICROS_PER_DAY - 1;

const NOT_A_DATE: &str = "not a date such as 2024-01-31";
const NOT_A_TIME: &str = "not a time such as 23:59:59.5";
const NOT_A_MOMENT: &str = "not a date and time such as 2024-01-31T23:59:59";
/// Days from 1 March of year 0, where the arithmetic starts so that a leap day ends its year, to 1970.
const MARCH_ZERO_TO_EPOCH: i32 = 719_468;

/// A day of the proleptic Gregorian calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: u32,
    pub month: u32,
    pub day: u32,
}

impl Civil {
    /// `days` must lie in [`DATE_RANGE`].
    #[inline]
    pub const fn from_days(days: i32) -> Self {
        let quarter_days = (days.wrapping_add(MARCH_ZERO_TO_EPOCH) as u32).wrapping_mul(4) | 3;
        let (century, of_century) = (quarter_days / 146_097, (quarter_days % 146_097) | 3);
        let (year, of_year) = (century * 100 + of_century / 1461, of_century % 1461 / 4);
        let from_march = (5 * of_year + 2) / 153;
        let day = of_year - (153 * from_march + 2) / 5 + 1;
        if from_march < 10 {
            Self { year, month: from_march + 3, day }
        } else {
            Self { year: year + 1, month: from_march - 9, day }
        }
    }

    #[inline]
    pub fn to_days(self) -> Parsed<i32> {
        let Self { year, month, day } = self;
        const LENGTHS: [u32; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
        let leap_day = || (month, day) == (2, 29) && year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let length = LENGTHS.get((month as usize).wrapping_sub(1));
        if !(1..=9999).contains(&year) || day == 0 || !length.is_some_and(|&length| day <= length || leap_day()) {
            return Err("not a day of the calendar in the years 1 to 9999");
        }
        let (year, from_march) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
        let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * from_march + 2) / 5 + day - 1;
        Ok(days as i32 - MARCH_ZERO_TO_EPOCH)
    }
}

/// Eight digits at once: each byte is checked, then pairs become numbers.
#[inline(always)]
fn digit_pairs(text: [u8; 8]) -> Option<[u32; 4]> {
    const BYTES: u64 = u64::MAX / 255;
    let digits = u64::from_le_bytes(text) ^ (0x30 * BYTES);
    let [a, _, b, _, c, _, d, _] = digits.wrapping_mul(10).wrapping_add(digits >> 8).to_le_bytes();
    ((digits | digits.wrapping_add(0x76 * BYTES)) & (0x80 * BYTES) == 0).then_some([a, b, c, d].map(u32::from))
}

/// The unread rest of a value's text.
pub(super) struct Scanner<'a>(pub &'a [u8]);

impl Scanner<'_> {
    #[inline]
    pub fn skip(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    #[inline]
    pub fn number(&mut self, least_digits: usize, most_digits: usize) -> Option<u32> {
        let (mut value, mut length) = (0, 0);
        while let Some(digit @ b'0'..=b'9') = self.0.get(length).filter(|_| length < most_digits) {
            (value, length) = (value * 10 + u32::from(digit - b'0'), length + 1);
        }
        self.0 = &self.0[length..];
        (length >= least_digits).then_some(value)
    }

    /// A separator and one or two digits.
    #[inline]
    pub fn part(&mut self, separator: u8) -> Option<u32> {
        if self.skip(separator) { self.number(1, 2) } else { None }
    }

    /// The microseconds of an optional fraction of a second.
    #[inline]
    pub fn fraction(&mut self) -> Parsed<i64> {
        if !self.skip(b'.') {
            return Ok(0);
        }
        let before = self.0.len();
        let value = self.number(1, 6).ok_or(NOT_A_TIME)?;
        let micros = value * [100_000, 10_000, 1000, 100, 10, 1][before - self.0.len() - 1];
        while self.skip(b'0') {}
        match self.0.first() {
            Some(b'1'..=b'9') => Err("finer than the microseconds that BigQuery keeps"),
            _ => Ok(micros.into()),
        }
    }

    #[inline(always)]
    fn date(&mut self, shape: &'static str) -> Parsed<i32> {
        if let [a, b, c, d, b'-', e, f, b'-', g, h, ref rest @ ..] = *self.0
            && let Some([century, year, month, day]) = digit_pairs([a, b, c, d, e, f, g, h])
        {
            self.0 = rest;
            return Civil { year: century * 100 + year, month, day }.to_days();
        }
        let mut civil = || Some(Civil { year: self.number(4, 4)?, month: self.part(b'-')?, day: self.part(b'-')? });
        civil().ok_or(shape)?.to_days()
    }

    #[inline(always)]
    fn time(&mut self, shape: &'static str) -> Parsed<i64> {
        let (hour, minute, second, micros) = if let [a, b, b':', c, d, b':', e, f, ref rest @ ..] = *self.0
            && let Some([hour, minute, second, _]) = digit_pairs([a, b, c, d, e, f, b'0', b'0'])
        {
            self.0 = rest;
            (hour, minute, second, self.fraction()?)
        } else {
            let (hour, minute) = (self.number(1, 2).ok_or(shape)?, self.part(b':').ok_or(shape)?);
            match self.skip(b':') {
                true => (hour, minute, self.number(1, 2).ok_or(shape)?, self.fraction()?),
                false => (hour, minute, 0, 0),
            }
        };
        if hour > 23 || minute > 59 || second > 59 {
            return Err("not a time of day");
        }
        Ok(i64::from(hour * 3600 + minute * 60 + second) * 1_000_000 + micros)
    }

    #[inline(always)]
    fn datetime(&mut self) -> Parsed<i64> {
        let midnight = i64::from(self.date(NOT_A_MOMENT)?) * MICROS_PER_DAY;
        let has_time = self.skip(b'T') || self.skip(b' ') || self.skip(b't');
        Ok(midnight + if has_time { self.time(NOT_A_MOMENT)? } else { 0 })
    }

    /// Microseconds east of UTC; all the rest of the text must be the zone.
    #[inline(always)]
    fn zone(&mut self) -> Option<i64> {
        self.skip(b' ');
        let sign = match self.0 {
            b"" | b"Z" | b"+00:00" | b"z" | b"UTC" | b"GMT" => return Some(0),
            [b'+', ..] => 1,
            [b'-', ..] => -1,
            _ => return None,
        };
        self.0 = &self.0[1..];
        let hours = self.number(1, 2)?;
        let minutes = if self.skip(b':') || !self.0.is_empty() { self.number(2, 2)? } else { 0 };
        (self.0.is_empty() && hours < 24 && minutes < 60).then(|| sign * i64::from(hours * 60 + minutes) * 60_000_000)
    }
}

#[inline(always)]
pub fn parse_date(text: &[u8]) -> Parsed<i32> {
    let mut scanner = Scanner(text);
    let days = scanner.date(NOT_A_DATE)?;
    if scanner.0.is_empty() { Ok(days) } else { Err(NOT_A_DATE) }
}

#[inline]
pub fn parse_time(text: &[u8]) -> Parsed<i64> {
    let mut scanner = Scanner(text);
    let micros = scanner.time(NOT_A_TIME)?;
    if scanner.0.is_empty() { Ok(micros) } else { Err(NOT_A_TIME) }
}

/// A date alone is its midnight.
#[inline]
pub fn parse_datetime(text: &[u8]) -> Parsed<i64> {
    let mut scanner = Scanner(text);
    let micros = scanner.datetime()?;
    match scanner.0.len() {
        0 => Ok(micros),
        _ if scanner.zone().is_some() => Err("in a time zone, which a DATETIME cannot keep"),
        _ => Err(NOT_A_MOMENT),
    }
}

/// Without a zone the time is UTC, as in BigQuery.
#[inline]
pub fn parse_timestamp(text: &[u8]) -> Parsed<i64> {
    let mut scanner = Scanner(text);
    let micros = scanner.datetime()? - scanner.zone().ok_or("not a time with a zone such as Z or +01:00")?;
    if MICROS_RANGE.contains(&micros) { Ok(micros) } else { Err("outside the years 1 to 9999") }
}

#[inline]
const fn two_digits(value: u32) -> [u8; 2] {
    const PAIRS: [[u8; 2]; 128] = {
        let mut pairs = [[b'0'; 2]; 128];
        let mut value = 0;
        while value < 100 {
            pairs[value as usize] = [b'0' + value / 10, b'0' + value % 10];
            value += 1;
        }
        pairs
    };
    PAIRS[value as usize % PAIRS.len()]
}

/// From 1901 to 2099 the calendar repeats every four years, so the rest of a date is one look-up.
#[inline(always)]
pub fn print_date(days: i32, out: &mut Vec<u8>) {
    const START_OF_1901: i32 = -25_202;
    const CYCLE_DAYS: u32 = 1461;
    const CYCLES: u32 = 49;
    /// For each day of the cycle, `-MM-DD` and then its year within the cycle.
    static CYCLE: [[u8; 8]; CYCLE_DAYS as usize] = {
        let (mut cycle, mut at) = ([[0; 8]; CYCLE_DAYS as usize], 0);
        while at < cycle.len() {
            let Civil { year, month, day } = Civil::from_days(START_OF_1901 + at as i32);
            let (m, d) = (two_digits(month), two_digits(day));
            cycle[at] = [b'-', m[0], m[1], b'-', d[0], d[1], (year - 1901) as u8, 0];
            at += 1;
        }
        cycle
    };
    let since = days.wrapping_sub(START_OF_1901) as u32;
    if since >= CYCLES * CYCLE_DAYS {
        return print_any_date(days, out);
    }
    let rest = CYCLE[(since % CYCLE_DAYS) as usize];
    let year = 1901 + since / CYCLE_DAYS * 4 + u32::from(rest[6]);
    let [century, of_century] = [year / 100, year % 100].map(|part| u128::from(u16::from_le_bytes(two_digits(part))));
    let text = century | of_century << 16 | u128::from(u64::from_le_bytes(rest)) << 32;
    super::append_prefix(&text.to_le_bytes(), 10, out);
}

#[inline(never)]
fn print_any_date(days: i32, out: &mut Vec<u8>) {
    let Civil { year, month, day } = Civil::from_days(days);
    let [c, y, m, d] = [year / 100, year % 100, month, day].map(two_digits);
    out.extend_from_slice(&[c[0], c[1], y[0], y[1], b'-', m[0], m[1], b'-', d[0], d[1]]);
}

/// Six decimals, or none for a whole second.
#[inline]
pub fn print_time(micros: i64, out: &mut Vec<u8>) {
    let (seconds, fraction) = ((micros as u64 / 1_000_000) as u32, (micros as u64 % 1_000_000) as u32);
    let [h, m, s] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(two_digits);
    out.extend_from_slice(&[h[0], h[1], b':', m[0], m[1], b':', s[0], s[1]]);
    if fraction != 0 {
        let [a, b, c] = [fraction / 10_000, fraction / 100 % 100, fraction % 100].map(two_digits);
        out.extend_from_slice(&[b'.', a[0], a[1], b[0], b[1], c[0], c[1]]);
    }
}

#[inline]
pub fn print_datetime(micros: i64, out: &mut Vec<u8>) {
    print_date(micros.div_euclid(MICROS_PER_DAY) as i32, out);
    out.push(b'T');
    print_time(micros.rem_euclid(MICROS_PER_DAY), out);
}

#[inline]
pub fn print_timestamp(micros: i64, out: &mut Vec<u8>) {
    print_datetime(micros, out);
    out.push(b'Z');
}
