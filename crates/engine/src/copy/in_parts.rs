//! A copy into a table whose rows come from many processes. One plans, each stages its part, and one publishes.
//!
//! Every step is given the same options and destination. The planner's source has the columns and needs no rows.

use bqferry_model::{Error, Result, Schema};
use serde::{Deserialize, Serialize};

use super::{
    CopyJob, CopyOptions,
    to_table::{find_target, known_types, with_declared},
};
use crate::{
    Context, Demand, Place, Source,
    rejects::Rejects,
    write::{Identity, Part, Run, Spread, Target},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartsPlan {
    /// The types that every part reads its columns as.
    known: Option<Schema>,
    /// `None` if a run with this ID has landed already.
    spread: Option<Spread>,
}

impl CopyJob {
    pub async fn plan_parts(&self, context: &Context) -> Result<PartsPlan> {
        self.check_parts()?;
        let (source, mut target) = self.find_both(context).await?;
        if self.begin_run(context, &target).await?.already_published().is_some() {
            context.notice("a run with this --run-id has already written its rows; nothing more is copied");
            return Ok(PartsPlan { known: None, spread: None });
        }
        let declared = self.declared_schema()?;
        let known = known_types(&target, declared.as_ref());
        let incoming = self.incoming(context, source, known.as_ref()).await?;
        let columns = target.columns_for(&with_declared(&target, declared.as_ref(), &incoming))?;
        Ok(PartsPlan { known, spread: Some(Spread::plan(&mut target, columns).await?) })
    }

    /// Stages this job's source as one attempt at the part `number`.
    pub async fn stage_part(&self, context: &Context, plan: &PartsPlan, number: u32) -> Result<Part> {
        let Some(spread) = &plan.spread else { return Ok(Part::default()) };
        let (source, target) = self.find_both(context).await?;
        let columns = self.options.columns.clone();
        let demand = Demand { known: plan.known.as_ref(), key: target.key(), columns, ..Demand::default() };
        let mut rejects = Rejects::open(context, &self.options.rejects)?;
        let mut rows = source.open(context, &self.options.source, demand).await?;
        let part = context.unless_stopped(spread.stage(&target, number, &mut rows, &mut rejects)).await;
        rows.close().await;
        part
    }

    /// Takes one attempt at each part, and shows their rows together. After a failure, call [`Self::abort_parts`].
    pub async fn publish_parts(&self, context: &Context, plan: &PartsPlan, parts: Vec<Part>) -> Result<()> {
        let Some(spread) = &plan.spread else { return Ok(()) };
        let (rows, rejected) = parts.iter().fold((0, 0), |sum, part| (sum.0 + part.rows, sum.1 + part.rejected));
        if let Some(most) = self.options.rejects.max_rejects.filter(|&most| rejected > most) {
            return Err(Error::invalid(format!(
                "the tasks have {rejected} bad rows in all, which is more than {most}"
            ))
            .remedy("mend the rows that their logs name, or raise --max-rejects"));
        }
        let (_, target) = self.find_both(context).await?;
        let run = self.begin_run(context, &target).await?;
        if run.already_published().is_some() {
            spread.abort(&target).await;
            return Ok(());
        }
        let (published, meter) = (spread.publish(&target, &run, parts).await?, &context.meter);
        meter.rows_read.add(rows + rejected);
        meter.rows_rejected.add(rejected);
        meter.rows_written.add(published.rows_written);
        meter.rows_superseded.add(published.rows_superseded);
        Ok(())
    }

    /// Removes what any attempt has staged.
    pub async fn abort_parts(&self, context: &Context, plan: &PartsPlan) -> Result<()> {
        if let Some(spread) = &plan.spread {
            spread.abort(&self.find_both(context).await?.1).await;
        }
        Ok(())
    }

    fn check_parts(&self) -> Result<()> {
        let CopyOptions { source, rejects, verify, state, part_size, .. } = &self.options;
        let for_one_process = [
            ("--limit", source.read.rows.limit.is_some()),
            ("--rejects", rejects.rejects.is_some()),
            ("--verify", *verify),
            ("--state", state.is_some()),
            ("--part-size", part_size.is_some()),
        ];
        match for_one_process.iter().find(|(_, given)| *given) {
            Some((option, _)) => {
                Err(Error::invalid(format!("{option} cannot be shared among tasks")).remedy("leave it out"))
            }
            None => self.check(),
        }
    }

    async fn find_both(&self, context: &Context) -> Result<(Source, Target)> {
        let Place::Table(table) = &self.destination else {
            return Err(Error::invalid(format!("{} is not a table", self.destination))
                .remedy("give bq://project/dataset/table"));
        };
        let source = self.find_source(context).await?;
        let target = find_target(self, context, &source, table).await?;
        Ok((source, target))
    }

    async fn begin_run(&self, context: &Context, target: &Target) -> Result<Run> {
        Run::begin(context, target, Identity { run_id: self.options.run_id.clone(), ..Identity::default() }).await
    }
}
