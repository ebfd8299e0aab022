//! GoogleSQL over the warehouse.
//!
//! sqlparser gives the syntax tree. A binder resolves its names and types by BigQuery's rules and builds a DataFusion
//! plan, which scans, joins, groups and sorts. DataFusion's own SQL front end and scalar functions are not used, because
//! they differ from BigQuery in silence; so whatever the binder does not know is refused as unsupported.

mod aggregate;
mod binder;
mod cast;
mod compare;
mod ddl;
mod dml;
mod engine;
mod expr;
mod from;
mod functions;
mod history;
mod lexer;
mod parameter;
mod script;
mod select;
mod source;
mod subquery;
mod syntax;
mod typed;

pub use parameter::Parameter;

use self::binder::{Binder, Scope, Session};
use crate::{Catalog, Error, Reason, Result, Rows, Scanned, Schema, Table, TableId, Warehouse};

/// Syntax trees and plans are walked by recursion.
const STACK_BYTES: usize = 256 << 20;

/// A statement or a script, with what its job adds to it.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub sql: String,
    /// The job's project, which table names default to.
    pub project: String,
    /// Project and dataset.
    pub default_dataset: Option<(String, String)>,
    pub parameters: Vec<Parameter>,
    /// Checks and estimates, but changes nothing and returns no rows.
    pub dry_run: bool,
    /// A statement that would bill more fails, with no effect.
    pub maximum_bytes_billed: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DmlCounts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// As in job statistics: `SELECT`, `MERGE`, `CREATE_TABLE`, `SCRIPT` and so on.
    pub statement_type: &'static str,
    /// The result of a SELECT, or of a script's last statement if that is one. A dry run has the schema alone.
    pub rows: Option<Rows>,
    /// Absent for a script, as in the service.
    pub dml: Option<DmlCounts>,
    pub bytes_processed: u64,
    pub bytes_billed: u64,
    /// The tables read, through views too.
    pub referenced_tables: Vec<TableId>,
    /// The tables that DML or DDL changed.
    pub changed_tables: Vec<TableId>,
}

impl Warehouse {
    /// Each statement or transaction is atomic. When a script fails, its earlier statements stay done.
    pub fn run(&self, query: &Query) -> Result<Outcome> {
        on_own_thread(|| script::run(self, query)).map_err(|error| match error.reason {
            Reason::Invalid => Error::invalid_query(error.message),
            _ => error,
        })
    }
}

/// The schema of a view.
pub(crate) fn describe(catalog: &Catalog, project: &str, sql: &str) -> Result<Schema> {
    let query = Query { project: project.into(), dry_run: true, ..Query::default() };
    on_own_thread(|| {
        let session = Session::new(&query);
        let relation = Binder::new(catalog, &session).query(&*syntax::parse_query(sql)?, Scope::default())?;
        relation.table_schema()
    })
}

/// The columns of `schema`, in the rows that pass a read session's `restriction`.
pub(crate) fn restricted_scan(
    catalog: &Catalog,
    table: &Table,
    time: i64,
    schema: Schema,
    restriction: &str,
) -> Result<Scanned> {
    on_own_thread(|| {
        let query = Query::default();
        let session = Session::new(&query);
        let binder = Binder::new(catalog, &session);
        let mut relation = binder.scan(source::Source::table(catalog, table, time)?)?.relation;
        let predicate =
            binder.condition(&syntax::parse_restriction(restriction)?, Scope::default().over(&relation.columns))?;
        relation = relation.filter(predicate)?;
        relation.columns.retain(|column| schema.fields.iter().any(|field| column.is_named(&field.name)));
        let batches = binder.fetch(relation, &schema)?;
        let batches = batches.iter().map(|batch| schema.adapt(batch)).collect::<Result<_>>()?;
        Ok(Scanned { rows: Rows { schema, batches }, bytes_billed: binder.usage().bytes_processed() })
    })
}

/// Gives `work` a deep stack, and keeps it apart from any Tokio runtime of the caller.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let failed = || Error::new(Reason::InternalError, "The sandbox failed while running this SQL");
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.map_err(|_| failed())?.join().map_err(|_| failed())?
    })
}
