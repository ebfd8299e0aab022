//! Equality and order: which types have them, and the keys that stand in where Arrow's differ from BigQuery's.

use datafusion::logical_expr::{Expr, Operator, binary_expr};

use super::typed::{Typed, balanced, unify};
use crate::{Error, Result, Type, Value};

/// Whether Arrow compares values of this type as BigQuery does.
pub fn is_native(ty: &Type) -> bool {
    is_orderable(ty) && !matches!(ty, Type::Float64 | Type::Interval | Type::Range(_))
}

pub fn is_orderable(ty: &Type) -> bool {
    !matches!(ty, Type::Json | Type::Geography | Type::Array(_) | Type::Struct(_))
}

pub fn is_groupable(ty: &Type) -> bool {
    !matches!(ty.element(), Type::Json | Type::Geography) && ty.fields().iter().all(|field| is_groupable(&field.ty))
}

pub fn require_equality(ty: &Type) -> Result<()> {
    match ty {
        Type::Struct(fields) => fields.iter().try_for_each(|field| require_equality(&field.ty)),
        _ if is_orderable(ty) => Ok(()),
        _ => Err(Error::invalid_query(format!("Equality is not defined for arguments of type {ty}"))),
    }
}

/// Bytes that sort and group as the value does: NULL first, then NaN, and both zeros alike.
pub fn key(value: &Value) -> Vec<u8> {
    let signed = |big_endian: &[u8]| [&[1, big_endian[0] ^ 0x80], &big_endian[1..]].concat();
    let terminated = |bytes: &[u8]| {
        [&[1], &bytes.split(|&byte| byte == 0).collect::<Vec<_>>().join(&[0, 1][..])[..], &[0, 0]].concat()
    };
    match value {
        Value::Null => vec![0],
        Value::Bool(b) => vec![1, u8::from(*b)],
        Value::Int64(n) | Value::Date(n) | Value::Time(n) | Value::Datetime(n) | Value::Timestamp(n) => {
            signed(&n.to_be_bytes())
        }
        Value::Float64(x) => {
            let magnitude = x.abs().to_bits() as i64;
            signed(
                &if x.is_nan() {
                    i64::MIN
                } else if *x < 0.0 {
                    -magnitude
                } else {
                    magnitude
                }
                .to_be_bytes(),
            )
        }
        Value::Numeric(n) => signed(&n.to_be_bytes()),
        Value::BigNumeric(n) => signed(&n.to_be_bytes()),
        Value::Interval(interval) => signed(&interval.length().to_be_bytes()),
        Value::String(text) | Value::Geography(text) | Value::Json(text) => terminated(text.as_bytes()),
        Value::Bytes(bytes) => terminated(bytes),
        Value::Range(range) => {
            [vec![1], key(&range[0]), if range[1].is_null() { vec![2] } else { key(&range[1]) }].concat()
        }
        Value::Array(parts) | Value::Struct(parts) => [vec![1], parts.iter().flat_map(key).collect(), vec![2]].concat(),
    }
}

/// An expression that Arrow sorts and groups as BigQuery would `value`. NULL stays NULL.
pub fn sort_key(value: Typed) -> Expr {
    if is_native(&value.ty) {
        value.expr
    } else {
        value.map("key", Type::Bytes, |value| Ok(Value::Bytes(key(value)))).expr
    }
}

/// `a IS NOT DISTINCT FROM b`, as an equality that a join can hash.
pub fn same(a: Typed, b: Typed) -> Result<Expr> {
    let [a, b] = pair("operator IS DISTINCT FROM", a, b)?;
    require_equality(&a.ty)?;
    let total_key =
        |value| Typed::call("total key", vec![value], Type::Bytes, |args| Ok(Value::Bytes(key(&args[0])))).expr;
    Ok(total_key(a).eq(total_key(b)))
}

pub fn pair(what: &str, a: Typed, b: Typed) -> Result<[Typed; 2]> {
    Ok(unify(what, vec![a, b])?.try_into().expect("two in, two out"))
}

pub fn compare(a: Typed, op: Operator, b: Typed) -> Result<Expr> {
    let [a, b] = pair(&format!("operator {op}"), a, b)?;
    if matches!(op, Operator::Eq | Operator::NotEq) {
        require_equality(&a.ty)?;
    } else if !is_orderable(&a.ty) {
        return Err(Error::invalid_query(format!("Less than is not defined for arguments of type {}", a.ty)));
    }
    Ok(match &a.ty {
        Type::Struct(fields) => {
            let members = (0..fields.len()).map(|at| compare(a.clone().member(at), op, b.clone().member(at)));
            let join = if op == Operator::Eq { Expr::and } else { Expr::or };
            balanced(members.collect::<Result<_>>()?, join).ok_or_else(|| Error::unsupported("an empty STRUCT"))?
        }
        Type::Float64 => {
            let ieee = move |args: &[Value]| {
                let [Value::Float64(a), Value::Float64(b)] = args else { return Ok(Value::Null) };
                Ok(Value::Bool(match op {
                    Operator::Eq => a == b,
                    Operator::NotEq => a != b,
                    Operator::Lt => a < b,
                    Operator::LtEq => a <= b,
                    Operator::Gt => a > b,
                    _ => a >= b,
                }))
            };
            Typed::call(&op.to_string(), vec![a, b], Type::Bool, ieee).expr
        }
        _ => binary_expr(sort_key(a), op, sort_key(b)),
    })
}
