//! A copy into a table: all of its rows or none, and its cursor with them.

use bqferry_model::{Chunk, Error, Field, Result, Schema, TableRef};
use futures::FutureExt;

use super::{
    Copied, CopyJob,
    state::{Position, State},
    united,
};
use crate::{
    Context, Demand, Rows, Source, Step, Window,
    read::{CHANGE_COLUMNS, Changes, Checkpoint, Mark, Plan},
    rejects::Rejects,
    verify::{Match, Written},
    write::{CursorStore, Fingerprint, Identity, Prepared, Published, Run, Target, WriteMode, WriteOptions, Writer},
};

/// Checks the options against the table, and reads enough of a file to know its columns.
pub async fn describe(job: &CopyJob, context: &Context, source: Source, table: &TableRef) -> Result<String> {
    let (target, declared) = (find_target(job, context, &source, table).await?, job.declared_schema()?);
    let incoming = job.incoming(context, source, known_types(&target, declared.as_ref()).as_ref()).await?;
    target.describe(&with_declared(&target, declared.as_ref(), &incoming))
}

pub async fn copy(
    job: &CopyJob,
    context: &Context,
    source: Source,
    table: &TableRef,
    rejects: &mut Rejects,
) -> Result<Copied> {
    let declared = job.declared_schema()?;
    let target = find_target(job, context, &source, table).await?;
    let position = job.position(&source);
    let (mut cursors, mark) = open_position(job, context, &source, &target, &position).await?;
    let run = Run::begin(context, &target, identity(job, &source)).await?;
    if let Some(published) = run.already_published() {
        context.notice(format_args!(
            "an earlier attempt of this run has already written its rows ({}); nothing more was copied",
            published.rows_written
        ));
        return Ok(Copied { forget: Some(async { run.finish() }.boxed()), ..Copied::default() });
    }
    let known = known_types(&target, declared.as_ref());
    let infers_every_type = known.is_none() && matches!(&source, Source::Files(inputs) if inputs.has_text());
    let (increment, resume) = (job.options.increment.clone(), Checkpoint { mark, pass: None });
    let (key, columns) = (target.key(), job.options.columns.clone());
    let demand = Demand { known: known.as_ref(), can_restart: true, increment, key, resume, columns };
    let mut rows = source.open(context, &job.options.source, demand).await?;
    let mut copy = ToTable { job, context, position, target: &target, run: &run, declared, written: None, refused: 0 };
    let published = copy.move_rows(&mut rows, cursors.as_mut(), rejects).await;
    rows.close().await;
    let Published { rows_written, rows_superseded, .. } = published?;
    context.meter.rows_written.add(rows_written);
    context.meter.rows_superseded.add(rows_superseded);
    if infers_every_type && rows_written == 0 {
        context
            .notice(format_args!("no row showed the types, so the columns of {table} are STRING; --schema sets them"));
    }

    let (checked, mut difference) = (copy.written.is_some(), None);
    if let Some(written) = copy.written.filter(|written| !written.schema.fields.is_empty()) {
        let rule = match mode(job) {
            WriteMode::Overwrite => Match::Exactly,
            WriteMode::Upsert if job.options.increment.cursor.is_some() => Match::OneByKey,
            WriteMode::Upsert => Match::LastByKey,
            WriteMode::Append | WriteMode::ReplacePartitions => Match::Among,
        };
        let plan = Plan::of_whole_table(context, table, &written.schema).await?;
        difference = written.check(context, Source::BigQuery(Box::new(plan)), rule, copy.refused).await?;
    }
    Ok(Copied { checked, difference, continued: false, forget: Some(async { run.finish() }.boxed()) })
}

/// The store and the mark of an incremental copy. A plain overwrite voids the mark of its source instead.
async fn open_position(
    job: &CopyJob,
    context: &Context,
    source: &Source,
    target: &Target,
    position: &Position,
) -> Result<(Option<CursorStore>, Option<Mark>)> {
    if job.options.state.is_some() {
        context.notice("--state is not used: a table keeps its position beside its rows, and commits both at once");
    }
    let is_incremental = job.options.increment.is_on();
    let may_void = job.refreshes() && matches!(source, Source::BigQuery(_));
    if !is_incremental && !may_void {
        return Ok((None, None));
    }
    let mut store = CursorStore::open(context, target, &position.name).await?;
    match store.state().map(|state| State::parse(state.as_bytes())).transpose()? {
        Some(mut state) if !is_incremental => {
            state.void_marks();
            store.save(target, state.to_text()).await.map(|()| (None, None))
        }
        Some(state) if !job.refreshes() => Ok((Some(store), state.mark(position)?)),
        _ => Ok((is_incremental.then_some(store), None)),
    }
}

/// Changes are applied, not appended.
fn mode(job: &CopyJob) -> WriteMode {
    if job.options.increment.changes == Some(Changes::All) && !job.refreshes() {
        WriteMode::Upsert
    } else {
        job.options.write.mode
    }
}

pub async fn find_target(job: &CopyJob, context: &Context, source: &Source, table: &TableRef) -> Result<Target> {
    let mut options = WriteOptions { mode: mode(job), ..job.options.write.clone() };
    // A table's rows have no order of their own.
    let new_name = |column: &String| job.options.columns.new_name(column);
    options.extras.newest_by = job.options.increment.cursor.as_ref().map(new_name);
    if let Source::BigQuery(plan) = source
        && options.mode == WriteMode::Upsert
        && options.key.is_empty()
        && context.client.find_table(table).await?.is_none_or(|found| found.primary_key().is_empty())
    {
        options.key = plan.key().iter().map(new_name).collect();
    }
    let window = if options.mode == WriteMode::ReplacePartitions {
        job.options.source.read.rows.window.clone()
    } else {
        Window::default()
    };
    let target = Target::find(context, table.clone(), &options, &window).await?;
    job.check_masks(target.key()).map(|()| target)
}

