//! One cycle's rows on their way from chunks to [`Prepared`].

use std::{sync::Arc, time::Duration};

use bqferry_client::{Destination, LoadJob, WriteDisposition};
use bqferry_model::{Chunk, Error, Result, Schema};
use tokio::time::{Instant, sleep};

use super::{
    NewColumns, Prepared, Session, StreamType, Target, WriteMode,
    evolution::evolve,
    methods::{
        Delivered, Delivery, Refusals, Segment, Way,
        load::{self, HeldUpload},
        storage::OpenStream,
    },
    partitions,
    publish::{Claim, Plan, Statement, Step, direct_load},
    route::{Method, Route},
    screen::{Screen, Seen},
    series::{Series, commit_streams},
    staging::{self, Leftovers, StagingTable},
    verdict::Role,
};

/// A table takes 1,500 load jobs a day. After a burst, one every two minutes leaves half of them to others.
const LOAD_SPACING: Duration = Duration::from_secs(120);
const LOAD_BURST: u32 = 200;

/// What a writer keeps from cycle to cycle.
pub struct Lasting {
    pub target: Target,
    pub session: Session,
    /// The schema of the chunks.
    pub schema: Schema,
    pub refusals: Arc<Refusals>,
    pub leftovers: Leftovers,
    /// The target's streams, kept for the next cycle.
    idle_streams: Vec<OpenStream>,
    /// When the loads so far would have ended, had they been evenly spaced.
    loads_paid_until: Instant,
}

pub struct Cycle {
    pub route: Route,
    pub series: Series,
    /// The end of a direct load, held back by [`Cycle::prepare`].
    pub upload: Option<Box<HeldUpload>>,
    pub is_prepared: bool,
    /// Every column that any of its chunks has had.
    columns: Schema,
    seen: Seen,
    /// The rows of finished segments, without those that BigQuery refused.
    rows: u64,
    staging: Option<StagingTable>,
    segment: Option<OpenSegment>,
}

/// The part of a cycle that has one schema.
struct OpenSegment {
    screen: Screen,
    method: Segment,
    first_row: u64,
    /// The IDs for its load, and the table that it goes to.
    series: Series,
    load: Option<LoadJob>,
}

impl Lasting {
    pub fn new(target: Target, session: Session, schema: Schema) -> Self {
        let (refusals, leftovers, idle_streams) = Default::default();
        Self { target, session, schema, refusals, leftovers, idle_streams, loads_paid_until: Instant::now() }
    }

    /// The IDs under which the next cycle is published.
    pub fn series(&self) -> Series {
        let of_run = self.session.attempt.as_ref().map(|attempt| attempt.series.clone());
        of_run.unwrap_or_else(|| Series::fresh(&self.target, &self.target.table))
    }

    /// Waits until one more load into the target is within its quota.
    pub async fn pace_load(&mut self) {
        self.loads_paid_until = Instant::now().max(self.loads_paid_until) + LOAD_SPACING;
        let wait = (self.loads_paid_until - Instant::now()).saturating_sub(LOAD_SPACING * LOAD_BURST);
        if !wait.is_zero() {
            self.target.tell(format!("loading {} only every two minutes, for its daily quota", self.target.table));
            sleep(wait).await;
        }
    }

    /// This writer's share of the memory for buffers. One holder of a session is its owner, and the rest are writers.
    fn room(&self) -> usize {
        let writers = (Arc::strong_count(&self.session.writers) - 1).max(self.session.expected_writers);
        self.target.context.budget.for_destination() / writers.max(1)
    }
}

