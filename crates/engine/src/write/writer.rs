//! The writer's cycle: write chunks, prepare, publish.

use std::{sync::Arc, time::Duration};

use bqferry_client::{Destination, LoadJob, WriteDisposition};
use bqferry_model::{Chunk, Error, ErrorKind, Reject, Result, Schema};
use tokio::time::{Instant, sleep_until};

use super::{
    CursorStore, NewColumns, Prepared, Published, Session, StreamType, Target, WriteMode,
    evolution::evolve,
    methods::{
        Delivered, Delivery, Refusals, Segment, Way,
        load::{self, HeldUpload},
        storage::OpenStream,
    },
    partitions,
    publish::{Claim, LEAST_BILLED, Plan, Statement, Step, direct_load},
    record::Commit,
    route::{Method, Route},
    screen::{Screen, Seen},
    series::{Landed, Series, commit_streams},
    staging::{self, Leftovers, StagingTable},
    verdict::Role,
};
use crate::Context;

/// A table takes 1,500 load jobs a day. After a burst, one every two minutes leaves half of them to others.
const LOAD_SPACING: Duration = Duration::from_secs(120);
const LOAD_BURST: u32 = 200;

/// Writes to one table, cycle after cycle. Nothing shows before [`Writer::publish`], unless the session is eager.
/// After an error from anything but a publication, only [`Writer::abort`] is of use.
pub struct Writer {
    target: Target,
    session: Session,
    schema: Schema,
    refusals: Arc<Refusals>,
    cycle: Option<Cycle>,
    leftovers: Leftovers,
    /// The target's streams, kept for the next cycle.
    idle_streams: Vec<OpenStream>,
    cycles_published: u64,
    /// When the loads so far would have ended, had they been evenly spaced.
    loads_paid_until: Instant,
    broken: Option<Error>,
    /// A publication may still be running, so its staging has to stay.
    outcome_unknown: bool,
}

struct Cycle {
    route: Route,
    series: Series,
    /// Every column that any of its chunks has had.
    columns: Schema,
    seen: Seen,
    /// The rows that finished segments have put in staging or in the table.
    rows_done: u64,
    staging: Option<StagingTable>,
    segment: Option<OpenSegment>,
    upload: Option<Box<HeldUpload>>,
    is_prepared: bool,
}

/// The part of a cycle that has one schema.
struct OpenSegment {
    screen: Screen,
    method: Segment,
    first_row: u64,
    /// Its load's IDs, and what it loads.
    series: Series,
    load: Option<LoadJob>,
}

impl Writer {
    /// `schema` is that of the chunks, from [`Target::columns_for`]. Nothing is sent yet.
    pub async fn open(context: &Context, target: &Target, session: impl Into<Session>, schema: Schema) -> Result<Self> {
        let (mut target, session) = (target.clone(), session.into());
        target.context = context.clone();
        target.route(&schema, session.habits, false)?;
        Ok(Self {
            target,
            session,
            schema,
            refusals: Arc::default(),
            cycle: None,
            leftovers: Leftovers::default(),
            idle_streams: Vec::new(),
            cycles_published: 0,
            loads_paid_until: Instant::now(),
            broken: None,
            outcome_unknown: false,
        })
    }

    /// The table as this writer last saw it.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Waits only while the method's buffers are full.
    pub async fn write(&mut self, mut chunk: Chunk) -> Result<()> {
        self.refusals.add(std::mem::take(&mut chunk.rejects));
        self.begin_step()?;
        let outcome = if chunk.rows() == 0 { Ok(()) } else { self.send(chunk).await };
        self.end_step(outcome)
    }

    /// Whether [`Self::evolve`] is possible now. Otherwise publish first, or abort and start again.
    pub fn can_evolve(&self) -> bool {
        self.session.habits.eager || self.cycle.as_ref().is_none_or(|cycle| cycle.route.is_staged())
    }

    /// Later chunks have this schema, from `target().columns_for`. In an upsert, a column that only some of a
    /// cycle's chunks have is NULL in the others.
    pub async fn evolve(&mut self, schema: Schema) -> Result<()> {
        if schema == self.schema {
            return Ok(());
        }
        if !self.can_evolve() {
            return Err(Error::invalid("the columns changed after the first rows were sent")
                .remedy("declare all of them with --schema"));
        }
        self.target.route(&schema, self.session.habits, false)?;
        self.begin_step()?;
        let outcome = self.close_segment().await;
        self.schema = schema;
        self.end_step(outcome)
    }

