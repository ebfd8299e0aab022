//! INSERT, UPDATE, DELETE and MERGE. Each works out an [`Edit`] from a query; the last three are all run as a MERGE.

use std::collections::BTreeSet;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::{Expr, JoinType, lit};
use datafusion::sql::sqlparser::ast::{
    self, AssignmentTarget, Expr as Ast, FromTable, MergeAction, MergeClauseKind, MergeInsertKind, MergeUpdateKind,
    ObjectName, SetExpr, TableFactor, TableObject, UpdateTableFromKind,
};

use super::binder::{Binder, Column, Relation, Scope};
use super::engine::{batch_of, evaluate, holds};
use super::from::aliased;
use super::source::{Scanned, Source};
use super::syntax::{name_parts, parse_expr};
use super::typed::{Typed, balanced};
use crate::warehouse::edit::{Edit, Fate, PARTITION_TIME};
use crate::{Error, Field, Partitioning, Result, Table, TableKind, Type, Value, build_column};

/// New rows are given as one value for each of [`writable_fields`].
enum Action {
    Insert(Vec<Typed>),
    Update(Vec<Typed>),
    Delete,
}

/// A row gets the action of the first clause whose test it passes.
struct Clause {
    test: Expr,
    action: Action,
}

fn writable_fields(table: &Table) -> Vec<Field> {
    let by_ingestion = matches!(table.partitioning, Some(Partitioning::Ingestion(_)));
    table
        .schema
        .fields
        .iter()
        .cloned()
        .chain(by_ingestion.then(|| Field::new(PARTITION_TIME, Type::Timestamp)))
        .collect()
}

fn assign(value: Typed, field: &Field) -> Result<Typed> {
    let ty = field.ty.plain();
    if !value.coerces_to(&ty) {
        let message =
            format!("Value of type {} cannot be assigned to column {}, which has type {ty}", value.ty, field.name);
        return Err(Error::invalid_query(message));
    }
    value.coerce(&ty)
}

/// `record` with its field at `path` set to `value`.
fn assign_member(record: Typed, field: &Field, path: &[&str], value: Typed) -> Result<Typed> {
    let Some((name, rest)) = path.split_first() else { return assign(value, field) };
    let members = if field.is_repeated() { &[] } else { field.ty.fields() };
    let missing = || Error::invalid_query(format!("Field name {name} does not exist in {}", field.ty));
    let at = members.iter().position(|member| member.is_named(name)).ok_or_else(missing)?;
    let value = assign_member(record.clone().member(at), &members[at], rest, value)?;
    Ok(Typed::call(&format!("set {at}"), vec![record, value], field.ty.plain(), move |args| {
        let Value::Struct(mut members) = args[0].clone() else {
            return Err(Error::invalid_query("Cannot set field of NULL STRUCT"));
        };
        members[at] = args[1].clone();
        Ok(Value::Struct(members))
    }))
}

