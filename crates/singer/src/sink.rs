//! One table: the engine's writer, and the rows on their way to it.

use std::sync::Arc;

use arrow::{array::Array, compute::concat_batches};
use bqferry_client::Table;
use bqferry_engine::{
    Context, Durable, Window, sql,
    write::{Prepared, Session, Target, WriteMode, WriteOptions, Writer},
};
use bqferry_model::{Chunk, Error, Field, Mode, Positions, Reject, Result, Schema, TableRef, Type};

use crate::{
    config::Config,
    maps::Mapped,
    options::options,
    schema::{Column, Layout, Metadata, table_names, view_statement},
};

/// What every sink of a run shares.
pub struct Shared {
    pub context: Context,
    pub config: Config,
    pub session: Session,
}

pub struct Sink {
    shared: Arc<Shared>,
    /// The stream's name after stream maps.
    pub name: String,
    pub table: TableRef,
    pub layout: Layout,
    options: WriteOptions,
    writer: Writer,
    /// The columns of its chunks: those of every SCHEMA so far.
    pub columns: Schema,
    was_empty: bool,
    gathered: Vec<Chunk>,
    gathered_size: (usize, usize),
    pub rows: u64,
    has_unversioned_rows: bool,
    activation: Option<Activation>,
}

#[derive(Clone, Copy)]
struct Activation {
    version: i64,
    /// Some taps announce a version before its rows. To retire the old rows then would leave the table empty.
    follows_rows: bool,
}

/// The stream's table, under whichever name the original gave it.
pub async fn find_table(shared: &Shared, stream: &str) -> Result<(TableRef, Option<Table>)> {
    let dataset = shared.config.dataset()?;
    let mut names = table_names(stream);
    // Names that have lost every letter would match another stream's table.
    let usual = dataset.table(names[0].clone());
    names.retain(|name| *name == usual.table || name.contains(char::is_alphanumeric));
    for table in names.into_iter().map(|name| dataset.table(name)) {
        if let Some(found) = shared.context.client.find_table(&table).await? {
            return Ok((table, Some(found)));
        }
    }
    Ok((usual, None))
}

impl Sink {
    /// Creates the table, or adds the columns that it lacks.
    pub async fn open(shared: Arc<Shared>, stream: &Mapped, table: TableRef, found: Option<Table>) -> Result<Self> {
        let layout = Layout::choose(&shared.config, &stream.schema, found.as_ref())?;
        let columns = layout.columns(&stream.schema)?;
        let options = options(&shared.config, stream, &table, &layout, &columns)?;
        let (writer, columns) = open_writer(&shared, &table, &options, layout.table_schema(&columns)).await?;
        Ok(Self {
            name: stream.name.clone(),
            was_empty: found.is_none_or(|found| found.num_rows == Some(0) && found.streaming_buffer.is_none()),
            shared,
            table,
            layout,
            options,
            writer,
            columns,
            gathered: Vec::new(),
            gathered_size: (0, 0),
            rows: 0,
            has_unversioned_rows: false,
            activation: None,
        })
    }

    pub fn overwrites(&self) -> bool {
        self.options.mode == WriteMode::Overwrite
    }

    /// Whether this SCHEMA changes the key or the mode, so that the rows so far have to be published first.
    pub fn needs_new_writer(&self, stream: &Mapped, columns: &[Column]) -> Result<Option<WriteOptions>> {
        let wanted = options(&self.shared.config, stream, &self.table, &self.layout, columns)?;
        if self.overwrites() != (wanted.mode == WriteMode::Overwrite) {
            return Err(Error::invalid("its keys changed, and with them whether it is upserted or overwritten")
                .remedy("select it in only one of the settings `upsert` and `overwrite`"));
        }
        Ok((wanted.key != self.options.key).then_some(wanted))
    }

    /// Takes a later SCHEMA. With `options`, every earlier row must have been published.
    pub async fn evolve(&mut self, columns: &[Column], options: Option<WriteOptions>) -> Result<()> {
        self.send().await?;
        let mut wanted = self.columns.clone();
        for field in self.layout.table_schema(columns).fields {
            match Field::position(&wanted.fields, &field.name) {
                Some(at) => grow(&mut wanted.fields[at], field),
                None => wanted.fields.push(field),
            }
        }
        if let Some(options) = options {
            (self.writer, self.columns) = open_writer(&self.shared, &self.table, &options, wanted).await?;
            self.options = options;
        } else if wanted != self.columns {
            self.columns = self.writer.target().await?.columns_for(&wanted)?;
            self.writer.evolve(self.columns.clone()).await?;
        }
        Ok(())
    }

    pub async fn update_view(&mut self, stream: &Mapped) -> Result<()> {
        let config = &self.shared.config;
        if self.layout.is_fixed && config.flag("generate_view") {
            let format = config.text("timestamp_format");
            let statement = view_statement(&self.table, &self.layout, &stream.schema, format.as_deref())?;
            self.writer.target().await?.execute(statement).await?;
        }
        Ok(())
    }

    /// Small chunks, as from streams that take turns, are gathered up to `most` rows or bytes.
    pub async fn write(&mut self, chunk: Chunk, most: (usize, usize)) -> Result<()> {
        let version = Field::position(&self.columns.fields, Metadata::TableVersion.name());
        self.has_unversioned_rows |= version.is_none_or(|at| chunk.batch.column(at).null_count() > 0);
        self.rows += chunk.rows() as u64;
        if self.gathered.last().is_some_and(|last| last.positions.of(0).source != chunk.positions.of(0).source) {
            self.send().await?;
        }
        let (rows, bytes) = self.gathered_size;
        self.gathered_size = (rows + chunk.rows(), bytes + chunk.batch.get_array_memory_size());
        self.gathered.push(chunk);
        if self.gathered_size.0 >= most.0 || self.gathered_size.1 >= most.1 { self.send().await } else { Ok(()) }
    }

