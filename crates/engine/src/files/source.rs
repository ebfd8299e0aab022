//! Files as a source: one thread cuts them into blocks, and the pool decodes those in order.

use std::sync::Arc;

use bqferry_formats::decode::{Decoded, Files, TextOptions};
use bqferry_model::{Chunk, Error, Field, Result, Schema, arrow_form};
use futures::{FutureExt, executor::block_on, future::BoxFuture};
use tokio::{runtime::Handle, sync::mpsc, task::JoinHandle};

use super::{Inputs, hive::Joiner};
use crate::{Context, Step, pool};

pub struct FileSource {
    context: Context,
    schema: Schema,
    joiner: Option<Arc<Joiner>>,
    select: Vec<String>,
    total_bytes: u64,
    /// How many bytes of the input the chunks handed out so far cover, and how many rows.
    done: (u64, u64),
    blocks: mpsc::Receiver<Result<(BoxFuture<'static, Result<Decoded>>, u64)>>,
    /// Gives the files back when they end, or when `blocks` is closed.
    cutter: Option<JoinHandle<Files>>,
}

impl FileSource {
    /// Columns that `known` has take their types from it. With `survey`, the types of the others are settled from
    /// all of the input first, for a consumer that cannot start again.
    pub async fn open(
        context: &Context,
        inputs: Inputs,
        options: &TextOptions,
        known: Option<&Schema>,
        select: &[String],
        survey: bool,
    ) -> Result<Self> {
        let (total_bytes, runtime) = (inputs.total_bytes(), Handle::current());
        let (chosen, expected) =
            (select.to_vec(), known.filter(|_| !options.known_are_hints).cloned().unwrap_or_default());
        let (options, known, select) = (options.clone(), known.cloned(), select.to_vec());
        let open = move || {
            let (folder_values, mut folder_columns) = inputs.folder_columns();
            let among =
                |names: &[String], name: &str| names.iter().any(|other| Field::fold(other) == Field::fold(name));
            let in_files: Vec<_> = select.iter().filter(|name| !among(&folder_columns, name)).cloned().collect();
            let mut folder_types = known.clone().unwrap_or_default().fields;
            let recorded =
                inputs.folder_types().into_iter().filter(|f| Field::position(&folder_types, &f.name).is_none());
            folder_types.extend(recorded.collect::<Vec<_>>());
            let mut files = Files::open(inputs.into_inputs(&runtime), options.clone(), known.as_ref(), &in_files)?;
            if survey || files.schema().fields.is_empty() {
                files.widen()?;
            }
            if files.schema().fields.is_empty() {
                return check_empty(files).map(|()| None);
            }
            folder_columns.retain(|name| {
                (select.is_empty() || among(&select, name)) && Field::position(&files.schema().fields, name).is_none()
            });
            let joiner = (!folder_columns.is_empty())
                .then(|| Joiner::new(&folder_values, &folder_columns, &Schema::new(folder_types), &options));
            Ok(Some((files, joiner.transpose()?.map(Arc::new))))
        };
        let (context, schema, blocks) = (context.clone(), Schema::default(), mpsc::channel(1).1);
        let mut source =
            Self { context, schema, joiner: None, select: chosen, total_bytes, done: (0, 0), blocks, cutter: None };
        match pool::blocking(open).await? {
            Some((files, joiner)) => {
                source.joiner = joiner;
                source.start(files);
            }
            // An input with nothing in it has whatever columns are expected.
            None => source.schema = expected,
        }
        Ok(source)
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub async fn next(&mut self) -> Result<Step> {
        let Some((decoded, bytes_read)) = self.blocks.recv().await.transpose()? else {
            self.stop().await.iter().flat_map(Files::notes).for_each(|note| self.context.notice(note));
            return Ok(Step::End);
        };
        match decoded.await? {
            Decoded::Rows(chunk) => {
                self.done = (bytes_read, self.done.1 + chunk.rows() as u64);
                let expected = self.done.1 as f64 * self.total_bytes as f64 / self.done.0.max(1) as f64;
                self.context.meter.rows_expected.set(expected as u64);
                Ok(Step::Rows(chunk))
            }
            Decoded::Misfit => {
                self.context
                    .notice("a later row does not fit the types of the first ones; starting again with wider types");
                let mut files = self.stop().await.expect("blocks come only from a running cutter");
                self.start(pool::blocking(move || files.widen().map(|()| files)).await?);
                Ok(Step::Restart)
            }
        }
    }

    fn start(&mut self, mut files: Files) {
        let folder_fields = self.joiner.iter().flat_map(|joiner| &joiner.fields);
        self.schema = Schema::new(files.schema().fields.iter().chain(folder_fields).cloned().collect());
        // The decoder has chosen among the files' columns only.
        let chosen = self.select.iter().filter_map(|name| Field::position(&self.schema.fields, name));
        if self.joiner.is_some() && !self.select.is_empty() {
            self.schema = Schema::new(chosen.map(|index| self.schema.fields[index].clone()).collect());
        }
        let (budget, joiner, schema) =
            (self.context.budget.clone(), self.joiner.clone(), arrow_form::schema(&self.schema));
        let (sender, blocks) = mpsc::channel(pool::depth());
        let cut = move || {
            while let Some(block) = files.next_block().transpose() {
                let started = block.map(|block| {
                    let (share, joiner, schema) =
                        (block_on(budget.reserve(block.size())), joiner.clone(), schema.clone());
                    let decode = move || match (block.decode()?, joiner) {
                        (Decoded::Rows(chunk), None) => Ok(Decoded::Rows(Chunk { share, ..chunk })),
                        (Decoded::Rows(chunk), Some(joiner)) => {
                            joiner.join(Chunk { share, ..chunk }, schema).map(Decoded::Rows)
                        }
                        (misfit, _) => Ok(misfit),
                    };
                    (pool::run(decode).boxed(), files.bytes_read())
                });
                let failed = started.is_err();
                if sender.blocking_send(started).is_err() || failed {
                    break;
                }
            }
            files
        };
        (self.blocks, self.cutter, self.done) = (blocks, Some(tokio::task::spawn_blocking(cut)), (0, 0));
    }

    async fn stop(&mut self) -> Option<Files> {
        self.blocks.close();
        // Blocks that wait here hold memory that the cutter may be waiting for.
        while self.blocks.try_recv().is_ok() {}
        Some(pool::joined(self.cutter.take()?.await))
    }
}

/// An input without columns is either empty or not what its format says.
fn check_empty(mut files: Files) -> Result<()> {
    while let Some(block) = files.next_block()? {
        let Decoded::Rows(chunk) = block.decode()? else { continue };
        if let Some(reject) = chunk.rejects.first() {
            return Err(
                Error::invalid(reject).remedy("no row can be read; if it is another format, name that with --format")
            );
        }
        if chunk.rows() > 0 {
            return Err(
                Error::invalid(format!("{}: the rows have no keys", chunk.positions.of(0))).remedy("give them columns")
            );
        }
    }
    Ok(())
}
