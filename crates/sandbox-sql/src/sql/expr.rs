//! Binding scalar expressions.

use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, Expr as Ast, Subscript, UnaryOperator,
};

use super::binder::{Binder, Scope};
use super::cast::{cast, safe_cast};
use super::compare::{compare, is_native, same};
use super::functions::{self, arguments};
use super::syntax::{name_parts, struct_of, type_of};
use super::typed::{Form, Typed, balanced, unify};
use crate::{Error, Result, Type, Value};

/// The operands of a chain of AND, or of OR.
pub fn terms<'a>(expr: &'a Ast, joined_by: &BinaryOperator) -> Vec<&'a Ast> {
    let (mut pending, mut terms) = (vec![expr], Vec::new());
    while let Some(expr) = pending.pop() {
        match expr {
            Ast::Nested(inner) => pending.push(inner),
            Ast::BinaryOp { left, op, right } if op == joined_by => pending.extend([&**right, &**left]),
            term => terms.push(term),
        }
    }
    terms
}

/// The name that a column gets from its expression alone.
pub fn implicit_name(expr: &Ast) -> Option<&str> {
    match expr {
        Ast::Identifier(name) if !name.value.starts_with('@') => Some(&name.value),
        Ast::CompoundIdentifier(path) => Some(&path.last()?.value),
        Ast::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(field) => implicit_name(field),
            AccessExpr::Subscript(_) => None,
        },
        Ast::Nested(inner) => implicit_name(inner),
        Ast::Named { name, .. } => Some(&name.value),
        _ => None,
    }
}

