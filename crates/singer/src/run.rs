//! Acts on the messages in their order, and prints STATE when the rows before it are safe.

use std::{
    collections::HashSet,
    io::Write,
    path::PathBuf,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use bqferry_engine::{
    Durable, pool,
    rejects::{RejectOptions, Rejects},
};
use bqferry_model::{Error, Reject, Result};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};

use crate::{
    input::{
        self, Control, Cursor, Origin, Piece, Plan,
        batch::BatchFile,
        fixed::Fixed,
        lines::Block,
        message::{BatchMessage, Keys, SchemaMessage},
        outlet::{Outlet, Recipe},
    },
    maps::{Mapped, Maps},
    sink::{Shared, Sink, find_table},
};

/// Blocks being decoded are outside the memory budget, so a large machine must not have many.
const MOST_BLOCKS: usize = 10;
/// What all sinks together gather before they write, and what one does.
const GATHERED_BYTES: (usize, usize) = (24 << 20, 256 << 10);
const TABLES_AT_ONCE: usize = 16;
const MOST_NOTICES: usize = 100;

pub struct Run {
    shared: Arc<Shared>,
    maps: Maps,
    started_ms: i64,
    /// Blocks are decoded ahead by the plan of their moment, and again if a SCHEMA has replaced it since.
    plan: Arc<Mutex<Arc<Plan>>>,
    sinks: Vec<Sink>,
    /// The latest STATE that has not been printed.
    state: Option<Box<RawValue>>,
    /// Batch files to remove once their rows are safe.
    spent: Vec<PathBuf>,
    rejects: Option<Rejects>,
    told: HashSet<String>,
    /// Set once the input is found wanting while every writer is still sound.
    input_is_at_fault: bool,
}

/// A block, its first piece, and the plan by which that was decoded.
type Decoded = (Arc<Block>, Piece, Arc<Plan>);

impl Run {
    pub fn new(shared: Shared, maps: Maps) -> Self {
        Self {
            shared: Arc::new(shared),
            maps,
            started_ms: chrono::Utc::now().timestamp_millis(),
            plan: Arc::default(),
            sinks: Vec::new(),
            state: None,
            spent: Vec::new(),
            rejects: None,
            told: HashSet::new(),
            input_is_at_fault: false,
        }
    }

    pub async fn load(mut self, blocks: impl Stream<Item = Result<Block>>) -> Result<()> {
        let outcome = match self.consume(blocks).await {
            Ok(()) => self.checkpoint(true).await,
            // What came before the last STATE need not be read again.
            Err(error) if self.input_is_at_fault && self.state.is_some() && !self.holds_state() => {
                if let Err(second) = self.checkpoint(false).await {
                    self.shared.context.notice(format_args!("the last STATE was not reached: {second}"));
                }
                Err(error)
            }
            Err(error) => Err(error),
        };
        if outcome.is_err() {
            stream::iter(&mut self.sinks).for_each_concurrent(None, Sink::abort).await;
        }
        outcome
    }

    async fn consume(&mut self, blocks: impl Stream<Item = Result<Block>>) -> Result<()> {
        let context = self.shared.context.clone();
        let interval =
            Duration::from_secs(self.shared.config.number("state_interval_seconds").unwrap_or_default() as u64);
        let (mut decoded, mut due) = (pin!(self.decoded(blocks, Origin::Messages)), Instant::now() + interval);
        loop {
            let has_news = (self.state.is_some() || !self.spent.is_empty()) && !self.holds_state();
            let next = tokio::select! {
                biased;
                () = sleep_until(due), if has_news => {
                    self.checkpoint(false).await?;
                    due = Instant::now() + interval;
                    continue;
                }
                next = context.unless_stopped(decoded.try_next()) => next,
            };
            let Some(next) = next.inspect_err(|_| self.input_is_at_fault = true)? else { return Ok(()) };
            context.unless_stopped(self.take_block(next)).await?;
        }
    }

    fn plan(&self) -> Arc<Plan> {
        self.plan.lock().expect("no holder panics").clone()
    }

