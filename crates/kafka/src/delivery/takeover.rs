//! Taking partitions over: fence every write that their commits name, and learn which of them landed.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Mutex,
};

use bqferry_client::{QueryJob, RowSource};
use bqferry_engine::{Context, sql, write::Receipt};
use bqferry_model::{Error, ErrorKind, Result, TableRef};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Shared,
    fault::Fault,
    group::Term,
    settings::{OnUnknown, UNKNOWN_OUTCOME},
    state::{Carrier, Mark, StreamRef},
    topics::Committed,
    verdict::{Finding, is_sealed, settle},
};
use crate::batch::Partition;

const AT_ONCE: usize = 16;
const REMEMBERED: usize = 4096;

/// The row counts of the streams that this process has finalized, since BigQuery may not tell them twice.
#[derive(Default)]
pub struct Counts(Mutex<VecDeque<(String, u64)>>);

type Doubts<'a> = Vec<(&'a Partition, Mark)>;

/// For each partition, what a replay from its committed offset leaves out.
pub async fn landed(
    shared: &Shared,
    term: &Term,
    committed: &[Committed],
) -> Result<BTreeMap<Partition, Vec<Mark>>, Fault> {
    let mut carriers: Vec<&Carrier> = Vec::new();
    for intent in committed.iter().flat_map(|committed| &committed.state.open) {
        if !carriers.contains(&&intent.carrier) {
            carriers.push(&intent.carrier);
        }
    }
    let fences = stream::iter(0..carriers.len()).map(|at| fence(shared, carriers[at]));
    let findings: Vec<Finding> = fences.buffered(AT_ONCE).try_collect().await?;
    let find = |carrier: &Carrier| findings[carriers.iter().position(|it| *it == carrier).expect("it was fenced")];

    let (mut landed, mut doubts) = (BTreeMap::new(), BTreeMap::<TableRef, Doubts>::new());
    for Committed { partition, state, .. } in committed {
        let settled = settle(state, find);
        for (carrier, mark) in settled.doubtful {
            doubts.entry(table_of(carrier)?).or_default().push((partition, mark));
        }
        landed.insert(partition.clone(), settled.landed);
    }
    if !doubts.is_empty() {
        // One who has been put out of the group has no cause to stop. Committing the same again shows that.
        let same = |it: &Committed| Some((it.partition.clone(), it.offset?, it.state.encode()));
        term.commit(&committed.iter().filter_map(same).collect::<Vec<_>>()).await?;
    }
    for (table, doubts) in doubts {
        for (partition, mark) in decide(shared, &table, doubts).await? {
            landed.entry(partition.clone()).or_default().push(mark);
        }
    }
    Ok(landed)
}

async fn fence(shared: &Shared, carrier: &Carrier) -> Result<Finding> {
    let (context, client) = (&shared.context, &shared.context.client);
    match carrier {
        Carrier::Stream(stream) => finalize(shared, stream).await,
        Carrier::Batch { seal, others } => match finalize(shared, seal).await? {
            Finding::Count(rows) if is_sealed(rows) => {
                let all = [&others[..], std::slice::from_ref(&seal.name)].concat();
                match client.commit_write_streams(&seal.table()?, &all).await {
                    Err(error) if error.is_not_found() => Ok(Finding::Unknown),
                    committed => Ok(committed.map(|()| Finding::Count(rows))?),
                }
            }
            Finding::Unknown => {
                let is_committed = client.get_write_stream(&seal.name).await.is_ok_and(|it| it.commit_micros.is_some());
                Ok(if is_committed { Finding::Count(1) } else { Finding::Unknown })
            }
            finding => Ok(finding),
        },
        Carrier::Job(receipt) => {
            let ran = receipt_of(receipt)?.settle(context).await?;
            Ok(ran.map_or(Finding::Unknown, |ran| Finding::Count(ran.into())))
        }
    }
}

async fn finalize(shared: &Shared, stream: &StreamRef) -> Result<Finding> {
    let (client, counts) = (&shared.context.client, || shared.counts.0.lock().expect("no holder panics"));
    // Streams can be slow to hear of a new table.
    let mut patience = client.patience(client.settings().retry_time / 20);
    loop {
        let error = match client.finalize_write_stream(&stream.name).await {
            Ok(rows) => {
                let mut counts = counts();
                counts.truncate(REMEMBERED);
                counts.push_front((stream.name.clone(), rows));
                return Ok(Finding::Count(rows));
            }
            Err(error) if error.is_stream_finalized() => {
                let known = counts().iter().find(|(name, _)| *name == stream.name).map(|(_, rows)| *rows);
                return Ok(known.map_or(Finding::Unknown, Finding::Count));
            }
            Err(error) if error.is_table_unseen() => error,
            Err(error) => return Err(error.into()),
        };
        let table = client.find_table(&undecorated(stream.table()?)).await?;
        if table.map(|table| table.creation_time.unwrap_or(0)) != Some(stream.table_created) {
            return Ok(Finding::TableGone);
        }
        if error.is_not_found() {
            return Ok(Finding::Unknown);
        }
        patience.wait(error).await?;
    }
}

