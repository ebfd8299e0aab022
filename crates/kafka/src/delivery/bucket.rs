//! The bucket in which loads are staged.

use std::sync::LazyLock;

use bqferry_client::{Labels, Object, Table};
use bqferry_model::{Error, ErrorKind, GcsPath, Result};
use chrono::TimeDelta;
use regex::Regex;

use super::{Shared, settings::Loads};

/// No cycle is this long, so an older file was left by a process that died before it had named its job.
const ABANDONED_AFTER: TimeDelta = TimeDelta::days(7);
/// A topic, the task's ID, a time, and in later versions an offset.
static CONNECTS_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[^/]+_[\w-]+_\d+$").expect("it is valid"));

impl Shared {
    /// Once in a run: creates the bucket beside the table if need be, and clears out abandoned files.
    pub(super) async fn ready_bucket(&self, table: &Table) -> Result<()> {
        let (client, Some(loads)) = (&self.context.client, &self.settings.loads) else { return Ok(()) };
        let ready = || async {
            let objects = match client.list_objects(&loads.own).await {
                Err(error) if error.is_not_found() && loads.creates_bucket => {
                    let (project, location) = (self.context.job_project(&table.reference.project), &table.location);
                    let (location, labels) = (location.as_deref().unwrap_or("US"), Labels::new());
                    return match client.create_bucket(project, &loads.own.bucket, location, &labels, None).await {
                        Err(error) if !error.is_duplicate() => Err(error.into()),
                        _ => Ok(()),
                    };
                }
                Err(error) if error.is_not_found() => return Err(loads.no_bucket()),
                objects => objects?,
            };
            let cutoff = client.now() - ABANDONED_AFTER;
            for object in objects.iter().filter(|object| object.time_created.is_some_and(|time| time < cutoff)) {
                client.delete_object(&object.path()).await?;
            }
            Ok(())
        };
        self.bucket.get_or_try_init(ready).await.copied()
    }

    /// The files that Connect has staged for a topic and not loaded. Their offsets are committed already.
    pub(super) async fn left_by_connect(&self, loads: &Loads, topic: &str) -> Result<Vec<Object>> {
        // They are named after the topic as the transforms leave it. Where that varies, any file could be one.
        let stem = self.shaper.routed(topic).map(|routed| routed + "_").unwrap_or_default();
        let prefix = GcsPath { name: format!("{}{stem}", loads.folder.name), ..loads.folder.clone() };
        let is_connects = |object: &Object| CONNECTS_NAME.is_match(&object.name[loads.folder.name.len()..]);
        match self.context.client.list_objects(&prefix).await {
            Err(error) if error.is_not_found() && loads.creates_bucket => Ok(Vec::new()),
            Err(error) if error.is_not_found() => Err(loads.no_bucket()),
            objects => Ok(objects?.into_iter().filter(is_connects).collect()),
        }
    }
}

impl Loads {
    fn no_bucket(&self) -> Error {
        Error::new(ErrorKind::NotFound, format!("there is no bucket gs://{}", self.own.bucket))
            .remedy("create it, or set autoCreateBucket=true")
    }
}
