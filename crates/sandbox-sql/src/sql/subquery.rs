//! Subqueries in expressions.
//!
//! One that stands alone is run at once. One over an array of the current row is a function of that row.
//! Any other correlated one is left to DataFusion, which turns it into a join or refuses it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{Field as ArrowField, UInt32Type};
use datafusion::logical_expr::{Expr, Volatility, exists, lit, not_exists, scalar_subquery};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, SetExpr, TableFactor};

use super::binder::{Binder, Relation, Scope};
use super::compare::{key, require_equality};
use super::engine::{self, batch_of, evaluate, holds};
use super::from::element_columns;
use super::select::as_one_value;
use super::syntax::array_of;
use super::typed::{Typed, supertype};
use crate::conform::list_items;
use crate::value::values;
use crate::{Error, Result, Type, Value, build_column};

enum Subquery {
    Rows(Vec<Value>, Type),
    PerRow(Typed),
    Correlated(Box<Relation>),
}

impl Binder<'_> {
    /// With `any_columns`, only the number of rows matters.
    fn subquery(&self, query: &ast::Query, any_columns: bool, scope: Scope) -> Result<Subquery> {
        if let Some(array) = self.map_array(query, any_columns, scope)? {
            return Ok(Subquery::PerRow(array));
        }
        let relation = self.query(query, scope.inner())?;
        if !relation.plan.all_out_ref_exprs().is_empty() {
            return Ok(Subquery::Correlated(Box::new(relation)));
        }
        let ty = relation.columns[0].value.ty.clone();
        if relation.columns.len() > 1 && !any_columns {
            return Err(too_many_columns());
        }
        let batches = self.execute(&relation.plan)?;
        Ok(Subquery::Rows(batches.iter().flat_map(|batch| values(batch.column(0), &ty)).collect(), ty))
    }

    /// A subquery's result is no constant to BigQuery: it prunes no partitions. Being volatile keeps it from the scans.
    fn opaque(&self, value: Value, ty: Type) -> Typed {
        let (name, column) = (self.fresh(&ty).0, build_column(&ty, vec![value]));
        let repeat = move |_: &[ArrayRef], rows| Ok(take(&column, &UInt32Array::from(vec![0; rows]), None)?);
        Typed::new(engine::call(name, Volatility::Volatile, Vec::new(), &ty, repeat), ty)
    }

    pub fn scalar_subquery(&self, query: &ast::Query, scope: Scope) -> Result<Typed> {
        let only = |rows: &[Value]| match rows {
            [] | [_] => Ok(rows.first().cloned().unwrap_or(Value::Null)),
            _ => Err(Error::invalid_query("Scalar subquery produced more than one element")),
        };
        match self.subquery(query, false, scope)? {
            Subquery::Rows(rows, ty) => Ok(self.opaque(only(&rows)?, ty)),
            Subquery::PerRow(array) => {
                let ty = array.ty.element().clone();
                Ok(array.map("only", ty, move |array| only(items(array))))
            }
            Subquery::Correlated(relation) if relation.columns.len() > 1 => Err(too_many_columns()),
            Subquery::Correlated(relation) => {
                Ok(Typed::new(scalar_subquery(Arc::new(relation.plan)), relation.columns[0].value.ty.clone()))
            }
        }
    }

    pub fn array_subquery(&self, query: &ast::Query, scope: Scope) -> Result<Typed> {
        match self.subquery(query, false, scope)? {
            Subquery::Rows(rows, ty) => Ok(self.opaque(Value::Array(rows), array_of(ty)?)),
            Subquery::PerRow(array) => array_of(array.ty.element().clone()).map(|_| array),
            Subquery::Correlated(_) => Err(Error::unsupported("a correlated ARRAY subquery over a table")),
        }
    }

    pub fn exists(&self, query: &ast::Query, negated: bool, scope: Scope) -> Result<Expr> {
        Ok(match self.subquery(query, true, scope)? {
            Subquery::Rows(rows, _) => self.opaque(Value::Bool(rows.is_empty() == negated), Type::Bool).expr,
            Subquery::PerRow(array) => {
                array
                    .map(&format!("exists {negated}"), Type::Bool, move |a| {
                        Ok(Value::Bool(items(a).is_empty() == negated))
                    })
                    .expr
            }
            Subquery::Correlated(relation) if negated => not_exists(Arc::new(relation.plan)),
            Subquery::Correlated(relation) => exists(Arc::new(relation.plan)),
        })
    }

    pub fn in_subquery(&self, value: Typed, query: &ast::Query, scope: Scope) -> Result<Expr> {
        match self.subquery(query, false, scope)? {
            Subquery::Rows(rows, ty) => {
                let found = self.in_array(value, Typed::constant(Value::Array(rows), array_of(ty)?))?;
                Ok(found.eq(self.opaque(Value::Bool(true), Type::Bool).expr))
            }
            Subquery::PerRow(array) => self.in_array(value, array),
            Subquery::Correlated(_) => Err(Error::unsupported("a correlated IN subquery")),
        }
    }

    pub fn in_array(&self, value: Typed, array: Typed) -> Result<Expr> {
        let Type::Array(element) = &array.ty else {
            return Err(Error::invalid_query(format!(
                "Second argument of IN UNNEST must be an array but was {}",
                array.ty
            )));
        };
        let ty = supertype("operator IN", &[value.clone(), self.fresh(element).1])?;
        require_equality(&ty)?;
        let value = value.coerce(&ty)?;
        if let Some(constant) = &array.constant {
            let widen = |item: &Value| match **element == ty {
                true => Ok(item.clone()),
                false => Typed::constant(item.clone(), (**element).clone()).coerce(&ty)?.evaluate(),
            };
            let set = Set::of(&items(constant).iter().map(widen).collect::<Result<Vec<_>>>()?);
            return Ok(Typed::call(&self.fresh(&ty).0, vec![value], Type::Bool, move |args| Ok(set.has(&args[0]))).expr);
        }
        let args = vec![value, array.coerce(&array_of(ty)?)?];
        Ok(Typed::call("in", args, Type::Bool, |args| Ok(Set::of(items(&args[1])).has(&args[0]))).expr)
    }

    /// Binds `SELECT ... FROM UNNEST(array) [WHERE ...] [ORDER BY offset]` to the array of its results for each row.
    fn map_array(&self, query: &ast::Query, any_columns: bool, scope: Scope) -> Result<Option<Typed>> {
        let SetExpr::Select(select) = &*query.body else { return Ok(None) };
        let [ast::TableWithJoins { relation: unnest @ TableFactor::UNNEST { array_exprs, .. }, joins }] =
            &select.from[..]
        else {
            return Ok(None);
        };
        let array = self.unnested_array(array_exprs, scope)?;
        if array.expr.column_refs().is_empty() {
            return Ok(None);
        }
        let ((item_name, item), (offset_name, offset)) = (self.fresh(array.ty.element()), self.fresh(&Type::Int64));
        let columns = element_columns(unnest, item, offset.clone());
        let inner = Scope { shares_rows: true, ..scope.inner() }.over(&columns);
        let order = self.order_keys(query.order_by.as_ref(), &[], inner)?;
        let is_simple = joins.is_empty()
            && order.iter().all(|key| key.expr == offset.expr && key.asc)
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            && (select.distinct.is_none() && select.having.is_none() && select.qualify.is_none())
            && matches!(
                select.value_table_mode,
                None | Some(ast::ValueTableMode::AsStruct | ast::ValueTableMode::AsValue)
            )
            && (query.with.is_none() && query.limit_clause.is_none() && query.pipe_operators.is_empty());
        if !is_simple {
            return Err(Error::unsupported("a subquery over an array that does more than filter and select"));
        }
        let keep = select.selection.as_ref().map_or(Ok(lit(true)), |test| self.condition(test, inner))?;
        let mut outputs = as_one_value(select, self.select_list(select, inner)?)?;
        if outputs.len() > 1 && !any_columns {
            return Err(too_many_columns());
        }
        let output = outputs.swap_remove(0).value;
        let mut used: Vec<_> = output.expr.column_refs().into_iter().chain(keep.column_refs()).cloned().collect();
        used.retain(|column| column.name != item_name && column.name != offset_name);
        used.sort();
        used.dedup();
        let args = [array.expr].into_iter().chain(used.iter().cloned().map(Expr::Column)).collect();
        let ty = Type::Array(Box::new(output.ty.clone()));
        let expr = engine::call(item_name.clone(), Volatility::Immutable, args, &ty, move |args, rows| {
            let list = without_nulls(&args[0])?;
            let lengths = || list.offsets().lengths();
            let owners: UInt32Array =
                lengths().enumerate().flat_map(|(row, n)| std::iter::repeat_n(row as u32, n)).collect();
            let offsets: Int64Array = lengths().flat_map(|n| 0..n as i64).collect();
            let mut columns: Vec<(String, ArrayRef)> = vec![
                ("owner".into(), Arc::new(owners.clone())),
                (item_name.clone(), list_items(&list)),
                (offset_name.clone(), Arc::new(offsets)),
            ];
            for (column, arg) in used.iter().zip(&args[1..]) {
                columns.push((column.name.clone(), take(arg, &owners, None)?));
            }
            let all = batch_of(columns, owners.len())?;
            let kept = filter_record_batch(&all, &holds(&keep, &all)?)?;
            let mut counts = vec![0; rows];
            kept.column(0).as_primitive::<UInt32Type>().values().iter().for_each(|&row| counts[row as usize] += 1);
            let item = Arc::new(ArrowField::new("item", output.ty.arrow(), true));
            Ok(Arc::new(ListArray::try_new(
                item,
                OffsetBuffer::from_lengths(counts),
                evaluate(&output.expr, &kept)?,
                None,
            )?))
        });
        Ok(Some(Typed::new(expr, ty)))
    }
}

