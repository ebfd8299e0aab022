//! Binding FROM: tables, views, subqueries, UNNEST and joins.

use datafusion::common::UnnestOptions;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlanBuilder, Operator};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr as Ast, JoinConstraint, JoinOperator, SetExpr, TableFactor, TableVersion,
};

use super::binder::{Binder, Column, Relation, Scope};
use super::compare::{compare, is_native, same};
use super::expr::terms;
use super::select::member_columns;
use super::source::Source;
use super::subquery::items;
use super::syntax::{name_parts, parse_query};
use super::typed::{Typed, balanced};
use crate::{Error, Result, TableKind, Type, Value};

impl Binder<'_> {
    pub fn from(&self, tables: &[ast::TableWithJoins], scope: Scope) -> Result<Relation> {
        let mut result = None;
        for table in tables {
            let mut relation = match result {
                None => self.factor(&table.relation, scope)?,
                Some(left) => self.join(left, &table.relation, JoinType::Inner, &JoinConstraint::None, scope)?,
            };
            for ast::Join { relation: right, join_operator, .. } in &table.joins {
                let (kind, constraint) = match join_operator {
                    JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
                        (JoinType::Inner, on)
                    }
                    JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
                    JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
                    JoinOperator::FullOuter(on) => (JoinType::Full, on),
                    _ => return Err(Error::unsupported("this kind of join")),
                };
                relation = self.join(relation, right, kind, constraint, scope)?;
            }
            result = Some(relation);
        }
        result.map_or_else(one_row, Ok)
    }

    pub fn factor(&self, factor: &TableFactor, scope: Scope) -> Result<Relation> {
        match factor {
            TableFactor::Table { name, alias, args: Some(call), version: None, .. } => Ok(aliased(
                self.history(&name.to_string().to_ascii_uppercase(), &call.args, scope)?,
                alias.as_ref(),
                None,
            )),
            TableFactor::Table { name, alias, args: None, version, sample: None, .. } => {
                let parts = name_parts(name);
                Ok(aliased(self.table(&parts, version.as_ref(), scope)?, alias.as_ref(), parts.last().copied()))
            }
            TableFactor::Derived { subquery, alias, lateral: false, sample: None } => {
                Ok(aliased(self.query_as_table(subquery, scope)?, alias.as_ref(), None))
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.from(std::slice::from_ref(table_with_joins), scope)
            }
            TableFactor::UNNEST { array_exprs, .. } => self.unnest(one_row()?, factor, array_exprs, false, scope),
            other => Err(Error::unsupported(format!("FROM {other}"))),
        }
    }

    /// The rows of `SELECT AS STRUCT` have the struct's fields for columns.
    pub fn query_as_table(&self, query: &ast::Query, scope: Scope) -> Result<Relation> {
        let relation = self.query(query, scope)?;
        let is_value_table = matches!(&*query.body, SetExpr::Select(select) if select.value_table_mode.is_some());
        match &relation.columns[..] {
            [row] if is_value_table && matches!(row.value.ty, Type::Struct(_)) => {
                self.project(relation.plan, member_columns(row.value.clone())?)
            }
            _ => Ok(relation),
        }
    }

    fn table(&self, parts: &[&str], version: Option<&TableVersion>, scope: Scope) -> Result<Relation> {
        let is_cte = |cte: &&ast::Cte| matches!(parts, [name] if cte.alias.name.value.eq_ignore_ascii_case(name));
        if let (Some(at), None) = (scope.ctes.iter().rposition(is_cte), version) {
            return self.query_as_table(&scope.ctes[at].query, Scope { ctes: &scope.ctes[..at], ..scope.over(&[]) });
        }
        let table = self.catalog.table(&self.table_id(parts, scope)?)?;
        let time = match version {
            None => self.catalog.now(),
            Some(TableVersion::ForSystemTimeAsOf(time)) if table.kind == TableKind::Table => {
                self.snapshot_time(time, scope)?
            }
            Some(_) => {
                return Err(Error::invalid(format!(
                    "FOR SYSTEM_TIME AS OF cannot be used with {}, a {}",
                    table.id,
                    table.kind.as_str()
                )));
            }
        };
        if let Some(sql) = table.query() {
            return self.query_as_table(
                &*parse_query(sql)?,
                Scope { view_project: Some(&table.id.project), ..Scope::default() },
            );
        }
        self.usage().read_at(&table.id, time)?;
        Ok(self.scan(Source::table(self.catalog, table, time)?)?.relation)
    }

    pub fn snapshot_time(&self, time: &Ast, scope: Scope) -> Result<i64> {
        // Only here does a timestamp without a zone mean Pacific time.
        let text = match time {
            Ast::Value(literal) => literal.value.clone().into_string(),
            Ast::TypedString(literal) => literal.value.value.clone().into_string(),
            _ => None,
        };
        let ticks = self.constant(time, &Type::Timestamp, scope)?.ticks();
        let pacific = text.and_then(|text| crate::value::time::parse_timestamp(&text, "America/Los_Angeles"));
        pacific.or(ticks).ok_or_else(|| Error::invalid_query("FOR SYSTEM_TIME AS OF cannot be NULL"))
    }

    pub fn unnested_array(&self, exprs: &[Ast], scope: Scope) -> Result<Typed> {
        let [expr] = exprs else { return Err(Error::invalid_query("UNNEST takes exactly one argument")) };
        match self.expr(expr, scope)? {
            array if matches!(array.ty, Type::Array(_)) => Ok(array),
            other => Err(Error::invalid_query(format!(
                "Values referenced in UNNEST must be arrays. UNNEST contains expression of type {}",
                other.ty
            ))),
        }
    }

    /// Each row of `left` with each item of its array; with `keep_empty`, once with NULL if there is none.
    fn unnest(
        &self,
        left: Relation,
        factor: &TableFactor,
        exprs: &[Ast],
        keep_empty: bool,
        scope: Scope,
    ) -> Result<Relation> {
        let array = self.unnested_array(exprs, scope.over(&left.columns))?;
        let array = Typed::new(array.expr, array.ty);
        let ((item_name, item), (offset_name, offset)) = (self.fresh(array.ty.element()), self.fresh(&Type::Int64));
        let list = |name, ty: Type, body: fn(&[Value]) -> Vec<Value>| {
            array
                .clone()
                .map(name, ty, move |array| {
                    Ok(Some(body(items(array))).filter(|items| !items.is_empty()).map_or(Value::Null, Value::Array))
                })
                .expr
        };
        let mut lists = vec![(
            &item_name,
            if keep_empty { list("nonempty", array.ty.clone(), <[_]>::to_vec) } else { array.expr.clone() },
        )];
        if matches!(factor, TableFactor::UNNEST { with_offset: true, .. }) {
            let count = |items: &[Value]| (0..items.len() as i64).map(Value::Int64).collect();
            lists.push((&offset_name, list("offsets", Type::Array(Box::new(Type::Int64)), count)));
        }
        let names = lists.iter().map(|(name, _)| datafusion::common::Column::from_name(*name)).collect();
        let options = UnnestOptions::new().with_preserve_nulls(keep_empty);
        let extended = left.extend(lists.into_iter().map(|(name, list)| list.alias(name)).collect())?;
        let mut relation = extended.then(|plan| plan.unnest_columns_with_options(names, options))?;
        relation.columns.extend(element_columns(factor, item, offset));
        Ok(relation)
    }

    fn join(
        &self,
        left: Relation,
        right: &TableFactor,
        kind: JoinType,
        on: &JoinConstraint,
        scope: Scope,
    ) -> Result<Relation> {
        if let (TableFactor::UNNEST { array_exprs, .. }, JoinConstraint::None) = (right, on) {
            return self.unnest(left, right, array_exprs, kind == JoinType::Left, scope);
        }
        let right = self.factor(right, scope)?;
        let mut columns = [&left.columns[..], &right.columns[..]].concat();
        let condition = match on {
            JoinConstraint::None if kind == JoinType::Inner => None,
            JoinConstraint::On(test) => Some(self.join_condition(test, scope.over(&columns))?),
            JoinConstraint::Using(names) => {
                let (mut tests, mut shared) = (Vec::new(), Vec::new());
                for name in names.iter().map(name_parts) {
                    let side = |relation: &Relation| self.path(&name, Scope::default().over(&relation.columns));
                    let (a, b) = (side(&left)?, side(&right)?);
                    tests.push(compare(a.clone(), Operator::Eq, b.clone())?);
                    shared.push(Column::new(
                        Some(name[0]),
                        Typed::choose("USING", vec![a.expr.clone().is_not_null()], vec![a, b])?,
                    ));
                    columns
                        .iter_mut()
                        .filter(|column| column.is_named(name[0]))
                        .for_each(|column| column.hidden = true);
                }
                columns.splice(0..0, shared);
                balanced(tests, Expr::and)
            }
            _ => return Err(Error::invalid_query("This JOIN must have an immediately following ON or USING clause")),
        };
        Relation { plan: left.plan, columns }.then(|plan| match condition {
            Some(condition) => plan.join_on(right.plan, kind, [condition]),
            None => plan.cross_join(right.plan),
        })
    }

    /// The condition, together with an equality of keys for each match that DataFusion could not hash by itself.
    pub fn join_condition(&self, test: &Ast, scope: Scope) -> Result<Expr> {
        let mut condition = self.condition(test, scope)?;
        for term in terms(test, &BinaryOperator::And) {
            if let Some((a, b, null_safe)) = matched_pair(term) {
                let (a, b) = (self.expr(a, scope)?, self.expr(b, scope)?);
                if null_safe || !is_native(&a.ty) {
                    condition = condition.and(same(a, b)?);
                }
            }
        }
        Ok(condition)
    }
}

