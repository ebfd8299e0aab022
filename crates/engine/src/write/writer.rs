//! The writer: write chunks, prepare, publish, and again.

use std::sync::Arc;

use bqferry_client::LoadJob;
use bqferry_model::{Chunk, Error, ErrorKind, Reject, Result, Schema};

use super::{
    CursorStore, Prepared, Published, Session, Target, WriteMode,
    cycle::{Cycle, Lasting},
    methods::load,
    publish::{Claim, Plan, Step, direct_load},
    record::Commit,
    series::{Landed, commit_streams},
    staging::Leftovers,
    verdict::Role,
};
use crate::Context;

/// Writes to one table, cycle after cycle. Nothing shows before [`Writer::publish`], unless the session is eager.
/// After an error from anything but a publication, only [`Writer::abort`] is of use.
pub struct Writer {
    lasting: Lasting,
    cycle: Option<Cycle>,
    /// A publication may have altered the table since it was looked up.
    target_is_stale: bool,
    broken: Option<Error>,
    /// A publication may still be running, so its staging has to stay.
    outcome_unknown: bool,
}

impl Writer {
    /// `schema` is that of the chunks, from [`Target::columns_for`]. Nothing is sent yet.
    pub async fn open(context: &Context, target: &Target, session: impl Into<Session>, schema: Schema) -> Result<Self> {
        let (mut target, session) = (target.clone(), session.into());
        target.context = context.clone();
        target.route(&schema, session.habits, false)?;
        let lasting = Lasting::new(target, session, schema);
        Ok(Self { lasting, cycle: None, target_is_stale: false, broken: None, outcome_unknown: false })
    }

    /// The table as it is now, to ask for the columns of [`Self::evolve`].
    pub async fn target(&mut self) -> Result<&Target> {
        if self.target_is_stale {
            self.lasting.target.refresh().await?;
            self.target_is_stale = false;
        }
        Ok(&self.lasting.target)
    }

    /// Waits only while the method's buffers are full.
    pub async fn write(&mut self, mut chunk: Chunk) -> Result<()> {
        self.begin_step()?;
        self.lasting.refusals.add(std::mem::take(&mut chunk.rejects));
        let outcome = if chunk.rows() == 0 { Ok(()) } else { self.send(chunk).await };
        self.end_step(outcome)
    }

    /// Whether [`Self::evolve`] is possible now. Otherwise publish first, or abort and start again.
    pub fn can_evolve(&self) -> bool {
        self.lasting.session.habits.eager || self.cycle.as_ref().is_none_or(|cycle| cycle.route.is_staged())
    }

    /// Later chunks have this schema, from [`Target::columns_for`]. In an upsert, a column that only some of a
    /// cycle's chunks have is NULL in the others.
    pub async fn evolve(&mut self, schema: Schema) -> Result<()> {
        if schema == self.lasting.schema {
            return Ok(());
        }
        let habits = self.lasting.session.habits;
        let route = self.target().await?.route(&schema, habits, false)?;
        if !self.can_evolve() || self.cycle.as_ref().is_some_and(|cycle| route.is_staged() && !cycle.route.is_staged())
        {
            return Err(Error::invalid("the columns changed after the first rows were sent")
                .remedy("declare all of them with --schema"));
        }
        self.begin_step()?;
        let outcome = match &mut self.cycle {
            Some(cycle) => cycle.close_segment(&mut self.lasting).await,
            None => Ok(()),
        };
        self.lasting.schema = schema;
        self.end_step(outcome)
    }

    /// The rows refused since the last call: by a mode's checks, or by BigQuery.
    pub fn take_rejects(&mut self) -> Vec<Reject> {
        self.lasting.refusals.take()
    }

    /// Waits until every row is staged.
    pub async fn prepare(&mut self) -> Result<Prepared> {
        self.begin_step()?;
        let outcome = self.finish_staging().await;
        self.end_step(outcome)
    }

