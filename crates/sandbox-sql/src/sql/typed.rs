//! Expressions that know their BigQuery type, and the implicit conversions between types.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, Volatility, lit};

use super::syntax::{array_of, member_name};
use super::{cast, engine};
use crate::{Error, Field, Result, Type, Value, build_column};

#[derive(Clone, Debug)]
pub struct Typed {
    pub expr: Expr,
    pub ty: Type,
    /// The value, where it is known before any row is read.
    pub constant: Option<Value>,
    pub form: Form,
}

/// How an expression was written, which decides what it converts to.
#[derive(Clone, Debug)]
pub enum Form {
    Computed,
    /// A bare NULL.
    Null,
    /// A parameter, or a string or number with this text.
    Literal(String),
    /// An array or a struct written out from these parts.
    Parts(Vec<Typed>),
}

impl Typed {
    pub fn new(expr: Expr, ty: Type) -> Self {
        Self { expr, ty, constant: None, form: Form::Computed }
    }

    pub fn constant(value: Value, ty: Type) -> Self {
        let scalar = ScalarValue::try_from_array(&build_column(&ty, vec![value.clone()]), 0);
        Self { constant: Some(value), ..Self::new(lit(scalar.expect("every type has a scalar form")), ty) }
    }

    pub fn literal(value: Value, ty: Type) -> Self {
        Self { form: Form::Literal(value.to_string()), ..Self::constant(value, ty) }
    }

    pub fn null() -> Self {
        Self { form: Form::Null, ..Self::constant(Value::Null, Type::Int64) }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::constant(Value::String(text.into()), Type::String)
    }

    /// Applies `body` to each row's arguments, NULLs included. `name` is as for [`engine::call`].
    pub fn call(
        name: &str,
        args: Vec<Self>,
        ty: Type,
        body: impl Fn(&[Value]) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        // A failing constant is left to fail when a row reaches it, which under IF may be never.
        let constants: Option<Vec<_>> = args.iter().map(|arg| arg.constant.clone()).collect();
        if let Some(Ok(value)) = constants.map(|values| body(&values)) {
            return Self::constant(value, ty);
        }
        let (exprs, known): (Vec<_>, Vec<_>) = args.into_iter().map(|arg| (arg.expr, (arg.ty, arg.constant))).unzip();
        let result = ty.clone();
        let expr = engine::call(name.into(), Volatility::Immutable, exprs, &ty, move |columns, rows| {
            let mut values: Vec<_> =
                known.iter().map(|(_, constant)| constant.clone().unwrap_or(Value::Null)).collect();
            let varying: Vec<_> = (0..known.len()).filter(|&at| known[at].1.is_none()).collect();
            let mut results = Vec::with_capacity(rows);
            for row in 0..rows {
                for &at in &varying {
                    values[at] = Value::at(&columns[at], row, &known[at].0);
                }
                results.push(body(&values)?);
            }
            Ok(build_column(&result, results))
        });
        Self::new(expr, ty)
    }

    /// Applies `body` to each value that is not NULL.
    pub fn map(self, name: &str, ty: Type, body: impl Fn(&Value) -> Result<Value> + Send + Sync + 'static) -> Self {
        Self::call(name, vec![self], ty, move |args| if args[0].is_null() { Ok(Value::Null) } else { body(&args[0]) })
    }

    /// The value of an expression that refers to no column.
    pub fn evaluate(self) -> Result<Value> {
        match self.constant {
            Some(value) => Ok(value),
            None => Ok(Value::at(&engine::evaluate(&self.expr, &engine::batch_of([], 1)?)?, 0, &self.ty)),
        }
    }

    pub fn array(items: Vec<Self>) -> Result<Self> {
        let ty = array_of(supertype("an array", &items)?)?;
        Self::compose(items, &ty, Self::coerce)
    }

    pub fn record(members: Vec<(Option<String>, Self)>) -> Result<Self> {
        if members.is_empty() {
            return Err(Error::unsupported("a STRUCT with no fields"));
        }
        let field = |(at, (name, value)): (usize, &(Option<String>, Self))| {
            Field::new(member_name(name.as_deref(), at), value.ty.clone())
        };
        let ty = Type::Struct(members.iter().enumerate().map(field).collect());
        Self::compose(members.into_iter().map(|(_, value)| value).collect(), &ty, Self::coerce)
    }

    /// An array or struct of type `ty`, from parts that `convert` brings to the types it wants.
    pub fn compose(parts: Vec<Self>, ty: &Type, convert: fn(Self, &Type) -> Result<Self>) -> Result<Self> {
        let wanted = part_types(ty, parts.len())
            .ok_or_else(|| Error::invalid_query(format!("Cannot convert this value to {ty}")))?;
        let args = parts.iter().zip(wanted).map(|(part, ty)| convert(part.clone(), ty)).collect::<Result<_>>()?;
        let wrap = if matches!(ty, Type::Array(_)) { Value::Array } else { Value::Struct };
        Ok(Self {
            form: Form::Parts(parts),
            ..Self::call("compose", args, ty.clone(), move |parts| Ok(wrap(parts.to_vec())))
        })
    }