impl Cycle {
    /// Chooses the route, for which the first rows are part of the evidence.
    pub async fn begin(lasting: &mut Lasting, first: Option<&Chunk>) -> Result<Self> {
        let Lasting { target, schema, session, .. } = &*lasting;
        let by_time = target.partitioning.as_ref().filter(|by| by.is_by_time());
        let dates = by_time.and_then(|by| first?.batch.columns().get(schema.index_of(&by.column).ok()?));
        let distant_dates =
            dates.map_or(Ok(false), |dates| partitions::any_distant(dates, target.context.client.now()))?;
        let route = target.route(schema, session.habits, distant_dates)?;
        if route.is_staged() {
            target.check_cost(0)?;
            if matches!(target.options.mode, WriteMode::Append | WriteMode::Overwrite) {
                target.tell(format!("writing {} by {route}", target.table));
            }
        }
        let columns = target.without_marker(schema);
        lasting.target.create_dataset().await?;
        let (series, seen) = (lasting.series(), Seen::default());
        Ok(Self {
            route,
            series,
            columns,
            seen,
            rows: 0,
            staging: None,
            segment: None,
            upload: None,
            is_prepared: false,
        })
    }

    pub async fn write(&mut self, lasting: &mut Lasting, chunk: Chunk) -> Result<()> {
        let segment = match self.segment.take() {
            Some(segment) => segment,
            None => self.start_segment(lasting).await?,
        };
        let mut chunk = segment.screen.pass(chunk, &mut self.seen)?;
        lasting.refusals.add(std::mem::take(&mut chunk.rejects));
        if !segment.method.write(chunk).await {
            segment.method.finish().await?;
            return Err(Error::failed("the rows stopped being sent"));
        }
        self.segment = Some(segment);
        Ok(())
    }

    /// Gives a cycle without rows what it needs to be published all the same.
    pub async fn write_nothing(&mut self, lasting: &mut Lasting) -> Result<()> {
        self.segment = Some(self.start_segment(lasting).await?);
        Ok(())
    }

    async fn start_segment(&mut self, lasting: &mut Lasting) -> Result<OpenSegment> {
        let (target, route) = (&mut lasting.target, self.route);
        let screen = Screen::new(target, &lasting.schema, route)?;
        self.columns = evolve(Some(&self.columns), &target.without_marker(&lasting.schema), NewColumns::Add)?.table;
        let format = route.method.is_load().then(|| load::format(target, &screen.sent));
        let (series, load) = if route.is_staged() {
            let staging = self.staging_table(target, &mut lasting.leftovers).await?;
            let destination = Destination::new(staging.table.clone(), WriteDisposition::WriteAppend);
            let load = format.map(|format| LoadJob::new(destination, format, staging.schema.clone()));
            (Series::fresh(target, &staging.table), load)
        } else if let Some(format) = format {
            (self.series.clone(), Some(direct_load(target, &lasting.schema, format)?))
        } else {
            target.make_room_for(&lasting.schema).await?;
            (self.series.clone(), None)
        };
        let way = match (route.method, &load) {
            (Method::Load, Some(job)) => Way::Load { job: Box::new(job.clone()), series: series.clone() },
            (Method::Load | Method::Gcs, _) => Way::Gcs {
                folder: lasting.leftovers.new_folder(target, &self.series)?,
                format: load::format(target, &screen.sent),
            },
            (Method::Storage(kind), _) if route.is_staged() || kind == StreamType::Pending => {
                Way::Storage { kind, idle: Vec::new() }
            }
            (Method::Storage(kind), _) => Way::Storage { kind, idle: std::mem::take(&mut lasting.idle_streams) },
            (Method::Insert, _) => Way::Insert,
        };
        let delivery = Delivery {
            client: target.context.client.clone(),
            table: series.table.clone(),
            schema: screen.sent.clone(),
            most_at_once: target.options.extras.most_at_once.unwrap_or(usize::MAX).max(1),
            room: lasting.room(),
            refusals: lasting.refusals.clone(),
        };
        Ok(OpenSegment { screen, method: Segment::start(way, delivery), first_row: self.seen.rows, series, load })
    }