    /// Shows the rows, all or none. After a failure the staging is kept: publish again, or abort.
    pub async fn publish(&mut self, prepared: Prepared) -> Result<Published> {
        self.check_not_emptying(&prepared)?;
        let attempt = self.lasting.session.attempt.clone();
        attempt.iter().for_each(|attempt| attempt.set_at_stake(true));
        let was_unknown = std::mem::replace(&mut self.outcome_unknown, true);
        let published =
            self.show(&prepared).await.map_err(|error| prepared.claim.leftovers.explain(error)).inspect_err(
                |error| {
                    self.outcome_unknown = was_unknown || error.kind == ErrorKind::UnknownOutcome;
                    attempt.iter().for_each(|attempt| attempt.set_at_stake(self.outcome_unknown));
                },
            )?;
        prepared.claim.leftovers.remove(&self.lasting.target.context).await;
        if let Some(attempt) = attempt.filter(|attempt| attempt.contested) {
            Leftovers::sweep(&self.lasting.target, &attempt.series).await;
        }
        self.end_cycle();
        Ok(published)
    }

    /// Commits the rows and the cursor's new state together. The session must not be eager.
    pub async fn publish_with_cursor(
        &mut self,
        prepared: Prepared,
        cursor: &mut CursorStore,
        new_state: String,
    ) -> Result<Published> {
        self.check_not_emptying(&prepared)?;
        if prepared.claim.by == Step::Nothing {
            let published = self.publish(prepared).await?;
            cursor.save(&self.lasting.target, new_state).await?;
            return Ok(published);
        }
        cursor.intend(&self.lasting.target, &prepared.claim, new_state).await?;
        let published = self.publish(prepared).await?;
        cursor.confirm().await;
        Ok(published)
    }

    /// Settles a cycle that was prepared, perhaps by a process that has died. `None` if it has not been published,
    /// and now never can be.
    pub async fn recover(&mut self, prepared: Prepared) -> Result<Option<Published>> {
        let context = &self.lasting.target.context;
        let published = prepared.claim.settle(&context.client).await?;
        prepared.claim.leftovers.remove(context).await;
        self.target_is_stale = true;
        if self.cycle_of(&prepared.claim).is_some() {
            self.end_cycle();
        }
        Ok(published)
    }

    /// Gives the cycle up, and removes its staging. The writer can then begin another.
    pub async fn abort(&mut self) {
        (self.cycle, self.broken, self.lasting.refusals) = (None, None, Arc::default());
        let leftovers = std::mem::take(&mut self.lasting.leftovers);
        if !std::mem::take(&mut self.outcome_unknown) {
            leftovers.remove(&self.lasting.target.context).await;
        }
    }

    /// A step that fails, or whose future is dropped, may lose rows. The cycle is broken until the step ends well.
    fn begin_step(&mut self) -> Result<()> {
        if self.cycle.as_ref().is_some_and(|cycle| cycle.is_prepared) {
            return Err(Error::failed("the prepared rows must be published first"));
        }
        self.broken.clone().map_or(Ok(()), Err)?;
        self.broken = Some(Error::failed("an earlier write was interrupted"));
        Ok(())
    }

