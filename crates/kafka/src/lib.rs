//! The Kafka sink: the Connect BigQuery sink's config on bqferry's writer. `docs/kafka.md` describes its behaviour.
//!
//! `config` reads the files, `delivery` consumes and commits, and `records` turns what it consumed into rows of tables.
//! The `supervisor` runs each connector, and `api` shows and steers them.

mod api;
pub mod batch;
pub mod config;
pub mod delivery;
mod host;
pub mod records;
pub mod status;
mod supervisor;

use std::{path::PathBuf, sync::Arc};

use bqferry_client::Credentials;
use bqferry_engine::Context;
use bqferry_model::{Error, Result};

use self::{
    api::Listeners,
    config::Worker,
    host::{Host, Source},
    supervisor::{Supervised, Supervisor},
};

#[derive(clap::Args)]
pub struct Args {
    /// The config of each connector, as Kafka Connect takes it
    #[arg(value_name = "CONNECTOR.json", required = true)]
    connectors: Vec<PathBuf>,
    /// A Connect worker's settings: brokers, TLS and SASL, converters, config providers and `listeners`
    #[arg(long, value_name = "WORKER.properties")]
    worker: Option<PathBuf>,
    /// Give or override a key of the worker and of every connector, such as bootstrap.servers=HOST:9092
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Check the config, the group's offsets and the tables, without joining the group or writing
    #[arg(long)]
    pub dry_run: bool,
}

/// Connectors whose settings have been checked, and which have contacted nobody yet.
pub struct Process {
    host: Arc<Host>,
    sources: Vec<Source>,
    listeners: Listeners,
}

impl Args {
    /// `credentials` serve the connectors that name no key. They all share the memory of `context`.
    pub fn check(self, context: Context, credentials: Credentials) -> Result<Process> {
        // Left to librdkafka, OpenSSL would free its state at exit, under the feet of threads that are still ending.
        openssl_sys::init();
        // Clap's own error would quote the argument, which may be a secret.
        let pair = |text: &String| match text.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.to_owned())),
            _ => Err(Error::invalid("an argument of --set names no key").remedy("write --set KEY=VALUE")),
        };
        let worker = Worker::load(self.worker.as_deref(), self.set.iter().map(pair).collect::<Result<_>>()?)?;
        let listeners = Listeners::of(&worker.properties).map_err(|error| worker.secrets.scrub_error(error))?;
        let host = Host::new(worker, context, credentials, self.connectors.len());
        let mut sources: Vec<Source> = Vec::new();
        for path in self.connectors {
            let source = host.read(path)?;
            if let Some(other) = sources.iter().find(|other| other.name() == source.name()) {
                let (first, second) = (other.path.display(), source.path.display());
                return Err(Error::invalid(format!("{first} and {second} both name a connector {}", source.name()))
                    .remedy("give each its own `name`"));
            }
            sources.push(source);
        }
        Ok(Process { host: Arc::new(host), sources, listeners })
    }
}

impl Process {
    /// Tells what each connector would do, a line at a time.
    pub async fn rehearse(self, mut print: impl FnMut(&str) -> Result<()>) -> Result<()> {
        for source in &self.sources {
            let (sink, _) = self.host.sink(&source.definition).await?;
            let lines = self.host.context.unless_stopped(sink.rehearse()).await;
            for line in lines.map_err(|error| source.blame(error))? {
                print(&format!("{}: {}", source.name(), source.definition.secrets.scrub(&line)))?;
            }
        }
        Ok(())
    }

    /// Runs until the context is stopped, or until a failure that nobody could mend through the API.
    pub async fn run(self) -> Result<()> {
        let Self { host, sources, listeners } = self;
        let patience = listeners.patience();
        let (handles, connectors) = sources.into_iter().map(|source| Supervised::new(host.clone(), source)).unzip();
        let supervisor = Arc::new(Supervisor { host, connectors: handles });
        let _servers = listeners.serve(&supervisor).await?;
        supervisor.run(connectors, patience).await
    }
}
