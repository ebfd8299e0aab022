//! Arithmetic that fails on overflow and on division by zero.

use arrow::datatypes::i256;
use num_bigint::{BigInt, Sign};

use super::Overload;
use crate::sql::compare::key;
use crate::{Error, Result, Type, Value};

const MAX_GENERATED: i128 = 1_048_575;

pub fn overloads(name: &str) -> Vec<Overload> {
    let mut found = overloads! { name;
        "+" (Int64 a, Int64 b) -> Int64 = fits(a.checked_add(*b))?;
        "-" (Int64 a, Int64 b) -> Int64 = fits(a.checked_sub(*b))?;
        "*" (Int64 a, Int64 b) -> Int64 = fits(a.checked_mul(*b))?;
        "/" (Int64 a, Int64 b) -> Float64 = *a as f64 / nonzero(*b)? as f64;
        "-" (Int64 a) -> Int64 = fits(a.checked_neg())?;
        "&" (Int64 a, Int64 b) -> Int64 = a & b;
        "|" (Int64 a, Int64 b) -> Int64 = a | b;
        "ABS" (Int64 a) -> Int64 = fits(a.checked_abs())?;
        "DIV" (Int64 a, Int64 b) -> Int64 = fits(a.checked_div(nonzero(*b)?))?;
        "MOD" (Int64 a, Int64 b) -> Int64 = a.wrapping_rem(nonzero(*b)?);
        "ROUND" | "FLOOR" | "CEIL" (Int64 a) -> Float64 = *a as f64;

        "+" (Numeric a, Numeric b) -> Numeric = fits(a.checked_add(*b))?;
        "-" (Numeric a, Numeric b) -> Numeric = fits(a.checked_sub(*b))?;
        "*" (Numeric a, Numeric b) -> Numeric = numeric(quotient(BigInt::from(*a) * b, unit(9))?)?;
        "/" (Numeric a, Numeric b) -> Numeric = numeric(quotient(a * unit(9), (*b).into())?)?;
        "-" (Numeric a) -> Numeric = -a;
        "ABS" (Numeric a) -> Numeric = a.abs();
        "ROUND" (Numeric a) -> Numeric = numeric(quotient((*a).into(), unit(9))? * unit(9))?;
        "ROUND" (Numeric a, Int64 n) -> Numeric = numeric(round((*a).into(), 9, *n)?)?;
        "FLOOR" (Numeric a) -> Numeric = a - a.rem_euclid(1_000_000_000);
        "CEIL" (Numeric a) -> Numeric = a + (-a).rem_euclid(1_000_000_000);

        "+" (BigNumeric a, BigNumeric b) -> BigNumeric = fits(a.checked_add(*b))?;
        "-" (BigNumeric a, BigNumeric b) -> BigNumeric = fits(a.checked_sub(*b))?;
        "*" (BigNumeric a, BigNumeric b) -> BigNumeric = big_numeric(quotient(wide(a) * wide(b), unit(38))?)?;
        "/" (BigNumeric a, BigNumeric b) -> BigNumeric = big_numeric(quotient(wide(a) * unit(38), wide(b))?)?;
        "-" (BigNumeric a) -> BigNumeric = fits(a.checked_neg())?;
        "ABS" (BigNumeric a) -> BigNumeric = fits(a.checked_abs())?;
        "ROUND" (BigNumeric a) -> BigNumeric = big_numeric(round(wide(a), 38, 0)?)?;
        "ROUND" (BigNumeric a, Int64 n) -> BigNumeric = big_numeric(round(wide(a), 38, *n)?)?;
        "FLOOR" (BigNumeric a) -> BigNumeric = big_numeric(floor(wide(a)))?;
        "CEIL" (BigNumeric a) -> BigNumeric = big_numeric(-floor(-wide(a)))?;

        "+" (Float64 a, Float64 b) -> Float64 = finite(a + b, [a, b])?;
        "-" (Float64 a, Float64 b) -> Float64 = finite(a - b, [a, b])?;
        "*" (Float64 a, Float64 b) -> Float64 = finite(a * b, [a, b])?;
        "/" (Float64 a, Float64 b) -> Float64 = finite(a / nonzero(*b)?, [a, b])?;
        "-" (Float64 a) -> Float64 = -a;
        "ABS" (Float64 a) -> Float64 = a.abs();
        "ROUND" (Float64 a) -> Float64 = a.round();
        "ROUND" (Float64 a, Int64 n) -> Float64 = round_float(*a, *n);
        "FLOOR" (Float64 a) -> Float64 = a.floor();
        "CEIL" (Float64 a) -> Float64 = a.ceil();
        "IEEE_DIVIDE" (Float64 a, Float64 b) -> Float64 = a / b;
        "IS_NAN" (Float64 a) -> Bool = a.is_nan();
        "IS_INF" (Float64 a) -> Bool = a.is_infinite();
    };
    if name == "GENERATE_ARRAY" {
        let result = Type::Array(Box::new(Type::Int64));
        found.extend([2, 3].map(|count| Overload {
            parameters: vec![Type::Int64; count],
            result: result.clone(),
            body: generate,
        }));
    }
    found
}

