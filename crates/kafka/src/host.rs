//! What the process gives each connector: the worker's settings, a client and a part of the memory.

use std::{path::PathBuf, sync::Arc};

use bqferry_client::{Client, Credentials, Settings};
use bqferry_engine::Context;
use bqferry_model::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::{
    config::{self, Connector, Definition, Worker},
    delivery::Sink,
};

pub struct Host {
    pub worker: Worker,
    pub context: Context,
    credentials: Credentials,
    connectors: usize,
}

/// A connector's file, and what it held when it was read and checked.
pub struct Source {
    pub path: PathBuf,
    pub definition: Definition,
}

impl Host {
    pub fn new(worker: Worker, context: Context, credentials: Credentials, connectors: usize) -> Self {
        Self { worker, context, credentials, connectors }
    }

    pub fn read(&self, path: PathBuf) -> Result<Source> {
        let written = config::read_connector(&path)?;
        let checked = self.worker.define(written).and_then(|definition| self.check(&definition).map(|()| definition));
        let definition = checked.map_err(|error| error.at(path.display()))?;
        definition.notices.iter().for_each(|notice| self.context.notice(format_args!("{}: {notice}", path.display())));
        Ok(Source { path, definition })
    }

    /// Checks every setting, and contacts nobody.
    pub fn check(&self, definition: &Definition) -> Result<()> {
        let connector = &definition.connector;
        let check = || {
            connector.uses_credentials_project()?;
            Sink::new(Context { on_notice: Arc::new(|_| ()), ..self.context_of(definition)? }, connector.clone())
                .map(drop)
        };
        check().map_err(|error| definition.secrets.scrub_error(error))
    }

    /// A sink, and what stops it alone.
    pub async fn sink(&self, definition: &Definition) -> Result<(Sink, CancellationToken)> {
        let connector = &definition.connector;
        let mut context = self.context_of(definition)?;
        if connector.uses_credentials_project()? && context.job_project.is_none() {
            let nameless = || connector.properties.error("useCredentialsProjectId", "the credentials name no project");
            // The client's default would let GOOGLE_CLOUD_PROJECT win over the key.
            context.job_project = Some(match self.credentials_of(connector)?.project() {
                Some(project) => project.into(),
                None => context.client.default_project().await.ok_or_else(nameless)?,
            });
        }
        let stop = context.stop.clone();
        Ok((Sink::new(context, connector.clone())?, stop))
    }

    fn credentials_of(&self, connector: &Connector) -> Result<Credentials> {
        Ok(connector.credentials()?.unwrap_or_else(|| self.credentials.clone()))
    }

    fn context_of(&self, Definition { connector, secrets, .. }: &Definition) -> Result<Context> {
        let (shared, name, secrets) = (&self.context, connector.name.clone(), secrets.clone());
        let tell = shared.on_notice.clone();
        let on_notice = Arc::new(move |message: &str| tell(&format!("{name}: {}", secrets.scrub(message))));
        let usual = Settings { on_notice: on_notice.clone(), ..shared.client.settings().clone() };
        let credentials = self.credentials_of(connector)?;
        Ok(Context {
            client: Client::new(credentials, shared.client.endpoints().clone(), connector.client_settings(usual)?)?,
            budget: shared.budget.part(self.connectors),
            stop: shared.stop.child_token(),
            on_notice,
            ..shared.clone()
        })
    }
}

impl Source {
    pub fn name(&self) -> &str {
        &self.definition.connector.name
    }

    /// The error as the user may see it.
    pub fn blame(&self, error: Error) -> Error {
        self.definition.secrets.scrub_error(error).at(self.name())
    }
}
