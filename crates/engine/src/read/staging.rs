//! Where an extract's files wait, and how they are removed even after a kill.
//!
//! A run holds a locked note in the state folder for as long as it needs its staging, so a note that can be locked
//! is a dead run's. What a dead run on another machine left is known by its age.

use std::{fs, io::Write, path::PathBuf};

use bqferry_client::{ApiResult, Labels, unique};
use bqferry_model::{Error, GcsPath, Result};
use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{
    Context,
    files::local::{Held, state_folder},
};

const PREFIX: &str = "bqferry-extract-";
const ABANDONED_AFTER: TimeDelta = TimeDelta::days(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staging {
    pub folder: GcsPath,
    /// Whether the bucket goes too.
    temporary: bool,
}

pub type Lease = Held;

impl Staging {
    pub fn new(context: &Context) -> Self {
        let name = format!("{PREFIX}{}", unique());
        let folder = GcsPath { bucket: context.bucket.clone().unwrap_or_else(|| name.clone()), name: name + "/" };
        Self { folder, temporary: context.bucket.is_none() }
    }

    pub fn lease(&self, context: &Context) -> Result<Lease> {
        let path = notes(context)?.join(self.folder.name.trim_end_matches('/'));
        let note = |mut held: Held| {
            held.file.set_len(0)?;
            held.file.write_all(&serde_json::to_vec(self)?).map(|()| held)
        };
        let held = Held::take(&path).and_then(|held| held.map(note).transpose());
        let held = held.map_err(|cause| Error::io(format_args!("cannot write {}", path.display()), cause))?;
        held.ok_or_else(|| {
            Error::invalid(format!("another run is using {}", self.folder)).remedy("wait until it has ended")
        })
    }

    pub async fn create(&self, context: &Context, project: &str, location: &str, kms_key: Option<&str>) -> Result<()> {
        self.sweep(context, project).await;
        let (client, bucket) = (&context.client, &self.folder.bucket);
        // An account may write objects into a bucket that it is not allowed to look up.
        if !self.temporary
            && client.find_bucket(bucket).await.map_or_else(|error| error.is_denied(), |found| found.is_some())
        {
            return Ok(());
        }
        let labels = Labels::from_iter(self.temporary.then(|| ("bqferry".into(), "temporary".into())));
        match client.create_bucket(project, bucket, location, &labels, kms_key).await {
            Err(error) if error.is_denied() && self.temporary => {
                let error = Error::from(error);
                let grant = error.remedy.iter().map(|grant| format!(", or {grant}")).collect::<String>();
                Err(error.remedy(format!("name a bucket with --bucket{grant}")))
            }
            Err(error) if !error.is_duplicate() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// If this fails, the lease stays behind for a later run.
    pub async fn remove(&self, context: &Context, lease: Option<Lease>) {
        if let Err(error) = self.delete(context).await {
            context.notice(format_args!("{} stays until a later extract removes it: {}", self.folder, error.message));
            lease.into_iter().for_each(Held::leave);
        }
    }

    async fn delete(&self, context: &Context) -> ApiResult<()> {
        let client = &context.client;
        let objects = match client.list_objects(&self.folder).await {
            Err(error) if error.is_not_found() => return Ok(()),
            objects => objects?,
        };
        let delete = |object: bqferry_client::Object| async move { client.delete_object(&object.path()).await };
        stream::iter(objects).map(delete).buffer_unordered(32).try_collect::<()>().await?;
        if self.temporary { client.delete_bucket(&self.folder.bucket).await } else { Ok(()) }
    }

    /// Removes what dead runs left. It is housekeeping, so whatever cannot be listed is passed over.
    async fn sweep(&self, context: &Context, project: &str) {
        for note in notes(context).into_iter().flat_map(fs::read_dir).flatten().flatten() {
            if let Ok(Some(held)) = Held::take(&note.path())
                && let Ok(dead) = serde_json::from_reader::<_, Self>(&held.file)
            {
                dead.remove(context, Some(held)).await;
            }
        }
        let is_old =
            |created: Option<DateTime<Utc>>| created.is_some_and(|time| context.client.now() - time > ABANDONED_AFTER);
        if self.temporary {
            for bucket in context.client.list_buckets(project, PREFIX).await.unwrap_or_default() {
                if is_old(bucket.time_created) && bucket.labels.get("bqferry").is_some_and(|label| label == "temporary")
                {
                    let folder = GcsPath { name: format!("{}/", bucket.name), bucket: bucket.name };
                    Self { folder, temporary: true }.remove(context, None).await;
                }
            }
        } else {
            let ours = GcsPath { name: PREFIX.into(), ..self.folder.clone() };
            for object in context.client.list_objects(&ours).await.unwrap_or_default() {
                if is_old(object.time_created) && object.name.find('/') == Some(PREFIX.len() + 32) {
                    let _ = context.client.delete_object(&object.path()).await;
                }
            }
        }
    }
}

/// A rehearsal on an emulator must not settle the notes of real runs.
fn notes(context: &Context) -> Result<PathBuf> {
    Ok(state_folder()?.join(if context.client.endpoints().is_emulator() { "emulated-extracts" } else { "extracts" }))
}