    fn decoded<S: Stream<Item = Result<Block>>>(
        &self,
        blocks: S,
        origin: Origin,
    ) -> impl Stream<Item = Result<Decoded>> + use<S> {
        let current = self.plan.clone();
        let start = move |block: Result<Block>| {
            let (plan, origin) = (current.lock().expect("no holder panics").clone(), origin.clone());
            pool::run(move || {
                let block = block?;
                let piece = plan.decode(&block, Cursor::default(), &origin)?;
                Ok((Arc::new(block), piece, plan))
            })
        };
        blocks.map(start).buffered(pool::depth().min(MOST_BLOCKS))
    }

    async fn take_block(&mut self, (block, piece, plan): Decoded) -> Result<()> {
        let (mut ready, mut cursor) = (Arc::ptr_eq(&plan, &self.plan()).then_some(piece), Cursor::default());
        loop {
            let (plan, block) = (self.plan(), block.clone());
            let piece = match ready.take() {
                Some(piece) => piece,
                None => pool::run(move || plan.decode(&block, cursor, &Origin::Messages)).await?,
            };
            let Some((control, line, rest)) = self.take_piece(piece).await? else { return Ok(()) };
            self.obey(control).await.map_err(|error| error.at(format_args!("line {line}")))?;
            cursor = rest;
        }
    }

    async fn take_piece(&mut self, mut piece: Piece) -> Result<Option<(Control, u64, Cursor)>> {
        let mut rejects: Vec<Reject> = piece.chunks.iter_mut().flat_map(|(_, chunk)| chunk.rejects.drain(..)).collect();
        rejects.sort_by_key(|reject| reject.position.number);
        self.take_bad_input(rejects)?;
        for (stream, path) in piece.undeclared {
            self.tell(format!("stream `{stream}` has a property `{path}` that its SCHEMA lacks; it is left out"));
        }
        let most_rows = self.shared.config.number("batch_size").unwrap_or_default();
        let most_bytes = (GATHERED_BYTES.0 / self.sinks.len().max(1)).min(GATHERED_BYTES.1);
        for (at, chunk) in piece.chunks.into_iter().filter(|(_, chunk)| chunk.rows() > 0) {
            self.shared.context.meter.rows_read.add(chunk.rows() as u64);
            let sink = &mut self.sinks[at];
            sink.write(chunk, (most_rows, most_bytes)).await.map_err(|error| in_stream(error, &sink.name))?;
            let refused = sink.take_rejects();
            self.set_aside(refused)?;
        }
        self.state = piece.state.or(self.state.take());
        Ok(piece.stop)
    }

    async fn obey(&mut self, control: Control) -> Result<()> {
        match control {
            Control::Schema(message, line) => {
                let name = message.stream.clone();
                self.declare(message, line).await.map_err(|error| in_stream(error, &name))
            }
            Control::Batch(message) => self.take_batch(message).await,
            Control::Activate { stream, version } => {
                self.activate(&stream, version);
                Ok(())
            }
            Control::Malformed(error) => {
                self.input_is_at_fault = true;
                Err(error)
            }
        }
    }

    async fn declare(&mut self, message: SchemaMessage, declaration: Arc<[u8]>) -> Result<()> {
        let SchemaMessage { stream: name, schema, key_properties } = message;
        if !schema["properties"].is_object() {
            return Err(Error::invalid("its SCHEMA has no `properties`").remedy("have the tap declare them"));
        }
        let keys = match key_properties {
            Some(Keys::Many(keys)) => keys,
            Some(Keys::One(key)) => vec![key],
            None => Vec::new(),
        };
        let (mut recipes, mut touched) = (Vec::new(), Vec::new());
        for stream in self.maps.apply(&name, &schema, &keys)? {
            let recipe = self.recipe(&stream).await?;
            touched.push(recipe.sink);
            recipes.extend((!stream.is_dropped).then_some(recipe));
        }
        let compile =
            |recipe: &Recipe| Arc::new(Outlet::new(recipe.clone(), &self.sinks[recipe.sink].columns, self.started_ms));
        let mut streams = self.plan().streams.clone();
        streams.remove(&name);
        for outlet in streams.values_mut().flat_map(|stream| &mut stream.outlets) {
            if touched.contains(&outlet.recipe.sink) {
                *outlet = compile(&outlet.recipe);
            }
        }
        streams.insert(name, input::Stream { declaration, outlets: recipes.iter().map(compile).collect() });
        *self.plan.lock().expect("no holder panics") = Arc::new(Plan::new(streams));
        Ok(())
    }

