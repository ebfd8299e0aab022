//! Pipelined appends at fixed places, which wait out a column or a table that streams have not yet heard of.

use std::{collections::VecDeque, sync::Arc};

use bqferry_client::{Ack, AppendError, AppendOptions, Appender, Patience, RowError};
use bqferry_engine::write::wait_until_known;
use bqferry_model::{Error, ErrorKind};
use bytes::Bytes;
use tokio::time::Instant;

use super::{Shared, USUAL_WAIT, fault::Fault, lane::Lane, state::StreamRef};
use crate::{batch::Partition, status::Blocked};

pub struct Rows {
    pub descriptor: Bytes,
    pub bytes: Bytes,
}

/// Appends to one stream. Each comes with a note, which is handed back when it has landed.
pub struct Connection<T> {
    shared: Arc<Shared>,
    lane: Lane,
    stream: StreamRef,
    /// With the descriptor that it was opened for.
    appender: Option<(Bytes, Appender)>,
    unanswered: VecDeque<Sent<T>>,
    patience: Option<Patience>,
    waiting: Option<Blocked>,
}

struct Sent<T> {
    rows: Rows,
    offset: u64,
    ack: Ack,
    at: Instant,
    note: T,
}

impl<T> Connection<T> {
    pub fn new(shared: &Arc<Shared>, lane: &Lane, stream: &StreamRef) -> Self {
        let (shared, lane, stream, unanswered) = (shared.clone(), lane.clone(), stream.clone(), VecDeque::new());
        Self { shared, lane, stream, appender: None, unanswered, patience: None, waiting: None }
    }

    /// Other columns need a new connection, which would displace the old one.
    pub fn takes(&self, rows: &Rows) -> bool {
        self.unanswered.back().is_none_or(|sent| sent.rows.descriptor == rows.descriptor)
    }

    /// The bytes that are unanswered.
    pub fn backlog(&self) -> usize {
        self.unanswered.iter().map(|sent| sent.rows.bytes.len()).sum()
    }

    pub fn send(&mut self, rows: Rows, offset: u64, note: T) {
        self.appender.take_if(|(descriptor, _)| *descriptor != rows.descriptor);
        let (_, appender) = self.appender.get_or_insert_with(|| {
            let (stream, descriptor) = (self.stream.name.clone(), rows.descriptor.clone());
            let options = AppendOptions { stream, descriptor: descriptor.clone(), use_column_defaults: false };
            (descriptor, self.shared.context.client.appender(options))
        });
        let ack = appender.append(rows.bytes.clone(), Some(offset));
        self.unanswered.push_back(Sent { rows, offset, ack, at: Instant::now(), note });
    }

    /// The outcome of the oldest append. It can be dropped and called again.
    pub async fn answer(&mut self) -> Result<(), AppendError> {
        let Sent { ack, at, .. } = self.unanswered.front_mut().expect("an append is unanswered");
        if let Ok(outcome) = tokio::time::timeout_at(*at + USUAL_WAIT, &mut *ack).await {
            return outcome.map(drop);
        }
        let reason = format!("an append to {} is taking more than {USUAL_WAIT:?}", self.lane.table);
        self.waiting.get_or_insert_with(|| self.shared.board.block(reason));
        ack.await.map(drop)
    }

    /// Returns the oldest append's note, or nothing if the same rows have been sent again to the same places.
    pub async fn settle(
        &mut self,
        outcome: Result<(), AppendError>,
        locate: impl Fn(&T, usize) -> Option<(Partition, i64)>,
    ) -> Result<Option<T>, Fault> {
        let failed = |error| self.lane.failed(error);
        let error = match outcome {
            Ok(()) => {
                (self.patience, self.waiting) = (None, None);
                return Ok(self.unanswered.pop_front().map(|sent| sent.note));
            }
            Err(AppendError::Rows(bad)) => {
                let refusal = |row: RowError| {
                    let (partition, offset) = locate(&self.unanswered[0].note, row.index)?;
                    Some((partition, offset, format!("BigQuery refused it: {}", row.message)))
                };
                let refusals = bad.into_iter().map(refusal).collect::<Option<_>>();
                return Err(refusals.map_or(failed(Error::failed("BigQuery refused a row not sent")), Fault::Refused));
            }
            Err(AppendError::Failed(error)) if error.is_stream_finalized() => return Err(Fault::Fenced),
            Err(AppendError::Failed(error)) if !error.is_outcome_unknown() => error,
            Err(other) => return Err(failed(other.into())),
        };
        let (client, table) = (&self.shared.context.client, &self.lane.table);
        if error.is_table_unseen() {
            let created = client.find_table(table).await?.map(|table| table.creation_time.unwrap_or(0));
            if created != Some(self.stream.table_created) {
                return Err(failed(Error::new(ErrorKind::NotFound, format!("{table} has been dropped"))));
            }
        }
        self.waiting.get_or_insert_with(|| self.shared.board.block(&error));
        let patience = self.patience.get_or_insert_with(|| client.patience(client.settings().retry_time));
        wait_until_known(client, table, error, patience).await.map_err(failed)?;
        self.appender = None;
        for Sent { rows, offset, note, .. } in std::mem::take(&mut self.unanswered) {
            self.send(rows, offset, note);
        }
        Ok(None)
    }
}
