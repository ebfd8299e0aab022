//! A connector's life in its group: subscribing, serving each assignment, and what to do after each kind of fault.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bqferry_engine::pool;
use bqferry_model::{Error, Result};
use rdkafka::consumer::Consumer;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    FIRST_RESEND_AFTER, LONGEST_PAUSE, Pause, Shared, USUAL_WAIT,
    fault::{Fault, may_pass},
    group::{Assignment, Group, Member},
    settings::Subscription,
    tenure::{self, Memory},
    topics,
};

/// A table that refuses writes for good twice within this time stops the connector.
const SECOND_CHANCE: Duration = Duration::from_secs(5 * 3600);

pub async fn run(shared: &Arc<Shared>, paused: watch::Receiver<bool>) -> Result<()> {
    let mut resend_after = FIRST_RESEND_AFTER;
    let mut memory = Memory { streams: Default::default(), refused: Default::default(), first_topics: None, paused };
    loop {
        let (mut group, joined) =
            (Group::start(&shared.context, &shared.settings.consumer, resend_after)?, Instant::now());
        let outcome = tokio::select! {
            error = shared.follow_topics(group.member.clone()) => Err(Fault::Halt(error)),
            outcome = shared.serve_group(&mut group, &mut memory) => outcome,
        };
        shared.board.update(|status| status.partitions.clear());
        group.leave().await;
        match outcome {
            Err(Fault::Rejoin { cause, was_slow }) if !shared.context.stop.is_cancelled() => {
                shared.context.notice(format_args!("joining the group anew, because a commit is in doubt: {cause}"));
                // A long backoff delays every retry, so it is only for a cluster that is slow again and again.
                resend_after = match joined.elapsed() < LONGEST_PAUSE + 4 * resend_after {
                    true => (resend_after * if was_slow { 2 } else { 1 }).min(LONGEST_PAUSE),
                    false => FIRST_RESEND_AFTER,
                };
            }
            Err(Fault::Halt(error) | Fault::Error(error) | Fault::Write(_, error)) => return Err(error),
            _ => return Ok(()),
        }
    }
}

impl Shared {
    /// Keeps the subscription up to date. librdkafka's own patterns are neither whole-name nor Java's.
    async fn follow_topics(self: &Arc<Self>, member: Member) -> Error {
        let refresh = self.settings.consumer.get("topic.metadata.refresh.interval.ms").and_then(|ms| ms.parse().ok());
        let (refresh, mut subscribed) = (Duration::from_millis(refresh.unwrap_or(30_000)), Vec::new());
        let mut blocked = None;
        loop {
            let census = self.persist(|| {
                let (shared, member) = (self.clone(), member.clone());
                pool::blocking(move || topics::census(&member, &shared.settings.subscription))
            });
            let names: Vec<String> = match census.await {
                Ok(census) => census.into_keys().collect(),
                Err(error) => return error,
            };
            if names.is_empty() {
                let reason = "none of the connector's topics exists yet, or it may not see them";
                blocked.get_or_insert_with(|| {
                    self.context.notice(reason);
                    self.board.block(reason)
                });
                sleep(refresh.min(Duration::from_secs(2))).await;
                continue;
            }
            blocked.take();
            if names != subscribed {
                if let Subscription::List(listed) = &self.settings.subscription {
                    for topic in listed.iter().filter(|topic| !names.contains(topic)) {
                        self.context.notice(format_args!("topic {topic} does not exist yet, or may not be seen"));
                    }
                }
                if let Err(error) = member.subscribe(&names.iter().map(String::as_str).collect::<Vec<_>>()) {
                    return Error::failed(format!("cannot subscribe: {error}"));
                }
                subscribed = names;
            }
            sleep(refresh).await;
        }
    }

    async fn serve_group(self: &Arc<Self>, group: &mut Group, memory: &mut Memory) -> Result<(), Fault> {
        loop {
            let joined = self.board.watch(2 * LONGEST_PAUSE, || "joining the group".into(), group.events.recv());
            let Some(Some(assignment)) = self.context.stop.run_until_cancelled(joined).await else { return Ok(()) };
            // The next assignment cannot come while this one is held, so an event is an error.
            let assignment = assignment?;
            tokio::select! {
                outcome = self.serve_assignment(&group.member, &assignment, memory) => outcome?,
                Some(Err(error)) = async { group.events.recv().await } => return Err(Fault::Halt(error)),
            }
            self.board.update(|status| status.partitions.clear());
        }
    }

    /// Begins one tenure after another, until the assignment is revoked or a fault is there to stay.
    async fn serve_assignment(
        self: &Arc<Self>,
        member: &Member,
        assignment: &Assignment,
        memory: &mut Memory,
    ) -> Result<(), Fault> {
        let (leaving, mut pause) = (self.context.stop.child_token(), Pause::default());
        let mut failed = HashMap::new();
        loop {
            let (written, mut status) = (self.board.rows_written(), self.board.subscribe());
            let watch = async {
                let recovered = async {
                    timeout(LONGEST_PAUSE, status.wait_for(|status| status.rows_written > written)).await.ok();
                    pause = Pause::default();
                };
                let revoked = async {
                    assignment.revoked.cancelled().await;
                    leaving.cancel();
                };
                tokio::join!(recovered, revoked);
                std::future::pending().await
            };
            let outcome = tokio::select! {
                outcome = tenure::serve(self, member, assignment, &leaving, memory) => outcome,
                never = watch => never,
            };
            let error = match outcome {
                Ok(()) => return Ok(()),
                Err(Fault::Rebalancing) => {
                    timeout(USUAL_WAIT, self.context.stop.run_until_cancelled(assignment.revoked.cancelled()))
                        .await
                        .ok();
                    None
                }
                Err(Fault::Fenced) => None,
                Err(Fault::Remade(topic)) => {
                    let news = "has been deleted; a new one of that name is read from its start";
                    self.context.notice(format_args!("topic {topic} {news}"));
                    memory.refused.retain(|partition, _| *partition.topic != topic);
                    None
                }
                Err(Fault::Refused(rows)) => {
                    for (partition, offset, why) in rows {
                        memory.refused.entry(partition).or_default().insert(offset, why);
                    }
                    None
                }
                Err(Fault::Write(table, error)) => {
                    self.shaper.forget(&table);
                    // The table may have been dropped or altered, which one more try puts right.
                    let is_recent = |earlier: Instant| earlier.elapsed() < SECOND_CHANCE;
                    if !may_pass(&error) && failed.insert(table, Instant::now()).is_some_and(is_recent) {
                        return Err(Fault::Halt(error));
                    }
                    Some(error)
                }
                Err(Fault::Error(error)) if may_pass(&error) => Some(error),
                Err(fault) => return Err(fault),
            };
            match error {
                Some(error) if self.context.stop.is_cancelled() => {
                    return Err(Fault::Halt(error.remedy("no record is lost: the next start goes on from here")));
                }
                Some(error) => {
                    let revoked = assignment.revoked.run_until_cancelled(pause.after(self, &error));
                    self.context.stop.run_until_cancelled(revoked).await;
                }
                None => {}
            }
            if assignment.revoked.is_cancelled() || self.context.stop.is_cancelled() {
                return Ok(());
            }
        }
    }
}
