//! Scalar functions and operators: the generic ones here, and tables of the rest by subject.

/// Lists signatures as `"NAME" | "ALIAS" (Type argument, ...) -> Type = result;`. Any NULL argument gives NULL.
/// The result may use `?`, and [`or_null`] to give NULL.
macro_rules! overloads {
    ($name:expr; $($($names:literal)|+ ($($ty:ident $arg:pat),*) -> $result:ident = $body:expr;)*) => {{
        let mut found = Vec::new();
        $(if matches!($name, $($names)|+) {
            found.push(super::Overload {
                parameters: vec![$(Type::$ty),*],
                result: Type::$result,
                body: |args| match args {
                    [$(Value::$ty($arg)),*] => Value::$result($body).checked(),
                    _ => Ok(Value::Null),
                },
            });
        })*
        found
    }};
}

/// Unwraps an option, or ends the function with NULL.
macro_rules! or_null {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(Value::Null),
        }
    };
}

mod json;
pub mod math;
mod text;
mod time;

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, Expr as Ast, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::aggregate::is_aggregate;
use super::binder::{Binder, Scope};
use super::compare::{compare, is_orderable};
use super::subquery::items;
use super::syntax::name_parts;
use super::typed::{Form, Typed, no_signature, unify};
use crate::{Error, Result, Type, Value};

pub struct Overload {
    parameters: Vec<Type>,
    result: Type,
    body: fn(&[Value]) -> Result<Value>,
}

/// The arguments of a call; the `*` of `COUNT(*)` is none.
pub fn arguments(call: &ast::Function) -> Result<Vec<&Ast>> {
    let FunctionArguments::List(list) = &call.args else { return Ok(Vec::new()) };
    let given = list.args.iter().filter(|arg| !matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::Wildcard)));
    given
        .map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } if name.value == "wide_number_mode" => {
                Ok(expr)
            }
            other => Err(Error::unsupported(format!("the argument {other}"))),
        })
        .collect()
}

impl Binder<'_> {
    pub fn function(&self, function: &ast::Function, scope: Scope) -> Result<Typed> {
        let full_name = name_parts(&function.name).join(".").to_ascii_uppercase();
        let name = full_name.trim_start_matches("SAFE.");
        if function.filter.is_some() || function.null_treatment.is_some() || !function.within_group.is_empty() {
            return Err(Error::invalid_query(format!("Syntax error: Unexpected clause in {function}")));
        }
        if let ("ARRAY", FunctionArguments::Subquery(query)) = (name, &function.args) {
            return self.array_subquery(query, scope);
        }
        if function.over.is_some() || is_aggregate(&full_name) {
            return self.aggregate(&full_name, function, scope);
        }
        let mut args = Vec::new();
        for (at, arg) in arguments(function)?.into_iter().enumerate() {
            // Units of time are keywords, which the tables take as text.
            match (name.rsplit_once('_').map(|(_, verb)| verb), at, arg) {
                (Some("TRUNC"), 1, unit) | (Some("DIFF"), 2, unit) => {
                    args.push(Typed::text(unit.to_string().to_ascii_uppercase()))
                }
                (
                    Some("ADD" | "SUB"),
                    1,
                    Ast::Interval(ast::Interval { value, leading_field: Some(unit), last_field: None, .. }),
                ) => {
                    args.extend([self.expr(value, scope)?, Typed::text(unit.to_string())]);
                }
                _ => args.push(self.expr(arg, scope)?),
            }
        }
        match name.strip_prefix("CURRENT_") {
            Some(kind @ ("TIMESTAMP" | "DATE" | "DATETIME" | "TIME")) => {
                args.insert(0, Typed::constant(Value::Timestamp(self.catalog.now()), Type::Timestamp));
                call(kind, args)
            }
            _ => call(&full_name, args),
        }
    }
}

