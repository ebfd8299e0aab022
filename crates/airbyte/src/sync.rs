//! `read`: all the streams of a catalog, side by side.

use std::{collections::HashMap, path::Path};

use bqferry_engine::{Context, read::streams_in_budget};
use bqferry_model::{Error, ErrorKind, Result};
use futures::{StreamExt, stream::iter};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{
    catalog::{self, Configured},
    config::Config,
    message::{self, Descriptor},
    output::Output,
    state, stream,
};

/// About what one read stream carries in a second.
const BYTES_PER_CONNECTION: u64 = 16 << 20;

/// What the streams of one `read` share.
pub struct Sync {
    pub config: Config,
    pub context: Context,
    pub output: Output,
    pub states: HashMap<Descriptor, Value>,
    /// One permit for each query or read stream.
    pub connections: Semaphore,
    most_connections: usize,
    streams: Vec<Configured>,
}

/// A stream that fails does not stop the others, and the first failure is the result.
pub async fn run(config: &Path, catalog: &Path, state: Option<&Path>) -> Result<()> {
    let sync = Sync::open(config, catalog, state).await.inspect_err(|error| message::report(error, None))?;
    let mut outcomes = iter(&sync.streams).map(|stream| sync.read(stream)).buffer_unordered(sync.most_connections);
    let mut outcome = Ok(());
    while let Some(next) = outcomes.next().await {
        let is_pointless = next.as_ref().is_err_and(|error| error.kind == ErrorKind::OutputClosed);
        outcome = outcome.and(next);
        if is_pointless {
            break;
        }
    }
    drop(outcomes);
    sync.output.close().await;
    outcome
}

impl Sync {
    async fn open(config: &Path, catalog: &Path, state: Option<&Path>) -> Result<Self> {
        let (config, streams, states) = (Config::load(config)?, catalog::load(catalog)?, state::load(state)?);
        let tables: Vec<_> = streams.iter().filter_map(|stream| stream.table(&config).ok()).collect();
        let context = config.connect()?;
        config.check_filters(&context, &tables).await?;
        let most_connections = streams_in_budget(&context).min(config.most_streams.unwrap_or(usize::MAX));
        let (output, connections) = (Output::from_env()?, Semaphore::new(most_connections));
        Ok(Self { config, context, output, states, connections, most_connections, streams })
    }

    /// An even share, or more for a large table, which then runs beside fewer others.
    pub fn connections_for(&self, bytes: u64) -> usize {
        let by_size = bytes.div_ceil(BYTES_PER_CONNECTION).min(self.most_connections as u64) as usize;
        by_size.max(self.most_connections / self.streams.len()).max(1)
    }

    pub async fn announce_status(&self, stream: &Descriptor, status: &str) -> Result<()> {
        self.output.announce(message::line(&message::status(stream, status))).await
    }

    async fn read(&self, stream: &Configured) -> Result<()> {
        let name = &stream.descriptor;
        let read = async {
            self.announce_status(name, "STARTED").await?;
            stream::read(self, stream).await?;
            self.announce_status(name, "COMPLETE").await
        };
        let outcome = read.await.map_err(|error: Error| error.at(format_args!("stream {name}")));
        if let Err(error) = &outcome {
            let _ = self.announce_status(name, "INCOMPLETE").await;
            message::report(error, Some(name));
        }
        outcome
    }
}
