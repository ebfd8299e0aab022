//! A copy into a file, a pipe or a folder.

use std::{path::PathBuf, sync::Arc};

use bqferry_formats::{FileKind, encode::Encoder};
use bqferry_model::{Chunk, Error, Result, Schema};
use futures::FutureExt;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Copied, CopyJob,
    state::{OpenRun, Position, Saved},
    united,
};
use crate::{
    Context, Demand, Durable, Rows, Source, Step,
    files::{
        Attempt, Folder, Inputs, Location, Output,
        local::{Held, state_folder},
    },
    read::{Changes, Checkpoint},
    rejects::Rejects,
    verify::{Match, Written},
    write::WriteMode,
};

const STATE_NAME: &str = "_bqferry_state.json";
const PART_BYTES: u64 = 512 << 20;

pub async fn describe(job: &CopyJob, context: &Context, source: Source) -> Result<String> {
    if !job.options.columns.is_empty() {
        job.incoming(context, source, job.declared_schema()?.as_ref()).await?;
    }
    if !job.destination.is_folder() {
        Location::new(context, &job.destination)?.check_free(job.options.write.mode == WriteMode::Overwrite).await?;
    }
    let replacing = if job.options.write.mode == WriteMode::Overwrite { ", replacing what is there" } else { "" };
    Ok(format!("write {} to {}{replacing}", check(job)?, job.destination))
}

pub fn check(job: &CopyJob) -> Result<FileKind> {
    let (write, destination) = (&job.options.write, &job.destination);
    let for_tables = [
        ("this --mode", !matches!(write.mode, WriteMode::Append | WriteMode::Overwrite)),
        ("--key", !write.key.is_empty()),
        ("--write-via", write.write_via != Default::default()),
        ("--cluster-by", !write.cluster_by.is_empty()),
        ("--delete-when", write.delete_when.is_some()),
    ];
    if let Some((option, _)) = for_tables.iter().find(|(_, given)| *given) {
        return Err(Error::invalid(format!("{option} applies to a table, and the destination is {destination}"))
            .remedy("leave it out"));
    }
    let for_folders =
        [("--partition-by", write.partition_by.is_some()), ("--part-size", job.options.part_size.is_some())];
    if let Some((option, _)) = for_folders.iter().find(|(_, given)| *given && !destination.is_folder()) {
        return Err(Error::invalid(format!("{option} needs a folder")).remedy("end the destination with /"));
    }
    if job.options.verify && destination.is_stream() {
        return Err(Error::invalid("--verify cannot read a pipe back").remedy("copy into a file"));
    }
    destination.kind(job.options.source.format)
}

pub fn state_location(job: &CopyJob, context: &Context) -> Result<Option<Location>> {
    Ok(match &job.options.state {
        Some(state) => Some(Location::new(context, &state.parse()?)?),
        None if job.destination.is_folder() => Some(Location::new(context, &job.destination)?.join(STATE_NAME)),
        None => None,
    })
}

/// How the names of a copy's closing notes start; the rest tells the input.
pub fn closing_prefix(job: &CopyJob, context: &Context) -> String {
    let run = format!("{}\n{}", context.client.endpoints().token_url(), job.key());
    format!("closing-{:016x}-", xxh3_64(run.as_bytes()))
}