fn without_nulls(column: &ArrayRef) -> Result<ListArray> {
    Ok(crate::conform::empty_null_lists(column)?.as_list().clone())
}

fn too_many_columns() -> Error {
    Error::invalid_query(
        "Subquery cannot have more than one column unless using SELECT AS STRUCT to build STRUCT values",
    )
}

/// The items of an array; NULL has none.
pub fn items(array: &Value) -> &[Value] {
    if let Value::Array(items) = array { items } else { &[] }
}

/// The right side of IN.
struct Set {
    keys: HashSet<Vec<u8>>,
    has_null: bool,
}

impl Set {
    fn of(items: &[Value]) -> Self {
        Self { keys: items.iter().map(key).collect(), has_null: items.iter().any(is_unknown) }
    }

    fn has(&self, value: &Value) -> Value {
        let is_nan = matches!(value, Value::Float64(x) if x.is_nan());
        match self.keys.contains(&key(value)) && !is_nan {
            _ if self.keys.is_empty() => Value::Bool(false),
            _ if is_unknown(value) => Value::Null,
            false if self.has_null => Value::Null,
            found => Value::Bool(found),
        }
    }
}

fn is_unknown(value: &Value) -> bool {
    value.is_null() || matches!(value, Value::Struct(members) if members.iter().any(is_unknown))
}