    /// The rows refused since the last call: by a mode's checks, or by BigQuery.
    pub fn take_rejects(&mut self) -> Vec<Reject> {
        self.refusals.take()
    }

    /// Waits until every row is staged.
    pub async fn prepare(&mut self) -> Result<Prepared> {
        self.begin_step()?;
        let outcome = self.finish_staging().await;
        self.end_step(outcome)
    }

    /// Shows the rows, all or none. After a failure the staging is kept, and the same call can be made again.
    pub async fn publish(&mut self, prepared: Prepared) -> Result<Published> {
        self.check_not_emptying(&prepared)?;
        let attempt = self.session.attempt.clone();
        attempt.iter().for_each(|attempt| attempt.set_at_stake(true));
        let was_unknown = std::mem::replace(&mut self.outcome_unknown, true);
        let outcome = self.show(&prepared).await;
        self.outcome_unknown =
            was_unknown || outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::UnknownOutcome);
        if outcome.is_err() {
            attempt.iter().for_each(|attempt| attempt.set_at_stake(self.outcome_unknown));
            return outcome;
        }
        let staged = prepared.claim.leftovers != Leftovers::default();
        match attempt.filter(|attempt| attempt.contested && staged) {
            Some(attempt) => {
                prepared.claim.leftovers.remove(&self.target.context).await;
                Leftovers::sweep(&self.target, &attempt.series).await;
            }
            None => prepared.claim.leftovers.remove(&self.target.context).await,
        }
        self.end_cycle();
        outcome
    }

    /// Commits the rows and the cursor's new state together.
    pub async fn publish_with_cursor(
        &mut self,
        prepared: Prepared,
        cursor: &mut CursorStore,
        new_state: String,
    ) -> Result<Published> {
        self.check_not_emptying(&prepared)?;
        if prepared.claim.by == Step::Nothing {
            let published = self.publish(prepared).await?;
            cursor.save(&self.target, new_state).await?;
            return Ok(published);
        }
        cursor.intend(&self.target, &prepared.claim, new_state).await?;
        let published = self.publish(prepared).await?;
        cursor.confirm().await;
        Ok(published)
    }

    /// Settles a cycle that was prepared, perhaps by a process that has died. `None` if it has not been published,
    /// and now never can be.
    pub async fn recover(&mut self, prepared: Prepared) -> Result<Option<Published>> {
        let published = prepared.claim.settle(&self.target.context.client).await?;
        prepared.claim.leftovers.remove(&self.target.context).await;
        if self.cycle.as_ref().is_some_and(|cycle| cycle.series.stem() == prepared.claim.series.stem()) {
            self.end_cycle();
        }
        Ok(published)
    }

    /// Gives the cycle up, and removes its staging. The writer can then begin another.
    pub async fn abort(&mut self) {
        (self.cycle, self.broken, self.refusals) = (None, None, Arc::default());
        let leftovers = std::mem::take(&mut self.leftovers);
        if !std::mem::take(&mut self.outcome_unknown) {
            leftovers.remove(&self.target.context).await;
        }
    }

    /// A step that fails, or whose future is dropped, may lose rows. The cycle is broken until the step ends well.
    fn begin_step(&mut self) -> Result<()> {
        match (&self.broken, &self.cycle) {
            (Some(error), _) => Err(error.clone()),
            (_, Some(Cycle { is_prepared: true, .. })) => {
                Err(Error::failed("the prepared rows must be published first"))
            }
            _ => {
                self.broken = Some(Error::failed("an earlier write was interrupted"));
                Ok(())
            }
        }
    }

    fn end_step<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.broken = outcome.as_ref().err().cloned();
        outcome
    }

    fn check_not_emptying(&self, prepared: &Prepared) -> Result<()> {
        let options = &self.target.options;
        if options.mode == WriteMode::Overwrite
            && prepared.rows() == 0
            && !options.allow_empty
            && self.target.existing.is_some()
        {
            return Err(Error::invalid(format!("the input has no rows, so {} would be emptied", self.target.table))
                .remedy("if that is what you want, add --allow-empty"));
        }
        Ok(())
    }

    fn end_cycle(&mut self) {
        (self.cycle, self.leftovers, self.outcome_unknown) = (None, Leftovers::default(), false);
        self.cycles_published += 1;
        // A run's IDs stand for its one publication.
        self.session.attempt = None;
    }

    fn series(&self) -> Series {
        let of_run = self.session.attempt.as_ref().map(|attempt| attempt.series.clone());
        of_run.unwrap_or_else(|| Series::fresh(&self.target, &self.target.table))
    }

    async fn send(&mut self, chunk: Chunk) -> Result<()> {
        if self.cycle.is_none() {
            self.begin_cycle(Some(&chunk)).await?;
        }
        self.open_segment().await?;
        let cycle = self.cycle.as_mut().expect("a cycle has begun");
        let segment = cycle.segment.as_ref().expect("a segment is open");
        let mut chunk = segment.screen.pass(chunk, &mut cycle.seen)?;
        self.refusals.add(std::mem::take(&mut chunk.rejects));
        if segment.method.write(chunk).await {
            return Ok(());
        }
        cycle.segment.take().expect("a segment is open").method.finish().await?;
        Err(Error::failed("the rows stopped being sent"))
    }

    async fn begin_cycle(&mut self, first: Option<&Chunk>) -> Result<()> {
        if self.cycles_published > 0 {
            self.target.refresh().await?;
        }
        let target = &self.target;
        let by_time = target.partitioning.as_ref().filter(|by| by.is_by_time());
        let dates = by_time.and_then(|by| first?.batch.columns().get(self.schema.index_of(&by.column).ok()?));
        let distant_dates = dates.map_or(Ok(false), |dates| partitions::any_distant(dates))?;
        let route = target.route(&self.schema, self.session.habits, distant_dates)?;
        if route.is_staged() {
            target.context.check_cost(format!("the statement that publishes to {}", target.table), LEAST_BILLED)?;
        }
        if route.is_staged() && matches!(target.options.mode, WriteMode::Append | WriteMode::Overwrite) {
            target.tell(format!("writing {} by {route}", target.table));
        }
        self.target.create_dataset().await?;
        self.cycle = Some(Cycle {
            route,
            series: self.series(),
            columns: self.target.without_marker(&self.schema),
            seen: Seen::default(),
            rows_done: 0,
            staging: None,
            segment: None,
            upload: None,
            is_prepared: false,
        });
        Ok(())
    }

    async fn open_segment(&mut self) -> Result<()> {
        let Some(cycle) = self.cycle.as_mut().filter(|cycle| cycle.segment.is_none()) else { return Ok(()) };
        let (target, route) = (&mut self.target, cycle.route);
        let (client, screen) = (target.context.client.clone(), Screen::new(target, &self.schema, route)?);
        cycle.columns = evolve(Some(&cycle.columns), &target.without_marker(&self.schema), NewColumns::Add)?.table;
        let format = route.method.is_load().then(|| load::format(&screen.sent));
        let (series, load) = if route.is_staged() {
            let columns = target.evolution(&cycle.columns)?.columns;
            let wanted = staging::schema(&columns, route.method.is_load(), target.options.mode == WriteMode::Upsert);
            let staging = match &mut cycle.staging {
                Some(staging) => {
                    staging.schema = staging::grow(&client, &staging.table, &staging.schema, &wanted).await?;
                    staging
                }
                none => none.insert(StagingTable::create(target, &cycle.series, wanted, &mut self.leftovers).await?),
            };
            let destination = Destination::new(staging.table.clone(), WriteDisposition::WriteAppend);
            let load = format.map(|format| LoadJob::new(destination, format, staging.schema.clone()));
            (Series::fresh(target, &staging.table), load)
        } else {
            if format.is_none() {
                target.make_room_for(&self.schema).await?;
            }
            (cycle.series.clone(), format.map(|format| direct_load(target, &self.schema, format)).transpose()?)
        };
        let way = match (route.method, &load) {
            (Method::Load, Some(job)) => Way::Load { job: Box::new(job.clone()), series: series.clone() },
            (Method::Storage(kind), _) => {
                let reusable = !route.is_staged() && kind != StreamType::Pending;
                Way::Storage { kind, idle: if reusable { std::mem::take(&mut self.idle_streams) } else { Vec::new() } }
            }
            (Method::Insert, _) => Way::Insert,
            _ => Way::Gcs { folder: self.leftovers.new_folder(&target.context, &cycle.series)? },
        };
        // One holder of the session is its owner, and the others are writers.
        let room = target.context.budget.for_destination() / (Arc::strong_count(&self.session.writers) - 1).max(1);
        let (table, schema) = (series.table.clone(), screen.sent.clone());
        let method = Segment::start(way, Delivery { client, table, schema, room, refusals: self.refusals.clone() });
        cycle.segment = Some(OpenSegment { screen, method, first_row: cycle.seen.rows, series, load });
        Ok(())
    }

    /// Puts the open segment's rows in the table that it sends to: staging, or the target of an eager session.
    async fn close_segment(&mut self) -> Result<()> {
        let Some(cycle) = &mut self.cycle else { return Ok(()) };
        let Some(OpenSegment { method, first_row, series, load, .. }) = cycle.segment.take() else { return Ok(()) };
        let (delivered, client) = (method.finish().await?, self.target.context.client.clone());
        let rows = cycle.seen.rows - first_row - self.refusals.take_unwritten();
        let is_direct = !cycle.route.is_staged();
        if is_direct && load.is_some() {
            pace_loads(&self.target, &mut self.loads_paid_until).await;
        }
        match (delivered, load) {
            (Delivered::Upload(mut upload), _) => check_count(&upload.land(&series, rows).await?)?,
            (Delivered::Objects(objects), load) => {
                let job = LoadJob { source_uris: objects.uris(), ..load.expect("objects are for a load") };
                check_count(&series.run(&client, Role::Rows, rows, job.into()).await?)?;
            }
            (Delivered::Pending(streams), _) if streams.is_empty() => {}
            (Delivered::Pending(streams), _) => commit_streams(&client, &series.table, &streams).await?,
            (Delivered::InTable(streams), _) => self.idle_streams.extend(streams.into_iter().filter(|_| is_direct)),
        }
        cycle.rows_done += rows;
        if is_direct && cycle.route.method.is_load() {
            cycle.series = Series::fresh(&self.target, &self.target.table);
            self.target.refresh().await?;
        }
        Ok(())
    }

    async fn finish_staging(&mut self) -> Result<Prepared> {
        let empties = self.target.options.mode == WriteMode::Overwrite && self.target.options.allow_empty;
        if self.cycle.is_none() && empties {
            self.begin_cycle(None).await?;
            self.open_segment().await?;
        }
        if self.cycle.as_ref().is_some_and(|cycle| cycle.route.is_staged()) {
            self.close_segment().await?;
        }
        let Some(cycle) = &mut self.cycle else {
            let claim = Claim { series: self.series(), rows: 0, by: Step::Nothing, leftovers: Leftovers::default() };
            return Ok(Prepared { claim, columns: self.schema.clone(), plan: Plan::NoJob });
        };
        let mut rows = cycle.rows_done;
        let (by, plan) = match (cycle.segment.take(), &cycle.staging) {
            (Some(segment), _) => {
                let delivered = segment.method.finish().await?;
                rows += cycle.seen.rows - segment.first_row - self.refusals.take_unwritten();
                match delivered {
                    Delivered::Upload(upload) => {
                        cycle.upload = Some(upload);
                        (Step::Job, Plan::Upload)
                    }
                    Delivered::Objects(objects) => (Step::Job, Plan::Objects(objects)),
                    Delivered::Pending(streams) if streams.is_empty() => (Step::Nothing, Plan::NoJob),
                    Delivered::Pending(streams) => (Step::Commit(streams), Plan::NoJob),
                    Delivered::InTable(streams) => {
                        self.idle_streams = streams;
                        (Step::Nothing, Plan::NoJob)
                    }
                }
            }
            (None, Some(staging)) => {
                let statement = Statement {
                    staging: staging.table.clone(),
                    staging_schema: staging.schema.clone(),
                    by_load: cycle.route.method.is_load(),
                    may_repeat: cycle.route.method.may_repeat_rows(),
                    seen: cycle.seen.clone(),
                };
                (Step::Job, Plan::Statement(statement))
            }
            (None, None) => (Step::Nothing, Plan::NoJob),
        };
        let (by, plan) = if rows == 0 && !empties { (Step::Nothing, Plan::NoJob) } else { (by, plan) };
        cycle.is_prepared = true;
        let columns = if cycle.route.is_staged() { cycle.columns.clone() } else { self.schema.clone() };
        let claim = Claim { series: cycle.series.clone(), rows, by, leftovers: self.leftovers.clone() };
        Ok(Prepared { claim, columns, plan })
    }

    async fn show(&mut self, prepared: &Prepared) -> Result<Published> {
        let Prepared { claim, columns, plan } = prepared;
        let client = self.target.context.client.clone();
        if matches!(plan, Plan::Upload | Plan::Objects(_)) {
            pace_loads(&self.target, &mut self.loads_paid_until).await;
        }
        let landed = match (plan, &claim.by) {
            (Plan::Upload, _) => {
                let cycle = self.cycle.as_mut().filter(|cycle| cycle.series.stem() == claim.series.stem());
                let upload = cycle.and_then(|cycle| cycle.upload.as_mut());
                let upload =
                    upload.ok_or(Error::failed("an upload can be published only by the writer that made it"))?;
                upload.land(&claim.series, claim.rows).await?
            }
            (Plan::Objects(objects), _) => {
                let job = direct_load(&self.target, columns, load::format(columns))?;
                let job = LoadJob { source_uris: objects.uris(), ..job };
                claim.series.run(&client, Role::Rows, claim.rows, job.into()).await?
            }
            (Plan::Statement(statement), _) => statement.run(&mut self.target, columns, claim).await?,
            (Plan::NoJob, Step::Commit(streams)) => match self.commit(claim, streams).await? {
                Some(landed) => landed,
                None => return Ok(Published::new(claim.rows, 0)),
            },
            (Plan::NoJob, _) => {
                // Without rows there is no evidence for a new column's type, unless the caller declares it.
                if self.target.existing.is_none() || self.session.habits.eager {
                    self.target.make_room_for(columns).await?;
                }
                return Ok(Published::new(claim.rows, 0));
            }
        };
        if !landed.same_input {
            let message = format!("job {} has published other input under this run's ID", landed.job);
            return Err(Error::invalid(message).remedy("use a new --run-id"));
        }
        if !matches!(plan, Plan::Statement(_)) {
            check_count(&landed)?;
        }
        // An eager cycle's earlier segments have loads of their own.
        Ok(if self.session.habits.eager && !matches!(plan, Plan::Statement(_)) {
            Published::new(claim.rows, 0)
        } else {
            Published::from(&landed)
        })
    }

    /// Announces a commit where a rerun will look for it, and makes it.
    async fn commit(&self, claim: &Claim, streams: &[String]) -> Result<Option<Landed>> {
        let (client, attempt) = (&self.target.context.client, self.session.attempt.as_ref());
        if attempt.is_some_and(|attempt| attempt.contested) {
            return claim.series.commit(client, streams, claim.rows).await.map(Some);
        }
        let note = |commit: Option<Commit>, committed| match attempt.map(|attempt| attempt.record()).as_deref_mut() {
            Some(Some(file)) => file.update(|record| (record.commit, record.committed) = (commit, committed)),
            _ => Ok(()),
        };
        let table_created = self.target.existing.as_ref().and_then(|table| table.creation_time);
        let commit = Commit { streams: streams.to_vec(), rows: claim.rows, table_created };
        note(Some(commit.clone()), false)?;
        commit_streams(client, &self.target.table, streams).await?;
        // The rows have landed, and a rerun can still learn that from the streams.
        note(Some(commit), true).ok();
        Ok(None)
    }
}

/// A load never skips rows quietly, so this is a last defence.
fn check_count(landed: &Landed) -> Result<()> {
    match (landed.rows_sent, landed.rows_affected) {
        (Some(sent), Some(loaded)) if sent != loaded && landed.ours => {
            let message = format!("job {} loaded {loaded} rows, and {sent} were sent", landed.job);
            Err(Error::new(ErrorKind::UnknownOutcome, message).remedy("compare the table with its source"))
        }
        _ => Ok(()),
    }
}

async fn pace_loads(target: &Target, paid_until: &mut Instant) {
    *paid_until = Instant::now().max(*paid_until) + LOAD_SPACING;
    let wait = (*paid_until - Instant::now()).saturating_sub(LOAD_SPACING * LOAD_BURST);
    if !wait.is_zero() {
        target.tell(format!("loading {} only every two minutes, to stay inside its daily quota", target.table));
        sleep_until(Instant::now() + wait).await;
    }
}
