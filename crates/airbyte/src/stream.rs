//! One stream: what it asks of the reader, and the read itself.

use std::sync::Arc;

use bqferry_client::Table;
use bqferry_engine::{
    ByteSize, Context, Step,
    read::{Checkpoint, Conduct, Feed, Increment, Origin, Plan, ReadOptions},
};
use bqferry_model::{Error, ErrorKind, Field, Result};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    catalog::Configured,
    cdc,
    emitter::Emitter,
    message,
    records::RecordEncoder,
    resume,
    state::{Position, Scope, StreamState},
    sync::Sync,
};

/// No table may hold a large result, so a whole table that is read by query is cut by its key, as Airbyte cuts it.
const RANGE_SIZE: ByteSize = ByteSize(32 << 30);

/// A configured stream, set against its table as that is now.
pub struct Request {
    pub context: Context,
    pub table: Table,
    pub plan: Plan,
    /// As the catalog says; `increment` is off all the same if there is no usable cursor.
    pub incremental: bool,
    pub increment: Increment,
    pub scope: Scope,
    pub on_sockets: bool,
    columns: Vec<Field>,
    key: Vec<String>,
}

pub async fn read(sync: &Sync, stream: &Configured) -> Result<()> {
    let name = &stream.descriptor;
    let table = sync.context.client.get_table(&stream.table(&sync.config)?).await?;
    let connections = sync.connections_for(table.num_bytes.unwrap_or(0));
    let request = Request::new(sync, stream, table, connections).await?;
    let _turn = sync.connections.acquire_many(connections as u32).await;
    let start = resume::from_state(&request, sync.states.get(name).unwrap_or(&Value::Null)).await?;

    let mut fields = request.columns.clone();
    fields.extend(request.increment.changes.map(|_| cdc::fields()).into_iter().flatten());
    let mut emitter = Emitter::new(sync, name, RecordEncoder::new(name, &fields));
    let Some((plan, mut position)) = start else {
        return emitter.checkpoint(|_| Some(request.state(&Position::default()))).await;
    };
    if let (Some(rows), Some(bytes)) = (request.table.num_rows, request.table.num_bytes)
        && position.mark.is_none()
        && position.pass.is_none()
        && request.scope.filter.is_none()
        && rows > 0
    {
        message::print(&message::estimate(name, rows, bytes))?;
    }
    if position.backlog {
        request.pass(&mut emitter, plan.clone(), position.clone()).await?;
        position = Position { mark: position.mark, ..Position::default() };
    }
    request.pass(&mut emitter, plan, position).await
}

impl Request {
    async fn new(sync: &Sync, stream: &Configured, table: Table, connections: usize) -> Result<Self> {
        let name = stream.descriptor.clone();
        let on_notice = Arc::new(move |text: &str| message::warn(&format!("stream {name}: {text}")));
        let context = Context { on_notice, ..sync.context.with_fresh_meter() };
        let (columns, increment) = (stream.columns(&table)?, stream.increment(&sync.config, &table));
        if stream.incremental && !increment.is_on() {
            context.notice("it has no usable cursor, so every sync reads all of it");
        }
        let mut options = ReadOptions::default();
        options.rows.select = columns.iter().map(|field| field.name.clone()).collect();
        options.rows.filter = sync.config.filter(&table.reference);
        let conduct = Conduct {
            read_only: true,
            may_repeat: true,
            without_storage_read: sync.config.storage_read == Some(false),
            most_streams: Some(connections),
        };
        let plan = Plan::new(&context, Origin::Table(table.reference.clone()), &options).await?;
        let plan = plan.with_conduct(conduct).without_restarts(&context);
        let cursor = table.schema.fields.iter().find(|field| Some(&field.name) == increment.cursor.as_ref());
        let follows = cursor.map(|field| format!("{} {}", field.name, field.ty.name()));
        let shape = json!([columns, increment.lookback]).to_string();
        let scope = Scope {
            follows: follows.or_else(|| increment.changes.map(|_| "changes".into())),
            filter: options.rows.filter,
            shape: format!("{:016x}", xxh3_64(shape.as_bytes())),
        };
        let (incremental, key, on_sockets) = (stream.incremental, stream.key.clone(), sync.output.on_sockets);
        Ok(Self { context, table, plan, incremental, increment, scope, on_sockets, columns, key })
    }

    pub fn plan_from(&self, position: &Position) -> Plan {
        if position.mark.is_some() { self.plan.clone() } else { self.plan.clone().in_ranges(RANGE_SIZE) }
    }

    fn state(&self, position: &Position) -> StreamState {
        StreamState::new(&self.scope, position, &self.table.schema)
    }

    async fn pass(&self, emitter: &mut Emitter<'_>, plan: Plan, from: Position) -> Result<()> {
        let increment = if from.backlog { Increment::default() } else { self.increment.clone() };
        let checkpoint = Checkpoint { mark: from.mark.clone(), pass: from.pass.clone() };
        let mut feed = Feed::open(&self.context, plan, &increment, &self.key, checkpoint).await?;
        let outcome = self.pump(emitter, &mut feed, &from).await;
        feed.close().await;
        // No record may follow the status that ends the stream.
        outcome.and(emitter.settle().await.map(drop))
    }

    async fn pump(&self, emitter: &mut Emitter<'_>, feed: &mut Feed, from: &Position) -> Result<()> {
        if !feed
            .schema()
            .fields
            .iter()
            .zip(&self.columns)
            .all(|(read, planned)| read.ty == planned.ty && read.mode == planned.mode)
        {
            return Err(Error::new(ErrorKind::Transient, "its columns changed as the read began").remedy("sync again"));
        }
        loop {
            let ended = match feed.next().await? {
                Step::Rows(chunk) => {
                    let batch = if self.increment.changes.is_some() { cdc::labelled(&chunk)? } else { chunk.batch };
                    emitter.records(batch, chunk.share).await?;
                    false
                }
                Step::Restart => {
                    self.context.notice("the records of the interrupted read will be sent again");
                    continue;
                }
                Step::End => true,
            };
            if ended || emitter.is_due() {
                let state = |durable: &_| {
                    let Checkpoint { mark, pass } = feed.checkpoint(durable)?;
                    let mark = if from.backlog { from.mark.clone() } else { mark };
                    Some(self.state(&Position { mark, backlog: from.backlog && pass.is_some(), pass }))
                };
                emitter.checkpoint(state).await?;
            }
            if ended {
                return Ok(());
            }
        }
    }
}
