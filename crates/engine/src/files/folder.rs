//! A folder as a destination: a growing set of parts, each of which appears whole.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use arrow::array::RecordBatch;
use bqferry_formats::{FileKind, encode::Encoder};
use bqferry_model::{Chunk, Result, Schema};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{
    Location, Output,
    hive::{Splitter, TYPES_NAME},
    local::PARTIAL_SUFFIX,
};
use crate::{Context, Durable, pool};

const PART_PREFIX: &str = "bqferry-";
/// A slow source still gets a checkpoint this often.
const LONGEST_PART: Duration = Duration::from_secs(120);

/// The parts that one process wrote: `bqferry-ID-00000` and up. Those past the count belong to no checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    id: String,
    pub parts: u64,
}

impl Attempt {
    /// The id starts with the time, so that parts sort in the order of their rows.
    pub fn start() -> Self {
        Self { id: format!("{:011x}{:05x}", chrono::Utc::now().timestamp_millis(), fastrand::u32(..1 << 20)), parts: 0 }
    }
}

/// A file in a folder that is named like one of our parts.
struct Part {
    path: String,
    attempt: String,
    number: u64,
    whole: bool,
}

impl Part {
    fn parse(path: String) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        let partial = name.strip_prefix('.').and_then(|name| name.strip_suffix(PARTIAL_SUFFIX));
        let (attempt, rest) = partial.unwrap_or(name).strip_prefix(PART_PREFIX)?.split_once('-')?;
        let (number, extension) = rest.split_once('.')?;
        let ours =
            attempt.len() == 16 && u64::from_str_radix(attempt, 16).is_ok() && extension.parse::<FileKind>().is_ok();
        let (attempt, number, whole) = (attempt.into(), number.parse().ok()?, partial.is_none());
        ours.then_some(Self { path, attempt, number, whole })
    }
}

pub struct Folder {
    context: Context,
    location: Location,
    kind: FileKind,
    encoder: Arc<Encoder>,
    part_bytes: usize,
    attempt: Attempt,
    layout: Layout,
    /// What has been written since the last [`Folder::settle`], and since when.
    unsettled: Option<(usize, Instant)>,
}

enum Layout {
    Flat(Option<Output>),
    /// Rows wait in memory for their folder, so that any number of folders needs one open file.
    Hive {
        splitter: Arc<Splitter>,
        waiting: HashMap<String, (usize, Vec<RecordBatch>)>,
    },
}

impl Folder {
    pub fn new(
        context: &Context,
        location: Location,
        kind: FileKind,
        schema: &Schema,
        partition_by: Option<&str>,
        part_bytes: usize,
        attempt: Attempt,
    ) -> Result<Self> {
        let splitter = partition_by.map(|columns| Splitter::new(schema, columns)).transpose()?;
        let encoder = Arc::new(Encoder::new(kind, splitter.as_ref().map_or(schema, |split| &split.file_schema))?);
        let hive = |splitter| Layout::Hive { splitter: Arc::new(splitter), waiting: HashMap::new() };
        let layout = splitter.map_or(Layout::Flat(None), hive);
        Ok(Self { context: context.clone(), location, kind, encoder, part_bytes, attempt, layout, unsettled: None })
    }

    pub async fn write(&mut self, chunk: Chunk) -> Result<()> {
        self.unsettled.get_or_insert((0, Instant::now())).0 += size_of_rows(&chunk.batch);
        self.ensure_part().await?;
        match &mut self.layout {
            Layout::Flat(part) => part.as_mut().expect("a part is open").write(chunk.batch, chunk.share).await,
            Layout::Hive { splitter, waiting } => {
                let splitter = splitter.clone();
                for (folder, rows) in pool::run(move || splitter.split(&chunk.batch)).await? {
                    let (bytes, batches) = waiting.entry(folder).or_default();
                    *bytes += rows.get_array_memory_size();
                    batches.push(rows);
                }
                self.write_waiting(self.context.budget.for_destination() * 3 / 4).await
            }
        }
    }

    /// Whether a part's worth of rows has been written.
    pub fn is_due(&self) -> bool {
        self.unsettled.is_some_and(|(bytes, since)| bytes >= self.part_bytes || since.elapsed() >= LONGEST_PART)
    }