pub fn fits<T>(result: Option<T>) -> Result<T> {
    result.ok_or_else(|| Error::invalid_query("Arithmetic overflow"))
}

fn nonzero<T: Default + PartialEq>(divisor: T) -> Result<T> {
    if divisor == T::default() { Err(Error::invalid_query("division by zero")) } else { Ok(divisor) }
}

fn finite(result: f64, operands: [&f64; 2]) -> Result<f64> {
    fits((result.is_finite() || !operands.iter().all(|x| x.is_finite())).then_some(result))
}

fn round_float(x: f64, digits: i64) -> f64 {
    let factor = 10f64.powi(digits.clamp(-308, 308) as i32);
    Some((x * factor).round() / factor).filter(|rounded| rounded.is_finite()).unwrap_or(x)
}

fn unit(scale: u32) -> BigInt {
    BigInt::from(10).pow(scale)
}

fn wide(n: &i256) -> BigInt {
    BigInt::from_signed_bytes_le(&n.to_le_bytes())
}

fn numeric(n: BigInt) -> Result<i128> {
    fits(n.try_into().ok())
}

fn big_numeric(n: BigInt) -> Result<i256> {
    fits(i256::from_string(&n.to_string()))
}

/// Rounds half away from zero.
fn quotient(dividend: BigInt, divisor: BigInt) -> Result<BigInt> {
    let doubled: BigInt = dividend * 2 / nonzero(divisor)?;
    let away = if doubled.sign() == Sign::Minus { -1 } else { 1 };
    Ok((doubled + away) / 2)
}

fn round(scaled: BigInt, scale: i64, digits: i64) -> Result<BigInt> {
    let step = unit(scale.saturating_sub(digits).clamp(0, 80) as u32);
    Ok(quotient(scaled, step.clone())? * step)
}

fn floor(scaled: BigInt) -> BigInt {
    &scaled - (&scaled % unit(38) + unit(38)) % unit(38)
}

fn generate(args: &[Value]) -> Result<Value> {
    let (first, last, step) = match *args {
        [Value::Int64(first), Value::Int64(last)] => (first.into(), i128::from(last), 1),
        [Value::Int64(first), Value::Int64(last), Value::Int64(step)] => (first.into(), last.into(), i128::from(step)),
        _ => return Ok(Value::Null),
    };
    let first: i128 = first;
    if step == 0 {
        return Err(Error::invalid_query("Sequence step cannot be 0."));
    }
    let count = ((last - first) * step.signum()).div_euclid(step.abs()) + 1;
    if count > MAX_GENERATED {
        return Err(Error::invalid_query(format!(
            "GENERATE_ARRAY({first}, {last}, {step}) produced too many elements"
        )));
    }
    Ok(Value::Array((0..count).map(|at| Value::Int64((first + at * step) as i64)).collect()))
}

/// The least or greatest of `values`, or NaN if there is one.
pub fn extreme(values: &[Value], greatest: bool) -> Value {
    let nan = values.iter().find(|value| matches!(value, Value::Float64(x) if x.is_nan()));
    let best = || if greatest { values.iter().max_by_key(|v| key(v)) } else { values.iter().min_by_key(|v| key(v)) };
    nan.or_else(best).cloned().unwrap_or(Value::Null)
}

/// The exact sum of integers or of scaled decimals.
fn total(values: &[Value]) -> BigInt {
    values.iter().fold(BigInt::ZERO, |total, value| match value {
        Value::Int64(n) => total + n,
        Value::Numeric(n) => total + n,
        Value::BigNumeric(n) => total + wide(n),
        _ => total,
    })
}

fn float_total(values: &[Value]) -> f64 {
    values.iter().map(|value| if let Value::Float64(x) = value { *x } else { 0.0 }).sum()
}

/// `values` are numbers of one type, and there is at least one.
pub fn sum(values: &[Value]) -> Result<Value> {
    match values[0] {
        Value::Int64(_) => fits(total(values).try_into().ok()).map(Value::Int64),
        Value::Numeric(_) => Value::Numeric(numeric(total(values))?).checked(),
        Value::BigNumeric(_) => big_numeric(total(values)).map(Value::BigNumeric),
        _ => Ok(Value::Float64(float_total(values))),
    }
}

pub fn average(values: &[Value]) -> Result<Value> {
    let mean = || quotient(total(values), values.len().into());
    Ok(match values[0] {
        Value::Int64(_) => Value::Float64(numeric(total(values))? as f64 / values.len() as f64),
        Value::Numeric(_) => Value::Numeric(numeric(mean()?)?),
        Value::BigNumeric(_) => Value::BigNumeric(big_numeric(mean()?)?),
        _ => Value::Float64(float_total(values) / values.len() as f64),
    })
}
