//! Python's `Decimal`, with its default precision.

use std::{cmp::Ordering, fmt};

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{Float, Signed, Zero};

const PRECISION: i32 = 28;
/// Keeps a hostile exponent from filling the memory.
const LARGEST_EXPONENT: i32 = 5000;

#[derive(Clone, Debug)]
pub struct Decimal {
    pub digits: BigInt,
    pub exponent: i32,
    /// A zero has a sign too.
    pub is_negative: bool,
}

impl From<BigInt> for Decimal {
    fn from(digits: BigInt) -> Self {
        Self::new(digits, 0)
    }
}

fn ten_to(power: i32) -> BigInt {
    BigInt::from(10).pow(power.unsigned_abs())
}

impl Decimal {
    fn new(digits: BigInt, exponent: i32) -> Self {
        Self { is_negative: digits.is_negative(), digits, exponent }
    }

    /// Gives a zero this sign.
    pub fn or_signed(self, is_negative: bool) -> Self {
        Self { is_negative: if self.digits.is_zero() { is_negative } else { self.is_negative }, ..self }
    }

    /// Takes a number of JSON.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let exponent = exponent.parse::<i32>().ok()?.checked_sub(fraction.len().try_into().ok()?)?;
        Self::new(format!("{whole}{fraction}").parse().ok()?, exponent).or_signed(text.starts_with('-')).bounded()
    }

    /// The double's exact value.
    pub fn of_float(number: f64) -> Option<Self> {
        let (mantissa, power, sign) = number.is_finite().then(|| number.integer_decode())?;
        let factor = BigInt::from(if power < 0 { 5 } else { 2 }).pow(power.unsigned_abs().into());
        Some(Self::new(factor * mantissa * sign, power.min(0).into()).or_signed(sign < 0))
    }

    pub fn bounded(self) -> Option<Self> {
        (self.exponent.unsigned_abs() <= LARGEST_EXPONENT.unsigned_abs()).then_some(self)
    }

    pub fn length(&self) -> i32 {
        self.digits.magnitude().to_string().len() as i32
    }

    /// Both numbers' digits at the finer exponent, and that exponent.
    pub fn aligned(&self, other: &Self) -> (BigInt, BigInt, i32) {
        let exponent = self.exponent.min(other.exponent);
        (self.at_exponent(exponent).digits, other.at_exponent(exponent).digits, exponent)
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let (one, other, _) = self.aligned(other);
        one.cmp(&other)
    }

    /// Rounds half to even.
    pub fn at_exponent(&self, exponent: i32) -> Self {
        let unit = ten_to(exponent - self.exponent);
        if exponent <= self.exponent {
            return Self::new(&self.digits * unit, exponent).or_signed(self.is_negative);
        }
        let (floor, rest) = self.digits.div_mod_floor(&unit);
        let goes_up = (rest * 2_u8, floor.is_odd()) > (unit, false);
        Self::new(floor + u8::from(goes_up), exponent).or_signed(self.is_negative)
    }

    pub fn to_precision(&self, precision: i32) -> Self {
        match self.length() - precision {
            // Rounding up may add a digit.
            excess @ 1.. => self.at_exponent(self.exponent + excess).to_precision(precision),
            _ => self.clone(),
        }
    }

    pub fn rounded(digits: BigInt, exponent: i32) -> Self {
        Self::new(digits, exponent).to_precision(PRECISION)
    }

    pub fn truncated(&self) -> BigInt {
        if self.exponent < 0 { &self.digits / ten_to(self.exponent) } else { self.at_exponent(0).digits }
    }

    /// The divisor is not zero. An exact quotient has as few zeros at its end as the operands' exponents suggest.
    pub fn divided_by(&self, other: &Self) -> Self {
        let (ideal, shift) = (self.exponent - other.exponent, (other.length() - self.length() + PRECISION + 1).max(0));
        let (mut digits, rest) = (&self.digits * ten_to(shift)).div_rem(&other.digits);
        let mut exponent = ideal - shift;
        if !rest.is_zero() {
            let beyond = digits.signum();
            return Self::rounded(digits * 10_u8 + beyond, exponent - 1);
        }
        while exponent < ideal && (&digits % 10_u8).is_zero() {
            (digits, exponent) = (digits / 10_u8, exponent + 1);
        }
        Self::rounded(digits, exponent)
    }

    /// Without an exponent.
    pub fn plain(&self) -> String {
        let (sign, places) = (if self.is_negative { "-" } else { "" }, self.exponent.min(0).unsigned_abs() as usize);
        let digits = self.at_exponent(self.exponent.min(0)).digits.magnitude().to_string();
        let digits = "0".repeat((places + 1).saturating_sub(digits.len())) + &digits;
        let (whole, fraction) = digits.split_at(digits.len() - places);
        format!("{sign}{whole}{}{fraction}", if places > 0 { "." } else { "" })
    }

    /// The digits with one before the point, and the exponent that goes with them.
    pub fn scientific(&self) -> (String, i32) {
        let places = self.length() - 1;
        (Self { exponent: -places, ..self.clone() }.plain(), self.exponent + places)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scientific() {
            (digits, exponent) if self.exponent > 0 || exponent < -6 => write!(f, "{digits}E{exponent:+}"),
            _ => f.write_str(&self.plain()),
        }
    }
}
