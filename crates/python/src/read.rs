//! `bqferry.read` and `bqferry.query`.

use bqferry_engine::{
    Context, Demand, Place, Source, SourceOptions,
    read::{Origin, ReadOptions},
    rejects::RejectOptions,
};
use bqferry_formats::columns::ColumnOptions;
use bqferry_model::{Error, Result};
use pyo3::prelude::*;

use crate::{
    call::Call,
    errors::OrRaise,
    options::{self, Connected, Given},
    stream::Stream,
};

#[derive(clap::Args)]
struct Reading {
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    columns: ColumnOptions,
    #[command(flatten)]
    rejects: RejectOptions,
}

#[pyfunction]
pub fn read(py: Python<'_>, places: Vec<String>, given: Given) -> PyResult<Stream> {
    let places: Vec<Place> = places.iter().map(|place| place.parse()).collect::<Result<_>>().or_raise(py)?;
    open(py, &given, |context, options| async move { Source::find(&context, &places, &options).await })
}

#[pyfunction]
pub fn query(py: Python<'_>, sql: String, given: Given) -> PyResult<Stream> {
    open(py, &given, |context, options| async move {
        Source::plan(&context, query_origin(&context, sql, &options.read).await?, &options).await
    })
}

pub async fn query_origin(context: &Context, sql: String, options: &ReadOptions) -> Result<Origin> {
    if let Some(option) = options.table_option().or((!options.rows.select.is_empty()).then_some("--select")) {
        return Err(
            Error::invalid(format!("{option} applies to a table, and not to a query")).remedy("say it in the SQL")
        );
    }
    Ok(Origin::Query { sql, project: bqferry::query_project(context, None).await? })
}

fn open<F>(
    py: Python<'_>,
    given: &Given,
    find: impl FnOnce(Context, SourceOptions) -> F + Send + 'static,
) -> PyResult<Stream>
where
    F: Future<Output = Result<Source>>,
{
    let Connected { options: Reading { source: options, columns, rejects }, connection } =
        options::parse(given).or_raise(py)?;
    let call = Call::new(py, &connection)?;
    Stream::open(py, call, rejects, |context| async move {
        let source = context.unless_stopped(find(context.clone(), options.clone())).await?;
        source.open(&context, &options, Demand { columns, ..Demand::default() }).await
    })
}
