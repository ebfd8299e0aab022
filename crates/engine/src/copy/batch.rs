//! What a caller needs that runs many copies, and keeps its own record of those that have landed.

use bqferry_model::{ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::{CopyJob, CopySource, state::Saved, to_files};
use crate::{
    Context, Place, Source,
    files::{
        Inputs, Location,
        local::{self, state_folder},
    },
    write::{Run, WriteMode},
};

impl CopyJob {
    /// The same for two copies exactly when they move the same rows to the same place.
    pub fn key(&self) -> String {
        format!("{:032x}", xxh3_128(format!("{} {}", self.destination.absolute(), self.identity()).as_bytes()))
    }

    /// Not an incremental copy, which may always have more to do, nor one through a pipe, whose other end is new each time.
    pub fn can_be_done(&self) -> bool {
        let from_pipe = matches!(&self.source, CopySource::Places(places) if places.iter().any(Place::is_stream));
        !self.options.increment.is_on() && !from_pipe && !self.destination.is_stream()
    }

    /// Whether running it again after it has ended would add its rows again, or fail on its own file.
    pub fn minds_a_repeat(&self) -> bool {
        self.options.write.mode == WriteMode::Append && self.can_be_done()
    }

    /// For a copy that makes one new file: whether the file is there.
    pub async fn has_its_file(&self, context: &Context) -> Result<Option<bool>> {
        if self.keeps_rows() || !self.minds_a_repeat() {
            return Ok(None);
        }
        match Location::new(context, &self.destination)?.check_free(false).await {
            Err(error) if error.kind == ErrorKind::Invalid => Ok(Some(true)),
            free => free.map(|()| Some(false)),
        }
    }

    /// Roughly how much there is to read, where that can be told without reading.
    pub async fn source_bytes(&self, context: &Context) -> Option<u64> {
        match self.find_source(context).await.ok()? {
            Source::BigQuery(plan) => plan.stored_bytes(),
            Source::Files(inputs) => Some(inputs.total_bytes()),
        }
    }

    /// Tells the files that it would read now from changed ones. `None` for any other source, or if they are gone.
    pub async fn input_hash(&self, context: &Context) -> Option<String> {
        let CopySource::Places(places) = &self.source else { return None };
        if matches!(places[..], [Place::Table(_)]) {
            return None;
        }
        let fingerprint = Inputs::find(context, places, self.options.source.format).await.ok()?.fingerprint(false)?;
        Some(format!("{:032x}", xxh3_128(fingerprint.concat().as_bytes())))
    }

    /// Does what [`Copied::finish`](super::Copied::finish) would have done, had the process lived.
    pub async fn forget(&self, context: &Context) -> Result<()> {
        if self.run_id().is_some() {
            return Ok(());
        }
        if let Place::Table(table) = &self.destination {
            return Run::forget(context, table, &self.identity());
        }
        let Some(location) = to_files::state_location(self, context)? else { return Ok(()) };
        let prefix = to_files::closing_prefix(self, context);
        for note in std::fs::read_dir(state_folder()?).into_iter().flatten().flatten() {
            if note.file_name().to_string_lossy().starts_with(&prefix) {
                local::remove(&note.path())?;
            }
        }
        let mut saved = Saved::open(location).await?;
        match saved.state.run.take_if(|run| run.complete && run.command == self.command()) {
            Some(_) => saved.save().await,
            None => Ok(()),
        }
    }
}
