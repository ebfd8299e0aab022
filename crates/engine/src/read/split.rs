//! One read as pieces for other processes: planned once, at one snapshot, and each piece read any number of times.

use bqferry_model::{Error, Result, Schema};
use serde::{Deserialize, Serialize};

use super::{
    Checkpoint, Pass, Plan, ReadVia,
    plan::Subject,
    progress::{Progress, Tasks},
    reader::Reader,
};
use crate::{Budget, ByteSize, Context, Demand, Rows, Source, SourceOptions};

const PIECE_BYTES: u64 = 128 << 20;
const LEAST_PIECES: u64 = 8;
/// BigQuery's limit on the streams of a session.
const MOST_PIECES: u64 = 1000;
/// For a view or a query, whose size is not known beforehand.
const PIECES_OF_A_RESULT: u64 = 64;

/// It lives no longer than its read session, and only the release that made it reads it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    plan: Plan,
    progress: Progress,
}

impl Plan {
    /// The columns of a read that is fit to be split, found without running it.
    pub async fn columns_to_split(&self, context: &Context) -> Result<Schema> {
        let refuse = |cause, remedy| Err(Error::invalid(cause).remedy(remedy));
        if self.options.rows.limit.is_some() {
            return refuse("--limit cannot be shared among tasks", "limit the result instead");
        }
        if self.via == ReadVia::Extract {
            return refuse("nobody would remove the files of an extract that tasks share", "leave out --read-via");
        }
        let schema = self.columns(context).await?;
        if schema.fields.is_empty() || !self.has_result(context).await? {
            return refuse("only a single SELECT can be read by several tasks", "run other statements beforehand");
        }
        Ok(schema)
    }

    /// Opens the session, or runs the query. BigQuery may give fewer than `most` pieces, and gives none without rows.
    pub async fn split(self, context: &Context, most: Option<usize>) -> Result<Vec<Piece>> {
        let mut plan = self.without_restarts(context);
        plan.schema = plan.columns_to_split(context).await?;
        let stored = plan.facts().filter(|facts| facts.streams);
        let usual =
            stored.map_or(PIECES_OF_A_RESULT, |f| f.bytes.div_ceil(PIECE_BYTES).clamp(LEAST_PIECES, MOST_PIECES));
        plan.conduct.most_streams = Some(most.unwrap_or(usual as usize));
        // One query gives one result to share out.
        plan.options.range_size = Some(ByteSize(u64::MAX));
        // The streams are read elsewhere, so this process's memory does not bound their number.
        let roomy = Context { budget: Budget::new(ByteSize(u64::MAX)), ..context.clone() };
        let (mut plan, Progress { schema, snapshot, current, .. }) =
            Reader::open(&roomy, plan, None).await?.tasks_only().await?;

        // Each piece has the schema once, in its progress.
        (plan.schema, plan.is_piece, plan.conduct.most_streams) = (Schema::default(), true, None);
        if let Subject::Table { facts, .. } = &mut plan.subject {
            facts.columns = Schema::default();
        }
        let Some(Tasks { carrier, open, .. }) = current else { return Ok(Vec::new()) };
        let piece = |task| {
            let current = Some(Tasks { open: vec![task], ..Tasks::new(carrier.clone(), [], 0) });
            Piece {
                plan: plan.clone(),
                progress: Progress { schema: schema.clone(), snapshot, current, ..Progress::default() },
            }
        };
        Ok(open.into_iter().map(piece).collect())
    }
}

impl Piece {
    /// Gives the same rows each time. When the session has expired it fails, since a new one would split otherwise.
    pub async fn open(self, context: &Context) -> Result<Rows> {
        let resume = Checkpoint { mark: None, pass: Some(Pass::of(self.progress)) };
        let demand = Demand { resume, can_restart: true, ..Demand::default() };
        Source::BigQuery(Box::new(self.plan)).open(context, &SourceOptions::default(), demand).await
    }
}
