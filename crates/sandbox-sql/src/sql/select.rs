//! Binding queries: WITH, set operations, and the clauses of SELECT in their order.

use std::cell::RefCell;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::{Expr, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{
    self, Distinct, Expr as Ast, GroupByExpr, LimitClause, OrderByKind, OrderBySort, SelectItem,
    SelectItemQualifiedWildcardKind as Qualifier, SetExpr, SetOperator, SetQuantifier, ValueTableMode,
};

use super::aggregate::{Calls, sorted_by};
use super::binder::{Binder, Column, Relation, Scope};
use super::compare::{is_groupable, is_native, sort_key};
use super::expr::implicit_name;
use super::syntax::name_parts;
use super::typed::{Typed, supertype};
use crate::{Error, Result, Type, Value};

/// What takes the place of each grouping expression once rows are grouped.
type Replacements = Vec<(Expr, Expr)>;

impl Binder<'_> {
    /// The plan of the result has exactly its columns, in order.
    pub fn query(&self, query: &ast::Query, scope: Scope) -> Result<Relation> {
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        if is_recursive || !query.pipe_operators.is_empty() || query.fetch.is_some() || !query.locks.is_empty() {
            return Err(Error::unsupported("WITH RECURSIVE, pipe syntax, FETCH and FOR UPDATE"));
        }
        let ctes: Vec<_> =
            scope.ctes.iter().copied().chain(query.with.iter().flat_map(|with| &with.cte_tables)).collect();
        let scope = Scope { ctes: &ctes, ..scope };
        let relation = self.nested(|| match &*query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_ref(), scope),
            body => {
                let relation = self.set(body, scope)?;
                let keys =
                    self.order_keys(query.order_by.as_ref(), &relation.columns, scope.over(&relation.columns))?;
                self.sort(relation, keys)
            }
        })?;
        match &query.limit_clause {
            None => Ok(relation),
            Some(LimitClause::LimitOffset { limit: Some(limit), offset, .. }) => {
                let skip = offset.as_ref().map_or(Ok(0), |offset| self.row_count(&offset.value, scope))?;
                match self.row_count(limit, scope)? {
                    // As a filter it reaches the scans, which then read nothing.
                    0 => relation.filter(lit(false)),
                    limit => relation.then(|plan| plan.limit(skip, Some(limit))),
                }
            }
            Some(other) => Err(Error::invalid_query(format!("Syntax error: Unexpected{other}"))),
        }
    }

    pub fn row_count(&self, count: &Ast, scope: Scope) -> Result<usize> {
        match self.constant(count, &Type::Int64, scope)? {
            Value::Int64(count @ 0..) => Ok(count as usize),
            _ => Err(Error::invalid_query("LIMIT expects a non-negative integer literal or parameter")),
        }
    }

    fn set(&self, body: &SetExpr, scope: Scope) -> Result<Relation> {
        let (mut operands, mut rest) = (Vec::new(), body);
        let quantifier = match body {
            SetExpr::Select(select) => return self.select(select, None, scope),
            SetExpr::Query(query) => return self.query(query, scope),
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, .. } => set_quantifier,
            SetExpr::SetOperation { op, .. } => return Err(Error::unsupported(op)),
            _ => return Err(Error::invalid_query("Syntax error: Expected SELECT")),
        };
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = rest {
            let is_spelled_out = matches!(set_quantifier, SetQuantifier::All | SetQuantifier::Distinct);
            if *op != SetOperator::Union || set_quantifier != quantifier || !is_spelled_out {
                return Err(Error::invalid_query(
                    "Syntax error: Expected the same UNION ALL or UNION DISTINCT throughout",
                ));
            }
            operands.push(self.set(right, scope)?);
            rest = left;
        }
        operands.push(self.set(rest, scope)?);
        operands.reverse();
        let union = self.union(operands)?;
        if *quantifier == SetQuantifier::Distinct { self.distinct(union, &mut []) } else { Ok(union) }
    }

    fn union(&self, operands: Vec<Relation>) -> Result<Relation> {
        let mut columns = operands[0].columns.clone();
        if operands.iter().any(|operand| operand.columns.len() != columns.len()) {
            return Err(Error::invalid_query("Queries in UNION have mismatched column count"));
        }
        let mut names = Vec::new();
        for (at, column) in columns.iter_mut().enumerate() {
            let inputs: Vec<_> = operands.iter().map(|operand| operand.columns[at].value.clone()).collect();
            let (name, reference) = self.fresh(&supertype("UNION", &inputs)?);
            column.value = reference;
            names.push(name);
        }
        let mut inputs = Vec::new();
        for operand in operands {
            let converted = operand.columns.iter().zip(columns.iter().zip(&names));
            let converted =
                converted.map(|(from, (to, name))| Ok(from.value.clone().coerce(&to.value.ty)?.expr.alias(name)));
            let converted = converted.collect::<Result<Vec<_>>>()?;
            inputs.push(std::sync::Arc::new(operand.then(|plan| plan.project(converted))?.plan));
        }
        let union = datafusion::logical_expr::Union::try_new_with_loose_types(inputs)?;
        Ok(Relation { plan: datafusion::logical_expr::LogicalPlan::Union(union), columns })
    }

    fn select(&self, select: &ast::Select, order_by: Option<&ast::OrderBy>, scope: Scope) -> Result<Relation> {
        let has_foreign_clause =
            select.top.is_some() || select.into.is_some() || matches!(select.distinct, Some(Distinct::On(_)));
        let GroupByExpr::Expressions(group_by, modifiers) = &select.group_by else {
            return Err(Error::unsupported("GROUP BY ALL"));
        };
        if has_foreign_clause || !modifiers.is_empty() || !select.sort_by.is_empty() || !select.lateral_views.is_empty()
        {
            return Err(Error::unsupported(format!("a clause of {select}")));
        }
        let mut relation = self.from(&select.from, scope)?;
        let inputs = relation.columns.clone();
        let scope = scope.over(&inputs);
        if let Some(test) = &select.selection {
            relation = relation.filter(self.condition(test, scope)?)?;
        }
        let calls = RefCell::new(Calls::default());
        let mut outputs = self.select_list(select, Scope { calls: Some(&calls), ..scope })?;
        let late = Scope { aliases: &outputs, calls: Some(&calls), ..scope };
        let keys = group_by
            .iter()
            .map(|key| self.key(key, &outputs, Scope { calls: None, ..late }))
            .collect::<Result<Vec<_>>>()?;
        let mut having = select.having.as_ref().map(|test| self.condition(test, late)).transpose()?;
        let mut qualify = select.qualify.as_ref().map(|test| self.condition(test, late)).transpose()?;
        let mut order = self.order_keys(order_by, &outputs, late)?;
        let Calls { aggregates, mut windows } = calls.take();
        if qualify.is_some() && windows.is_empty() {
            return Err(Error::invalid_query("QUALIFY clause requires analytic function to be present"));
        }
        if !keys.is_empty() || !aggregates.is_empty() || having.is_some() {
            let replacements;
            (relation, replacements) = self.group(relation, keys, aggregates)?;
            let later = outputs
                .iter_mut()
                .map(|column| &mut column.value.expr)
                .chain(order.iter_mut().map(|key| &mut key.expr));
            for expr in later.chain(&mut having).chain(&mut qualify).chain(&mut windows) {
                regroup(expr, &replacements, &inputs)?;
            }
        }
        relation = having.into_iter().try_fold(relation, Relation::filter)?;
        relation =
            windows.into_iter().try_fold(relation, |relation, call| relation.then(|plan| plan.window([call])))?;
        relation = qualify.into_iter().try_fold(relation, Relation::filter)?;
        relation.columns = outputs;
        let mode = select.value_table_mode;
        if select.distinct == Some(Distinct::Distinct)
            || matches!(mode, Some(ValueTableMode::DistinctAsStruct | ValueTableMode::DistinctAsValue))
        {
            relation = self.distinct(relation, &mut order)?;
        }
        relation.columns = as_one_value(select, relation.columns)?;
        self.sort(relation, order)
    }

    pub fn select_list(&self, select: &ast::Select, scope: Scope) -> Result<Vec<Column>> {
        let mut outputs = Vec::new();
        for item in &select.projection {
            let visible = || scope.columns.iter().filter(|column| !column.hidden);
            let (mut columns, options): (Vec<_>, _) = match item {
                SelectItem::UnnamedExpr(expr) => {
                    (vec![Column::new(implicit_name(expr), self.expr(expr, scope)?)], None)
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    (vec![Column::new(Some(&alias.value), self.expr(expr, scope)?)], None)
                }
                SelectItem::Wildcard(options) => (visible().cloned().collect(), Some(options)),
                SelectItem::QualifiedWildcard(Qualifier::ObjectName(name), options) => match &name_parts(name)[..] {
                    [table] if visible().any(|column| column.is_from(table)) => {
                        (visible().filter(|column| column.is_from(table)).cloned().collect(), Some(options))
                    }
                    path => (member_columns(self.path(path, scope)?)?, Some(options)),
                },
                SelectItem::QualifiedWildcard(Qualifier::Expr(expr), options) => {
                    (member_columns(self.expr(expr, scope)?)?, Some(options))
                }
                other => return Err(Error::unsupported(other)),
            };
            let position = |columns: &[Column], name: &ast::Ident| {
                let found = columns.iter().position(|column| column.is_named(&name.value));
                found.ok_or_else(|| {
                    Error::invalid_query(format!("Column {name} in SELECT * EXCEPT or REPLACE list does not exist"))
                })
            };
            if let Some(except) = options.and_then(|options| options.opt_except.as_ref()) {
                for name in [&except.first_element].into_iter().chain(&except.additional_elements) {
                    position(&columns, name)?;
                    columns.retain(|column| !column.is_named(&name.value));
                }
            }
            for item in
                options.and_then(|options| options.opt_replace.as_ref()).iter().flat_map(|replace| &replace.items)
            {
                let at = position(&columns, &item.column_name)?;
                columns[at].value = self.expr(&item.expr, scope)?;
            }
            outputs.extend(columns.into_iter().map(|column| Column { table: None, ..column }));
        }
        if outputs.is_empty() {
            Err(Error::invalid_query("SELECT * would expand to zero columns"))
        } else {
            Ok(outputs)
        }
    }

    /// A key of GROUP BY or ORDER BY, where a number names one of `outputs`.
    fn key(&self, key: &Ast, outputs: &[Column], scope: Scope) -> Result<Typed> {
        let Ast::Value(ast::ValueWithSpan { value: ast::Value::Number(number, _), .. }) = key else {
            return self.expr(key, scope);
        };
        let output = number.parse::<usize>().ok().and_then(|number| outputs.get(number.checked_sub(1)?));
        Ok(output.ok_or_else(|| Error::invalid_query(format!("Column number {number} is out of range")))?.value.clone())
    }

    pub fn order_keys(
        &self,
        order_by: Option<&ast::OrderBy>,
        outputs: &[Column],
        scope: Scope,
    ) -> Result<Vec<SortExpr>> {
        match order_by.map(|order| &order.kind) {
            None => Ok(Vec::new()),
            Some(OrderByKind::Expressions(keys)) => self.sort_keys(keys, outputs, scope),
            Some(OrderByKind::All(_)) => Err(Error::unsupported("ORDER BY ALL")),
        }
    }

    pub fn sort_keys(&self, keys: &[ast::OrderByExpr], outputs: &[Column], scope: Scope) -> Result<Vec<SortExpr>> {
        let bind = |ast::OrderByExpr { expr, options, .. }: &_| {
            sorted_by(self.key(expr, outputs, scope)?, options.sort != Some(OrderBySort::Desc), options.nulls_first)
        };
        keys.iter().map(bind).collect()
    }

    /// Computes the relation's columns and then sorts: a subquery among them may become a join, which keeps no order.
    fn sort(&self, relation: Relation, keys: Vec<SortExpr>) -> Result<Relation> {
        if keys.is_empty() {
            return self.project(relation.plan, relation.columns);
        }
        let count = relation.columns.len();
        let key_columns = keys.iter().map(|key| Column::new(None, Typed::new(key.expr.clone(), Type::Bytes)));
        let mut computed = self.project(relation.plan, relation.columns.into_iter().chain(key_columns).collect())?;
        let keys = keys.iter().zip(computed.columns.split_off(count));
        let keys: Vec<_> = keys.map(|(key, column)| key.with_expr(column.value.expr)).collect();
        let sorted = computed.then(|plan| plan.sort(keys))?;
        self.project(sorted.plan, sorted.columns)
    }

    fn group(
        &self,
        relation: Relation,
        keys: Vec<Typed>,
        mut aggregates: Vec<Expr>,
    ) -> Result<(Relation, Replacements)> {
        let (mut computed, mut grouping, mut replacements) = (Vec::new(), Vec::new(), Vec::new());
        for key in keys {
            if !is_groupable(&key.ty) {
                return Err(Error::invalid_query(format!("Grouping by expressions of type {} is not allowed", key.ty)));
            }
            let (aliased, mut stand_in) = self.named(sort_key(key.clone()), &key.ty);
            computed.push(aliased);
            grouping.push(stand_in.expr.clone());
            if !is_native(&key.ty) {
                let first;
                (first, stand_in) = self.named(first_value(key.expr.clone(), Vec::new()), &key.ty);
                aggregates.push(first);
            }
            if !matches!(key.expr, Expr::Literal(..)) {
                replacements.push((key.expr, stand_in.expr));
            }
        }
        Ok((relation.extend(computed)?.then(|plan| plan.aggregate(grouping, aggregates))?, replacements))
    }

    fn distinct(&self, relation: Relation, order: &mut [SortExpr]) -> Result<Relation> {
        let keys = relation.columns.iter().map(|column| column.value.clone()).collect();
        let (mut relation, replacements) = self.group(relation, keys, Vec::new())?;
        for expr in relation
            .columns
            .iter_mut()
            .map(|column| &mut column.value.expr)
            .chain(order.iter_mut().map(|key| &mut key.expr))
        {
            regroup(expr, &replacements, &[])?;
        }
        self.check_visible(order, &relation)?;
        if order.is_empty() { self.project(relation.plan, relation.columns) } else { Ok(relation) }
    }

    fn check_visible(&self, order: &[SortExpr], relation: &Relation) -> Result<()> {
        match order
            .iter()
            .flat_map(|key| key.expr.column_refs())
            .all(|column| relation.plan.schema().has_column(column))
        {
            true => Ok(()),
            false => Err(Error::invalid_query(
                "ORDER BY clause expression references a column which is not visible after SELECT DISTINCT",
            )),
        }
    }
}

