//! `bqferry airbyte`.

use bqferry_airbyte::Verb;
use bqferry_model::{Error, Result};

use crate::{Exit, session::Connection};

pub async fn run(verb: Verb, connection: &Connection) -> Result<Exit> {
    if *connection != Connection::default() {
        return Err(Error::invalid("a connector takes its settings from --config alone").remedy("move them there"));
    }
    // Errors are messages on stdout. Unlike a pipe's reader, a destination that leaves early fails the run.
    Ok(match verb.run().await {
        Ok(()) => Exit::Done,
        Err(error) if error.needs_user() => Exit::NeedsUser,
        Err(_) => Exit::Failed,
    })
}
