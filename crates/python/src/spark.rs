//! The steps of the Spark data source. Each may run in another process, so what passes between them is JSON.

use bqferry_engine::{
    Context,
    copy::{CopyJob, CopySource, PartsPlan},
    read::{Origin, Piece, Plan, ReadOptions},
    rejects::RejectOptions,
    sql,
};
use bqferry_model::{Error, Field, Result, Schema, Type, arrow_form};
use pyo3::{
    prelude::*,
    types::{PyCapsule, PyDict, PyIterator},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    call::Call,
    capsule, copy,
    errors::OrRaise,
    filters::{Filter, condition},
    frames::Frames,
    options::{self, Connected, Given},
    read::query_origin,
    stream::Stream,
};

/// A table or a query, looked up and not yet read.
#[pyclass(frozen, module = "bqferry._native")]
pub struct SplitRead {
    call: Call,
    plan: Plan,
    columns: Schema,
}

#[pymethods]
impl SplitRead {
    #[new]
    fn new(py: Python<'_>, source: String, is_query: bool, given: Given) -> PyResult<Self> {
        let (options, call) = connect(py, &given)?;
        let (plan, columns) = call.run(py, move |context| async move {
            let origin = match is_query {
                true => query_origin(&context, source, &options).await?,
                false => Origin::Table(source.parse()?),
            };
            let plan = Plan::new(&context, origin, &options).await?;
            plan.columns_to_split(&context).await.map(|columns| (plan, columns))
        })?;
        Ok(Self { call, plan, columns })
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        capsule::of_schema(py, &arrow_form::schema(&Schema::new(in_spark(&self.columns.fields))))
    }

    fn split(&self, py: Python<'_>, most: Option<usize>, filters: Vec<Filter>) -> PyResult<Vec<String>> {
        let plan = self.plan.clone().narrowed(sql::all(filters.iter().filter_map(|f| condition(&self.columns, f))));
        let pieces = self.call.run(py, move |context| async move { plan.split(&context, most).await })?;
        Ok(pieces.iter().map(packed).collect())
    }
}

#[pyfunction]
pub fn read_piece(py: Python<'_>, piece: &str, given: Given) -> PyResult<Stream> {
    let (piece, (_, call)): (Piece, _) = (unpacked(piece).or_raise(py)?, connect(py, &given)?);
    Stream::open(py, call, RejectOptions::default(), |context| async move {
        let mut rows = piece.open(&context).await?;
        rows.convert_to(Schema::new(in_spark(&rows.schema().fields)))?;
        Ok(rows)
    })
}

fn connect(py: Python<'_>, given: &Given) -> PyResult<(ReadOptions, Call)> {
    let Connected { options, connection } = options::parse(given).or_raise(py)?;
    Ok((options, Call::new(py, &connection)?))
}

/// Spark's decimals end at 38 digits, and its TIME is off by default, so these come as their exact text.
fn in_spark(fields: &[Field]) -> Vec<Field> {
    let retyped = |field: &Field| match &field.ty {
        Type::BigNumeric(_) | Type::Time => Field { ty: Type::STRING, ..field.clone() },
        Type::Struct(children) => Field { ty: Type::Struct(in_spark(children)), ..field.clone() },
        _ => field.clone(),
    };
    fields.iter().map(retyped).collect()
}

/// One step of a write. On the driver, `frames` is one empty frame with the columns.
#[pyclass(frozen, module = "bqferry._native")]
pub struct PartsWrite {
    frames: Py<PyIterator>,
    destination: String,
    given: Given,
}

impl PartsWrite {
    fn run<T, F>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(CopyJob, Context) -> F + Send + 'static,
    ) -> PyResult<(T, Call)>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>>,
    {
        let (frames, batches) = Frames::open(self.frames.bind(py).clone())?;
        let (job, call) = copy::job(py, CopySource::Arrow(batches), &self.destination, &self.given)?;
        Ok((call.run_with(py, Some(frames), |context| work(job, context))?, call))
    }
}

#[pymethods]
impl PartsWrite {
    #[new]
    fn new(frames: Py<PyIterator>, destination: String, given: Given) -> Self {
        Self { frames, destination, given }
    }

    fn plan(&self, py: Python<'_>) -> PyResult<String> {
        Ok(packed(&self.run(py, |job, context| async move { job.plan_parts(&context).await })?.0))
    }

    fn stage(&self, py: Python<'_>, plan: &str, number: u32) -> PyResult<String> {
        let plan: PartsPlan = unpacked(plan).or_raise(py)?;
        Ok(packed(&self.run(py, move |job, context| async move { job.stage_part(&context, &plan, number).await })?.0))
    }

    fn publish<'py>(&self, py: Python<'py>, plan: &str, parts: Vec<String>) -> PyResult<Bound<'py, PyDict>> {
        let plan: PartsPlan = unpacked(plan).or_raise(py)?;
        let parts = parts.iter().map(|part| unpacked(part)).collect::<Result<_>>().or_raise(py)?;
        self.run(py, |job, context| async move { job.publish_parts(&context, &plan, parts).await })?.1.counts(py)
    }

    fn abort(&self, py: Python<'_>, plan: &str) -> PyResult<()> {
        let plan: PartsPlan = unpacked(plan).or_raise(py)?;
        self.run(py, |job, context| async move { job.abort_parts(&context, &plan).await }).map(drop)
    }
}

const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), " ");

fn packed(value: &impl Serialize) -> String {
    format!("{RELEASE}{}", serde_json::to_string(value).expect("plans have only text for keys"))
}

fn unpacked<T: DeserializeOwned>(text: &str) -> Result<T> {
    let other = || {
        Error::invalid(format!("this process has bqferry {RELEASE}and another of the job has not"))
            .remedy("install one release on the driver and on every executor")
    };
    serde_json::from_str(text.strip_prefix(RELEASE).ok_or_else(other)?).map_err(Error::failed)
}
