//! Runs a plan's tasks, many at once, and knows at every moment what is left.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bqferry_client::ApiError;
use bqferry_model::{Chunk, Error, Positions, Result, Schema, Share, Unit, text};
use futures::future::BoxFuture;
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};

use super::{
    Plan, ReadVia, extract,
    progress::{Carrier, Progress, Task, Tasks},
    query,
    staging::Lease,
    storage::{self, Streams},
};
use crate::{Context, Step, pool};

const MOST_REOPENINGS: u32 = 3;

pub struct Reader {
    context: Context,
    plan: Plan,
    name: Arc<str>,
    progress: Progress,
    running: Option<(mpsc::Receiver<Parcel>, JoinSet<()>)>,
    lease: Option<Lease>,
    resumed: bool,
    reopenings: u32,
}

/// A delivery, and the name of the task that made it.
type Parcel = (Arc<str>, Delivery);

enum Delivery {
    Rows(BoxFuture<'static, Result<RecordBatch>>, Share),
    Ended(Result<(), Failure>),
}

/// Why a task stopped. The service's own errors stay whole, because some can be recovered from.
pub enum Failure {
    Service(ApiError),
    Other(Error),
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::Service(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Where a task puts its rows, in order.
pub struct Outlet {
    task: Arc<str>,
    sender: mpsc::Sender<Parcel>,
}

/// Room for one batch. Decoding starts only once there is some, so a slow consumer pauses the fetching.
pub struct Slot<'a> {
    task: Arc<str>,
    permit: mpsc::Permit<'a, Parcel>,
    share: Share,
}

impl Outlet {
    pub async fn slot(&self, context: &Context, bytes: usize) -> Result<Slot<'_>> {
        let slot = self.slot_with(None).await?;
        Ok(Slot { share: context.budget.reserve(bytes).await, ..slot })
    }

    pub async fn slot_with(&self, share: Share) -> Result<Slot<'_>> {
        let permit = self.sender.reserve().await.map_err(|_| Error::failed("the read has ended"))?;
        Ok(Slot { task: self.task.clone(), permit, share })
    }
}

impl Slot<'_> {
    pub fn fill(self, batch: BoxFuture<'static, Result<RecordBatch>>) {
        self.permit.send((self.task, Delivery::Rows(batch, self.share)));
    }
}

impl Reader {
    /// Starts the plan, or goes on from saved progress.
    pub async fn open(context: &Context, plan: Plan, saved: Option<Progress>) -> Result<Self> {
        let (context, name, resumed) = (context.clone(), plan.name().into(), saved.is_some());
        let progress = saved.unwrap_or_default();
        let lease = progress.staging.as_ref().map(|staging| staging.lease(&context)).transpose()?;
        let mut reader = Self { context, plan, name, progress, running: None, lease, resumed, reopenings: 0 };
        let context = reader.context.clone();
        let opened = match resumed {
            true => reader.resume(),
            false => context.unless_stopped(reader.start()).await,
        };
        if opened.is_err() {
            reader.close().await;
        }
        opened.map(|()| reader)
    }

    pub fn schema(&self) -> &Schema {
        &self.progress.schema
    }

