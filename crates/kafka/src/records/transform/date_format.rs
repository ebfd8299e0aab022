//! Java's SimpleDateFormat patterns, in UTC and in English.

use bqferry_model::{
    Result,
    text::{PatternPart, split_date_pattern},
};
use chrono::{
    DateTime,
    format::{Item, Parsed, StrftimeItems, parse_and_remainder},
};

use crate::{config::Properties, records::data::Read};

pub struct DateFormat {
    printed: Vec<Item<'static>>,
    parsed: Vec<Item<'static>>,
    /// In milliseconds: the finest unit that it prints.
    pub grain: i64,
}

fn items(strftime: &str) -> Vec<Item<'static>> {
    StrftimeItems::new(strftime).map(Item::to_owned).collect()
}

impl DateFormat {
    pub fn new(options: &Properties, key: &str, pattern: &str) -> Result<Self> {
        let (mut printed, mut parsed, mut grain) = (String::new(), String::new(), 86_400_000);
        let unclosed = || options.error(key, "a quote in the date pattern is never closed").remedy("write ' as ''");
        for part in split_date_pattern(pattern).ok_or_else(unclosed)? {
            let (letter, count) = match part {
                PatternPart::Field(letter, count) => (letter, count),
                PatternPart::Literal(literal) => {
                    let escaped = literal.to_string().replace('%', "%%");
                    (printed, parsed) = (printed + &escaped, parsed + &escaped);
                    continue;
                }
            };
            let (print, parse) = field(letter, count).ok_or_else(|| {
                let cause = format!("`{}` in a date pattern is not supported", letter.to_string().repeat(count));
                options.error(key, cause).remedy("use y, M, d, D, E, a, H, h, m, s, SSS, Z, X and z")
            })?;
            printed += print;
            parsed += parse.unwrap_or(print);
            grain = grain.min(match letter {
                'H' | 'h' | 'a' => 3_600_000,
                'm' => 60_000,
                's' | 'S' => 1,
                _ => grain,
            });
        }
        Ok(Self { printed: items(&printed), parsed: items(&parsed), grain })
    }

    pub fn strftime(pattern: &str) -> Self {
        Self { printed: items(pattern), parsed: Vec::new(), grain: 1 }
    }

    pub fn print(&self, millis: i64) -> Read<String> {
        let time = DateTime::from_timestamp_millis(millis).ok_or("a time too far from 1970")?;
        Ok(time.format_with_items(self.printed.iter()).to_string())
    }

    /// Milliseconds since 1970. As in Java, what the pattern leaves out is zero, and text after its end is ignored.
    pub fn parse(&self, text: &str) -> Read<i64> {
        let read = || {
            let mut parts = Parsed::new();
            parse_and_remainder(&mut parts, text, self.parsed.iter()).ok()?;
            // Setting a part that has a value fails, and leaves it alone.
            if parts.year_mod_100().is_none() {
                let _ = parts.set_year(1970);
            }
            if parts.ordinal().is_none() {
                let _ = (parts.set_month(1), parts.set_day(1));
            }
            let _ = (
                parts.set_ampm(false),
                parts.set_hour12(12),
                parts.set_minute(0),
                parts.set_second(0),
                parts.set_offset(0),
            );
            parts.to_datetime().ok().map(|time| time.timestamp_millis())
        };
        read().ok_or_else(|| format!("{:?} is not a time in that format", text.chars().take(80).collect::<String>()))
    }
}

/// The strftime for printing, and for parsing if that differs.
fn field(letter: char, count: usize) -> Option<(&'static str, Option<&'static str>)> {
    let strftime = match (letter, count) {
        ('y', 2) => "%y",
        ('y', _) => "%Y",
        ('M', 1) => "%-m",
        ('M', 2) => "%m",
        ('M', 3) => "%b",
        ('M', _) => "%B",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', ..4) => "%a",
        ('E', _) => "%A",
        ('a', _) => "%p",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('S', 3) => "%3f",
        ('Z', _) => return Some(("+0000", Some("%#z"))),
        ('X', ..4) => return Some(("Z", Some("%#z"))),
        ('z', ..4) => "UTC",
        _ => return None,
    };
    Some((strftime, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format(pattern: &str) -> DateFormat {
        DateFormat::new(&Properties::default(), "format", pattern).unwrap()
    }

    #[test]
    fn what_is_printed_parses_back() {
        for (pattern, millis, text) in [
            ("EEE, d MMMM yyyy hh:mm a Z", 1_741_551_300_000, "Sun, 9 March 2025 08:15 PM +0000"),
            ("yyyy-MM-dd'T'HH 'o''clock' 100%", 43_200_000, "1970-01-01T12 o'clock 100%"),
            ("yyyyDDD", -86_400_000, "1969365"),
            ("HHmmssSSS", 3_723_004, "010203004"),
            ("yyyy年M月", 2_678_400_000, "1970年2月"),
        ] {
            assert_eq!(format(pattern).print(millis).unwrap(), text);
            assert_eq!(format(pattern).parse(text), Ok(millis), "{pattern}");
        }
    }
}
