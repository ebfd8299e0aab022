//! Arithmetic, comparison, indexing and slicing.

use std::cmp::Ordering;

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{Signed, ToPrimitive, Zero};

use super::{
    LONGEST, Outcome, Value,
    Value::{Bool, Decimal, Delta, Dict, Float, Int, List, Set, Str, Tuple},
    decimal::Decimal as Exact,
    format,
    parser::Kind,
    places::Places,
    size::{self, MOST_BITS, TOO_LARGE},
    time,
};

const BY_ZERO: &str = "division by zero";

pub fn unary(operator: &str, value: Value) -> Outcome {
    match (operator, &value, value.as_whole()) {
        ("not", ..) => Ok(Bool(!value.is_true())),
        ("~", _, Some(number)) => Ok(Int(!number)),
        ("-", Decimal(number), _) => Ok(Decimal(Exact::rounded(-&number.digits, number.exponent))),
        ("-" | "+", Bool(_) | Int(_) | Float(_) | Decimal(_) | Delta(_), _) => {
            binary("*", value, Value::int(if operator == "-" { -1 } else { 1 }))
        }
        _ => Err(format!("`{operator}` does not take {}", value.kind())),
    }
}

pub fn binary(operator: &str, left: Value, right: Value) -> Outcome {
    let refusal = || format!("`{operator}` does not take {} and {}", left.kind(), right.kind());
    let is_number = |value: &Value| matches!(value, Bool(_) | Int(_) | Float(_) | Decimal(_));
    if is_number(&left) && is_number(&right) {
        if ["/", "//", "%"].contains(&operator) && !right.is_true() {
            return Err(BY_ZERO.into());
        }
        let result = match (left.as_whole().zip(right.as_whole()), left.as_decimal().zip(right.as_decimal())) {
            (Some((left, right)), _) if operator != "/" && !(operator == "**" && right.is_negative()) => {
                Some(of_ints(operator, left, right)?)
            }
            (None, Some((left, right))) => of_decimals(operator, &left, &right)?.map(Decimal),
            _ => left
                .as_float()
                .zip(right.as_float())
                .and_then(|(left, right)| of_floats(operator, left, right))
                .map(Float),
        };
        return result.ok_or_else(refusal);
    }
    let joined = |kind, parts: [&Value; 2]| match [parts[0].items()?, parts[1].items()?].concat() {
        items if items.len() > LONGEST => Err(TOO_LARGE.into()),
        items => Value::collect(kind, items),
    };
    match (operator, &left, &right) {
        ("+", Str(left), Str(right)) => Ok(format!("{left}{right}").into()),
        ("+", List(_), List(_)) => joined(Kind::List, [&left, &right]),
        ("+", Tuple(_), Tuple(_)) => joined(Kind::Tuple, [&left, &right]),
        ("*", Int(_), Str(_) | List(_) | Tuple(_)) => binary("*", right, left),
        ("*", Str(_) | List(_) | Tuple(_), Int(_)) => {
            let (items, times) = (left.items()?, right.as_int::<isize>()?.max(0) as usize);
            let length = items.len().checked_mul(times).filter(|&length| length <= LONGEST).ok_or(TOO_LARGE)?;
            // Unlike the other kinds, an int is copied whole.
            size::check(times, items.iter().filter_map(Value::as_whole).map(|int| int.bits() as usize / 8).sum())?;
            Ok(like(&left, items.into_iter().cycle().take(length).collect()))
        }
        ("%", Str(template), _) => format::interpolate(template, &right).map(Value::from),
        ("|", Set(_), Set(_)) => joined(Kind::Set, [&left, &right]),
        ("&" | "-", Set(one), Set(other)) => {
            let other = Places::of(other.iter());
            Ok(Set(one.iter().filter(|item| other.find(item).is_some() == (operator == "&")).cloned().collect()))
        }
        ("^", Set(_), Set(_)) => {
            joined(Kind::Set, [&binary("-", left.clone(), right.clone())?, &binary("-", right.clone(), left.clone())?])
        }
        ("|", Dict(one), Dict(other)) => {
            let pairs = one.iter().chain(other.iter()).map(|pair| Tuple(<[Value; 2]>::from(pair.clone()).into()));
            Value::collect(Kind::Dict, pairs.collect())
        }
        _ => time::arithmetic(operator, &left, &right).ok_or_else(refusal),
    }
}

fn of_ints(operator: &str, left: BigInt, right: BigInt) -> Outcome {
    let count =
        |bits_each: u64| right.to_u32().filter(|&count| u64::from(count) * bits_each <= MOST_BITS).ok_or(TOO_LARGE);
    Ok(Int(match operator {
        "+" => left + right,
        "-" => left - right,
        "*" | "<<" if left.bits() + right.bits() > MOST_BITS => return Err(TOO_LARGE.into()),
        "*" => left * right,
        "//" => left.div_floor(&right),
        "%" => left.mod_floor(&right),
        "&" => left & right,
        "|" => left | right,
        "^" => left ^ right,
        "<<" => left << count(1)?,
        ">>" => left >> count(1)?,
        _ => left.pow(count(left.bits())?),
    }))
}

