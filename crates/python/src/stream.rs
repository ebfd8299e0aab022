//! The engine's rows as an Arrow C stream.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, ThreadId},
};

use arrow::{
    array::{RecordBatch, RecordBatchReader},
    datatypes::{DataType, Field, FieldRef, Schema, SchemaRef},
    error::ArrowError,
};
use bqferry_engine::{
    Context, Rows, Step, pool,
    rejects::{RejectOptions, Rejects},
};
use bqferry_model::{Error, ErrorKind, Result, arrow_form};
use pyo3::{
    prelude::*,
    types::{PyCapsule, PyDict},
};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{
    call::{Call, briefly, spawn},
    capsule,
    errors::{OrRaise, exception},
};

/// A batch, or `None` at the end.
type Next = Result<Option<RecordBatch>>;

#[pyclass(frozen, module = "bqferry._native")]
pub struct Stream(Arc<Shared>);

/// Nobody waits for the GIL while holding one of its locks.
struct Shared {
    call: Call,
    schema: SchemaRef,
    state: Mutex<State>,
    pump: Mutex<Option<JoinHandle<()>>>,
    /// What a signal handler raised, which a consumer can pass on only as text.
    raised: Mutex<Option<PyErr>>,
}

struct State {
    first: Option<RecordBatch>,
    batches: mpsc::Receiver<Next>,
    has_begun: bool,
    ending: Option<Result<()>>,
}

impl Stream {
    /// Waits for the first batch, so that whatever keeps a read from starting is raised here.
    pub fn open<F: Future<Output = Result<Rows>>>(
        py: Python<'_>,
        call: Call,
        rejects: RejectOptions,
        rows: impl FnOnce(Context) -> F + Send + 'static,
    ) -> PyResult<Self> {
        let (schema, state, pump) = call.run(py, |context| async move {
            let (rejects, rows) = (Rejects::open(&context, &rejects)?, rows(context.clone()).await?);
            let (schema, (sender, mut batches)) = (arrow_form::schema(rows.schema()), mpsc::channel(2));
            let pump = spawn(|| pump(context, rows, rejects, sender))?;
            let Some(first) = batches.recv().await else {
                pool::joined(pump.await);
                return Err(Error::failed("interrupted"));
            };
            let first = first?;
            let ending = first.is_none().then_some(Ok(()));
            Ok((schema, State { first, batches, has_begun: false, ending }, pump))
        })?;
        Ok(Self(Arc::new(Shared { call, schema, state: state.into(), pump: Some(pump).into(), raised: None.into() })))
    }
}

#[pymethods]
impl Stream {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        capsule::of_schema(py, &self.0.schema)
    }

    /// Some consumers ask once for the schema and again for the rows, so only taking a batch uses the stream up.
    fn export<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        if py.detach(|| locked(&self.0.state).has_begun) {
            return Err(exception(py, used_up()));
        }
        capsule::of_stream(py, Export { shared: self.0.clone(), thread: thread::current().id(), has_begun: false })
    }

    /// Raises what has ended the stream early, if anything has and it is not closed yet.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        if locked(&self.0.pump).is_none() {
            return Ok(());
        }
        let raised = locked(&self.0.raised).take();
        raised.map_or(Ok(()), Err)?;
        py.detach(|| locked(&self.0.state).ending.clone()).unwrap_or(Ok(())).or_raise(py)
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| {
            let state = &mut *locked(&self.0.state);
            (state.first, state.has_begun) = (None, true);
            state.ending.get_or_insert(Err(Error::invalid("the stream was closed before its end")));
        });
        let pump = locked(&self.0.pump).take();
        pump.map_or(Ok(()), |mut pump| self.0.call.wind_down(py, &mut pump))
    }

    /// The first column that is or holds a BIGNUMERIC.
    fn wide_decimal(&self) -> Option<String> {
        let is_wide = |field: &&Field| matches!(field.data_type(), DataType::Decimal256(..));
        let holds_one = |column: &&FieldRef| Schema::new([(*column).clone()]).flattened_fields().iter().any(is_wide);
        self.0.schema.fields().iter().find(holds_one).map(|column| column.name().clone())
    }

    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.call.counts(py)
    }
}

