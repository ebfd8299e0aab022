//! Airbyte's source protocol in front of the engine's reader. `docs/airbyte.md` describes the connector.

mod catalog;
mod cdc;
mod check;
mod config;
mod emitter;
mod message;
mod output;
mod records;
mod resume;
mod schema;
mod state;
mod stream;
mod sync;

use std::path::{Path, PathBuf};

use bqferry_model::{Error, Result};
use serde_json::{Value, json};

use self::config::Config;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Print the settings that the connector takes
    Spec,
    /// Try the settings
    Check {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// List the streams and their schemas
    Discover {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Print the records of a configured catalog
    Read {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        #[arg(long, value_name = "FILE")]
        catalog: PathBuf,
        #[arg(long, value_name = "FILE")]
        state: Option<PathBuf>,
    },
}

impl Verb {
    /// An error has already been printed as a trace.
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Spec => message::print(&json!({"type": "SPEC", "spec": config::spec()})),
            Self::Check { config } => check::run(&config).await,
            Self::Discover { config } => discover(&config).await.inspect_err(|error| message::report(error, None)),
            Self::Read { config, catalog, state } => sync::run(&config, &catalog, state.as_deref()).await,
        }
    }
}

async fn discover(config: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let streams = catalog::discover(&config.connect()?, &config).await?;
    message::print(&json!({"type": "CATALOG", "catalog": {"streams": streams}}))
}

/// An empty file is `null`. No error quotes the file, which may hold a key.
fn read_json(what: &str, path: &Path) -> Result<Value> {
    let place = format!("the {what} {}", path.display());
    let text = std::fs::read_to_string(path).map_err(|cause| Error::io(format_args!("cannot read {place}"), cause))?;
    match text.trim_start_matches('\u{feff}').trim_end() {
        "" => Ok(Value::Null),
        text => serde_json::from_str(text).map_err(|cause| Error::invalid(format!("{place} is not JSON: {cause}"))),
    }
}