fn identity(job: &CopyJob, source: &Source) -> Identity {
    let (fingerprint, repeatable) = match source {
        Source::Files(inputs) => (inputs.fingerprint(job.run_id().is_some()), inputs.is_repeatable()),
        // A cursor that is committed with the rows already makes a repeat harmless.
        Source::BigQuery(_) => (None, !job.options.increment.is_on()),
    };
    Identity {
        command: job.identity(),
        fingerprint: fingerprint.map(|[portable, local]| Fingerprint { portable, local }),
        run_id: job.run_id().map(String::from),
        repeatable,
        continuous: job.options.follow,
    }
}

/// The table's own types come first; `--schema` speaks of the other columns.
pub fn known_types(target: &Target, declared: Option<&Schema>) -> Option<Schema> {
    let held = target.input_types();
    declared.map(|declared| united(held.as_ref(), declared)).or(held)
}

/// The incoming columns, after those that `--schema` declares and the table lacks.
pub fn with_declared(target: &Target, declared: Option<&Schema>, incoming: &Schema) -> Schema {
    let is_new =
        |field: &&Field| target.schema().is_none_or(|table| Field::position(&table.fields, &field.name).is_none());
    let new = declared.map(|declared| Schema::new(declared.fields.iter().filter(is_new).cloned().collect()));
    united(new.as_ref(), incoming)
}

/// New columns are added by default, but an input of nothing else was meant for another table.
fn check_related(target: &Target, incoming: &Schema) -> Result<()> {
    let is_held = |table: &Schema, field: &Field| Field::position(&table.fields, &field.name).is_some();
    match (target.schema(), incoming.fields.first()) {
        (Some(table), Some(first)) if !incoming.fields.iter().any(|field| is_held(table, field)) => {
            Err(Error::invalid(format!(
                "the input has none of the columns of {}; its first is `{}`",
                target.table(),
                first.name
            ))
            .remedy("check the table's name, or declare the input's columns with --schema"))
        }
        _ => Ok(()),
    }
}

struct ToTable<'a> {
    job: &'a CopyJob,
    context: &'a Context,
    position: Position,
    target: &'a Target,
    run: &'a Run,
    declared: Option<Schema>,
    written: Option<Written>,
    /// The rows that BigQuery refused after we had accepted them.
    refused: u64,
}

impl ToTable<'_> {
    async fn move_rows(
        &mut self,
        rows: &mut Rows,
        cursors: Option<&mut CursorStore>,
        rejects: &mut Rejects,
    ) -> Result<Published> {
        loop {
            let mut writer = self.open_writer(rows).await?;
            let prepared = match self.stage(rows, &mut writer, rejects).await {
                Ok(Some(prepared)) => prepared,
                unfinished => {
                    writer.abort().await;
                    unfinished?;
                    rejects.reset()?;
                    continue;
                }
            };
            let published = match cursors.zip(rows.feed().and_then(|feed| feed.final_mark())) {
                Some((cursors, mark)) => {
                    writer.publish_with_cursor(prepared, cursors, State::of_mark(&self.position, mark)).await
                }
                None => writer.publish(prepared).await,
            };
            if published.is_err() {
                writer.abort().await;
            }
            return published;
        }
    }

    async fn open_writer(&mut self, rows: &mut Rows) -> Result<Writer> {
        let mut incoming = rows.schema().clone();
        if self.job.options.increment.changes.is_some() {
            incoming.fields.retain(|field| !CHANGE_COLUMNS.contains(&field.name.as_str()));
        }
        let incoming = with_declared(self.target, self.declared.as_ref(), &incoming);
        if self.declared.is_none() {
            check_related(self.target, &incoming)?;
        }
        let columns = self.target.columns_for(&incoming)?;
        rows.convert_to(columns.clone())?;
        let delete_when = self.job.options.write.delete_when.as_deref();
        (self.written, self.refused) =
            (self.job.options.verify.then(|| Written::new(&columns, self.target.key(), delete_when)), 0);
        Writer::open(self.context, self.target, self.run, columns).await
    }

    /// `None` if the source has started again.
    async fn stage(&mut self, rows: &mut Rows, writer: &mut Writer, rejects: &mut Rejects) -> Result<Option<Prepared>> {
        loop {
            match rows.next().await? {
                Step::Rows(mut chunk) => {
                    rejects.add(std::mem::take(&mut chunk.rejects))?;
                    self.write(writer, chunk).await?;
                    self.collect(writer, rejects)?;
                }
                Step::Restart => return Ok(None),
                Step::End => {
                    let prepared = self.context.unless_stopped(writer.prepare()).await?;
                    self.collect(writer, rejects)?;
                    return rejects.sync().map(|()| Some(prepared));
                }
            }
        }
    }

    async fn write(&mut self, writer: &mut Writer, chunk: Chunk) -> Result<()> {
        if let Some(written) = &mut self.written {
            written.add(&chunk).await?;
        }
        self.context.unless_stopped(writer.write(chunk)).await
    }

    fn collect(&mut self, writer: &mut Writer, rejects: &mut Rejects) -> Result<()> {
        let refused = writer.take_rejects();
        self.refused += refused.len() as u64;
        rejects.add(refused)
    }
}