    async fn send(&mut self) -> Result<()> {
        let mut parts = std::mem::take(&mut self.gathered);
        let mut chunk = match parts.len() {
            0 => return Ok(()),
            1 => parts.remove(0),
            _ => joined(parts)?,
        };
        // Its encoded form is held beside it.
        chunk.share = self.shared.context.budget.reserve(2 * chunk.batch.get_array_memory_size()).await;
        self.gathered_size = (0, 0);
        self.writer.write(chunk).await
    }

    pub fn take_rejects(&mut self) -> Vec<Reject> {
        self.writer.take_rejects()
    }

    pub fn version(&self) -> Option<i64> {
        self.activation.map(|activation| activation.version)
    }

    pub fn activate(&mut self, version: i64) {
        self.activation = Some(Activation { version, follows_rows: self.rows > 0 });
    }

    /// `None` if there is nothing to publish.
    pub async fn prepare(&mut self) -> Result<Option<Prepared>> {
        self.send().await?;
        let prepared = self.writer.prepare().await?;
        match (self.overwrites() && prepared.rows() == 0, self.was_empty, self.options.allow_empty) {
            (true, true, false) => Ok(None),
            (true, false, false) => {
                Err(Error::invalid(format!("it has no records, so {} would be emptied", self.table))
                    .remedy("if that is what you want, set `overwrite_allow_empty`"))
            }
            _ => Ok(Some(prepared)),
        }
    }

    /// Shows the rows, and then retires those of older versions.
    pub async fn publish(&mut self, prepared: Prepared, input_has_ended: bool) -> Result<Durable> {
        let (published, meter) = (self.writer.publish(prepared).await?, &self.shared.context.meter);
        meter.rows_written.add(published.rows_written);
        meter.rows_superseded.add(published.rows_superseded);
        let due = self.activation.take_if(|activation| activation.follows_rows || input_has_ended);
        if let Some(Activation { version, .. }) = due.filter(|_| !self.overwrites()) {
            let statement = self.retirement(version);
            let retired = self.writer.target().await?.execute(statement).await?;
            if retired > 0 {
                self.shared.context.notice(format_args!("version {version} retired {retired} rows of {}", self.table));
            }
        }
        Ok(published.durable)
    }

    fn retirement(&self, version: i64) -> String {
        let [held, deleted_at] = [Metadata::TableVersion, Metadata::DeletedAt].map(|column| sql::name(column.name()));
        // A row without a version is known to be old only if this run's rows all have one.
        let unversioned =
            if self.rows > 0 && !self.has_unversioned_rows { format!(" OR {held} IS NULL") } else { "".into() };
        let (table, is_old) = (sql::table(&self.table), format!("({held} < {version}{unversioned})"));
        match self.shared.config.flag("hard_delete") {
            true => format!("DELETE FROM {table} WHERE {is_old}"),
            false => {
                format!("UPDATE {table} SET {deleted_at} = CURRENT_TIMESTAMP() WHERE {is_old} AND {deleted_at} IS NULL")
            }
        }
    }

    pub async fn abort(&mut self) {
        self.writer.abort().await;
    }
}

async fn open_writer(
    shared: &Shared,
    table: &TableRef,
    options: &WriteOptions,
    mut wanted: Schema,
) -> Result<(Writer, Schema)> {
    let mut target = Target::find(&shared.context, table.clone(), options, &Window::default()).await?;
    if let Some(held) = target.schema() {
        keep_required(&mut wanted.fields, &held.fields);
    }
    let columns = target.columns_for(&wanted)?;
    target.make_room_for(&columns).await?;
    Ok((Writer::open(&shared.context, &target, shared.session.clone(), columns.clone()).await?, columns))
}

/// A SCHEMA is no reason to relax what the table's owner has made REQUIRED.
fn keep_required(fields: &mut [Field], held: &[Field]) {
    for field in fields {
        let Some(held) = Field::position(held, &field.name).map(|at| &held[at]) else { continue };
        if (held.mode, field.mode) == (Mode::Required, Mode::Nullable) {
            field.mode = Mode::Required;
        }
        if let Type::Struct(inner) = &mut field.ty {
            keep_required(inner, held.ty.fields());
        }
    }
}

/// Gives a record the fields that a later SCHEMA adds. Any other column keeps its type.
fn grow(held: &mut Field, later: Field) {
    if let (Type::Struct(held), Type::Struct(later)) = (&mut held.ty, later.ty) {
        for field in later {
            match Field::position(held, &field.name) {
                Some(at) => grow(&mut held[at], field),
                None => held.push(field),
            }
        }
    }
}

fn joined(parts: Vec<Chunk>) -> Result<Chunk> {
    let numbers = parts.iter().flat_map(|part| (0..part.rows()).map(|row| part.positions.of(row).number)).collect();
    let first = parts[0].positions.of(0);
    let batch = concat_batches(parts[0].batch.schema_ref(), parts.iter().map(|part| &part.batch))?;
    Ok(Chunk::new(batch, Positions::listed(first.source, first.unit, numbers)))
}
