//! Aggregate and analytic functions. Most gather their input with ARRAY_AGG and compute the answer from the array.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, WindowFrame, WindowFunctionDefinition, cast, lit};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArgumentClause as Clause, FunctionArguments, NullTreatment, WindowType,
};

use super::binder::{Binder, Scope};
use super::compare::{is_groupable, is_native, is_orderable, key, sort_key};
use super::functions::{arguments, math};
use super::subquery::items;
use super::syntax::array_of;
use super::typed::{Typed, no_signature};
use crate::{Error, Result, Type, Value};

const AGGREGATES: [&str; 12] = [
    "COUNT",
    "COUNTIF",
    "MIN",
    "MAX",
    "SUM",
    "AVG",
    "ANY_VALUE",
    "ARRAY_AGG",
    "STRING_AGG",
    "LOGICAL_AND",
    "LOGICAL_OR",
    "APPROX_QUANTILES",
];

/// The calls of one SELECT, each under the name by which its result is referred to.
#[derive(Default)]
pub struct Calls {
    pub aggregates: Vec<Expr>,
    pub windows: Vec<Expr>,
}

pub fn is_aggregate(name: &str) -> bool {
    AGGREGATES.contains(&name)
}

type Finish = Box<dyn Fn(Vec<Value>) -> Result<Value> + Send + Sync>;

impl Binder<'_> {
    /// Binds an aggregate function, or any function with OVER.
    pub fn aggregate(&self, name: &str, call: &ast::Function, scope: Scope) -> Result<Typed> {
        if scope.calls.is_none() {
            let message = format!("Aggregate or analytic function {name} not allowed here");
            return Err(if scope.shares_rows { Error::unsupported(message) } else { Error::invalid_query(message) });
        }
        let inner = if call.over.is_some() { scope } else { scope.over(scope.columns) };
        let args = arguments(call)?.into_iter().map(|arg| self.expr(arg, inner)).collect::<Result<Vec<_>>>()?;
        let (mut distinct, mut order, mut keep_nulls, mut limit) = (false, Vec::new(), name == "ARRAY_AGG", usize::MAX);
        if let FunctionArguments::List(list) = &call.args {
            distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            for clause in &list.clauses {
                match clause {
                    Clause::IgnoreOrRespectNulls(nulls) => keep_nulls = *nulls == NullTreatment::RespectNulls,
                    Clause::OrderBy(keys) if call.over.is_none() => order = self.sort_keys(keys, &[], inner)?,
                    Clause::Limit(count) => limit = self.row_count(count, scope)?,
                    other => return Err(Error::unsupported(format!("{other} in {name}"))),
                }
            }
        }
        if distinct && !args.iter().all(|arg| is_groupable(&arg.ty)) {
            return Err(Error::invalid_query(format!(
                "Aggregate functions with DISTINCT cannot be used with arguments of type {}",
                args[0].ty
            )));
        }
        let gather = |function: Arc<AggregateUDF>, arg: Expr, distinct: bool, ty: &Type| match &call.over {
            Some(window) => self.window(function.into(), vec![arg], distinct, window, ty, scope),
            None => {
                let call = AggregateFunction::new_udf(function, vec![arg], distinct, None, order.clone(), None);
                let (aliased, result) = self.named(Expr::AggregateFunction(call), ty);
                scope.calls.inspect(|calls| calls.borrow_mut().aggregates.push(aliased));
                Ok(result)
            }
        };
        match (name, &args[..], &call.over) {
            ("ROW_NUMBER" | "RANK" | "DENSE_RANK", [], Some(window)) => {
                let function = match name {
                    "RANK" => rank_udwf(),
                    "DENSE_RANK" => dense_rank_udwf(),
                    _ => row_number_udwf(),
                };
                let unsigned = self.window(function.into(), Vec::new(), false, window, &Type::Int64, scope)?;
                Ok(Typed::new(cast(unsigned.expr, DataType::Int64), Type::Int64))
            }
            ("COUNT", [], _) => gather(count_udaf(), lit(1i64), false, &Type::Int64),
            ("COUNT", [arg], _) if distinct => gather(count_udaf(), sort_key(arg.clone()), true, &Type::Int64),
            ("COUNT", [arg], _) => gather(count_udaf(), arg.expr.clone(), false, &Type::Int64),
            ("COUNTIF", [test], _) => {
                let one = Typed::constant(Value::Int64(1), Type::Int64);
                let counted =
                    Typed::choose(name, vec![test.clone().coerce(&Type::Bool)?.expr], vec![one, Typed::null()])?;
                gather(count_udaf(), counted.expr, distinct, &Type::Int64)
            }
            ("MIN", [arg], _) if is_native(&arg.ty) => gather(min_udaf(), arg.expr.clone(), false, &arg.ty),
            ("MAX", [arg], _) if is_native(&arg.ty) => gather(max_udaf(), arg.expr.clone(), false, &arg.ty),
            _ if !is_aggregate(name) => Err(Error::unsupported(format!("the analytic function {name}"))),
            _ => {
                let (ty, finish) = finisher(name, &args)?;
                let list = Type::Array(Box::new(args[0].ty.clone()));
                let gathered = gather(array_agg_udaf(), args[0].expr.clone(), false, &list)?;
                Ok(gathered.map(name, ty, move |array| {
                    let mut seen = HashSet::new();
                    let wanted =
                        |item: &&Value| (keep_nulls || !item.is_null()) && (!distinct || seen.insert(key(item)));
                    let inputs: Vec<_> = items(array).iter().filter(wanted).take(limit).cloned().collect();
                    if inputs.is_empty() { Ok(Value::Null) } else { finish(inputs) }
                }))
            }
        }
    }

    fn window(
        &self,
        function: WindowFunctionDefinition,
        args: Vec<Expr>,
        distinct: bool,
        window: &WindowType,
        ty: &Type,
        scope: Scope,
    ) -> Result<Typed> {
        let WindowType::WindowSpec(spec @ ast::WindowSpec { window_name: None, window_frame: None, .. }) = window
        else {
            return Err(Error::unsupported("named windows and window frames"));
        };
        let scope = Scope { aliases: &[], ..scope };
        let partition = |expr| match self.expr(expr, scope)? {
            value if is_orderable(&value.ty) && value.ty != Type::Float64 => Ok(sort_key(value)),
            value => {
                Err(Error::invalid_query(format!("Partitioning by expressions of type {} is not allowed", value.ty)))
            }
        };
        let is_running = matches!(function, WindowFunctionDefinition::AggregateUDF(_)) && !spec.order_by.is_empty();
        let mut call = WindowFunction::new(function, args);
        call.params.distinct = distinct;
        call.params.partition_by = spec.partition_by.iter().map(partition).collect::<Result<_>>()?;
        call.params.order_by = self.sort_keys(&spec.order_by, &[], scope)?;
        call.params.window_frame = WindowFrame::new(is_running.then_some(false));
        let (aliased, result) = self.named(call.into(), ty);
        scope.calls.inspect(|calls| calls.borrow_mut().windows.push(aliased));
        Ok(result)
    }
}

