//! One publication of rows that many processes stage.
//!
//! Each attempt at a part stages where nobody looks: in PENDING streams, or in a folder of its own. Only the parts
//! that are handed to [`Spread::publish`] ever show, so an attempt may fail or be repeated at no cost but its bytes.

use std::sync::Arc;

use bqferry_client::{Destination, LoadJob, WriteDisposition};
use bqferry_model::{Error, GcsPath, Result, Schema, TableRef};
use serde::{Deserialize, Serialize};

use super::{
    Prepared, Published, Run, Session, StreamType, Target, WriteMode, WriteVia, Writer, ids,
    methods::{Delivered, Delivery, Objects, Refusals, Segment, Way, load},
    publish::{Claim, Plan, Statement, Step},
    route::{Habits, Method, Route},
    screen::{Screen, Seen},
    series::{Series, commit_streams},
    staging::{self, Leftovers, StagingTable},
    verdict::Role,
};
use crate::{Rows, rejects::Rejects};

/// A staged row's ordinal is its part's number, and then these bits for its place in the part.
const ROW_BITS: u32 = 40;

/// What all parts share. Only the release that made it reads it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    /// The schema of the chunks.
    columns: Schema,
    series: Series,
    staging: Option<(TableRef, Schema)>,
    /// Where files wait for a load; without it, rows go by Storage Write.
    folder: Option<GcsPath>,
    leftovers: Leftovers,
}

/// The rows of one attempt, all staged and none yet shown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Part {
    pub rows: u64,
    pub rejected: u64,
    seen: Seen,
    streams: Vec<String>,
    objects: Option<Objects>,
}

impl Spread {
    /// Chooses the route, and creates the dataset and the staging table that it needs.
    pub async fn plan(target: &mut Target, columns: Schema) -> Result<Self> {
        target.options.write_via = method_of(target)?;
        // Nobody has seen the rows yet, so any date may be one that streams do not take.
        let distant_dates = target.partitioning.as_ref().is_some_and(|by| by.is_by_time() && !by.is_by_arrival());
        let route = target.route(&columns, Habits::default(), distant_dates)?;
        if route.is_staged() {
            target.check_cost(0)?;
        }
        target.tell(format!("writing {} by {route}", target.table));
        target.create_dataset().await?;
        let (series, mut leftovers) = (Series::fresh(target, &target.table), Leftovers::default());
        let folder = route.method.is_load().then(|| leftovers.new_folder(target, &series)).transpose()?;
        let mut staging = None;
        if route.is_staged() {
            let upserts = target.options.mode == WriteMode::Upsert;
            let schema = staging::schema(&target.evolution(&columns)?.columns, folder.is_some(), upserts);
            let StagingTable { table, schema, .. } =
                StagingTable::create(target, &series, schema, &mut leftovers).await?;
            staging = Some((table, schema));
        }
        Ok(Self { columns, series, staging, folder, leftovers })
    }

    /// Stages all of `rows`. In an upsert, a part with a higher `number` wins a key.
    pub async fn stage(&self, target: &Target, number: u32, rows: &mut Rows, rejects: &mut Rejects) -> Result<Part> {
        rows.convert_to(self.columns.clone())?;
        let (context, screen) = (&target.context, self.screen(target)?);
        let way = match &self.folder {
            Some(folder) => Way::Gcs {
                folder: GcsPath {
                    name: format!("{}{number}-{}/", folder.name, &ids::random()[..16]),
                    ..folder.clone()
                },
                format: load::format(target, &screen.sent),
            },
            None => Way::Storage { kind: StreamType::Pending, idle: Vec::new() },
        };
        let refusals = Arc::new(Refusals::default());
        let delivery = Delivery {
            client: context.client.clone(),
            table: self.staging.as_ref().map_or(&target.table, |(table, _)| table).clone(),
            schema: screen.sent.clone(),
            room: context.budget.for_destination(),
            // The tasks are the parallelism, and a project may create only 10,000 streams an hour.
            most_at_once: 2,
            refusals: refusals.clone(),
        };
        let (method, first) = (Segment::start(way, delivery), u64::from(number) << ROW_BITS);
        let mut seen = Seen { rows: first, ..Seen::default() };
        loop {
            let chunk = match rows.next().await? {
                crate::Step::Rows(chunk) => chunk,
                crate::Step::Restart => return Err(Error::failed("the source of a part cannot start again")),
                crate::Step::End => break,
            };
            let mut chunk = screen.pass(chunk, &mut seen)?;
            rejects.add(std::mem::take(&mut chunk.rejects))?;
            if chunk.rows() > 0 && !method.write(chunk).await {
                method.finish().await?;
                return Err(Error::failed("the rows stopped being sent"));
            }
            rejects.add(refusals.take())?;
        }
        let (streams, objects) = match method.finish().await? {
            Delivered::Pending(streams) => (streams, None),
            Delivered::Objects(objects) => (Vec::new(), Some(objects)),
            Delivered::Upload(_) | Delivered::InTable(_) => unreachable!("neither way ends so"),
        };
        rejects.add(refusals.take())?;
        seen.rows -= first;
        Ok(Part { rows: seen.rows - refusals.take_unwritten(), rejected: rejects.count(), seen, streams, objects })
    }

