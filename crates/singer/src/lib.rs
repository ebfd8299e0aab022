//! The Singer target, which takes the place of Meltano's `target-bigquery`. `docs/singer.md` describes its behaviour.
//!
//! `input` cuts the messages into blocks and decodes them. `run` acts on them in order: a SCHEMA passes the stream
//! `maps`, gets its columns from `schema`, and opens a `sink`, which is the engine's writer for one table.

mod config;
#[cfg(test)]
mod fuzz;
mod input;
mod maps;
mod options;
mod run;
mod schema;
mod sink;

use std::{fs::File, io::Read, path::PathBuf, sync::Arc, time::Duration};

use bqferry_client::{Client, Credentials, Endpoints, Labels, Settings};
use bqferry_engine::{ByteSize, Context, pool, write::Session};
use bqferry_model::{Error, ErrorKind, GcsPath, Result};

use self::{
    config::{AboutFormat, Config},
    maps::Maps,
    run::Run,
    sink::Shared,
};

/// The first streams get no more memory for buffers than if there were this many.
const EXPECTED_STREAMS: usize = 4;
/// A failing call is retried for at most this many times `timeout`.
const TIMEOUTS_TO_GIVE_UP: u32 = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A JSON file of settings, or ENV for TARGET_BIGQUERY_* variables and .env; later ones win
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Read the messages from this file instead of stdin
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Describe the target and its settings
    #[arg(long)]
    about: bool,
    /// The format of --about
    #[arg(long, value_enum, default_value = "markdown")]
    format: AboutFormat,
}

/// A target whose settings have been checked, and which has contacted nobody yet.
pub struct Target {
    shared: Shared,
    maps: Maps,
    input: Option<PathBuf>,
}

impl Args {
    /// The text to print instead of loading anything.
    pub fn about(&self) -> Option<String> {
        self.about.then(|| config::about(self.format))
    }

    pub fn target(self, memory: ByteSize, on_notice: Arc<dyn Fn(&str) + Send + Sync>) -> Result<Target> {
        let config = Config::load(&self.config)?;
        config.unknown.iter().for_each(|name| on_notice(&format!("there is no setting `{name}`, so it is ignored")));
        let maps = Maps::new(&config)?;
        let credentials = match (config.text("credentials_path"), config.text("credentials_json")) {
            (Some(path), _) => Credentials::from_file(path).map_err(|error| error.at("`credentials_path`"))?,
            (None, Some(key)) => Credentials::from_json(&key).map_err(|error| error.at("`credentials_json`"))?,
            (None, None) => Credentials::default(),
        };
        let (usual, timeout) =
            (Settings::from_env()?, Duration::from_secs(config.number("timeout").unwrap_or_default() as u64));
        let settings = Settings {
            request_timeout: usual.request_timeout.min(timeout),
            retry_time: usual.retry_time.min(timeout * TIMEOUTS_TO_GIVE_UP),
            on_notice: on_notice.clone(),
            ..usual
        };
        config.number("options.max_workers").into_iter().for_each(pool::limit);
        let client = Client::new(credentials, Endpoints::from_env()?, settings)?;
        let context = Context { bucket: bucket(&config)?, ..Context::new(client, memory, on_notice) };
        let session = Session::plain().eager().expecting(EXPECTED_STREAMS);
        Ok(Target { shared: Shared { context, config, session }, maps, input: self.input })
    }
}

impl Target {
    pub fn context(&self) -> &Context {
        &self.shared.context
    }

    /// Loads the messages, and prints STATE on stdout.
    pub async fn load(self) -> Result<()> {
        let (reader, name): (Box<dyn Read + Send>, _) = match &self.input {
            Some(path) => {
                let file = File::open(path)
                    .map_err(|cause| Error::io(format_args!("cannot open {}", path.display()), cause))?;
                (Box::new(file), path.display().to_string())
            }
            None => (Box::new(std::io::stdin()), "stdin".into()),
        };
        self.shared.context.unless_stopped(self.check_destination()).await?;
        Run::new(self.shared, self.maps).load(input::lines::blocks(reader, name)).await
    }

    /// The dataset has to exist, and a missing bucket is created.
    async fn check_destination(&self) -> Result<()> {
        let Shared { context: Context { client, bucket, .. }, config, .. } = &self.shared;
        let dataset = config.dataset()?;
        let found = client.find_dataset(&dataset).await?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no dataset {dataset}"))
                .remedy("check the settings `project` and `dataset`, or create it")
        })?;
        // An account may write objects without being allowed to look at their bucket.
        if let Some(bucket) = bucket
            && let Ok(None) = client.find_bucket(bucket).await
        {
            let location = config.text("location").or(found.location).unwrap_or_else(|| "US".into());
            match client.create_bucket(&dataset.project, bucket, &location, &Labels::new(), None).await {
                Err(error) if !error.is_duplicate() => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}

/// The bucket, if the method needs one.
fn bucket(config: &Config) -> Result<Option<String>> {
    if config.text("method").as_deref() != Some("gcs_stage") {
        return Ok(None);
    }
    let path = config.text("bucket").map(|name| format!("gs://{}", name.trim_start_matches("gs://")).parse());
    match path.transpose()? {
        Some(GcsPath { bucket, name }) if name.is_empty() => Ok(Some(bucket)),
        _ => {
            Err(Error::invalid("the method gcs_stage needs a bucket")
                .remedy("set `bucket` to its name, without a path"))
        }
    }
}
