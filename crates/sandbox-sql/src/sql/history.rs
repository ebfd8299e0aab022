//! The table functions APPENDS and CHANGES.

use arrow::array::UInt32Array;
use arrow::compute::take;
use datafusion::sql::sqlparser::ast::{Expr as Ast, FunctionArg, FunctionArgExpr};

use super::binder::{Binder, Relation, Scope};
use super::engine::batch_of;
use super::source::Source;
use crate::value::time::DAY;
use crate::warehouse::storage::{Block, ChangeKind, TIME_TRAVEL};
use crate::{Error, Field, Origin, Result, Table, TableKind, Type, Value, build_column};

impl Binder<'_> {
    pub fn history(&self, function: &str, args: &[FunctionArg], scope: Scope) -> Result<Relation> {
        if !matches!(function, "APPENDS" | "CHANGES") {
            return Err(Error::unsupported(format!("the table function {function}")));
        }
        let misused = || {
            Error::invalid_query(format!(
                "No matching signature for {function}: expected (TABLE, TIMESTAMP, TIMESTAMP)"
            ))
        };
        let (mut table, mut span) = (None, [None, None]);
        for (at, arg) in args.iter().enumerate() {
            let (name, expr) = match arg {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => {
                    (name.value.to_ascii_lowercase(), expr)
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => (String::new(), expr),
                _ => return Err(misused()),
            };
            let time = || self.constant(expr, &Type::Timestamp, scope).map(|time| time.ticks());
            match (name.as_str(), at, expr) {
                ("table", 0, Ast::Identifier(name)) => table = Some(vec![name.value.as_str()]),
                ("table", 0, Ast::CompoundIdentifier(path)) => {
                    table = Some(path.iter().map(|part| part.value.as_str()).collect())
                }
                ("", 1, _) | ("start_timestamp", ..) => span[0] = time()?,
                ("", 2, _) | ("end_timestamp", ..) => span[1] = time()?,
                _ => return Err(misused()),
            }
        }
        let table = self.catalog.table(&self.table_id(&table.ok_or_else(misused)?, scope)?)?;
        let (start, end) = (span[0].unwrap_or(table.created), span[1].unwrap_or(self.catalog.now()));
        if let Some(problem) = self.history_problem(function, table, start, end) {
            return Err(Error::invalid_query(format!("{function} cannot read table {}: {problem}", table.id)));
        }
        Ok(self.scan(changes(table, function == "CHANGES", start, end)?)?.relation)
    }

    fn history_problem(&self, function: &str, table: &Table, start: i64, end: i64) -> Option<&'static str> {
        let (now, first) = (self.catalog.now(), start.max(table.created));
        Some(match table.change_history_since {
            _ if table.kind != TableKind::Table => "it is not a regular table",
            _ if self.session.in_transaction => "change history is not supported in a multi-statement transaction",
            _ if start < now - TIME_TRAVEL => "the start time is before the allowed time travel interval",
            _ if end > now => "the end time is in the future",
            _ if end < start => "the end time is before the start time",
            _ if function == "APPENDS" => return None,
            None => "change history is not enabled. Set the table's enable_change_history option to TRUE",
            Some(since) if first < since => "the start time is before change history was enabled",
            _ if end - start > DAY => "the maximum time range allowed between start and end is 1 day",
            _ if table.storage.transactions.iter().any(|time| (start..end).contains(time)) => {
                "a multi-statement transaction was committed to it within the time range"
            }
            _ => return None,
        })
    }
}

fn changes(table: &Table, all_kinds: bool, start: i64, end: i64) -> Result<Source> {
    let added =
        [("_CHANGE_TYPE", Type::String), ("_CHANGE_TIMESTAMP", Type::Timestamp), ("_CHANGE_IS_FOR_UPDATE", Type::Bool)];
    let added = &added[..if all_kinds { 3 } else { 2 }];
    let mut blocks = Vec::new();
    for change in table.storage.changes.iter().filter(|change| (start..end).contains(&change.time)) {
        let kind = match change.kind {
            ChangeKind::Insert => "INSERT",
            _ if !all_kinds => continue,
            ChangeKind::Update => "UPDATE",
            ChangeKind::Delete | ChangeKind::DeleteForUpdate => "DELETE",
        };
        let (rows, schema) = (change.batch.num_rows(), change.batch.schema());
        let mut columns: Vec<_> =
            schema.fields().iter().map(|field| field.name().clone()).zip(change.batch.columns().to_vec()).collect();
        let values = [
            Value::String(kind.into()),
            Value::Timestamp(change.time),
            Value::Bool(change.kind == ChangeKind::DeleteForUpdate),
        ];
        for ((name, ty), value) in added.iter().zip(values) {
            columns.push((
                name.to_string(),
                take(&build_column(ty, vec![value]), &UInt32Array::from(vec![0; rows]), None)?,
            ));
        }
        blocks.push(Block {
            batch: batch_of(columns, rows)?,
            partition_time: None,
            origin: Origin::Job,
            arrived: change.time,
        });
    }
    let fields = table
        .schema
        .fields
        .iter()
        .map(Field::plain)
        .chain(added.iter().map(|(name, ty)| Field::new(*name, ty.clone())));
    Ok(Source { id: table.id.clone(), fields: fields.collect(), blocks, ..Source::default() })
}