impl Binder<'_> {
    pub fn expr(&self, expr: &Ast, scope: Scope) -> Result<Typed> {
        self.nested(|| match self.predicate(expr, scope)? {
            Some(predicate) => Ok(Typed::new(predicate, Type::Bool)),
            None => self.value(expr, scope),
        })
    }

    pub fn condition(&self, expr: &Ast, scope: Scope) -> Result<Expr> {
        Ok(self.expr(expr, scope)?.coerce(&Type::Bool)?.expr)
    }

    /// The value of an expression that may refer to no column.
    pub fn constant(&self, expr: &Ast, ty: &Type, scope: Scope) -> Result<Value> {
        self.expr(expr, Scope { outer: None, ..scope.over(&[]) })?.coerce(ty)?.evaluate()
    }

    /// Binds the operators that yield BOOL.
    fn predicate(&self, expr: &Ast, scope: Scope) -> Result<Option<Expr>> {
        let (bind, condition) = (|expr| self.expr(expr, scope), |expr| self.condition(expr, scope));
        let negate = |negated: &bool, expr: Expr| if *negated { !expr } else { expr };
        Ok(Some(match expr {
            Ast::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let join = if *op == BinaryOperator::And { Expr::and } else { Expr::or };
                return Ok(balanced(terms(expr, op).into_iter().map(condition).collect::<Result<_>>()?, join));
            }
            Ast::BinaryOp { left, op, right } => {
                let op = match op {
                    BinaryOperator::Eq => Operator::Eq,
                    BinaryOperator::NotEq => Operator::NotEq,
                    BinaryOperator::Lt => Operator::Lt,
                    BinaryOperator::LtEq => Operator::LtEq,
                    BinaryOperator::Gt => Operator::Gt,
                    BinaryOperator::GtEq => Operator::GtEq,
                    _ => return Ok(None),
                };
                let (left, right) = (bind(left)?, bind(right)?);
                if [&left, &right].iter().any(|side| matches!(side.form, Form::Null) && side.constant.is_some()) {
                    return Err(Error::invalid_query(format!("Operands of {op} cannot be literal NULL")));
                }
                compare(left, op, right)?
            }
            Ast::UnaryOp { op: UnaryOperator::Not, expr } => !condition(expr)?,
            Ast::IsNull(expr) => bind(expr)?.expr.is_null(),
            Ast::IsNotNull(expr) => bind(expr)?.expr.is_not_null(),
            Ast::IsTrue(expr) => condition(expr)?.is_true(),
            Ast::IsNotTrue(expr) => condition(expr)?.is_not_true(),
            Ast::IsFalse(expr) => condition(expr)?.is_false(),
            Ast::IsNotFalse(expr) => condition(expr)?.is_not_false(),
            Ast::IsDistinctFrom(a, b) => !same(bind(a)?, bind(b)?)?,
            Ast::IsNotDistinctFrom(a, b) => same(bind(a)?, bind(b)?)?,
            Ast::Between { expr, negated, low, high } => {
                let value = bind(expr)?;
                let above = compare(value.clone(), Operator::GtEq, bind(low)?)?;
                negate(negated, above.and(compare(value, Operator::LtEq, bind(high)?)?))
            }
            Ast::InList { expr, list, negated } => {
                let mut list =
                    unify("operator IN", [&**expr].into_iter().chain(list).map(bind).collect::<Result<_>>()?)?;
                let value = list.remove(0);
                if is_native(&value.ty) {
                    value.expr.in_list(list.into_iter().map(|item| item.expr).collect(), *negated)
                } else {
                    let equal = list.into_iter().map(|item| compare(value.clone(), Operator::Eq, item));
                    negate(negated, balanced(equal.collect::<Result<_>>()?, Expr::or).unwrap_or(lit(false)))
                }
            }
            Ast::InUnnest { expr, array_expr, negated } => {
                negate(negated, self.in_array(bind(expr)?, bind(array_expr)?)?)
            }
            Ast::InSubquery { expr, subquery, negated } => {
                negate(negated, self.in_subquery(bind(expr)?, subquery, scope)?)
            }
            Ast::Exists { subquery, negated } => self.exists(subquery, *negated, scope)?,
            Ast::Like { negated, any: false, expr, pattern, escape_char: None } => negate(
                negated,
                bind(expr)?.coerce(&Type::String)?.expr.like(bind(pattern)?.coerce(&Type::String)?.expr),
            ),
            _ => return Ok(None),
        }))
    }

    fn value(&self, expr: &Ast, scope: Scope) -> Result<Typed> {
        let bind = |expr| self.expr(expr, scope);
        let all = |exprs: &mut dyn Iterator<Item = &Ast>| {
            exprs.map(|expr| self.expr(expr, scope)).collect::<Result<Vec<_>>>()
        };
        match expr {
            Ast::Nested(inner) => bind(inner),
            Ast::Value(value) => self.literal(&value.value, scope),
            Ast::TypedString(literal) => {
                let (ty, text) = (type_of(&literal.data_type)?, literal.value.value.clone().into_string());
                let invalid = |_| Error::invalid_query(format!("Invalid {ty} literal: {}", literal.value));
                Ok(Typed::constant(Value::parse(&text.unwrap_or_default(), &ty).map_err(invalid)?, ty))
            }
            Ast::Identifier(name) => self.path(&[&name.value], scope),
            Ast::CompoundIdentifier(path) => {
                self.path(&path.iter().map(|part| part.value.as_str()).collect::<Vec<_>>(), scope)
            }
            Ast::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, scope),
            Ast::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                Ast::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
                    number(&format!("-{digits}"))
                }
                operand => functions::call("-", vec![bind(operand)?]),
            },
            Ast::BinaryOp { left, op, right } => functions::call(&op.to_string(), vec![bind(left)?, bind(right)?]),
            Ast::Cast { kind: CastKind::Cast, expr, data_type, format: None } => {
                cast(bind(expr)?, &type_of(data_type)?)
            }
            Ast::Cast { kind: CastKind::SafeCast, expr, data_type, format: None } => {
                safe_cast(bind(expr)?, &type_of(data_type)?)
            }
            Ast::Case { operand, conditions, else_result, .. } => {
                let mut tests = Vec::new();
                for ast::CaseWhen { condition, .. } in conditions {
                    tests.push(match operand {
                        Some(operand) => compare(bind(operand)?, Operator::Eq, bind(condition)?)?,
                        None => self.condition(condition, scope)?,
                    });
                }
                let mut results = all(&mut conditions.iter().map(|branch| &branch.result))?;
                results.push(else_result.as_deref().map_or(Ok(Typed::null()), bind)?);
                Typed::choose("CASE", tests, results)
            }
            Ast::Array(array) => Typed::array(all(&mut array.elem.iter())?),
            Ast::Tuple(members) => {
                Typed::record(all(&mut members.iter())?.into_iter().map(|value| (None, value)).collect())
            }
            Ast::Struct { values, fields } if fields.is_empty() => {
                let names = values.iter().map(|value| implicit_name(value).map(String::from));
                Typed::record(names.zip(all(&mut values.iter())?).collect())
            }
            Ast::Struct { values, fields } => {
                Typed::compose(all(&mut values.iter())?, &struct_of(fields)?, Typed::coerce)
            }
            Ast::Named { expr, .. } => bind(expr),
            Ast::Interval(ast::Interval { value, leading_field: Some(from), last_field, .. }) => {
                let units =
                    [Some(from), last_field.as_ref()].into_iter().flatten().map(|unit| Typed::text(unit.to_string()));
                functions::call("INTERVAL", [bind(value)?].into_iter().chain(units).collect())
            }
            Ast::Extract { field, expr, .. } => {
                functions::call("EXTRACT", vec![bind(expr)?, Typed::text(field.to_string())])
            }
            Ast::Substring { expr, substring_from, substring_for, .. } => functions::call(
                "SUBSTR",
                all(&mut [Some(&**expr), substring_from.as_deref(), substring_for.as_deref()].into_iter().flatten())?,
            ),
            Ast::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
                functions::call("TRIM", vec![bind(expr)?])
            }
            Ast::Floor { expr, .. } => functions::call("FLOOR", vec![bind(expr)?]),
            Ast::Ceil { expr, .. } => functions::call("CEIL", vec![bind(expr)?]),
            Ast::Function(function) => self.function(function, scope),
            Ast::Subquery(query) => self.scalar_subquery(query, scope),
            other => Err(Error::unsupported(format!("the expression {other}"))),
        }
    }

    fn literal(&self, value: &ast::Value, scope: Scope) -> Result<Typed> {
        Ok(match value {
            ast::Value::Null => Typed::null(),
            ast::Value::Boolean(b) => Typed::constant(Value::Bool(*b), Type::Bool),
            ast::Value::Number(digits, _) => number(digits)?,
            ast::Value::HexStringLiteral(digits) => number(&format!("0x{digits}"))?,
            ast::Value::SingleQuotedString(text) => Typed::literal(Value::String(text.clone()), Type::String),
            ast::Value::SingleQuotedByteStringLiteral(bytes) => {
                Typed::constant(Value::Bytes(bytes.chars().map(|byte| byte as u8).collect()), Type::Bytes)
            }
            ast::Value::Placeholder(number) => self.parameter(number, scope)?,
            other => return Err(Error::unsupported(format!("the literal {other}"))),
        })
    }

    /// `name` is `@name`, or the number of a `?`.
    fn parameter(&self, name: &str, scope: Scope) -> Result<Typed> {
        if name.starts_with("@@") {
            return Err(Error::unsupported(format!("the system variable {name}")));
        }
        let mut parameters = self.session.query.parameters.iter().filter(|_| scope.view_project.is_none());
        let found = match name.strip_prefix('@') {
            Some(name) => parameters.find(|p| p.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))),
            None => parameters.filter(|p| p.name.is_none()).nth(name.parse().unwrap_or(usize::MAX)),
        };
        let missing = || Error::invalid_query(format!("Query parameter '{}' not found", name.trim_start_matches('@')));
        let found = found.ok_or_else(missing)?;
        let build = if found.ty == Type::String { Typed::literal } else { Typed::constant };
        Ok(build(found.value.clone(), found.ty.clone()))
    }

    pub fn path(&self, path: &[&str], scope: Scope) -> Result<Typed> {
        let (start, used) =
            if path[0].starts_with('@') { (self.parameter(path[0], scope)?, 1) } else { self.resolve(path, scope)? };
        path[used..].iter().try_fold(start, |value, name| field(value, name))
    }

    fn access(&self, root: &Ast, chain: &[AccessExpr], scope: Scope) -> Result<Typed> {
        fn dotted(step: &AccessExpr) -> Option<&str> {
            if let AccessExpr::Dot(Ast::Identifier(name)) = step { Some(&name.value) } else { None }
        }
        let (mut value, rest) = match root {
            Ast::Identifier(first) => {
                let path: Vec<_> = [first.value.as_str()].into_iter().chain(chain.iter().map_while(dotted)).collect();
                (self.path(&path, scope)?, &chain[path.len() - 1..])
            }
            _ => (self.expr(root, scope)?, chain),
        };
        for step in rest {
            value = match (step, dotted(step)) {
                (_, Some(name)) => field(value, name)?,
                (AccessExpr::Subscript(Subscript::Index { index }), _) => self.subscript(value, index, scope)?,
                _ => return Err(Error::unsupported(format!("the accessor {step}"))),
            };
        }
        Ok(value)
    }

    fn subscript(&self, value: Typed, index: &Ast, scope: Scope) -> Result<Typed> {
        let Type::Array(element) = value.ty.clone() else {
            return functions::call("[]", vec![value, self.expr(index, scope)?]);
        };
        let (mode, index) = match index {
            Ast::Function(call) => {
                match (name_parts(&call.name).concat().to_ascii_uppercase(), &arguments(call)?[..]) {
                    (mode, [index]) if matches!(mode.trim_start_matches("SAFE_"), "OFFSET" | "ORDINAL") => {
                        (mode, *index)
                    }
                    _ => ("OFFSET".into(), index),
                }
            }
            _ => ("OFFSET".into(), index),
        };
        let (first, safe) = (i64::from(mode.ends_with("ORDINAL")), mode.starts_with("SAFE"));
        let index = self.expr(index, scope)?.coerce(&Type::Int64)?;
        Ok(Typed::call(&mode, vec![value, index], *element, move |args| {
            let [Value::Array(items), Value::Int64(index)] = args else { return Ok(Value::Null) };
            let item = usize::try_from(index.saturating_sub(first)).ok().and_then(|at| items.get(at)).cloned();
            item.or(safe.then_some(Value::Null))
                .ok_or_else(|| Error::invalid_query(format!("Array index {index} is out of bounds")))
        }))
    }
}

fn number(text: &str) -> Result<Typed> {
    let ty = if text.contains(['.', 'e', 'E']) && !text.contains('x') { Type::Float64 } else { Type::Int64 };
    let value = Value::parse(text, &ty).ok().filter(|value| !matches!(value, Value::Float64(x) if x.is_infinite()));
    let value = value.ok_or_else(|| Error::invalid_query(format!("Invalid {ty} literal: {text}")))?;
    Ok(Typed { form: Form::Literal(text.into()), ..Typed::constant(value, ty) })
}

fn field(value: Typed, name: &str) -> Result<Typed> {
    match &value.ty {
        Type::Json => functions::call("[]", vec![value, Typed::text(name)]),
        Type::Struct(fields) => match fields.iter().position(|field| field.is_named(name)) {
            Some(index) => Ok(value.member(index)),
            None => Err(Error::invalid_query(format!("Field name {name} does not exist in {}", value.ty))),
        },
        other => Err(Error::invalid_query(format!("Cannot access field {name} on a value with type {other}"))),
    }
}
