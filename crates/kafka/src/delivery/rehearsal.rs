//! The dry run: whether it is safe to start, and what would happen.

use std::{sync::Arc, time::Duration};

use bqferry_engine::{pool, write::ShipVia};
use bqferry_model::{Error, Result};
use rdkafka::{Offset, consumer::Consumer};

use super::{
    FIRST_RESEND_AFTER, Shared,
    group::{self, Member},
    settings::{Method, Settings, Subscription},
    topics::{self, Committed},
};

pub async fn rehearse(shared: &Arc<Shared>) -> Result<Vec<String>> {
    let (settings, for_thread) = (&shared.settings, shared.clone());
    let (names, mut sentences) = pool::blocking(move || {
        let (member, mut events) =
            group::connect(&for_thread.context, &for_thread.settings.consumer, FIRST_RESEND_AFTER)?;
        if let Err(error) = topics::census(&member, &for_thread.settings.subscription) {
            // Only the events say why.
            (0..100).for_each(|_| group::serve_events(&member, Duration::ZERO));
            let detail = member.context().take_last_error().map(|detail| format!("; {detail}")).unwrap_or_default();
            let error = Error { message: error.message + &detail, ..error };
            return Err(events.try_recv().ok().and_then(Result::err).unwrap_or(error));
        }
        look_at_group(&member, &for_thread.settings)
    })
    .await?;
    for topic in &names {
        sentences.push(shared.shaper.describe(topic).await?);
        let Some(loads) = &settings.loads else { continue };
        if let [first, rest @ ..] = &shared.left_by_connect(loads, topic).await?[..] {
            let cause = format!("Connect has left {} unloaded files, such as {}", rest.len() + 1, first.path());
            return Err(Error::invalid(cause).remedy("their offsets are committed, so load them and then delete them"));
        }
    }
    sentences.push(describe_method(settings));
    Ok(sentences)
}

/// Returns the topics, and sentences on the group's members and offsets.
fn look_at_group(member: &Member, settings: &Settings) -> Result<(Vec<String>, Vec<String>)> {
    let (group, census) = (&settings.group, topics::census(member, &settings.subscription)?);
    let mut sentences = vec![match member.fetch_group_list(Some(group), topics::TIMEOUT) {
        Ok(list) => {
            match list.groups().iter().filter(|it| it.state() == "Stable" || it.state().contains("Rebalance")).count() {
                0 => format!("group {group} has no members"),
                _ => {
                    return Err(Error::invalid(format!("group {group} still has members"))
                        .remedy("stop or delete the connector in Connect, since a paused one keeps its partitions"));
                }
            }
        }
        Err(error) => format!("the members of group {group} cannot be listed ({error}); make sure that it has none"),
    }];
    let partitions = topics::partitions(&census);
    let [first, end] = [Offset::Beginning, Offset::End].map(|which| topics::bounds(member, &partitions, which));
    let (first, end, committed) = (first?, end?, topics::committed(member, &partitions)?);
    for (topic, count) in &census {
        let (mut waiting, mut known, mut unsettled) = (0, 0, 0);
        for Committed { partition, offset, state } in committed.iter().filter(|it| *it.partition.topic == **topic) {
            let (first, end) = (first.get(partition).copied().unwrap_or(0), end.get(partition).copied());
            if let Some(offset) = offset.filter(|&offset| offset < first) {
                sentences.push(format!("offsets {offset} to {} of {partition} were deleted unread", first - 1));
            }
            waiting += end.map_or(0, |end| (end - offset.unwrap_or(first).max(first)).max(0));
            (known, unsettled) = (known + i32::from(offset.is_some()), unsettled + state.open.len());
        }
        sentences.push(format!(
            "{topic}: {known} of {count} partitions have a committed offset, and {waiting} records wait"
        ));
        sentences.extend((unsettled > 0).then(|| format!("{topic}: {unsettled} interrupted writes will be settled")));
    }
    if let Subscription::List(listed) = &settings.subscription {
        let missing = listed.iter().filter(|topic| !census.contains_key(*topic));
        sentences.extend(missing.map(|topic| format!("{topic} does not exist yet")));
    } else if census.is_empty() {
        sentences.push("no topic matches topics.regex yet".into());
    }
    if !committed.is_empty() && committed.iter().all(|it| it.offset.is_none()) {
        let start = settings.consumer.get("auto.offset.reset").unwrap_or("earliest");
        sentences.push(format!("group {group} has no offsets, so it starts at auto.offset.reset, which is {start}"));
    }
    Ok((census.into_keys().collect(), sentences))
}

pub fn describe_method(settings: &Settings) -> String {
    let streamed = match &settings.method {
        Method::Shipping { via: ShipVia::Insert, .. } => "insertAll",
        Method::Shipping { .. } if settings.merging.is_none() => "Storage Write in batch mode",
        _ => "Storage Write",
    };
    let method = match &settings.loads {
        Some(loads) if loads.topics.is_empty() => format!("loads from {}", loads.own),
        Some(loads) => format!("loads from {} for {}, and otherwise {streamed}", loads.own, loads.topics.join(", ")),
        None => streamed.into(),
    };
    let merged = if settings.merging.is_some() { ", and then a MERGE that is billed as a query" } else { "" };
    let promise =
        if settings.may_repeat_rows() { "at least once: a retry or a crash can repeat rows" } else { "exactly once" };
    format!("writing by {method}{merged}, {promise}")
}
