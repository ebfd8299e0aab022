//! Python's values: their truth, their order and their text.

use std::{cmp::Ordering, sync::Arc};

use chrono::{NaiveDate, NaiveTime, TimeDelta};
use num_bigint::BigInt;
use num_traits::{ToPrimitive, Zero};

use super::{
    Outcome,
    decimal::Decimal,
    parser::Kind,
    places::Places,
    size::{self, VALUE_BYTES},
    time::{self, Moment},
};

#[derive(Clone, Debug)]
pub enum Value {
    None,
    Bool(bool),
    Int(BigInt),
    Float(f64),
    /// The SDK reads a record's fractions as decimals.
    Decimal(Decimal),
    Str(Arc<str>),
    List(Arc<[Value]>),
    Tuple(Arc<[Value]>),
    Set(Arc<[Value]>),
    Dict(Arc<[(Value, Value)]>),
    Date(NaiveDate),
    Time(NaiveTime),
    DateTime(Moment),
    Delta(TimeDelta),
    /// Seconds east of UTC.
    Zone(i32),
    /// A module, class or function, by its dotted name.
    Builtin(String),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Str(text.into())
    }
}

impl Value {
    pub(super) fn int(number: impl Into<BigInt>) -> Self {
        Self::Int(number.into())
    }

    pub(super) fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// A dict is made of pairs.
    pub(super) fn collect(kind: Kind, items: Vec<Self>) -> Outcome {
        let (mut pairs, mut places) = (Vec::<(Self, Self)>::new(), Places::default());
        for item in items.iter().filter(|_| matches!(kind, Kind::Set | Kind::Dict)) {
            let pair = if kind == Kind::Set { vec![item.clone(), Self::None] } else { item.items()? };
            let [key, value] = <[Self; 2]>::try_from(pair).map_err(|_| "a dict is made of pairs")?;
            match places.find(&key) {
                Some(place) => pairs[place].1 = value,
                None => {
                    places.add(&key, pairs.len());
                    pairs.push((key, value));
                }
            }
        }
        Ok(match kind {
            Kind::List => Self::List(items.into()),
            Kind::Tuple => Self::Tuple(items.into()),
            Kind::Set => Self::Set(pairs.into_iter().map(|(key, _)| key).collect()),
            Kind::Dict => Self::Dict(pairs.into()),
        })
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::None => "None",
            Self::Bool(_) => "a bool",
            Self::Int(_) => "an int",
            Self::Float(_) => "a float",
            Self::Decimal(_) => "a Decimal",
            Self::Str(_) => "a str",
            Self::List(_) => "a list",
            Self::Tuple(_) => "a tuple",
            Self::Set(_) => "a set",
            Self::Dict(_) => "a dict",
            Self::Date(_) => "a date",
            Self::Time(_) => "a time",
            Self::DateTime(_) => "a datetime",
            Self::Delta(_) => "a timedelta",
            Self::Zone(_) => "a timezone",
            Self::Builtin(_) => "a function or a module",
        }
    }

    pub(super) fn is_not(&self, wanted: &str) -> String {
        format!("{} stands where {wanted} is needed", self.kind())
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::None => false,
            Self::Bool(truth) => *truth,
            Self::Int(number) => !number.is_zero(),
            Self::Float(number) => *number != 0.0,
            Self::Decimal(number) => !number.digits.is_zero(),
            Self::Str(text) => !text.is_empty(),
            Self::List(items) | Self::Tuple(items) | Self::Set(items) => !items.is_empty(),
            Self::Dict(pairs) => !pairs.is_empty(),
            Self::Delta(delta) => !delta.is_zero(),
            _ => true,
        }
    }

    pub(super) fn as_str(&self) -> Outcome<&str> {
        if let Self::Str(text) = self { Ok(text) } else { Err(self.is_not("a str")) }
    }

    pub(super) fn as_whole(&self) -> Option<BigInt> {
        match self {
            Self::Bool(truth) => Some(u8::from(*truth).into()),
            Self::Int(number) => Some(number.clone()),
            _ => None,
        }
    }

    pub(super) fn as_int<T: TryFrom<BigInt>>(&self) -> Outcome<T> {
        let whole = self.as_whole().ok_or_else(|| self.is_not("an int"))?;
        whole.try_into().map_err(|_| format!("{} is out of range", self.text()))
    }

    pub(super) fn as_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Decimal(number) => Some(number.clone()),
            _ => self.as_whole().map(Decimal::from),
        }
    }

    pub(super) fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            Self::Decimal(number) => number.to_string().parse().ok(),
            _ => self.as_whole()?.to_f64(),
        }
    }

    /// What a loop over it gives.
    pub(super) fn items(&self) -> Outcome<Vec<Self>> {
        Ok(match self {
            Self::Str(text) => {
                size::check(text.len(), VALUE_BYTES)?;
                text.chars().map(|c| c.to_string().into()).collect()
            }
            Self::List(items) | Self::Tuple(items) | Self::Set(items) => items.to_vec(),
            Self::Dict(pairs) => pairs.iter().map(|(key, _)| key.clone()).collect(),
            _ => return Err(self.is_not("a collection")),
        })
    }

    pub(super) fn get(&self, key: &Self) -> Option<&Self> {
        let Self::Dict(pairs) = self else { return None };
        pairs.iter().rfind(|(known, _)| known.equals(key)).map(|(_, value)| value)
    }

    pub(super) fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Zone(one), Self::Zone(other)) => one == other,
            (Self::Set(one), Self::Set(other)) => {
                let twins = Places::of(other.iter());
                one.len() == other.len() && one.iter().all(|item| twins.find(item).is_some())
            }
            (Self::Dict(one), Self::Dict(pairs)) => {
                let twins = Places::of(pairs.iter().map(|(key, _)| key));
                one.len() == pairs.len()
                    && one.iter().all(|(key, value)| twins.find(key).is_some_and(|at| pairs[at].1.equals(value)))
            }
            _ => self.compare(other) == Some(Some(Ordering::Equal)),
        }
    }

    /// The outer `None` is for types that have no order between them, and the inner for NaN.
    pub(super) fn compare(&self, other: &Self) -> Option<Option<Ordering>> {
        let exact = |value: &Self| {
            if let Self::Float(number) = value { Decimal::of_float(*number) } else { value.as_decimal() }
        };
        Some(Some(match (self, other) {
            (Self::Int(one), Self::Int(other)) => one.cmp(other),
            (Self::Str(one), Self::Str(other)) => one.cmp(other),
            (Self::Date(one), Self::Date(other)) => one.cmp(other),
            (Self::Time(one), Self::Time(other)) => one.cmp(other),
            (Self::Delta(one), Self::Delta(other)) => one.cmp(other),
            (Self::DateTime(one), Self::DateTime(other)) => one.since(other)?.cmp(&TimeDelta::zero()),
            (Self::List(one), Self::List(other)) | (Self::Tuple(one), Self::Tuple(other)) => {
                match one.iter().zip(other.iter()).find(|(one, other)| !one.equals(other)) {
                    Some((one, other)) => return one.compare(other),
                    None => one.len().cmp(&other.len()),
                }
            }
            _ => match exact(self).zip(exact(other)) {
                Some((one, other)) => one.compare(&other),
                None => return Some(self.as_float()?.partial_cmp(&other.as_float()?)),
            },
        }))
    }

    /// Python's `str`.
    pub(super) fn text(&self) -> String {
        let joined = |items: &[Self]| items.iter().map(Self::repr).collect::<Vec<_>>().join(", ");
        match self {
            Self::None => "None".into(),
            Self::Bool(truth) => if *truth { "True" } else { "False" }.into(),
            Self::Int(number) => number.to_string(),
            Self::Float(number) => float_text(*number),
            Self::Decimal(number) => number.to_string(),
            Self::Str(text) => text.to_string(),
            Self::List(items) => format!("[{}]", joined(items)),
            Self::Tuple(items) => format!("({}{})", joined(items), if items.len() == 1 { "," } else { "" }),
            Self::Set(items) if items.is_empty() => "set()".into(),
            Self::Set(items) => format!("{{{}}}", joined(items)),
            Self::Dict(pairs) => {
                let pairs: Vec<_> =
                    pairs.iter().map(|(key, value)| format!("{}: {}", key.repr(), value.repr())).collect();
                format!("{{{}}}", pairs.join(", "))
            }
            Self::Builtin(name) => name.clone(),
            _ => time::text(self, " "),
        }
    }

    pub(super) fn repr(&self) -> String {
        let text = match self {
            Self::Decimal(number) => return format!("Decimal('{number}')"),
            Self::Str(text) => text,
            _ => return self.text(),
        };
        let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
        let escaped = text.chars().map(|c| match c {
            _ if c == quote => format!("\\{c}"),
            '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
            _ if c.is_control() || c == '\u{a0}' => format!("\\x{:02x}", u32::from(c)),
            _ => c.into(),
        });
        format!("{quote}{}{quote}", escaped.collect::<String>())
    }
}

fn float_text(number: f64) -> String {
    // Rust's debug form turns to an exponent at the same magnitudes as Python.
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
