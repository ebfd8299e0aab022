//! Reading BigQuery's change history: a snapshot first, then every change since.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, StringArray, TimestampMicrosecondArray},
    datatypes::SchemaRef,
};
use bqferry_model::{
    Error, ErrorKind, Field, Result, Schema, Type, arrow_form,
    text::{self, MICROS_PER_DAY},
};
use serde::{Deserialize, Serialize};

use super::{Changes, Plan, ReadVia, plan::Subject, query};
use crate::{Context, Step, sql};

/// The last two columns of the rows: INSERT, UPDATE or DELETE, and when.
pub const CHANGE_COLUMNS: [&str; 2] = ["_CHANGE_TYPE", "_CHANGE_TIMESTAMP"];
/// A result may not use those names itself.
const ALIASES: [&str; 2] = ["bqferry_change_type", "bqferry_change_time"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeMark {
    /// The first moment whose changes have not been read.
    next: String,
    /// Tells the table from a later one of the same name.
    table_created: Option<i64>,
}

pub struct ChangeRead {
    pub schema: Schema,
    pub until: ChangeMark,
    arrow_schema: SchemaRef,
    /// Set while the rows come from the first snapshot.
    snapshot: Option<i64>,
}

impl ChangeMark {
    fn micros(&self) -> Result<i64> {
        text::parse_timestamp(self.next.as_bytes())
            .map_err(|cause| Error::invalid(format!("the saved position is {cause}")))
    }
}

impl ChangeRead {
    pub async fn plan(
        context: &Context,
        mut plan: Plan,
        changes: Changes,
        key: &[String],
        mark: Option<&ChangeMark>,
        until: Option<ChangeMark>,
        from_now: bool,
    ) -> Result<(Self, Plan)> {
        let name = plan.name();
        let Some(facts) = plan.facts().filter(|facts| facts.has_time_travel()).cloned() else {
            return Err(Error::invalid(format!("{name} is not a plain table, and keeps no change history"))
                .remedy("use --cursor"));
        };
        let gap = |cause: &str| {
            Error::invalid(format!("there is a gap in the change history of {name}: {cause}"))
                .remedy("take a fresh snapshot: copy into a new destination, or remove this one and its state")
        };
        if mark.is_some_and(|mark| mark.table_created != facts.created) {
            return Err(gap("the table has been replaced"));
        }
        let end = match (&until, plan.snapshot) {
            (Some(until), _) => until.micros()?,
            (None, Some(as_of)) => as_of + 1,
            (None, None) => query::now(context, &plan).await?,
        };
        // A snapshot includes its own moment, and a span of changes excludes its end.
        let start = mark.map(ChangeMark::micros).transpose()?;
        let end = end.max(start.unwrap_or(end));
        let key = if key.is_empty() { &facts.key } else { key };
        let spans = (start.unwrap_or(end - 1)..end).step_by(MICROS_PER_DAY as usize);
        let sql: Vec<_> =
            spans.map(|from| statement(&plan, changes, key, from, end.min(from + MICROS_PER_DAY))).collect();

        // Asking now spares the user a snapshot whose changes could never follow.
        if let Some(first) = sql.first() {
            query::dry_run(context, &plan, first).await.map_err(|error| match (error.kind, start) {
                (ErrorKind::Invalid, Some(_)) => gap(&error.message),
                (ErrorKind::Invalid, None) if changes == Changes::All => error.remedy(format!(
                    "run ALTER TABLE {} SET OPTIONS (enable_change_history = TRUE), or read only inserts with --changes=appends",
                    sql::table(&facts.table)
                )),
                _ => error,
            })?;
        }
        let with_columns = |[kind, time]: [&str; 2]| {
            Schema::new(
                [plan.schema.fields.clone(), vec![Field::new(kind, Type::STRING), Field::new(time, Type::Timestamp)]]
                    .concat(),
            )
        };
        let (schema, aliased) = (with_columns(CHANGE_COLUMNS), with_columns(ALIASES));
        let snapshot = (start.is_none() && !from_now).then_some(end - 1);
        plan.snapshot = snapshot;
        if snapshot.is_none() {
            let sql = if start.is_some() { sql } else { Vec::new() };
            plan.options.temp_dataset = plan.temp_dataset();
            plan.subject =
                Subject::Statements { sql, project: facts.table.project, location: facts.location, ordered: true };
            (plan.schema, plan.via) = (aliased, ReadVia::Query);
        }
        let until = ChangeMark { next: text::to_string(end, text::print_timestamp), table_created: facts.created };
        Ok((Self { arrow_schema: arrow_form::schema(&schema), schema, until, snapshot }, plan))
    }

    /// Gives a chunk its change columns and delete flags.
    pub fn label(&self, step: Step) -> Result<Step> {
        let Step::Rows(mut chunk) = step else { return Ok(step) };
        let mut columns = chunk.batch.columns().to_vec();
        match self.snapshot {
            Some(time) => columns.extend::<[ArrayRef; 2]>([
                Arc::new(StringArray::from_iter_values(std::iter::repeat_n("INSERT", chunk.rows()))),
                Arc::new(TimestampMicrosecondArray::from_value(time, chunk.rows()).with_timezone("UTC")),
            ]),
            None => {
                let kinds = columns[columns.len() - 2].as_string::<i32>();
                chunk.deletes = Some(kinds.iter().map(|kind| kind == Some("DELETE")).collect());
            }
        }
        chunk.batch = RecordBatch::try_new(self.arrow_schema.clone(), columns)?;
        Ok(Step::Rows(chunk))
    }
}

fn statement(plan: &Plan, changes: Changes, key: &[String], from: i64, until: i64) -> String {
    let Subject::Table { facts, conditions } = &plan.subject else { unreachable!("only tables have changes") };
    let ([kind, time], [kind_alias, time_alias]) = (CHANGE_COLUMNS, ALIASES);
    let mut statement = format!(
        "SELECT {}, {kind} AS {kind_alias}, {time} AS {time_alias} FROM {}(TABLE {}, {}, {}) WHERE {}",
        sql::names(plan.schema.fields.iter().map(|field| field.name.as_str())),
        if changes == Changes::All { "CHANGES" } else { "APPENDS" },
        sql::table(&facts.table),
        sql::timestamp(from),
        sql::timestamp(until),
        sql::all(conditions.iter().cloned()).as_deref().unwrap_or("TRUE"),
    );
    // An update is a DELETE of the old row and an UPDATE. The DELETE matters only if the row left its key behind.
    let partitions =
        |name: &String| facts.columns.index_of(name).is_ok_and(|i| facts.columns.fields[i].ty != Type::Float64);
    if changes == Changes::All && !key.is_empty() && key.iter().all(partitions) {
        let key = sql::names(key.iter().map(String::as_str));
        statement +=
            &format!(" QUALIFY {kind} != 'DELETE' OR MAX({kind}) OVER (PARTITION BY {key}, {time}) = 'DELETE'");
    }
    // DELETE sorts before INSERT and UPDATE.
    statement + &format!(" ORDER BY {time_alias}, {kind_alias}")
}