/// Returns those of the writes that are taken to have landed.
async fn decide<'a>(shared: &Shared, table: &TableRef, doubts: Doubts<'a>) -> Result<Doubts<'a>, Fault> {
    let ranges =
        doubts.iter().take(10).map(|(partition, Mark(_, from, to))| format!("{partition} {from} to {}", to - 1));
    let more = if doubts.len() > 10 { format!(" and {} more", doubts.len() - 10) } else { String::new() };
    let what = format!("the rows of {}{more}", ranges.collect::<Vec<_>>().join(", "));
    let verb = match (shared.settings.on_unknown, &shared.settings.coordinates) {
        (OnUnknown::Skip, _) => "skipping",
        (OnUnknown::Resend, _) => "resending",
        (OnUnknown::Stop, Some(column)) if shared.settings.merging.is_none() => {
            match look_in_table(&shared.context, table, column, &doubts).await {
                Ok(found) => return Ok(doubts.into_iter().zip(found).filter(|it| it.1).map(|it| it.0).collect()),
                Err(error) if error.kind == ErrorKind::Transient => return Err(error.into()),
                Err(error) => return Err(unknown(table, &what, &format!(", nor does the table ({})", error.message))),
            }
        }
        (OnUnknown::Stop, _) => return Err(unknown(table, &what, "")),
    };
    shared.context.notice(format_args!("{verb} {what}, which may have reached {table}"));
    Ok(if shared.settings.on_unknown == OnUnknown::Skip { doubts } else { Vec::new() })
}

fn unknown(table: &TableRef, what: &str, detail: &str) -> Fault {
    let message = format!("it is unknown whether {what} reached {table}: their stream or job no longer tells{detail}");
    let remedy = format!("look in the table, and start once with {0}=skip or {0}=resend", UNKNOWN_OUTCOME.name);
    Fault::Halt(Error::new(ErrorKind::UnknownOutcome, message).remedy(remedy))
}

/// A write lands whole, so its first and last rows tell.
async fn look_in_table(context: &Context, table: &TableRef, column: &str, doubts: &Doubts<'_>) -> Result<Vec<bool>> {
    let (client, column) = (&context.client, sql::name(column));
    let ends =
        |(partition, Mark(_, from, to)): &(&Partition, Mark)| [*from, to - 1].map(|at| format!("{partition}:{at}"));
    let sought: Vec<String> = doubts.iter().flat_map(ends).map(|place| sql::string(&place)).collect();
    let query = format!(
        "SELECT STRING_AGG(place, ' ') FROM (SELECT DISTINCT CONCAT(T.{column}.`topic`, '-', \
         CAST(T.{column}.`partition` AS STRING), ':', CAST(T.{column}.`offset` AS STRING)) AS place FROM {} AS T) \
         WHERE place IN ({})",
        sql::table(table),
        sought.join(", "),
    );
    let location = client.get_table(table).await?.location;
    let job = QueryJob { use_query_cache: Some(false), ..QueryJob::new(query) }.into();
    let job = client.run_job(context.job_project(&table.project), location.as_deref(), &job).await?;
    let page = client.row_page(RowSource::Job(&job.reference), 0, 1).await?;
    let page: Value = serde_json::from_slice(&page).map_err(Error::failed)?;
    let cell = page.pointer("/rows/0/f/0/v").ok_or_else(|| Error::failed("the query gave no result"))?;
    let found: BTreeSet<&str> = cell.as_str().unwrap_or_default().split(' ').collect();
    let judge = |doubt| match ends(doubt).map(|place| found.contains(&*place)) {
        [first, last] if first == last => Ok(first),
        _ => Err(Error::failed("it holds only some of them")),
    };
    doubts.iter().map(judge).collect()
}

fn receipt_of(stored: &Value) -> Result<Receipt> {
    Receipt::deserialize(stored).map_err(|cause| Error::invalid(format!("a commit's metadata is damaged: {cause}")))
}

fn table_of(carrier: &Carrier) -> Result<TableRef> {
    match carrier {
        Carrier::Stream(stream) | Carrier::Batch { seal: stream, .. } => stream.table().map(undecorated),
        Carrier::Job(receipt) => Ok(receipt_of(receipt)?.table().clone()),
    }
}

fn undecorated(mut table: TableRef) -> TableRef {
    table.table.truncate(table.table.find('$').unwrap_or(table.table.len()));
    table
}

impl StreamRef {
    fn table(&self) -> Result<TableRef> {
        match self.name.split('/').collect::<Vec<_>>()[..] {
            ["projects", project, "datasets", dataset, "tables", table, ..] => {
                Ok(TableRef { project: project.into(), dataset: dataset.into(), table: table.into() })
            }
            _ => Err(Error::invalid(format!("a commit's metadata names {:?}, which is no stream", self.name))),
        }
    }
}