impl<'a> Binder<'a> {
    pub fn writable_table(&self, name: &ObjectName) -> Result<&'a Table> {
        let table = self.catalog.table(&self.table_id(&name_parts(name), Scope::default())?)?;
        match table.kind {
            TableKind::Table => Ok(table),
            kind => Err(Error::invalid_query(format!(
                "DML statements are not supported over {}, a {}",
                table.id,
                kind.as_str()
            ))),
        }
    }

    fn target(&self, factor: &TableFactor, rewrites_rows: bool) -> Result<(&'a Table, Scanned)> {
        let TableFactor::Table { name, alias, args: None, version: None, .. } = factor else {
            return Err(Error::invalid_query(format!("Syntax error: {factor} cannot be the target of DML")));
        };
        let (table, now) = (self.writable_table(name)?, self.catalog.now());
        self.usage().read_at(&table.id, now)?;
        let mut scanned =
            self.scan(Source { bills_all_columns: rewrites_rows, ..Source::table(self.catalog, table, now)? })?;
        scanned.relation = aliased(scanned.relation, alias.as_ref(), Some(&table.id.table));
        Ok((table, scanned))
    }

    fn default_value(&self, field: &Field) -> Result<Typed> {
        let sql = field.extra.get("defaultValueExpression").and_then(|sql| sql.as_str());
        assign(sql.map_or(Ok(Typed::null()), |sql| self.expr(&parse_expr(sql)?, Scope::default()))?, field)
    }

    /// `None` stands for DEFAULT.
    fn value_or_default(&self, expr: &Ast, scope: Scope) -> Result<Option<Typed>> {
        match expr {
            Ast::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT") => {
                Ok(None)
            }
            _ => self.expr(expr, scope).map(Some),
        }
    }

    /// A whole new row, from `values` for the columns that are named, or for all of them.
    fn new_row(&self, table: &Table, names: &[ObjectName], values: Vec<Option<Typed>>) -> Result<Vec<Typed>> {
        let fields = writable_fields(table);
        if names.is_empty() && fields.len() > table.schema.fields.len() {
            let message = format!(
                "Omitting INSERT target column list is unsupported for ingestion-time partitioned table {}",
                table.id
            );
            return Err(Error::invalid_query(message));
        }
        let expected = if names.is_empty() { fields.len() } else { names.len() };
        if values.len() != expected {
            return Err(Error::invalid_query(format!(
                "Inserted row has wrong column count; Has {}, expected {expected}",
                values.len()
            )));
        }
        let mut row = vec![None; fields.len()];
        for (at, value) in values.into_iter().enumerate() {
            let name =
                names.get(at).map_or(fields[at.min(fields.len() - 1)].name.clone(), |name| name_parts(name).join("."));
            let absent = || Error::invalid_query(format!("Column {name} is not present in table {}", table.id));
            if row[fields.iter().position(|field| field.is_named(&name)).ok_or_else(absent)?].replace(value).is_some() {
                return Err(Error::invalid_query(format!("INSERT has columns with duplicate name: {name}")));
            }
        }
        let complete = |(field, value): (_, Option<Option<Typed>>)| {
            value.flatten().map_or_else(|| self.default_value(field), |value| assign(value, field))
        };
        fields.iter().zip(row).map(complete).collect()
    }

    fn updated_row(
        &self,
        table: &Table,
        target: &[Column],
        sets: &[ast::Assignment],
        scope: Scope,
    ) -> Result<Vec<Typed>> {
        let fields = writable_fields(table);
        let current = |field: &Field| {
            target.iter().find(|column| column.is_named(&field.name)).map(|column| column.value.clone())
        };
        let mut row: Vec<_> = fields.iter().filter_map(current).collect();
        let mut assigned = BTreeSet::new();
        for ast::Assignment { target: name, value } in sets {
            let AssignmentTarget::ColumnName(name) = name else { return Err(Error::unsupported("SET (a, b) = ...")) };
            let parts = name_parts(name);
            let path = &parts[usize::from(target.iter().any(|column| column.is_from(parts[0])))..];
            if path.is_empty() {
                return Err(Error::invalid_query("UPDATE ... SET does not support updating the entire row"));
            }
            let unknown = || Error::invalid_query(format!("Unrecognized name: {}", path[0]));
            let at = fields.iter().position(|field| field.is_named(path[0])).ok_or_else(unknown)?;
            if !assigned.insert(path.join(".").to_lowercase()) {
                return Err(Error::invalid_query(format!("Update item {name} assigned more than once")));
            }
            let value = self.value_or_default(value, scope)?.map_or_else(|| self.default_value(&fields[at]), Ok)?;
            row[at] = assign_member(row[at].clone(), &fields[at], &path[1..], value)?;
        }
        Ok(row)
    }

    pub fn insert(&self, insert: &ast::Insert) -> Result<Edit> {
        let (TableObject::TableName(name), Some(query), None, None, None, false) =
            (&insert.table, &insert.source, &insert.on, &insert.returning, &insert.or, insert.overwrite)
        else {
            return Err(Error::invalid_query(
                "Syntax error: Expected INSERT [INTO] table [(columns)] and VALUES or a query",
            ));
        };
        let table = self.writable_table(name)?;
        let (fields, mut edit) = (writable_fields(table), Edit::new(table));
        let SetExpr::Values(rows) = &*query.body else {
            let relation = self.query_as_table(query, Scope::default())?;
            let row = self.new_row(
                table,
                &insert.columns,
                relation.columns.into_iter().map(|column| Some(column.value)).collect(),
            )?;
            let columns = row.into_iter().map(|value| Column::new(None, value)).collect();
            edit.inserted = self.fetch(Relation { plan: relation.plan, columns }, &crate::Schema { fields })?;
            return Ok(edit);
        };
        let mut columns = vec![Vec::new(); fields.len()];
        for row in &rows.rows {
            let values = row.iter().map(|expr| self.value_or_default(expr, Scope::default())).collect::<Result<_>>()?;
            for (column, value) in columns.iter_mut().zip(self.new_row(table, &insert.columns, values)?) {
                column.push(value.evaluate()?);
            }
        }
        let columns =
            fields.iter().zip(columns).map(|(field, values)| (field.name.clone(), build_column(&field.ty, values)));
        edit.inserted.push(batch_of(columns, rows.rows.len())?);
        Ok(edit)
    }

    pub fn update(&self, update: &ast::Update) -> Result<Edit> {
        let (Some(test), [], None, None) =
            (&update.selection, &update.table.joins[..], &update.limit, &update.returning)
        else {
            return Err(Error::invalid_query("UPDATE must have a WHERE clause, and nothing after it"));
        };
        let (table, Scanned { mut relation, row_number }) = self.target(&update.table.relation, true)?;
        let target = relation.columns.clone();
        if let Some(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from)) = &update.from {
            let source = self.from(from, Scope::default())?;
            relation.columns.extend(source.columns);
            relation = relation.then(|plan| plan.cross_join(source.plan))?;
        }
        let scope = Scope::default().over(&relation.columns);
        let action = Action::Update(self.updated_row(table, &target, &update.assignments, scope)?);
        let test = if update.from.is_some() { self.join_condition(test, scope) } else { self.condition(test, scope) }?;
        self.run_clauses(table, relation.filter(test)?, &row_number, &[Clause { test: lit(true), action }])
    }

    pub fn delete(&self, delete: &ast::Delete) -> Result<Edit> {
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        let ([from], Some(test), None, None, None) =
            (&from[..], &delete.selection, &delete.using, &delete.limit, &delete.returning)
        else {
            return Err(Error::invalid_query("DELETE must have a WHERE clause, one table and nothing else"));
        };
        let (table, Scanned { relation, row_number }) = self.target(&from.relation, true)?;
        let test = self.condition(test, Scope::default().over(&relation.columns))?;
        self.run_clauses(
            table,
            relation.filter(test)?,
            &row_number,
            &[Clause { test: lit(true), action: Action::Delete }],
        )
    }

    pub fn merge(&self, merge: &ast::Merge) -> Result<Edit> {
        let rewrites_rows = merge.clauses.iter().any(|clause| !matches!(clause.action, MergeAction::Insert(_)));
        let (table, Scanned { relation: mut target, row_number }) = self.target(&merge.table, rewrites_rows)?;
        let (mark, from_source) = self.named(lit(-1i64), &Type::Int64);
        let source = self.factor(&merge.source, Scope::default())?.extend(vec![mark])?;
        let both = [&target.columns[..], &source.columns[..]].concat();
        let (has_target, has_source) = (row_number.clone().is_not_null(), from_source.expr.clone().is_not_null());

        let (mut clauses, mut matched_tests, mut target_only_tests, mut inserts) =
            (Vec::new(), Vec::new(), Vec::new(), false);
        for clause in &merge.clauses {
            let (columns, state) = match clause.clause_kind {
                MergeClauseKind::Matched => (&both, has_target.clone().and(has_source.clone())),
                MergeClauseKind::NotMatchedBySource => (&target.columns, !has_source.clone()),
                MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => {
                    (&source.columns, !has_target.clone())
                }
            };
            let scope = Scope::default().over(columns);
            let test = clause.predicate.as_ref().map_or(Ok(lit(true)), |test| self.condition(test, scope))?;
            match clause.clause_kind {
                MergeClauseKind::Matched => matched_tests.push(test.clone()),
                MergeClauseKind::NotMatchedBySource => target_only_tests.push(test.clone()),
                _ => inserts = true,
            }
            clauses.push(Clause {
                test: state.and(test),
                action: self.merge_action(&clause.action, table, &target.columns, scope)?,
            });
        }

        let kind = match (target_only_tests.is_empty(), inserts) {
            (true, false) => JoinType::Inner,
            (true, true) => JoinType::Right,
            (false, false) => JoinType::Left,
            (false, true) => JoinType::Full,
        };
        let any = |tests| balanced(tests, Expr::or).unwrap_or(lit(false));
        let mut on = self.join_condition(&merge.on, Scope::default().over(&both))?;
        if on == lit(false) {
            // Only the target rows that a clause wants are read, and an equality that never holds spares a nested loop.
            target = target.filter(any(target_only_tests))?;
            on = row_number.clone().eq(from_source.expr);
        }
        let mut joined = target.then(|plan| plan.join_on(source.plan, kind, [on]))?;
        if kind == JoinType::Inner {
            joined = joined.filter(any(matched_tests))?;
        }
        self.run_clauses(table, joined, &row_number, &clauses)
    }

    fn merge_action(&self, action: &MergeAction, table: &Table, target: &[Column], scope: Scope) -> Result<Action> {
        let foreign = || Error::invalid_query(format!("Syntax error: Unexpected {action}"));
        match action {
            MergeAction::Delete { .. } => Ok(Action::Delete),
            MergeAction::Update(ast::MergeUpdateExpr {
                kind: MergeUpdateKind::Set(sets),
                update_predicate: None,
                delete_predicate: None,
                ..
            }) => self.updated_row(table, target, sets, scope).map(Action::Update),
            MergeAction::Insert(ast::MergeInsertExpr { columns, kind, insert_predicate: None, .. }) => {
                let values = match kind {
                    MergeInsertKind::Row => scope
                        .columns
                        .iter()
                        .filter(|column| !column.hidden)
                        .map(|column| Some(column.value.clone()))
                        .collect(),
                    MergeInsertKind::Values(values) if values.rows.len() == 1 => {
                        values.rows[0].iter().map(|expr| self.value_or_default(expr, scope)).collect::<Result<_>>()?
                    }
                    _ => return Err(foreign()),
                };
                self.new_row(table, columns, values).map(Action::Insert)
            }
            _ => Err(foreign()),
        }
    }

    fn run_clauses(&self, table: &Table, rows: Relation, row_number: &Expr, clauses: &[Clause]) -> Result<Edit> {
        let exprs = clauses.iter().flat_map(|clause| {
            let values = if let Action::Insert(row) | Action::Update(row) = &clause.action { &row[..] } else { &[] };
            values.iter().map(|value| &value.expr).chain([&clause.test])
        });
        let needed: BTreeSet<_> = exprs.chain([row_number]).flat_map(Expr::column_refs).cloned().collect();
        let plan = rows.then(|plan| plan.project(needed.into_iter().map(Expr::Column)))?.plan;

        let (fields, mut edit) = (writable_fields(table), Edit::new(table));
        let has_update = clauses.iter().any(|clause| matches!(clause.action, Action::Update(_)));
        let new_rows = |row: &[Typed], batch: &RecordBatch| {
            let columns =
                fields.iter().zip(row).map(|(field, value)| Ok((field.name.clone(), evaluate(&value.expr, batch)?)));
            batch_of(columns.collect::<Result<Vec<_>>>()?, batch.num_rows())
        };
        for mut rest in self.execute(&plan)? {
            for Clause { test, action } in clauses {
                let passes = holds(test, &rest)?;
                let batch = filter_record_batch(&rest, &passes)?;
                rest = filter_record_batch(&rest, &not(&passes)?)?;
                let fate = match action {
                    _ if batch.num_rows() == 0 => continue,
                    Action::Insert(row) => {
                        edit.inserted.push(new_rows(row, &batch)?);
                        continue;
                    }
                    Action::Update(row) => {
                        edit.updated.push(new_rows(row, &batch)?);
                        Fate::Updated
                    }
                    Action::Delete => Fate::Deleted,
                };
                for &row in evaluate(row_number, &batch)?.as_primitive::<Int64Type>().values() {
                    if edit.removed.insert(row as usize, fate).is_some() && has_update {
                        return Err(Error::invalid_query(
                            "UPDATE/MERGE must match at most one source row for each target row",
                        ));
                    }
                }
            }
        }
        Ok(edit)
    }
}
