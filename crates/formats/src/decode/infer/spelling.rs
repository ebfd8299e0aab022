//! Numbers and dates as people write them in CSV.
//!
//! Such text has two readings: 1,234 by its decimal mark, and 01/02/2024 by its order. A column's values vote for one.

use std::io::Write;

use bqferry_model::{
    Error, Result, Type,
    text::{self, Parsed},
};

use super::evidence::{DATES, Evidence, NUMBERS};

const TWO_NUMBERS: &str = "a number whose marks can be read in two ways; settle it with --decimal-mark point or comma";
const OTHER_MARK: &str = "written with another decimal mark than the rest of the column; see --decimal-mark";
const TWO_DATES: &str = "a date that can be read in two ways; settle it with --date-order dmy or mdy";
const OTHER_ORDER: &str = "written with day and month in another order than the rest of the column; see --date-order";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Number,
    Date,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// A decimal point, or the day before the month.
    First,
    /// A decimal comma, or the month before the day.
    Second,
}

impl Family {
    pub fn of(ty: &Type) -> Option<Self> {
        match ty {
            Type::Int64 | Type::Float64 | Type::Numeric(_) | Type::BigNumeric(_) => Some(Self::Number),
            Type::Date | Type::DateTime | Type::Timestamp => Some(Self::Date),
            _ => None,
        }
    }

    /// Writes the standard spelling, if the text is well formed under this reading.
    fn respell(self, text: &[u8], reading: Reading, out: &mut Vec<u8>) -> bool {
        out.clear();
        match self {
            Self::Number => respell_number(text, if reading == Reading::First { b'.' } else { b',' }, out),
            Self::Date => respell_date(text, reading == Reading::First, out),
        }
        .is_some()
    }
}

/// What the options and the delimiters say, before any value is seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Locale {
    pub numbers: Option<Reading>,
    pub dates: Option<Reading>,
    /// Files from countries with a decimal comma have semicolons, so there 1.234 may be a whole number.
    pub semicolons: bool,
    /// Between commas, "1,2" is as likely a list as a number.
    pub commas: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Votes {
    /// For each reading, whether some value has only that one.
    only: [bool; 2],
    /// The first value that means two things.
    either: Option<Box<str>>,
}

impl Votes {
    pub fn add(&mut self, other: &Self) {
        self.only = [0, 1].map(|reading| self.only[reading] || other.only[reading]);
        self.either = self.either.take().or_else(|| other.either.clone());
    }

    fn winner(&self) -> Option<Reading> {
        match self.only {
            [true, false] => Some(Reading::First),
            [false, true] => Some(Reading::Second),
            _ => None,
        }
    }
}

/// What the cells of a CSV column showed.
#[derive(Clone, Debug, Default)]
pub struct Cells {
    /// Under each reading.
    evidence: [Evidence; 2],
    /// For each family.
    votes: [Votes; 2],
    /// How many could be more than text and how many could not, with the first of the latter.
    typed: u64,
    words: u64,
    first_word: Option<Box<str>>,
}