pub fn sorted_by(value: Typed, ascending: bool, nulls_first: Option<bool>) -> Result<SortExpr> {
    if !is_orderable(&value.ty) {
        return Err(Error::invalid_query(format!("ORDER BY does not support expressions of type {}", value.ty)));
    }
    Ok(sort_key(value).sort(ascending, nulls_first.unwrap_or(ascending)))
}

/// The result type of an aggregate, and how to compute it from at least one input.
fn finisher(name: &str, args: &[Typed]) -> Result<(Type, Finish)> {
    let mismatch = || no_signature(&format!("aggregate function {name}"), args);
    let (input, options) = args.split_first().ok_or_else(mismatch)?;
    let options: Option<Vec<_>> = options.iter().map(|option| option.constant.clone()).collect();
    let ty = input.ty.clone();
    let is_number = matches!(ty, Type::Int64 | Type::Float64 | Type::Numeric | Type::BigNumeric);
    Ok(match (name, &options.ok_or_else(mismatch)?[..]) {
        ("ANY_VALUE", []) => (ty, Box::new(|mut inputs| Ok(inputs.swap_remove(0)))),
        ("ARRAY_AGG", []) => (array_of(ty)?, Box::new(|inputs| Ok(Value::Array(inputs)))),
        ("MIN" | "MAX", []) if is_orderable(&ty) => {
            let greatest = name == "MAX";
            (ty, Box::new(move |inputs| Ok(math::extreme(&inputs, greatest))))
        }
        ("SUM", []) if is_number => (ty, Box::new(|inputs| math::sum(&inputs))),
        ("AVG", []) if is_number => {
            (if ty == Type::Int64 { Type::Float64 } else { ty }, Box::new(|inputs| math::average(&inputs)))
        }
        ("LOGICAL_AND" | "LOGICAL_OR", []) if ty == Type::Bool => {
            let any = name == "LOGICAL_OR";
            (ty, Box::new(move |inputs| Ok(math::extreme(&inputs, any))))
        }
        ("STRING_AGG", separator @ ([] | [Value::String(_)])) if ty == Type::String => {
            let separator = separator.first().map_or(",".into(), Value::to_string);
            (
                ty,
                Box::new(move |inputs| {
                    Ok(Value::String(inputs.iter().map(Value::to_string).collect::<Vec<_>>().join(&separator)))
                }),
            )
        }
        ("APPROX_QUANTILES", &[Value::Int64(count @ 1..=100_000)]) if is_orderable(&ty) => {
            let quantiles = move |mut inputs: Vec<Value>| {
                inputs.sort_by_cached_key(key);
                let rank = |at: usize| (at * inputs.len()).div_ceil(count as usize).saturating_sub(1);
                Ok(Value::Array((0..=count as usize).map(|at| inputs[rank(at)].clone()).collect()))
            };
            (array_of(ty)?, Box::new(quantiles))
        }
        _ => return Err(mismatch()),
    })
}