impl Shared {
    /// `None` if nothing came in a moment.
    fn poll(&self) -> Option<Next> {
        let state = &mut *locked(&self.state);
        let next = match (state.first.take(), &state.ending) {
            (Some(first), _) => Ok(Some(first)),
            (None, Some(ending)) => return Some(ending.clone().map(|()| None)),
            (None, None) => briefly(state.batches.recv())
                .transpose()?
                .and_then(|next| next.unwrap_or_else(|| Err(Error::failed("the read has stopped")))),
        };
        match &next {
            Ok(Some(batch)) => self.call.context.meter.rows_written.add(batch.num_rows() as u64),
            ending => state.ending = Some(ending.clone().map(drop)),
        }
        Some(next)
    }

    /// Releases the GIL even where the consumer holds it, and runs the signal handlers.
    fn next_attending(&self, py: Python<'_>) -> Next {
        loop {
            let next = py.detach(|| self.poll());
            if let Err(raised) = self.call.attend(py) {
                let error = Error::failed(format!("the read was interrupted by {raised}"));
                *locked(&self.raised) = Some(raised);
                self.call.context.stop.cancel();
                py.detach(|| locked(&self.state).ending = Some(Err(error.clone())));
                return Err(error);
            }
            if let Some(next) = next {
                return next;
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.call.context.stop.cancel();
    }
}

/// What a consumer holds.
struct Export {
    shared: Arc<Shared>,
    /// Only this thread may take the GIL. A consumer's own threads could wait for it for ever.
    thread: ThreadId,
    has_begun: bool,
}

impl Export {
    fn next_batch(&mut self) -> Next {
        if !self.has_begun && std::mem::replace(&mut locked(&self.shared.state).has_begun, true) {
            return Err(used_up());
        }
        self.has_begun = true;
        if thread::current().id() == self.thread
            && let Some(next) = Python::try_attach(|py| self.shared.next_attending(py))
        {
            return next;
        }
        loop {
            if let Some(next) = self.shared.poll() {
                return next;
            }
        }
    }
}

impl Iterator for Export {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        // The message becomes a C string.
        let as_text = |error: Error| ArrowError::ExternalError(error.to_string().replace('\0', "\\0").into());
        self.next_batch().map_err(as_text).transpose()
    }
}

impl RecordBatchReader for Export {
    fn schema(&self) -> SchemaRef {
        self.shared.schema.clone()
    }
}

/// Reads a little ahead of the consumer, and removes the source's staging before it tells of the end.
async fn pump(context: Context, mut rows: Rows, mut rejects: Rejects, sender: mpsc::Sender<Next>) {
    let ending = async {
        let mut has_sent = false;
        loop {
            match rows.next().await? {
                Step::Rows(chunk) => {
                    rejects.add(chunk.rejects)?;
                    if chunk.batch.num_rows() > 0 {
                        let send = async { sender.send(Ok(Some(chunk.batch))).await.map_err(Error::failed) };
                        context.unless_stopped(send).await?;
                        has_sent = true;
                    }
                }
                Step::Restart if has_sent => {
                    return Err(Error::new(ErrorKind::Transient, "the read cannot go on without repeating rows")
                        .remedy(
                            "read again; a read session lasts six hours, and a stream that rests for one is closed",
                        ));
                }
                Step::Restart => rejects.reset()?,
                Step::End => return rejects.sync(),
            }
        }
    };
    let ending = ending.await;
    rows.close().await;
    context.stop.run_until_cancelled(sender.send(ending.map(|()| None))).await;
}

fn used_up() -> Error {
    Error::invalid("the stream has been read or closed").remedy("read again, or keep its rows with to_arrow()")
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