/// The sides of `a = b`, or of `a = b OR (a IS NULL AND b IS NULL)`, and whether it is the latter.
fn matched_pair(term: &Ast) -> Option<(&Ast, &Ast, bool)> {
    let alternatives = terms(term, &BinaryOperator::Or);
    alternatives.iter().enumerate().find_map(|(at, equality)| {
        let Ast::BinaryOp { left, op: BinaryOperator::Eq, right } = equality else { return None };
        let both_null = |other| {
            let tests = terms(other, &BinaryOperator::And);
            [left, right]
                .iter()
                .all(|side| tests.iter().any(|test| matches!(test, Ast::IsNull(tested) if tested == *side)))
        };
        let is_match = alternatives.iter().enumerate().all(|(other_at, other)| other_at == at || both_null(other));
        is_match.then_some((&**left, &**right, alternatives.len() > 1))
    })
}

fn one_row() -> Result<Relation> {
    Ok(Relation { plan: LogicalPlanBuilder::empty(true).build()?, columns: Vec::new() })
}

pub fn aliased(mut relation: Relation, alias: Option<&ast::TableAlias>, default: Option<&str>) -> Relation {
    for column in &mut relation.columns {
        column.table = alias.map(|alias| alias.name.value.as_str()).or(default).map(String::from);
        // An outer join may yet make a constant NULL.
        column.value = Typed::new(column.value.expr.clone(), column.value.ty.clone());
    }
    relation
}

/// The columns that an UNNEST brings into scope: the item, or a struct's fields, and the offset if it is asked for.
pub fn element_columns(unnest: &TableFactor, item: Typed, offset: Typed) -> Vec<Column> {
    let TableFactor::UNNEST { alias, with_offset, with_offset_alias, .. } = unnest else { return Vec::new() };
    let mut columns = member_columns(item.clone()).unwrap_or_default();
    columns.push(Column {
        hidden: !columns.is_empty(),
        ..Column::new(alias.as_ref().map(|alias| alias.name.value.as_str()), item)
    });
    if *with_offset {
        columns.push(Column::new(Some(with_offset_alias.as_ref().map_or("offset", |name| &name.value)), offset));
    }
    columns
}