    /// Gets the stream's table ready for its records.
    async fn recipe(&mut self, stream: &Mapped) -> Result<Recipe> {
        let known = self.sinks.iter().position(|sink| sink.name == stream.name);
        let at = known.unwrap_or(self.sinks.len());
        if known.is_none() {
            let (table, found) = find_table(&self.shared, &stream.name).await?;
            if let Some(other) = self.sinks.iter().find(|sink| sink.table == table) {
                return Err(Error::invalid(format!("stream `{}` is written to {table} too", other.name))
                    .remedy("give one of them another `__alias__` in `stream_maps`, or both the same"));
            }
            self.sinks.push(Sink::open(self.shared.clone(), stream, table, found).await?);
        }
        let layout = self.sinks[at].layout.clone();
        let columns = layout.columns(&stream.schema)?;
        if known.is_some() && !stream.is_dropped {
            let options = self.sinks[at].needs_new_writer(stream, &columns)?;
            if options.is_some() {
                self.publish(at..at + 1, false).await?;
            }
            self.sinks[at].evolve(&columns, options).await?;
        }
        self.sinks[at].update_view(stream).await?;
        let is_column = |key: &&String| columns.iter().any(|column| column.path == std::slice::from_ref(*key));
        Ok(Recipe {
            sink: at,
            keys: stream.keys.iter().filter(is_column).filter(|_| !layout.is_fixed).cloned().collect(),
            transform: stream.transform.clone().filter(|transform| layout.is_fixed || transform.has_expressions()),
            fixed: layout.is_fixed.then(|| Fixed::new(&layout, &stream.schema)),
            drops_properties: stream.transform.as_ref().is_some_and(|transform| transform.drops_properties()),
            shares_table: stream.shares_table,
            columns,
        })
    }

    async fn take_batch(&mut self, BatchMessage { stream, encoding, manifest }: BatchMessage) -> Result<()> {
        let plan = self.plan();
        let outlets = &plan.stream(&stream).map_err(|cause| Error::invalid(cause.0))?.outlets;
        let version = outlets.first().and_then(|outlet| self.sinks[outlet.recipe.sink].version());
        for url in manifest {
            let file = BatchFile::new(&url, &encoding).map_err(|error| in_stream(error, &stream))?;
            let blocks = file.blocks(&self.shared.context).await.map_err(|error| in_stream(error, &stream))?;
            let origin = Origin::Batch { stream: stream.clone(), url: url.clone(), version };
            let mut decoded = pin!(self.decoded(blocks, origin));
            while let Some((block, piece, _)) = decoded.try_next().await.map_err(|error| in_stream(error, &stream))? {
                self.take_bad_input(block.rejects.clone())?;
                if let Some((Control::Malformed(error), line, _)) = self.take_piece(piece).await? {
                    return Err(error.at(format_args!("{url}, line {line}")));
                }
            }
            self.spent.extend(file.to_remove());
        }
        Ok(())
    }

    fn activate(&mut self, stream: &str, version: i64) {
        let plan = self.plan();
        let Some(known) = plan.streams.get(stream) else {
            return self.tell(format!("stream `{stream}` has had no SCHEMA, so its ACTIVATE_VERSION is ignored"));
        };
        for Recipe { sink, shares_table, .. } in known.outlets.iter().map(|outlet| &outlet.recipe) {
            if *shares_table {
                self.tell(format!("stream `{stream}` may share its table, so its ACTIVATE_VERSION is ignored"));
            } else if self.shared.config.flag("process_activate_version_messages") {
                self.sinks[*sink].activate(version);
            }
        }
    }

