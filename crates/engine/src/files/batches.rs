//! Arrow data of the calling program, read by the rules of an Arrow file.

use std::{
    fmt, iter,
    sync::{Arc, Mutex},
};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use bqferry_formats::decode::Opened;
use bqferry_model::Result;

/// Record batches of one schema. Like a pipe they pass once, so a copy uses them up, for every clone.
#[derive(Clone)]
pub struct Batches {
    schema: SchemaRef,
    rest: Arc<Mutex<dyn Iterator<Item = Result<RecordBatch>> + Send>>,
    /// Keeps a copy from being taken for the rerun of another.
    pub(crate) id: String,
}

impl Batches {
    /// The batches are asked for on a thread that may block. An error among them fails the copy.
    pub fn new(schema: SchemaRef, batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Self { schema, rest: Arc::new(Mutex::new(batches.fuse())), id: bqferry_client::unique() }
    }

    pub(super) fn open(&self) -> Opened {
        let rest = self.rest.clone();
        let next = move || rest.lock().expect("a panic ends the copy").next();
        Opened::Batches(self.schema.clone(), Box::new(iter::from_fn(next)))
    }
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), iter::once(Ok(batch)))
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("schema", &self.schema).finish_non_exhaustive()
    }
}