impl Cells {
    pub fn add(&mut self, text: &[u8], locale: Locale, scratch: &mut [Vec<u8>; 2]) {
        let plain = text::parse_plain(text);
        let standard = Evidence::of_cell(text);
        let mut evidence = [standard; 2];
        if plain.is_some_and(|plain| plain.scale != 0 && plain.scale != 3) {
            evidence[1] = Evidence::TEXT;
            self.votes[Family::Number as usize].only[0] = true;
        } else if plain.map_or(standard.is_text() || standard.allows(NUMBERS), |plain| plain.scale != 0) {
            for family in [Family::Number, Family::Date] {
                let [first, second] = &mut *scratch;
                let valid =
                    [family.respell(text, Reading::First, first), family.respell(text, Reading::Second, second)];
                let votes = &mut self.votes[family as usize];
                match valid {
                    [false, false] => continue,
                    [true, true] if first != second && is_doubtful(family, text, locale) => {
                        votes.either.get_or_insert_with(|| String::from_utf8_lossy(text).into());
                    }
                    [true, true] => {}
                    [true, false] => votes.only[0] = true,
                    // 192.168.100.200 is no proof of a decimal comma.
                    [false, true] => votes.only[1] |= family == Family::Date || text.contains(&b','),
                }
                evidence = [0, 1].map(|at| if valid[at] { Evidence::of_cell(&scratch[at]) } else { Evidence::TEXT });
                break;
            }
        }
        self.evidence = [0, 1].map(|at| self.evidence[at].and(evidence[at]));
        if evidence.iter().all(|evidence| evidence.is_text()) {
            self.words += 1;
            self.first_word.get_or_insert_with(|| String::from_utf8_lossy(text).chars().take(40).collect());
        } else {
            self.typed += u64::from(!standard.is_empty());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for at in 0..2 {
            self.evidence[at] = self.evidence[at].and(other.evidence[at]);
            self.votes[at].add(&other.votes[at]);
        }
        (self.typed, self.words) = (self.typed + other.typed, self.words + other.words);
        self.first_word = self.first_word.take().or_else(|| other.first_word.clone());
    }

    /// Whether further cells could teach nothing.
    pub fn is_plainly_text(&self) -> bool {
        self.words > self.typed + 8
    }

    /// A value that made text of a column that is mostly something else.
    pub fn odd_one_out(&self) -> Option<&str> {
        self.first_word.as_deref().filter(|_| self.typed > 2 * self.words)
    }

    pub fn is_text(&self) -> bool {
        self.evidence.iter().all(|evidence| evidence.is_text())
    }

    /// Whether some reading gives both the same type, other than STRING.
    pub fn is_like(&self, other: &Self) -> bool {
        (0..2).any(|at| self.evidence[at].is_like(other.evidence[at]))
    }

    pub fn under(&self, reading: Option<Reading>) -> Evidence {
        self.evidence[reading.unwrap_or(Reading::First) as usize]
    }

    pub fn votes(&self, family: Family) -> &Votes {
        &self.votes[family as usize]
    }

    /// The family of a new column, if every value belongs to it.
    pub fn family(&self, locale: Locale) -> Option<Family> {
        let [first, second] = self.evidence;
        if first.allows(NUMBERS) || second.allows(NUMBERS) && (!locale.commas || locale.numbers.is_some()) {
            return Some(Family::Number);
        }
        (first.allows(DATES) || second.allows(DATES)).then_some(Family::Date)
    }

    pub fn has_decimal_commas(&self) -> bool {
        self.evidence[1].allows(NUMBERS) && self.votes(Family::Number).only[1]
    }
}

fn is_doubtful(family: Family, text: &[u8], locale: Locale) -> bool {
    family == Family::Date || locale.semicolons || text.contains(&b',')
}

/// How one column's numbers or dates are read.
#[derive(Clone, Copy, Debug)]
pub struct Spelling {
    family: Family,
    /// None while no value has needed one.
    pub reading: Option<Reading>,
    locale: Locale,
}

impl Spelling {
    /// An option decides, else the column's own values, else those of the other columns.
    pub fn choose(column: &str, family: Family, own: &Votes, all: &Votes, locale: Locale) -> Result<Self> {
        let option = if family == Family::Number { locale.numbers } else { locale.dates };
        let reading = option.or(if own.only == [false; 2] { all } else { own }.winner());
        let (None, Some(value)) = (reading, &own.either) else { return Ok(Self { family, reading, locale }) };
        let (doubt, options) = match family {
            Family::Number => ("may hold a decimal mark or a thousands mark", "--decimal-mark point or comma"),
            Family::Date => ("may start with the day or with the month", "--date-order dmy or mdy"),
        };
        Err(Error::invalid(format!("column `{column}`: {value:?} {doubt}, and no other value settles it"))
            .remedy(format!("say which with {options}, or declare the column as STRING with --schema")))
    }

    /// Whether 1.234 is sure to mean what it means to a program.
    pub fn trusts_points(&self) -> bool {
        self.family == Family::Date || self.reading.map_or(!self.locale.semicolons, |reading| reading == Reading::First)
    }

    /// The standard spelling of a value. Text that has no reading is left for the type's parser to judge.
    pub fn standard<'a>(&self, text: &'a [u8], [chosen, other]: &'a mut [Vec<u8>; 2]) -> Parsed<&'a [u8]> {
        let is_number = self.family == Family::Number;
        let reading = self.reading.unwrap_or(Reading::First);
        let valid = self.family.respell(text, reading, chosen);
        if valid && self.reading.is_some() {
            return Ok(chosen);
        }
        let opposite = if reading == Reading::First { Reading::Second } else { Reading::First };
        match (valid, self.family.respell(text, opposite, other)) {
            (true, true) if chosen != other && is_doubtful(self.family, text, self.locale) => {
                Err(if is_number { TWO_NUMBERS } else { TWO_DATES })
            }
            (true, _) => Ok(chosen),
            (false, true) if is_number => Err(OTHER_MARK),
            (false, true) if self.reading.is_some() => Err(OTHER_ORDER),
            (false, true) => Ok(other),
            (false, false) => Ok(text),
        }
    }
}

fn split_while(text: &[u8], test: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| test(byte)).count())
}