pub async fn copy(job: &CopyJob, context: &Context, source: Source, rejects: &mut Rejects) -> Result<Copied> {
    let kind = check(job)?;
    let location = Location::new(context, &job.destination)?;
    if let Source::Files(inputs) = &source
        && job.destination.is_folder()
        && inputs.any_within(&location)
    {
        return Err(Error::invalid(format!("{location} holds the source itself")).remedy("copy into another folder"));
    }
    let saved = match state_location(job, context)? {
        Some(location) => Some(Saved::open(location).await?),
        None => None,
    };
    let input = match &source {
        Source::Files(inputs) => {
            inputs.fingerprint(job.run_id().is_some()).map(|[portable, _]| portable).unwrap_or_default()
        }
        Source::BigQuery(_) => job.identity(),
    };
    let input = format!("{:016x}", xxh3_64(input.as_bytes()));
    let content = match &source {
        Source::Files(inputs) if job.run_id().is_none() => {
            inputs.fingerprint(false).map(|both| format!("{:016x}", xxh3_64(both.concat().as_bytes())))
        }
        _ => Some(input.clone()),
    };
    let mut copy = ToFiles {
        job,
        context,
        input,
        content,
        position: job.position(&source),
        kind,
        location,
        saved,
        sink: None,
        written: None,
    };
    if copy.has_run_before()? {
        context.notice("a run with this --run-id has already ended; nothing was copied");
        return Ok(Copied::default());
    }
    if copy.run().is_none()
        && let Some(note) = copy.closing_note().filter(|note| note.exists())
        && let Ok(Some(note)) = Held::take(&note)
    {
        context.notice("an earlier attempt of this run has already written its rows; nothing more was copied");
        return Ok(Copied {
            forget: Some(
                async {
                    drop(note);
                    Ok(())
                }
                .boxed(),
            ),
            ..Copied::default()
        });
    }
    let complete = copy.recover().await?;
    let continued = job.destination.is_folder() && copy.run().is_some_and(|run| run.pass.is_some());
    if !complete {
        let outcome = copy.move_rows(source, rejects).await;
        if outcome.is_err() {
            copy.clean_up().await;
        }
        outcome?;
    }
    Ok(Copied { continued, ..copy.conclude().await? })
}

struct ToFiles<'a> {
    job: &'a CopyJob,
    context: &'a Context,
    /// Tells a repeat of a `--run-id` from its reuse.
    input: String,
    /// Tells a rerun from a run with other input. A pipe without `--run-id` has none, and is always another's.
    content: Option<String>,
    position: Position,
    kind: FileKind,
    location: Location,
    saved: Option<Saved>,
    sink: Option<Sink>,
    written: Option<Written>,
}

enum Sink {
    File(Output),
    Folder(Box<Folder>),
}