    /// An overwrite shows its rows only at the end, so no STATE can pass them before.
    fn holds_state(&self) -> bool {
        self.sinks.iter().any(Sink::overwrites)
    }

    async fn checkpoint(&mut self, input_has_ended: bool) -> Result<()> {
        let proofs = self.publish(0..self.sinks.len(), input_has_ended).await?;
        self.state.take().map_or(Ok(()), |state| print_state(&state, proofs))?;
        for path in std::mem::take(&mut self.spent) {
            if let Err(cause) = std::fs::remove_file(&path) {
                self.tell(format!("cannot remove the batch file {}: {cause}", path.display()));
            }
        }
        Ok(())
    }

    /// No table is published before every one has its rows staged, and the bad rows are safe.
    async fn publish(&mut self, sinks: std::ops::Range<usize>, input_has_ended: bool) -> Result<Vec<Durable>> {
        let at_once = self.shared.config.number("options.max_workers").unwrap_or(TABLES_AT_ONCE);
        let prepare = async |sink: &mut Sink| sink.prepare().await.map_err(|error| in_stream(error, &sink.name));
        let prepared: Vec<_> =
            stream::iter(&mut self.sinks[sinks.clone()]).map(prepare).buffered(at_once).try_collect().await?;
        let refused = self.sinks.iter_mut().flat_map(Sink::take_rejects).collect();
        self.set_aside(refused)?;
        self.rejects.as_mut().map_or(Ok(()), Rejects::sync)?;
        if input_has_ended && self.holds_state() {
            // A signal to the whole pipeline ends the input too.
            self.shared.context.unless_stopped(async { Ok(()) }).await?;
        }
        let ready = self.sinks[sinks].iter_mut().zip(prepared).filter_map(|(sink, prepared)| Some((sink, prepared?)));
        let publish = async |(sink, prepared): (&mut Sink, _)| {
            sink.publish(prepared, input_has_ended).await.map_err(|error| in_stream(error, &sink.name))
        };
        // A publication that has begun is seen through, even if another fails.
        stream::iter(ready).map(publish).buffer_unordered(at_once).collect::<Vec<_>>().await.into_iter().collect()
    }

    fn take_bad_input(&mut self, rejects: Vec<Reject>) -> Result<()> {
        self.shared.context.meter.rows_read.add(rejects.len() as u64);
        self.set_aside(rejects).inspect_err(|_| self.input_is_at_fault = true)
    }

    fn set_aside(&mut self, rejects: Vec<Reject>) -> Result<()> {
        let (Some(first), Shared { context, config, .. }) = (rejects.first(), &*self.shared) else { return Ok(()) };
        if config.flag("fail_fast") {
            return Err(
                Error::invalid(first).remedy("mend the record, or set `fail_fast` to false to set bad rows aside")
            );
        }
        let file = match &mut self.rejects {
            Some(file) => file,
            none => {
                let path = config.text("rejects_path").unwrap_or_default();
                context.notice(format_args!("setting bad rows aside in {path}; the first is {first}"));
                none.insert(Rejects::open(context, &RejectOptions { rejects: Some(path.into()), max_rejects: None })?)
            }
        };
        file.add(rejects)
    }

    /// Shows a notice once, and only so many in all: keys that are data would make one for each record.
    fn tell(&mut self, notice: String) {
        if self.told.len() < MOST_NOTICES && self.told.insert(notice.clone()) {
            self.shared.context.notice(notice);
        }
    }
}

fn in_stream(error: Error, stream: &str) -> Error {
    error.at(format_args!("stream `{stream}`"))
}

/// The value goes out as it came, so that no number in it is rounded.
fn print_state(state: &RawValue, _proofs: Vec<Durable>) -> Result<()> {
    let is_empty = ["{}", "null"].contains(&&*state.get().replace(char::is_whitespace, ""));
    let mut stdout = std::io::stdout().lock();
    let printed = if is_empty { Ok(()) } else { writeln!(stdout, "{}", state.get()).and_then(|()| stdout.flush()) };
    printed.map_err(|cause| Error::failed(format!("the rows are written, but their STATE cannot be printed: {cause}")))
}