/// Calls a function or an operator by its upper-case name, which may start with `SAFE.`.
pub fn call(name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let what = format!("function {name}");
    let mismatch = no_signature(&what, &args);
    let types: Vec<_> = args.iter().map(|arg| arg.ty.clone()).collect();
    match (name, &types[..]) {
        ("IF", [_, _, _]) => {
            let test = args.remove(0).coerce(&Type::Bool)?.expr;
            Typed::choose(&what, vec![test], args)
        }
        ("IFNULL", [_, _]) | ("COALESCE", [_, ..]) => {
            let tests = args[..args.len() - 1].iter().map(|arg| arg.expr.clone().is_not_null()).collect();
            Typed::choose(&what, tests, args)
        }
        ("NULLIF", [_, _]) => {
            let test = compare(args[0].clone(), Operator::Eq, args[1].clone())?;
            Typed::choose(&what, vec![test], vec![Typed::null(), unify(&what, args)?.swap_remove(0)])
        }
        ("ERROR", [Type::String]) => {
            let fail = |args: &[Value]| Err(Error::invalid_query(args[0].to_string()));
            Ok(Typed { form: Form::Null, ..Typed::call(name, args, Type::Int64, fail) })
        }
        ("GREATEST" | "LEAST", [first, ..]) if is_orderable(first) => {
            let (args, greatest) = (unify(&what, args)?, name == "GREATEST");
            let ty = args[0].ty.clone();
            Ok(Typed::call(name, args, ty, move |args| {
                Ok(if args.iter().any(Value::is_null) { Value::Null } else { math::extreme(args, greatest) })
            }))
        }
        ("CONCAT", [_, _, _, ..]) => {
            let first = args.remove(0);
            args.into_iter().try_fold(first, |joined, next| call(name, vec![joined, next]))
        }
        ("ARRAY_LENGTH", [Type::Array(_)]) => {
            Ok(args.remove(0).map(name, Type::Int64, |array| Ok(Value::Int64(items(array).len() as i64))))
        }
        ("RANGE", [_, _]) => {
            let args = unify(&what, args)?;
            let bound =
                Some(args[0].ty.clone()).filter(|ty| matches!(ty, Type::Date | Type::Datetime | Type::Timestamp));
            let ty = Type::Range(Box::new(bound.ok_or(mismatch)?));
            Ok(Typed::call(name, args, ty, |args| Value::Range(Box::new([args[0].clone(), args[1].clone()])).checked()))
        }
        ("RANGE_START" | "RANGE_END", [Type::Range(bound)]) => {
            let side = usize::from(name == "RANGE_END");
            Ok(args.remove(0).map(name, (**bound).clone(), move |range| {
                Ok(if let Value::Range(r) = range { r[side].clone() } else { Value::Null })
            }))
        }
        ("TO_JSON" | "TO_JSON_STRING", [_]) => Ok(json::encode(args.remove(0), name == "TO_JSON_STRING")),
        _ => overloaded(name, args),
    }
}

fn overloaded(full_name: &str, args: Vec<Typed>) -> Result<Typed> {
    let name = full_name.trim_start_matches("SAFE.");
    let is_safe = name != full_name;
    let subjects = [math::overloads, text::overloads, time::overloads, json::overloads];
    let mut overloads: Vec<_> = subjects.iter().flat_map(|overloads| overloads(name)).collect();
    if overloads.is_empty() {
        return Err(Error::unsupported(format!("the function or operator {name} with these arguments")));
    }
    overloads.retain(|overload| overload.parameters.len() == args.len());
    overloads.retain(|overload| overload.parameters.iter().zip(&args).all(|(ty, arg)| arg.coerces_to(ty)));
    // Converting a literal costs less than converting anything else; among equals the first listed wins.
    let cost = |(ty, arg): (&Type, &Typed)| match arg.form {
        _ if arg.ty == *ty => 0,
        Form::Computed => args.len() + 1,
        _ => 1,
    };
    let best =
        overloads.into_iter().min_by_key(|overload| overload.parameters.iter().zip(&args).map(cost).sum::<usize>());
    let Overload { parameters, result, body } =
        best.ok_or_else(|| no_signature(&format!("function or operator {name}"), &args))?;
    let args = args.into_iter().zip(&parameters).map(|(arg, ty)| arg.coerce(ty)).collect::<Result<_>>()?;
    Ok(Typed::call(full_name, args, result, move |args| {
        body(args).or_else(|error| if is_safe { Ok(Value::Null) } else { Err(error) })
    }))
}