    pub fn member(self, index: usize) -> Self {
        let ty = self.ty.fields()[index].ty.clone();
        self.map(&format!("field {index}"), ty, move |record| match record {
            Value::Struct(members) => Ok(members[index].clone()),
            _ => Ok(Value::Null),
        })
    }

    /// The result of the first true condition, or else the last of `results`, which has one more.
    pub fn choose(what: &str, conditions: Vec<Expr>, results: Vec<Self>) -> Result<Self> {
        let mut results = unify(what, results)?;
        let otherwise = results.pop().unwrap_or_else(Self::null);
        if conditions.is_empty() {
            return Ok(otherwise);
        }
        let branches = conditions.into_iter().zip(results).map(|(when, then)| (Box::new(when), Box::new(then.expr)));
        Ok(Self::new(Expr::Case(Case::new(None, branches.collect(), Some(Box::new(otherwise.expr)))), otherwise.ty))
    }

    pub fn coerces_to(&self, to: &Type) -> bool {
        use Type::*;
        match (&self.form, &self.ty, to) {
            (Form::Null, ..) => true,
            (Form::Parts(parts), Array(_), Array(_)) | (Form::Parts(parts), Struct(_), Struct(_)) => {
                part_types(to, parts.len())
                    .is_some_and(|types| parts.iter().zip(types).all(|(part, ty)| part.coerces_to(ty)))
            }
            (Form::Literal(_), String, Date | Time | Datetime | Timestamp) => true,
            (Form::Literal(text), Float64, Numeric | BigNumeric) => {
                let exact = Value::parse(text, &BigNumeric).ok().map(|value| value.to_string());
                exact.is_some() && exact == Value::parse(text, to).ok().map(|value| value.to_string())
            }
            (_, Int64, Numeric | BigNumeric | Float64) | (_, Numeric, BigNumeric | Float64) => true,
            (_, BigNumeric, Float64) | (_, Date, Datetime) => true,
            (_, from, to) => equivalent(from, to),
        }
    }

    pub fn coerce(self, to: &Type) -> Result<Self> {
        if !self.coerces_to(to) {
            return Err(Error::invalid_query(format!("Expected type {to}; found {}", self.ty)));
        }
        match self.form {
            Form::Parts(parts) if self.ty != *to => Self::compose(parts, to, Self::coerce),
            _ => cast::cast(self, to),
        }
    }
}

fn part_types(ty: &Type, count: usize) -> Option<Vec<&Type>> {
    match ty {
        Type::Array(element) => Some(vec![element; count]),
        Type::Struct(fields) if fields.len() == count => Some(fields.iter().map(|field| &field.ty).collect()),
        _ => None,
    }
}

/// The same but for the names of fields.
pub fn equivalent(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Array(a), Type::Array(b)) => equivalent(a, b),
        (Type::Struct(a), Type::Struct(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equivalent(&a.ty, &b.ty))
        }
        _ => a == b,
    }
}

pub fn no_signature(what: &str, args: &[Typed]) -> Error {
    let types: Vec<_> = args.iter().map(|arg| arg.ty.to_string()).collect();
    Error::invalid_query(format!("No matching signature for {what} for argument types: {}", types.join(", ")))
}

/// The type that all of `args` convert to. A literal gives way to anything else.
pub fn supertype(what: &str, args: &[Typed]) -> Result<Type> {
    let mut candidates: Vec<_> = args.iter().filter(|arg| !matches!(arg.form, Form::Null)).collect();
    candidates.sort_by_key(|arg| !matches!(arg.form, Form::Computed));
    candidates.dedup_by(|a, b| a.ty == b.ty);
    match candidates.iter().find(|candidate| args.iter().all(|arg| arg.coerces_to(&candidate.ty))) {
        Some(found) => Ok(found.ty.clone()),
        None if candidates.is_empty() => Ok(Type::Int64),
        None => Err(no_signature(what, args)),
    }
}

pub fn unify(what: &str, args: Vec<Typed>) -> Result<Vec<Typed>> {
    let ty = supertype(what, &args)?;
    args.into_iter().map(|arg| arg.coerce(&ty)).collect()
}

/// Joins `terms` in a balanced tree, which a long list cannot make deep.
pub fn balanced(mut terms: Vec<Expr>, join: fn(Expr, Expr) -> Expr) -> Option<Expr> {
    if terms.len() <= 1 {
        return terms.pop();
    }
    let right = terms.split_off(terms.len() / 2);
    Some(join(balanced(terms, join)?, balanced(right, join)?))
}