/// Restates `expr` over grouped rows, in which the columns of `inputs` are gone.
fn regroup(expr: &mut Expr, replacements: &Replacements, inputs: &[Column]) -> Result<()> {
    let replace = |expr: Expr| {
        if let Some((_, stand_in)) = replacements.iter().find(|(key, _)| *key == expr) {
            return Ok(Transformed::new(stand_in.clone(), true, TreeNodeRecursion::Jump));
        }
        match inputs.iter().find(|input| input.value.expr == expr) {
            Some(Column { name, .. }) => {
                let name = name.as_deref().unwrap_or_default();
                Err(Error::invalid_query(format!(
                    "Expression references column {name} which is neither grouped nor aggregated"
                ))
                .into())
            }
            None => Ok(Transformed::no(expr)),
        }
    };
    *expr = expr.clone().transform_down(replace)?.data;
    Ok(())
}

pub fn member_columns(record: Typed) -> Result<Vec<Column>> {
    let Type::Struct(fields) = &record.ty else {
        return Err(Error::invalid_query(format!("Dot-star is not supported for type {}", record.ty)));
    };
    Ok(fields.iter().enumerate().map(|(at, field)| Column::new(Some(&field.name), record.clone().member(at))).collect())
}

/// Applies `SELECT AS STRUCT`.
pub fn as_one_value(select: &ast::Select, columns: Vec<Column>) -> Result<Vec<Column>> {
    if !matches!(select.value_table_mode, Some(ValueTableMode::AsStruct | ValueTableMode::DistinctAsStruct)) {
        return Ok(columns);
    }
    Ok(vec![Column::new(None, Typed::record(columns.into_iter().map(|column| (column.name, column.value)).collect())?)])
}