impl ToFiles<'_> {
    fn replaces(&self) -> bool {
        self.job.options.write.mode == WriteMode::Overwrite
    }

    fn run(&mut self) -> Option<&mut OpenRun> {
        self.saved.as_mut()?.state.run.as_mut()
    }

    async fn save(&mut self) -> Result<()> {
        match &mut self.saved {
            Some(saved) => saved.save().await,
            None => Ok(()),
        }
    }

    /// A state in a bucket can be removed without our hearing of it, and a rerun would then append the rows again.
    /// A note on this machine outlasts that request.
    fn closing_note(&self) -> Option<PathBuf> {
        let (job, is_remote) = (self.job, self.saved.as_ref().is_some_and(Saved::is_remote));
        let repeat_adds_rows = !self.replaces() && job.run_id().is_none() && !job.options.increment.is_on();
        let folder = state_folder().ok().filter(|_| is_remote && job.destination.is_folder() && repeat_adds_rows)?;
        Some(folder.join(closing_prefix(job, self.context) + self.content.as_ref()?))
    }

    fn has_run_before(&self) -> Result<bool> {
        let mut finished = self.saved.iter().flat_map(|saved| &saved.state.finished);
        match finished.find(|[id, _]| Some(id.as_str()) == self.job.run_id()) {
            Some([id, input]) if *input != self.input => {
                Err(Error::invalid(format!("the run {id} has already copied other input")).remedy("use a new --run-id"))
            }
            found => Ok(found.is_some()),
        }
    }

    /// Makes the folder agree with its checkpoint, and says whether that already covers every row.
    async fn recover(&mut self) -> Result<bool> {
        if !self.job.destination.is_folder() {
            let is_anothers = |run: &mut OpenRun| run.attempts.is_empty() && run.command != self.job.command();
            self.saved.as_mut().and_then(|saved| saved.state.run.take_if(is_anothers));
            return self.location.check_free(self.replaces()).await.map(|()| false);
        }
        let (command, state) = (self.job.command(), &mut self.saved.as_mut().expect("a folder has a state").state);
        let content = self.content.clone();
        let fresh = OpenRun { command: command.clone(), content, attempts: Vec::new(), pass: None, complete: false };
        let run = state.run.get_or_insert(fresh.clone());
        let has_changed = run.content.is_some() && run.content != self.content;
        if run.complete && run.command == command && has_changed && self.job.options.write.mode == WriteMode::Append {
            state.run = None;
            self.save().await?;
            let landed =
                format!("an interrupted run of this command has already written its rows to {}", self.location);
            return Err(Error::invalid(format!("{landed}, and the input has changed since; nothing more was written"))
                .remedy("run the command again to append today's input as well"));
        }
        let is_another = run.command != command || has_changed || self.content.is_none();
        if run.complete && (is_another || self.job.options.increment.is_on()) {
            *run = fresh;
        }
        run.content = self.content.clone();
        let Some(run) = self.run().filter(|run| !run.attempts.is_empty()).cloned() else { return Ok(false) };
        // Saving first takes the folder from any run that still thinks that it has it.
        self.save().await?;
        let intact = Folder::trim(&self.location, &run.attempts).await?;
        if run.command == command && intact {
            self.context.notice("going on from where an interrupted run stopped");
            return Ok(run.complete);
        }
        self.context.notice("removing the parts of an interrupted run that cannot be continued");
        self.discard_parts().await?;
        self.run().expect("a folder has a run").command = command;
        Ok(false)
    }

    async fn discard_parts(&mut self) -> Result<()> {
        let Some(run) = self.run() else { return Ok(()) };
        run.attempts.iter_mut().for_each(|attempt| attempt.parts = 0);
        (run.pass, run.complete) = (None, false);
        let attempts = run.attempts.clone();
        self.save().await?;
        Folder::trim(&self.location, &attempts).await.map(drop)
    }

    async fn move_rows(&mut self, source: Source, rejects: &mut Rejects) -> Result<()> {
        let (job, declared) = (self.job, self.job.declared_schema()?);
        let saved = self.saved.as_ref().filter(|_| job.options.increment.is_on() && !job.refreshes());
        let mark = saved.map_or(Ok(None), |saved| saved.state.mark(&self.position))?;
        let resume = Checkpoint { mark, pass: self.run().and_then(|run| run.pass.clone()) };
        let (can_restart, increment) = (!job.destination.is_stream(), job.options.increment.clone());
        let columns = job.options.columns.clone();
        let demand = Demand { known: declared.as_ref(), can_restart, increment, key: &[], resume, columns };
        let mut rows = source.open(self.context, &job.options.source, demand).await?;
        let outcome = self.pump(&mut rows, declared.as_ref(), rejects).await;
        rows.close().await;
        outcome
    }

    async fn pump(&mut self, rows: &mut Rows, declared: Option<&Schema>, rejects: &mut Rejects) -> Result<()> {
        // A statement without a result, or an empty text file, has nothing to send down a pipe.
        if rows.schema().fields.is_empty() && declared.is_none() && self.job.destination.is_stream() {
            return Ok(());
        }
        self.pin_first_snapshot(rows).await?;
        self.open_sink(rows, declared).await?;
        let mut count = 0;
        loop {
            match rows.next().await? {
                Step::Rows(mut chunk) => {
                    rejects.add(std::mem::take(&mut chunk.rejects))?;
                    count += chunk.rows() as u64;
                    self.write(chunk, rows).await?;
                }
                Step::Restart if self.job.destination.is_stream() => {
                    if count > 0 {
                        self.context
                            .notice(format_args!("the {count} rows already sent to the pipe will be sent again"));
                    }
                    rows.convert_to(united(declared, rows.schema()))?;
                    self.context.meter.rows_read.add(std::mem::take(&mut count));
                }
                Step::Restart => {
                    self.abandon_sink().await;
                    self.discard_parts().await?;
                    rejects.reset()?;
                    self.context.meter.rows_written.take(std::mem::take(&mut count));
                    self.open_sink(rows, declared).await?;
                }
                Step::End => break,
            }
        }
        rejects.sync()?;
        if count == 0 {
            self.check_not_emptying().await?;
        }
        self.commit(rows).await
    }

    /// A pipe keeps what a failed run sent. If the rerun took a later snapshot, no change would ever delete the rows
    /// that went between the two.
    async fn pin_first_snapshot(&mut self, rows: &Rows) -> Result<()> {
        let pins = self.job.destination.is_stream() && self.job.options.increment.changes == Some(Changes::All);
        let Some(saved) = self.saved.as_mut().filter(|saved| pins && saved.state.run.is_none()) else { return Ok(()) };
        // No row has been handed out yet.
        let start = rows.feed().and_then(|feed| feed.checkpoint(&Durable::reached()));
        let Some(Checkpoint { mark: None, pass }) = start else { return Ok(()) };
        let command = self.job.command();
        saved.state.run = Some(OpenRun { command, content: None, attempts: Vec::new(), pass, complete: false });
        saved.save().await
    }

    fn has_parts(&mut self) -> bool {
        self.run().is_some_and(|run| run.attempts.iter().any(|attempt| attempt.parts > 0))
    }

    /// A file of only the new rows is often empty, and rightly so.
    async fn check_not_emptying(&mut self) -> Result<()> {
        let (options, is_folder) = (&self.job.options, self.job.destination.is_folder());
        if !self.replaces()
            || options.write.allow_empty
            || (options.increment.is_on() && !is_folder)
            || self.has_parts()
        {
            return Ok(());
        }
        let holds_rows = match is_folder {
            true => Folder::has_any_part(&self.location).await?,
            false => self.location.check_free(false).await.is_err(),
        };
        if holds_rows {
            return Err(Error::invalid(format!("the input has no rows, so {} would be emptied", self.location))
                .remedy("if that is what you want, add --allow-empty"));
        }
        Ok(())
    }

    async fn open_sink(&mut self, rows: &mut Rows, declared: Option<&Schema>) -> Result<()> {
        rows.convert_to(united(declared, rows.schema()))?;
        let (job, schema, location) = (self.job, rows.schema(), self.location.clone());
        self.written = job.options.verify.then(|| Written::new(schema, &[], None));
        if !job.destination.is_folder() {
            let (encoder, draft) = (Arc::new(Encoder::new(self.kind, schema)?), location.create(self.replaces())?);
            let memory = self.context.budget.for_destination();
            self.sink = Some(Sink::File(Output::new(encoder, draft, location.to_string(), memory)));
            return Ok(());
        }
        let (attempt, partition_by) = (Attempt::start(), job.options.write.partition_by.as_deref());
        let part_bytes = job.options.part_size.map_or(PART_BYTES, |size| size.0) as usize;
        let folder = Folder::new(self.context, location, self.kind, schema, partition_by, part_bytes, attempt.clone())?;
        self.sink = Some(Sink::Folder(Box::new(folder)));
        let run = self.run().expect("a folder has a run");
        run.attempts.retain(|earlier| earlier.parts > 0);
        run.attempts.push(attempt);
        self.save().await
    }

    async fn write(&mut self, chunk: Chunk, rows: &Rows) -> Result<()> {
        if chunk.rows() == 0 {
            return Ok(());
        }
        self.context.meter.rows_written.add(chunk.rows() as u64);
        if let Some(written) = &mut self.written {
            written.add(&chunk).await?;
        }
        match self.sink.as_mut().expect("the sink is open") {
            Sink::File(file) => self.context.unless_stopped(file.write(chunk.batch, chunk.share)).await,
            Sink::Folder(folder) => {
                folder.write(chunk).await?;
                if !folder.is_due() {
                    return Ok(());
                }
                let (attempt, durable) = folder.settle().await?;
                let Some(checkpoint) = rows.feed().and_then(|feed| feed.checkpoint(&durable)) else { return Ok(()) };
                self.record(attempt).pass = checkpoint.pass;
                self.save().await
            }
        }
    }

    fn record(&mut self, attempt: Attempt) -> &mut OpenRun {
        let run = self.run().expect("a folder has a run");
        run.attempts.pop();
        run.attempts.push(attempt);
        run
    }

    /// Finishes the last file, then saves in one step that the run is complete and how far its source has been read.
    async fn commit(&mut self, rows: &Rows) -> Result<()> {
        let durable: Durable = match self.sink.take().expect("the sink is open") {
            Sink::File(file) => {
                self.saved.as_mut().and_then(|saved| saved.state.run.take_if(|run| run.attempts.is_empty()));
                file.commit().await?
            }
            Sink::Folder(mut folder) => {
                if !self.has_parts() && !self.job.options.increment.is_on() {
                    folder.ensure_any_part().await?;
                }
                let (attempt, durable) = folder.settle().await?;
                let run = self.record(attempt);
                (run.pass, run.complete) = (None, true);
                durable
            }
        };
        if let Some(saved) = self.saved.as_mut().filter(|_| self.job.refreshes()) {
            saved.state.void_marks();
        }
        if let Some(saved) = &mut self.saved
            && let Some(mark) = rows.feed().and_then(|feed| feed.checkpoint(&durable)?.mark)
        {
            saved.state.set_mark(&self.position, mark);
        }
        self.save().await
    }

    async fn abandon_sink(&mut self) {
        match self.sink.take() {
            // A pipe holds nothing to remove, and its reader may never take the next write.
            Some(Sink::File(file)) if !self.job.destination.is_stream() => file.abandon().await,
            Some(Sink::Folder(folder)) => folder.abandon().await,
            _ => {}
        }
    }

    /// After a failure, keeps what a checkpoint covers and nothing else. What this misses, the next run removes.
    async fn clean_up(&mut self) {
        self.abandon_sink().await;
        let Some(saved) = self.saved.as_mut().filter(|_| self.job.destination.is_folder()) else { return };
        let Some(run) = &saved.stored_run else { return };
        if Folder::trim(&self.location, &run.attempts).await.is_ok() && run.pass.is_none() && !run.complete {
            saved.state.run = None;
            let _ = saved.save().await;
        }
    }

    async fn conclude(mut self) -> Result<Copied> {
        let attempts = self.run().map(|run| run.attempts.clone()).unwrap_or_default();
        let checked = self.written.is_some();
        if checked && attempts.len() > 1 {
            self.context.notice("--verify covers only the parts written since the run was resumed");
        }
        let difference = match self.written.take() {
            Some(written) => {
                let files = match attempts.last() {
                    Some(ours) => Some(Folder::written_by(&self.location, ours).await?),
                    None => None,
                };
                let inputs = Inputs::written(&self.location, files, self.kind);
                written.check(self.context, Source::Files(inputs), Match::Exactly, 0).await?
            }
            None => None,
        };
        if self.replaces() && self.job.destination.is_folder() {
            Folder::remove_others(&self.location, &attempts).await?;
        }
        let note = self.closing_note();
        let run_id = self.job.run_id().map(|id| [id.to_string(), self.input]);
        let forget = self.saved.map(|mut saved| async move {
            saved.state.finished.extend(run_id);
            saved.state.run = None;
            let note = note.and_then(|note| Held::take(&note).ok().flatten());
            saved.save().await.inspect_err(|_| note.into_iter().for_each(Held::leave))
        });
        Ok(Copied { checked, difference, continued: false, forget: forget.map(FutureExt::boxed) })
    }
}