    /// Creates it, or gives it the columns that the cycle has gained.
    async fn staging_table(&mut self, target: &Target, leftovers: &mut Leftovers) -> Result<&StagingTable> {
        let (columns, upserts) = (target.evolution(&self.columns)?.columns, target.options.mode == WriteMode::Upsert);
        let wanted = staging::schema(&columns, self.route.method.is_load(), upserts);
        Ok(match &mut self.staging {
            Some(staging) => {
                staging.schema =
                    staging::grow(&target.context.client, &staging.table, &staging.schema, &wanted).await?;
                staging
            }
            none => none.insert(StagingTable::create(target, &self.series, wanted, leftovers).await?),
        })
    }

    /// Waits for the method, and counts the rows that it delivered.
    async fn finish(&mut self, lasting: &Lasting, method: Segment, first_row: u64) -> Result<(Delivered, u64)> {
        let delivered = method.finish().await?;
        let rows = self.seen.rows - first_row - lasting.refusals.take_unwritten();
        self.rows += rows;
        Ok((delivered, rows))
    }

    /// Puts the open segment's rows in the table that it sends to: staging, or the target of an eager session.
    pub async fn close_segment(&mut self, lasting: &mut Lasting) -> Result<()> {
        let Some(OpenSegment { method, first_row, series, load, .. }) = self.segment.take() else { return Ok(()) };
        let (delivered, rows) = self.finish(lasting, method, first_row).await?;
        let (client, is_direct) = (lasting.target.context.client.clone(), !self.route.is_staged());
        let loads_target = is_direct && load.is_some();
        if loads_target {
            lasting.pace_load().await;
        }
        match delivered {
            Delivered::Upload(mut upload) => upload.land(&series, rows).await?.check_count()?,
            Delivered::Objects(objects) => {
                let job = LoadJob { source_uris: objects.uris(), ..load.expect("objects are for a load") };
                series.run(&client, Role::Rows, rows, job.into()).await?.check_count()?;
            }
            Delivered::Pending(streams) if streams.is_empty() => {}
            Delivered::Pending(streams) => commit_streams(&client, &series.table, &streams).await?,
            Delivered::InTable(streams) => lasting.idle_streams.extend(streams.into_iter().filter(|_| is_direct)),
        }
        if loads_target {
            self.series = Series::fresh(&lasting.target, &lasting.target.table);
            lasting.target.refresh().await?;
        }
        Ok(())
    }

    pub async fn prepare(&mut self, lasting: &mut Lasting) -> Result<Prepared> {
        let (mut by, mut plan, mut columns) = (Step::Nothing, Plan::NoJob, lasting.schema.clone());
        if self.route.is_staged() {
            self.close_segment(lasting).await?;
        }
        if let Some(staging) = &self.staging {
            let statement = Statement {
                staging: staging.table.clone(),
                staging_schema: staging.schema.clone(),
                by_load: self.route.method.is_load(),
                may_repeat: self.route.method.may_repeat_rows(),
                seen: self.seen.clone(),
            };
            (by, plan, columns) = (Step::Job, Plan::Statement(statement), self.columns.clone());
        } else if let Some(OpenSegment { method, first_row, .. }) = self.segment.take() {
            match self.finish(lasting, method, first_row).await?.0 {
                Delivered::Upload(upload) => (by, plan, self.upload) = (Step::Job, Plan::Upload, Some(upload)),
                Delivered::Objects(objects) => (by, plan) = (Step::Job, Plan::Objects(objects)),
                Delivered::Pending(streams) if streams.is_empty() => {}
                Delivered::Pending(streams) => by = Step::Commit(streams),
                Delivered::InTable(streams) => lasting.idle_streams = streams,
            }
        }
        if self.rows == 0 && !lasting.target.may_be_emptied() {
            (by, plan) = (Step::Nothing, Plan::NoJob);
        }
        self.is_prepared = true;
        let claim = Claim { series: self.series.clone(), rows: self.rows, by, leftovers: lasting.leftovers.clone() };
        Ok(Prepared { claim, columns, plan })
    }
}