    /// Even a part without rows tells the folder's readers the columns.
    pub async fn ensure_any_part(&mut self) -> Result<()> {
        if self.attempt.parts == 0 { self.ensure_part().await } else { Ok(()) }
    }

    async fn ensure_part(&mut self) -> Result<()> {
        if matches!(self.layout, Layout::Flat(None)) {
            self.layout = Layout::Flat(Some(self.open_part("", self.context.budget.for_destination()).await?));
        }
        Ok(())
    }

    /// Puts every row so far into a finished part.
    pub async fn settle(&mut self) -> Result<(Attempt, Durable)> {
        if let Layout::Flat(open) = &mut self.layout
            && let Some(part) = open.take()
        {
            let _ = part.commit().await?;
        }
        if let Layout::Hive { splitter, .. } = &self.layout {
            self.location.join(TYPES_NAME).replace_with(splitter.key_types()).await?;
        }
        self.write_waiting(0).await?;
        self.unsettled = None;
        Ok((self.attempt.clone(), Durable::reached()))
    }

    pub async fn abandon(self) {
        if let Layout::Flat(Some(part)) = self.layout {
            part.abandon().await;
        }
    }

    /// Removes what these attempts wrote past their counts, and says whether all within the counts is still there.
    pub async fn trim(location: &Location, attempts: &[Attempt]) -> Result<bool> {
        let count_of = |part: &Part| attempts.iter().find(|attempt| attempt.id == part.attempt).map(|a| a.parts);
        let parts = Self::parts(location).await?.into_iter().filter(|part| count_of(part).is_some());
        let (kept, surplus): (Vec<_>, Vec<_>) =
            parts.partition(|part| part.whole && Some(part.number) < count_of(part));
        Self::remove(location, surplus).await?;
        Ok(kept.len() as u64 == attempts.iter().map(|attempt| attempt.parts).sum::<u64>())
    }

    /// Removes the parts that earlier runs wrote.
    pub async fn remove_others(location: &Location, attempts: &[Attempt]) -> Result<()> {
        let mut parts = Self::parts(location).await?;
        parts.retain(|part| attempts.iter().all(|attempt| attempt.id != part.attempt));
        Self::remove(location, parts).await
    }

    /// Where the parts of this attempt are, by their paths in the folder.
    pub async fn written_by(location: &Location, attempt: &Attempt) -> Result<Vec<String>> {
        let parts = Self::parts(location).await?.into_iter();
        Ok(parts.filter(|part| part.attempt == attempt.id).map(|part| part.path).collect())
    }

    pub async fn has_any_part(location: &Location) -> Result<bool> {
        Ok(Self::parts(location).await?.iter().any(|part| part.whole))
    }

    async fn parts(location: &Location) -> Result<Vec<Part>> {
        Ok(location.list().await?.into_iter().filter_map(|entry| Part::parse(entry.path)).collect())
    }

    async fn remove(location: &Location, parts: Vec<Part>) -> Result<()> {
        let remove = |part: Part| async move { location.remove_within(&part.path).await };
        stream::iter(parts).map(remove).buffer_unordered(16).try_collect().await
    }

    async fn open_part(&mut self, folder: &str, memory: usize) -> Result<Output> {
        let Attempt { id, parts } = &self.attempt;
        let part = self.location.join(&format!("{folder}{PART_PREFIX}{id}-{parts:05}.{}", self.kind));
        self.attempt.parts += 1;
        Ok(Output::new(self.encoder.clone(), part.create(false)?, part.to_string(), memory))
    }

    /// Writes the fullest folders' rows until no more than `most_bytes` wait.
    async fn write_waiting(&mut self, most_bytes: usize) -> Result<()> {
        while let Layout::Hive { waiting, .. } = &mut self.layout
            && waiting.values().map(|(bytes, _)| bytes).sum::<usize>() > most_bytes
            && let Some(fullest) = waiting.iter().max_by_key(|(_, (bytes, _))| bytes).map(|(folder, _)| folder.clone())
        {
            let (_, batches) = waiting.remove(&fullest).unwrap_or_default();
            let mut part = self.open_part(&fullest, self.context.budget.for_destination() / 4).await?;
            for batch in batches {
                part.write(batch, None).await?;
            }
            let _ = part.commit().await?;
        }
        Ok(())
    }
}

/// Columns decoded from one reply share one buffer, which the usual measure would count once for each.
pub fn size_of_rows(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or_default()).sum()
}
