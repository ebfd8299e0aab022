//! Python's data as a source. It is pulled on the caller's own thread, so a generator keeps its thread, its
//! exceptions and Ctrl-C.

use std::{future::pending, iter};

use arrow::{
    array::{RecordBatch, RecordBatchReader},
    datatypes::SchemaRef,
    ffi_stream::RecordBatchStreamReader,
};
use bqferry_engine::Batches;
use bqferry_model::Error;
use pyo3::{prelude::*, types::PyIterator};
use tokio::sync::{mpsc, oneshot};

use crate::{alike, capsule, errors::OrRaise};

/// Takes the next batch, or `None` at the end.
type Request = oneshot::Sender<Option<RecordBatch>>;

pub struct Frames {
    schema: SchemaRef,
    current: RecordBatchStreamReader,
    later: Py<PyIterator>,
    requests: mpsc::UnboundedReceiver<Request>,
    waiting: Option<Request>,
}

impl Frames {
    /// `frames` yields objects that have `__arrow_c_stream__`, all with the columns of the first.
    pub fn open(mut frames: Bound<'_, PyIterator>) -> PyResult<(Self, Batches)> {
        let none = Error::invalid("the data yields no frame, so it has no columns").remedy("yield an empty one");
        let current = capsule::reader_of(&frames.next().ok_or(none).or_raise(frames.py())??)?;
        let (schema, (sender, requests)) = (alike::schema(&current.schema()), mpsc::unbounded_channel());
        let next = move || {
            let (request, reply) = oneshot::channel();
            sender.send(request).ok();
            // A caller that has left has not ended its data.
            reply.blocking_recv().map_err(|_| Error::failed("interrupted")).transpose()
        };
        let batches = Batches::new(schema.clone(), iter::from_fn(next));
        Ok((Self { schema, current, later: frames.unbind(), requests, waiting: None }, batches))
    }

    /// Ends when the engine has asked for a batch.
    pub async fn wanted(&mut self) {
        self.waiting = self.requests.recv().await;
        if self.waiting.is_none() {
            pending().await
        }
    }

    pub fn serve(&mut self, py: Python<'_>) -> PyResult<()> {
        if let Some(request) = self.waiting.take() {
            request.send(self.next(py)?).ok();
        }
        Ok(())
    }

    fn next(&mut self, py: Python<'_>) -> PyResult<Option<RecordBatch>> {
        loop {
            if let Some(batch) = py.detach(|| self.current.next()) {
                let batch = batch.map_err(|cause| Error::failed(format!("the data failed: {cause}")));
                return py.detach(|| batch.and_then(|batch| alike::batch(&self.schema, &batch))).map(Some).or_raise(py);
            }
            let Some(frame) = self.later.bind(py).clone().next() else { return Ok(None) };
            self.current = capsule::reader_of(&frame?)?;
            alike::check_names(&self.schema, &self.current.schema()).or_raise(py)?;
        }
    }
}