    /// Shows these parts, all or none, and removes whatever any attempt has staged.
    pub async fn publish(&self, target: &Target, run: &Run, parts: Vec<Part>) -> Result<Published> {
        let mut writer = Writer::open(&target.context, target, run, self.columns.clone()).await?;
        let parts: Vec<Part> = parts.into_iter().filter(|part| part.rows > 0).collect();
        if parts.is_empty() {
            self.abort(target).await;
            let nothing = writer.prepare().await?;
            return writer.publish(nothing).await;
        }
        let series = Session::from(run).attempt.map_or(self.series.clone(), |attempt| attempt.series.clone());
        writer.publish(self.unite(target, series, parts).await?).await
    }

    /// PENDING streams cannot be removed; they expire unseen.
    pub async fn abort(&self, target: &Target) {
        self.leftovers.remove(&target.context).await;
    }

    async fn unite(&self, target: &Target, series: Series, parts: Vec<Part>) -> Result<Prepared> {
        let (mut rows, mut seen, mut streams, mut objects) = (0, Seen::default(), Vec::new(), Vec::new());
        for part in parts {
            rows += part.rows;
            seen.unite(part.seen)?;
            streams.extend(part.streams);
            objects.extend(part.objects);
        }
        let (by, plan) = match (self.staging.clone(), Objects::united(objects)) {
            (None, None) => (Step::Commit(streams), Plan::NoJob),
            (None, Some(objects)) => (Step::Job, Plan::Objects(objects)),
            (Some((staging, staging_schema)), objects) => {
                let (client, by_load) = (&target.context.client, objects.is_some());
                if let Some(objects) = objects {
                    let destination = Destination::new(staging.clone(), WriteDisposition::WriteAppend);
                    let format = load::format(target, &self.screen(target)?.sent);
                    let job = LoadJob::new(destination, format, staging_schema.clone());
                    let job = LoadJob { source_uris: objects.uris(), ..job };
                    Series::fresh(target, &staging).run(client, Role::Rows, rows, job.into()).await?.check_count()?;
                } else {
                    commit_streams(client, &staging, &streams).await?;
                }
                (Step::Job, Plan::Statement(Statement { staging, staging_schema, by_load, may_repeat: false, seen }))
            }
        };
        let claim = Claim { series, rows, by, leftovers: self.leftovers.clone() };
        Ok(Prepared { claim, columns: target.without_marker(&self.columns), plan })
    }

    fn screen(&self, target: &Target) -> Result<Screen> {
        let method = if self.folder.is_some() { Method::Gcs } else { Method::Storage(StreamType::Pending) };
        let staged_because = self.staging.as_ref().map(|_| "it was planned so");
        Screen::new(target, &self.columns, Route { method, staged_because })
    }
}

/// The two methods whose rows can wait, unseen, for another process to choose among them.
fn method_of(target: &Target) -> Result<WriteVia> {
    match (target.options.write_via, target.options.stream_type) {
        (WriteVia::Auto, None) if target.context.bucket.is_some() => Ok(WriteVia::Gcs),
        (WriteVia::Gcs, _) => Ok(WriteVia::Gcs),
        (WriteVia::Auto | WriteVia::Storage, None | Some(StreamType::Pending)) => Ok(WriteVia::Storage),
        _ => Err(Error::invalid("many tasks can write as one only by PENDING streams or through a bucket")
            .remedy("leave out --write-via and --stream-type; with --bucket the rows go by a free load job")),
    }
}
