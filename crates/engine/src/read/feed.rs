//! A read from start to end: all of a source, or only what is new since a mark.

use bqferry_model::{Error, Result, Schema};
use serde::{Deserialize, Serialize};

use super::{
    Increment, Plan,
    changes::{ChangeMark, ChangeRead},
    cursor::{CursorMark, CursorRead, Seen},
    progress::{Progress, Task},
    reader::Reader,
    storage,
};
use crate::{Context, Durable, Step};

/// Where to go on from. A stored format; see `docs/stored-formats.md`.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub mark: Option<Mark>,
    pub pass: Option<Pass>,
}

/// How far an incremental source has been read, by reads that have ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Cursor(CursorMark),
    Changes(ChangeMark),
}

/// A read that has not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pass {
    progress: Progress,
    seen: Option<Seen>,
    /// The mark that a read of changes will reach.
    until: Option<ChangeMark>,
}

pub struct Feed {
    reader: Reader,
    kind: Kind,
    start: Option<Mark>,
    voids_pass: bool,
    ended: bool,
}

enum Kind {
    Whole,
    Cursor(Box<CursorRead>),
    Changes(ChangeRead),
}

impl Pass {
    pub(super) fn of(progress: Progress) -> Self {
        Self { progress, seen: None, until: None }
    }

    /// The rest of a whole read by another program: the streams of its session, each with the rows taken from it.
    pub async fn of_streams(context: &Context, plan: &Plan, streams: Vec<(String, u64)>) -> Result<Self> {
        let rows = streams.iter().fold(0_u64, |rows, (_, offset)| rows.saturating_add(*offset));
        let open = streams.into_iter().map(|(name, offset)| Task { name, offset }).collect();
        let current = Some(storage::adopt(context, plan, open).await?);
        let progress = Progress { schema: plan.schema.clone(), rows, current, ..Progress::default() };
        Ok(Self::of(progress))
    }
}

impl Feed {
    pub async fn open(
        context: &Context,
        plan: Plan,
        increment: &Increment,
        key: &[String],
        from: Checkpoint,
    ) -> Result<Self> {
        let (progress, seen, until) =
            from.pass.map_or((None, None, None), |pass| (Some(pass.progress), pass.seen, pass.until));
        let (cursor_mark, change_mark) = match &from.mark {
            Some(Mark::Cursor(mark)) if increment.cursor.is_some() => (Some(mark), None),
            Some(Mark::Changes(mark)) if increment.changes.is_some() => (None, Some(mark)),
            Some(_) if increment.is_on() => {
                return Err(Error::invalid(format!("earlier runs followed {} in another way", plan.name()))
                    .remedy("keep to --cursor or --changes, or start afresh in a new destination"));
            }
            _ => (None, None),
        };
        let as_given = plan.clone();
        let (kind, plan) = match (&increment.cursor, increment.changes) {
            (Some(column), _) => {
                let plan = if cursor_mark.is_some() || increment.from_now { plan.polling(context)? } else { plan };
                let (mut read, mut plan) =
                    CursorRead::plan(context, plan, column, increment.lookback.as_deref(), cursor_mark, seen)?;
                if cursor_mark.is_none() && increment.from_now {
                    plan = context.unless_stopped(read.pass_over(plan, column)).await?;
                }
                (Kind::Cursor(Box::new(read)), plan)
            }
            (None, Some(changes)) => {
                let (read, plan) =
                    ChangeRead::plan(context, plan, changes, key, change_mark, until, increment.from_now).await?;
                (Kind::Changes(read), plan)
            }
            (None, None) => (Kind::Whole, plan),
        };
        // The saved tasks would bring other columns than the ones that are now hashed or labelled.
        if increment.is_on() && progress.as_ref().is_some_and(|progress| progress.schema != plan.schema) {
            let afresh = Self::open(context, as_given, increment, key, Checkpoint { mark: from.mark, pass: None });
            return Ok(Self { voids_pass: true, ..Box::pin(afresh).await? });
        }
        let reader = Reader::open(context, plan, progress).await?;
        Ok(Self { reader, kind, start: from.mark, voids_pass: false, ended: false })
    }

    pub fn schema(&self) -> &Schema {
        match &self.kind {
            Kind::Whole => self.reader.schema(),
            Kind::Cursor(read) => &read.schema,
            Kind::Changes(read) => &read.schema,
        }
    }

    /// By this run and those that it continues.
    pub fn rows_delivered(&self) -> u64 {
        self.reader.progress().rows
    }

    pub async fn next(&mut self) -> Result<Step> {
        let step = match &mut self.kind {
            _ if self.voids_pass => Step::Restart,
            Kind::Whole => self.reader.next().await?,
            Kind::Cursor(read) => read.next(&mut self.reader).await?,
            Kind::Changes(read) => read.label(self.reader.next().await?)?,
        };
        (self.voids_pass, self.ended) = (false, matches!(step, Step::End));
        Ok(step)
    }

    /// Covers the chunks handed out so far. There is none while two snapshots are being compared.
    pub fn checkpoint(&self, _: &Durable) -> Option<Checkpoint> {
        if self.ended {
            return Some(Checkpoint { mark: self.final_mark(), pass: None });
        }
        let (seen, until) = match &self.kind {
            Kind::Whole => (None, None),
            Kind::Cursor(read) => (Some(read.seen()?), None),
            Kind::Changes(read) => (None, Some(read.until.clone())),
        };
        Some(Checkpoint {
            mark: self.start.clone(),
            pass: Some(Pass { progress: self.reader.progress().clone(), seen, until }),
        })
    }

    /// For a destination that commits the mark together with the rows.
    pub(crate) fn final_mark(&self) -> Option<Mark> {
        match &self.kind {
            Kind::Cursor(read) if self.ended => Some(Mark::Cursor(read.mark(self.reader.progress().snapshot))),
            Kind::Changes(read) if self.ended => Some(Mark::Changes(read.until.clone())),
            _ => None,
        }
    }

    pub async fn close(&mut self) {
        self.reader.close().await;
        if let Kind::Cursor(read) = &mut self.kind {
            read.close().await;
        }
    }
}