fn of_decimals(operator: &str, left: &Exact, right: &Exact) -> Outcome<Option<Exact>> {
    let (one, other, exponent) = left.aligned(right);
    let result = match operator {
        "+" => Exact::rounded(one + other, exponent),
        "-" => Exact::rounded(one - other, exponent),
        "*" => Exact::rounded(&left.digits * &right.digits, left.exponent + right.exponent),
        "/" => left.divided_by(right),
        "//" => (one / other).into(),
        "%" => Exact::rounded(one % other, exponent),
        "**" if right.exponent == 0
            && let Some(power) = right.digits.to_u8() =>
        {
            if left.digits.bits() * u64::from(power) > MOST_BITS {
                return Err(TOO_LARGE.into());
            }
            Exact::rounded(left.digits.pow(power.into()), left.exponent * i32::from(power))
        }
        _ => return Ok(None),
    };
    let zero_is_negative = match operator {
        "+" => left.is_negative && right.is_negative,
        "-" => left.is_negative && !right.is_negative,
        "%" => left.is_negative,
        "**" => left.is_negative && right.digits.is_odd(),
        _ => left.is_negative != right.is_negative,
    };
    Ok(Some(result.or_signed(zero_is_negative).bounded().ok_or(TOO_LARGE)?))
}

fn of_floats(operator: &str, left: f64, right: f64) -> Option<f64> {
    let rest = left % right;
    let modulo = if rest == 0.0 {
        rest.copysign(right)
    } else if (rest < 0.0) != (right < 0.0) {
        rest + right
    } else {
        rest
    };
    match operator {
        "+" => Some(left + right),
        "-" => Some(left - right),
        "*" => Some(left * right),
        "/" => Some(left / right),
        "//" => Some(((left - modulo) / right).round()),
        "%" => Some(modulo),
        "**" => Some(left.powf(right)).filter(|power| power.is_finite()),
        _ => None,
    }
}

pub fn compare(operator: &str, left: &Value, right: &Value) -> Outcome<bool> {
    Ok(match (operator, right) {
        ("==", _) => left.equals(right),
        ("!=", _) => !left.equals(right),
        ("is", _) => left.kind() == right.kind() && left.equals(right),
        ("is not", _) => !compare("is", left, right)?,
        ("in", Str(text)) => text.contains(left.as_str()?),
        ("in", _) => right.items()?.iter().any(|item| item.equals(left)),
        ("not in", _) => !compare("in", left, right)?,
        _ => match left
            .compare(right)
            .ok_or_else(|| format!("`{operator}` does not take {} and {}", left.kind(), right.kind()))?
        {
            Some(Ordering::Less) => operator.starts_with('<'),
            Some(Ordering::Equal) => operator.ends_with('='),
            Some(Ordering::Greater) => operator.starts_with('>'),
            None => false,
        },
    })
}

pub fn index(value: &Value, key: &Value) -> Outcome {
    if let Dict(_) = value {
        return value.get(key).cloned().ok_or_else(|| format!("there is no key {}", key.repr()));
    }
    let (length, at) = (length(value)?, key.as_int::<isize>()?);
    let place = if at < 0 { length.checked_add_signed(at) } else { Some(at as usize) };
    let item = place.and_then(|place| match value {
        List(items) | Tuple(items) => items.get(place).cloned(),
        _ => value.as_str().ok()?.chars().nth(place).map(|c| c.to_string().into()),
    });
    item.ok_or_else(|| format!("index {at} is out of range"))
}

pub fn slice(value: &Value, bounds: [Value; 3]) -> Outcome {
    let given = |bound: &Value| if let Value::None = bound { Ok(None) } else { bound.as_int::<isize>().map(Some) };
    let (length, step) = (length(value)? as isize, given(&bounds[2])?.unwrap_or(1));
    if step.is_zero() {
        return Err("a slice's step is zero".into());
    }
    let ends = if step > 0 { [0, length] } else { [length - 1, -1] };
    let within = |at: isize| if at < 0 { at + length } else { at }.clamp(ends[0].min(ends[1]), ends[0].max(ends[1]));
    let (start, stop) = (given(&bounds[0])?.map_or(ends[0], within), given(&bounds[1])?.map_or(ends[1], within));
    let (skipped, span) = if step > 0 { (start, stop - start) } else { (length - 1 - start, start - stop) };
    let stride = Stride { skipped: skipped as usize, span: span.max(0) as usize, step };
    Ok(match value {
        Str(text) => String::from_iter(stride.over(text.chars())).into(),
        _ => like(value, stride.over(value.items()?.into_iter()).collect()),
    })
}

/// The places of a slice, counted from the end at which it starts.
struct Stride {
    skipped: usize,
    span: usize,
    step: isize,
}

impl Stride {
    fn over<T>(self, mut items: impl DoubleEndedIterator<Item = T>) -> impl Iterator<Item = T> {
        let in_order = std::iter::from_fn(move || if self.step > 0 { items.next() } else { items.next_back() });
        in_order.skip(self.skipped).take(self.span).step_by(self.step.unsigned_abs())
    }
}

fn length(sequence: &Value) -> Outcome<usize> {
    match sequence {
        Str(text) => Ok(text.chars().count()),
        List(items) | Tuple(items) => Ok(items.len()),
        _ => Err(sequence.is_not("a str, a list or a tuple")),
    }
}

/// A sequence of the same kind as `model`.
fn like(model: &Value, items: Vec<Value>) -> Value {
    match model {
        Str(_) => items.iter().map(Value::text).collect::<String>().into(),
        Tuple(_) => Tuple(items.into()),
        _ => List(items.into()),
    }
}