    /// Covers exactly the chunks handed out so far.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub async fn next(&mut self) -> Result<Step> {
        loop {
            let Some((deliveries, workers)) = &mut self.running else {
                if !self.advance().await? {
                    return Ok(Step::End);
                }
                continue;
            };
            let Some((task, delivery)) = deliveries.recv().await else {
                while let Some(worker) = workers.join_next().await {
                    pool::joined(worker);
                }
                self.running = None;
                let finished = self.progress.current.take();
                self.context.meter.bytes_billed.add(finished.map_or(0, |tasks| tasks.unbilled_bytes));
                continue;
            };
            match delivery {
                Delivery::Rows(batch, share) => {
                    let batch = batch.await.map_err(|error| error.at(&self.name))?;
                    return Ok(Step::Rows(self.hand_out(&task, batch, share)));
                }
                Delivery::Ended(Ok(())) => self.tasks().open.retain(|open| open.name != *task),
                Delivery::Ended(Err(Failure::Other(error))) => return Err(error),
                Delivery::Ended(Err(Failure::Service(error))) => {
                    let had_rows = self.progress.rows > 0;
                    self.reopen(error).await?;
                    if had_rows {
                        return Ok(Step::Restart);
                    }
                }
            }
        }
    }

    /// Runs the query, if there is one, and leaves the tasks to others. A temporary table stays until it expires.
    pub async fn tasks_only(mut self) -> Result<(Plan, Progress)> {
        match self.context.clone().unless_stopped(self.find_tasks()).await {
            Ok(_) => Ok((self.plan, self.progress)),
            Err(error) => {
                self.close().await;
                Err(error)
            }
        }
    }

    /// Stops the tasks and removes what was staged for them.
    pub async fn close(&mut self) {
        self.running = None;
        self.plan.awaited.cancel(&self.context).await;
        self.drop_temp_table().await;
        if let Some(staging) = self.progress.staging.take() {
            staging.remove(&self.context, self.lease.take()).await;
        }
    }

    fn tasks(&mut self) -> &mut Tasks {
        self.progress.current.as_mut().expect("deliveries come from current tasks")
    }

    fn hand_out(&mut self, task: &str, batch: RecordBatch, share: Share) -> Chunk {
        let (rows, tasks) = (batch.num_rows() as u64, self.tasks());
        tasks.open.iter_mut().filter(|open| open.name == task).for_each(|open| open.offset += rows);
        // A session is billed for what is read of it, so one that ends early is counted in proportion.
        let billed = (u128::from(tasks.unbilled_bytes) * u128::from(rows)
            / u128::from(tasks.expected_rows.max(rows).max(1))) as u64;
        (tasks.unbilled_bytes, tasks.expected_rows) =
            (tasks.unbilled_bytes - billed, tasks.expected_rows.saturating_sub(rows));
        self.context.meter.bytes_billed.add(billed);
        let positions = Positions::counting(self.name.clone(), Unit::Row, self.progress.rows + 1);
        self.progress.rows += rows;
        Chunk { share, ..Chunk::new(batch, positions) }
    }

    async fn start(&mut self) -> Result<()> {
        let (context, plan) = (&self.context, &mut self.plan);
        self.progress = Progress { schema: plan.schema.clone(), ..Progress::default() };
        if matches!(plan.via, ReadVia::Auto | ReadVia::Storage)
            && let Some(session) = storage::open_table(context, plan).await?
        {
            context.check_cost(format_args!("reading {}", self.name), session.estimated_bytes)?;
            self.progress.snapshot =
                session.snapshot_micros.filter(|_| plan.facts().is_some_and(|f| f.has_time_travel()));
            self.progress.current = Some(storage::tasks(session));
            return Ok(());
        }
        if plan.via == ReadVia::Extract {
            self.progress.current = Some(extract::start(context, plan, &mut self.progress, &mut self.lease).await?);
        } else {
            query::prepare(context, plan).await?;
            self.progress.queries = query::statements(context, plan).await?.into();
        }
        self.progress.snapshot = plan.snapshot;
        // Only its result tells the columns of a user's query.
        if self.progress.schema.fields.is_empty() { self.advance().await.map(drop) } else { Ok(()) }
    }

    fn resume(&mut self) -> Result<()> {
        // A restart must give the columns that the destination has been getting.
        self.plan.schema = self.progress.schema.clone();
        let unbilled = self.progress.current.as_ref().map_or(0, |tasks| tasks.unbilled_bytes);
        self.context.check_cost(format_args!("reading the rest of {}", self.name), unbilled)
    }

    /// Runs the next query unless there are current tasks; false when there is neither.
    async fn find_tasks(&mut self) -> Result<bool> {
        if self.progress.current.is_none() {
            let Some(statement) = self.progress.queries.front().cloned() else { return Ok(false) };
            self.drop_temp_table().await;
            let job = query::run(&self.context, &self.plan, &statement, &mut self.progress).await?;
            self.progress.current = Some(query::tasks(&self.context, &mut self.plan, job, &mut self.progress).await?);
            self.progress.queries.pop_front();
        }
        Ok(true)
    }

    /// Sets the next tasks running; false when there are none.
    async fn advance(&mut self) -> Result<bool> {
        if !self.find_tasks().await? {
            return Ok(false);
        }
        let (context, schema) = (self.context.clone(), Arc::new(self.progress.schema.clone()));
        let Tasks { carrier, open, expected_rows, .. } = self.tasks().clone();
        let expected_rows = expected_rows.min(self.plan.options.rows.limit.unwrap_or(u64::MAX));
        context.meter.rows_expected.set(context.meter.rows_read.get() + expected_rows);
        let streams = match &carrier {
            Carrier::Streams { arrow_schema } if !open.is_empty() => {
                Some(Arc::new(Streams::new(arrow_schema, &schema)?))
            }
            _ => None,
        };
        let (sender, deliveries) = mpsc::channel(pool::depth());
        let at_once = storage::streams_at_once(&context, &self.plan);
        let (turns, mut workers) = (Arc::new(Semaphore::new(at_once)), JoinSet::new());
        for task in open {
            let outlet = Outlet { task: task.name.as_str().into(), sender: sender.clone() };
            let (context, carrier, schema, streams, turns) =
                (context.clone(), carrier.clone(), schema.clone(), streams.clone(), turns.clone());
            workers.spawn(async move {
                let _turn = turns.acquire().await;
                let outcome = fetch(&context, &carrier, streams, &schema, &task, at_once, &outlet).await;
                let _ = outlet.sender.send((outlet.task.clone(), Delivery::Ended(outcome))).await;
            });
        }
        self.running = Some((deliveries, workers));
        Ok(true)
    }

    /// Starts the read again where that cures the error. Old offsets mean nothing in new streams, so all of it.
    async fn reopen(&mut self, error: ApiError) -> Result<()> {
        let (context, plan) = (&self.context, &mut self.plan);
        let streaming = matches!(self.progress.current, Some(Tasks { carrier: Carrier::Streams { .. }, .. }));
        let users_query = plan.is_users_query();
        self.reopenings += if plan.is_piece { MOST_REOPENINGS + 1 } else { 1 };
        // A user's script runs once for each time that the user asks for it.
        if self.reopenings > if users_query { self.resumed.into() } else { MOST_REOPENINGS } || error.is_transient() {
            return Err(error.into());
        } else if error.is_session_expired() || error.is_not_found() {
            context.notice(format_args!("the read of {} has expired, and starts again", self.name));
        } else if streaming && !users_query && storage::fall_back(context, plan, &error) {
        } else if streaming && plan.has_interval() && !error.is_denied() && plan.via != ReadVia::Query {
            if plan.via == ReadVia::Storage {
                return Err(
                    Error::invalid(Error::from(error).message).remedy("a large INTERVAL needs --read-via query")
                );
            }
            *plan = plan.clone().without_restarts(context);
        } else {
            return Err(error.into());
        }
        let asked_for = self.plan.snapshot;
        self.plan.snapshot = self.progress.snapshot.or(asked_for);
        self.close().await;
        match self.start().await {
            Err(error)
                if error.needs_user()
                    && asked_for.is_none()
                    && let Some(gone) = self.plan.snapshot.take() =>
            {
                let time = text::to_string(gone, text::print_timestamp);
                self.context
                    .notice(format_args!("reading {} as it is now, not as at {time}: {}", self.name, error.message));
                self.close().await;
                self.start().await
            }
            outcome => outcome,
        }
    }

    async fn drop_temp_table(&mut self) {
        if let Some(table) = self.progress.temp_table.take() {
            // It expires by itself if this fails.
            let _ = self.context.client.delete_table(&table).await;
        }
    }
}

async fn fetch(
    context: &Context,
    carrier: &Carrier,
    streams: Option<Arc<Streams>>,
    schema: &Arc<Schema>,
    task: &Task,
    at_once: usize,
    outlet: &Outlet,
) -> Result<(), Failure> {
    match carrier {
        Carrier::Streams { .. } => streams.expect("a session has its decoder").read(context, task, outlet).await,
        Carrier::Pages { job, rows } => {
            query::read_pages(context, job, schema, (task.offset, *rows), at_once, outlet).await
        }
        Carrier::Objects { bucket, kind } => extract::read_object(context, (bucket, *kind), schema, task, outlet).await,
    }
}