fn respell_number(text: &[u8], mark: u8, out: &mut Vec<u8>) -> Option<()> {
    // Accountants' negatives need their decimals, since (1) and 5- are often something else.
    let booked = match text {
        [b'(', inner @ .., b')'] | [inner @ .., b'-'] => Some(inner).filter(|inner| inner.contains(&mark)),
        _ => None,
    };
    let unsigned = match text.strip_prefix("\u{2212}".as_bytes()).or(text.strip_prefix(b"-")).or(booked) {
        Some(rest) => {
            out.push(b'-');
            rest
        }
        None => text.strip_prefix(b"+").inspect(|_| out.push(b'+')).unwrap_or(text),
    };
    let (lead, mut rest) = split_while(unsigned, u8::is_ascii_digit);
    out.extend_from_slice(lead);
    if matches!(lead, [b'1'..=b'9', ..]) && lead.len() <= 3 {
        let separators = [if mark == b'.' { "," } else { "." }, "\u{a0}", "\u{202f}", "'", "\u{2019}"];
        while let Some(after) = separators.iter().find_map(|separator| rest.strip_prefix(separator.as_bytes())) {
            let group;
            (group, rest) = split_while(after, u8::is_ascii_digit);
            out.extend_from_slice((group.len() == 3).then_some(group)?);
        }
    }
    if let Some(after) = rest.strip_prefix(&[mark]) {
        let fraction;
        (fraction, rest) = split_while(after, u8::is_ascii_digit);
        out.push(b'.');
        out.extend_from_slice((!fraction.is_empty()).then_some(fraction)?);
    }
    let has_digits = out.last()?.is_ascii_digit();
    out.extend_from_slice(rest);
    let exponent = |digits: &[u8]| str::from_utf8(digits).is_ok_and(|digits| digits.parse::<i32>().is_ok());
    (has_digits && (rest.is_empty() || matches!(rest, [b'e' | b'E', digits @ ..] if exponent(digits)))).then_some(())
}

fn respell_date(text: &[u8], day_first: bool, out: &mut Vec<u8>) -> Option<()> {
    let separator = |byte: &u8| b"/.-, ".contains(byte);
    let (a, rest) = split_while(text, u8::is_ascii_alphanumeric);
    let (first_gap, rest) = split_while(rest, separator);
    let (b, rest) = split_while(rest, u8::is_ascii_alphanumeric);
    let (second_gap, rest) = split_while(rest, separator);
    let (c, time) = split_while(rest, u8::is_ascii_digit);
    let (year, month, day) = match (month_named(a), month_named(b)) {
        (Some(month), _) => (c, month, b),
        (_, Some(month)) => (c, month, a),
        _ if first_gap != second_gap || !matches!(first_gap, b"/" | b"." | b"-") => return None,
        // 2024.1.5 is how releases are numbered.
        _ if a.len() == 4 && first_gap == b"." && b.len() + c.len() < 4 => return None,
        _ if a.len() == 4 => (a, small_number(b)?, c),
        _ if day_first => (c, small_number(b)?, a),
        _ => (c, small_number(a)?, b),
    };
    let year = str::from_utf8(year).ok().filter(|year| year.len() == 4)?.parse().ok()?;
    text::print_date(text::Civil { year, month, day: small_number(day)? }.to_days().ok()?, out);
    if time.is_empty() { Some(()) } else { respell_time(time, out) }
}

fn respell_time(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let text = [&b", "[..], b" ", b"T"].iter().find_map(|gap| text.strip_prefix(*gap))?;
    let (hour, rest) = split_while(text, u8::is_ascii_digit);
    let (hour, rest) = match (small_number(hour)?, rest) {
        (hour @ 1..=12, [rest @ .., b'A' | b'a', b'M' | b'm']) => (hour % 12, rest.trim_ascii_end()),
        (hour @ 1..=12, [rest @ .., b'P' | b'p', b'M' | b'm']) => (hour % 12 + 12, rest.trim_ascii_end()),
        other => other,
    };
    write!(out, "T{hour:02}").ok()?;
    out.extend_from_slice(rest);
    rest.starts_with(b":").then_some(())
}

fn small_number(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok().filter(|digits| digits.len() <= 2)?.parse().ok()
}

fn month_named(word: &[u8]) -> Option<u32> {
    const MONTHS: &str = "january february march april may june july august september october november december";
    let starts = |month: &str| month.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    if word.len() < 3 || !word[0].is_ascii_alphabetic() {
        return None;
    }
    MONTHS.split(' ').position(starts).map(|index| index as u32 + 1)
}