    fn end_step<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let outcome = outcome.map_err(|error| self.lasting.leftovers.explain(error));
        self.broken = outcome.as_ref().err().cloned();
        outcome
    }

    fn end_cycle(&mut self) {
        (self.cycle, self.target_is_stale, self.outcome_unknown) = (None, true, false);
        // A run's IDs stand for its one publication.
        (self.lasting.leftovers, self.lasting.session.attempt) = (Leftovers::default(), None);
    }

    fn cycle_of(&mut self, claim: &Claim) -> Option<&mut Cycle> {
        self.cycle.as_mut().filter(|cycle| cycle.series.stem() == claim.series.stem())
    }

    fn check_not_emptying(&self, prepared: &Prepared) -> Result<()> {
        let target = &self.lasting.target;
        let overwrites = target.options.mode == WriteMode::Overwrite && target.existing.is_some();
        if overwrites && prepared.rows() == 0 && !target.may_be_emptied() {
            return Err(Error::invalid(format!("the input has no rows, so {} would be emptied", target.table))
                .remedy("if that is what you want, add --allow-empty"));
        }
        Ok(())
    }

    async fn send(&mut self, chunk: Chunk) -> Result<()> {
        self.target().await?;
        let cycle = match &mut self.cycle {
            Some(cycle) => cycle,
            none => none.insert(Cycle::begin(&mut self.lasting, Some(&chunk)).await?),
        };
        cycle.write(&mut self.lasting, chunk).await
    }

    async fn finish_staging(&mut self) -> Result<Prepared> {
        if self.cycle.is_none() && self.target().await?.may_be_emptied() {
            let cycle = self.cycle.insert(Cycle::begin(&mut self.lasting, None).await?);
            cycle.write_nothing(&mut self.lasting).await?;
        }
        match &mut self.cycle {
            Some(cycle) => cycle.prepare(&mut self.lasting).await,
            None => {
                let (series, leftovers) = (self.lasting.series(), Leftovers::default());
                let claim = Claim { series, rows: 0, by: Step::Nothing, leftovers };
                Ok(Prepared { claim, columns: self.lasting.schema.clone(), plan: Plan::NoJob })
            }
        }
    }

    async fn show(&mut self, prepared: &Prepared) -> Result<Published> {
        let Prepared { claim, columns, plan } = prepared;
        let (client, is_eager) = (self.lasting.target.context.client.clone(), self.lasting.session.habits.eager);
        let landed = match (plan, &claim.by) {
            (Plan::Upload, _) => {
                self.lasting.pace_load().await;
                let upload = self.cycle_of(claim).and_then(|cycle| cycle.upload.as_mut());
                let upload = upload.ok_or(Error::failed("only the writer that made an upload can publish it"))?;
                Some(upload.land(&claim.series, claim.rows).await?)
            }
            (Plan::Objects(objects), _) => {
                self.lasting.pace_load().await;
                let job = direct_load(&self.lasting.target, columns, load::format(&self.lasting.target, columns))?;
                let job = LoadJob { source_uris: objects.uris(), ..job };
                Some(claim.series.run(&client, Role::Rows, claim.rows, job.into()).await?)
            }
            (Plan::Statement(statement), _) => Some(statement.run(&mut self.lasting.target, columns, claim).await?),
            (Plan::NoJob, Step::Commit(streams)) => self.commit(claim, streams).await?,
            (Plan::NoJob, _) => {
                // Without rows there is no evidence for a new column's type, unless the caller declares it.
                if self.lasting.target.existing.is_none() || is_eager {
                    self.lasting.target.make_room_for(columns).await?;
                }
                None
            }
        };
        match landed {
            Some(landed) if !landed.same_input => {
                let message = format!("job {} has published other input under this run's ID", landed.job);
                Err(Error::invalid(message).remedy("use a new --run-id"))
            }
            Some(landed) if matches!(plan, Plan::Statement(_)) || !landed.ours => Ok(Published::from(&landed)),
            // An eager cycle's earlier segments had loads of their own.
            Some(landed) if !is_eager => landed.check_count().map(|()| Published::new(claim.rows, 0)),
            _ => Ok(Published::new(claim.rows, 0)),
        }
    }

    /// Announces a commit where a rerun will look for it, and makes it.
    async fn commit(&self, claim: &Claim, streams: &[String]) -> Result<Option<Landed>> {
        let Lasting { target, session, .. } = &self.lasting;
        let (client, attempt) = (&target.context.client, session.attempt.as_ref());
        if attempt.is_some_and(|attempt| attempt.contested) {
            return claim.series.commit(client, streams, claim.rows).await.map(Some);
        }
        let table_created = target.existing.as_ref().and_then(|table| table.creation_time);
        let commit = Commit { streams: streams.to_vec(), rows: claim.rows, table_created };
        let note = |committed| match attempt.map(|attempt| attempt.record()).as_deref_mut() {
            Some(Some(file)) => {
                file.update(|record| (record.commit, record.committed) = (Some(commit.clone()), committed))
            }
            _ => Ok(()),
        };
        note(false)?;
        commit_streams(client, &target.table, streams).await?;
        // If this fails, a rerun can still learn from the streams that the rows have landed.
        note(true).ok();
        Ok(None)
    }
}
