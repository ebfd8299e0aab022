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
}

impl From<BigInt> for Decimal {
    fn from(digits: BigInt) -> Self {
        Self { digits, exponent: 0 }
    }
}

fn ten_to(power: i32) -> BigInt {
    BigInt::from(10).pow(power.unsigned_abs())
}

impl Decimal {
    /// Takes a number of JSON.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let exponent = exponent.parse::<i32>().ok()?.checked_sub(fraction.len().try_into().ok()?)?;
        Self { digits: format!("{whole}{fraction}").parse().ok()?, exponent }.bounded()
    }

    /// The double's exact value.
    pub fn of_float(number: f64) -> Option<Self> {
        let (mantissa, power, sign) = number.is_finite().then(|| number.integer_decode())?;
        let factor = BigInt::from(if power < 0 { 5 } else { 2 }).pow(power.unsigned_abs().into());
        Some(Self { digits: factor * mantissa * sign, exponent: power.min(0).into() })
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
            return Self { digits: &self.digits * unit, exponent };
        }
        let (floor, rest) = self.digits.div_mod_floor(&unit);
        let goes_up = (rest * 2_u8, floor.is_odd()) > (unit, false);
        Self { digits: floor + u8::from(goes_up), exponent }
    }

    pub fn to_precision(&self, precision: i32) -> Self {
        match self.length() - precision {
            // Rounding up may add a digit.
            excess @ 1.. => self.at_exponent(self.exponent + excess).to_precision(precision),
            _ => self.clone(),
        }
    }

    pub fn rounded(digits: BigInt, exponent: i32) -> Self {
        Self { digits, exponent }.to_precision(PRECISION)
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
        let (sign, places) =
            (if self.digits.is_negative() { "-" } else { "" }, self.exponent.min(0).unsigned_abs() as usize);
        let digits = self.at_exponent(self.exponent.min(0)).digits.magnitude().to_string();
        let digits = "0".repeat((places + 1).saturating_sub(digits.len())) + &digits;
        let (whole, fraction) = digits.split_at(digits.len() - places);
        format!("{sign}{whole}{}{fraction}", if places > 0 { "." } else { "" })
    }

    /// The digits with one before the point, and the exponent that goes with them.
    pub fn scientific(&self) -> (String, i32) {
        let places = self.length() - 1;
        (Self { digits: self.digits.clone(), exponent: -places }.plain(), self.exponent + places)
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
