//! From the options that every command shares to a signed-in [`Context`].

use std::{path::PathBuf, sync::Arc, time::Duration};

use bqferry_client::{Client, Credentials, Endpoints, Settings};
use bqferry_engine::{Budget, ByteSize, Context, Place};
use bqferry_model::{Error, GcsPath, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Exit, report::Report};

/// How long an interrupted run may take to clean up.
const GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct Connection {
    /// A service account's key, or another credentials file [default: Google's default credentials]
    #[arg(long, global = true, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// Act as this service account
    #[arg(long, global = true, value_name = "EMAIL")]
    impersonate: Option<String>,
    /// Have the service account's key act as this user, by domain-wide delegation
    #[arg(long, global = true, value_name = "EMAIL")]
    subject: Option<String>,
    /// What the token may do, such as bigquery,drive [default: cloud-platform]
    #[arg(long, global = true, value_name = "A,B", value_delimiter = ',')]
    pub scopes: Vec<String>,
    /// The project that runs and pays for jobs and read sessions [default: the one that holds the data]
    #[arg(long, global = true, value_name = "PROJECT")]
    job_project: Option<String>,
    /// The Cloud Storage bucket for extracts and staged loads
    #[arg(long, global = true, value_name = "NAME")]
    bucket: Option<String>,
    /// Refuse a query or a read session that would take the run's bill past this
    #[arg(long, global = true, value_name = "SIZE")]
    max_bytes_billed: Option<ByteSize>,
    /// The memory to work in [default: 256MiB]
    #[arg(long, global = true, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// The URL of a sandbox, in place of what the environment says.
    #[arg(skip)]
    pub emulator: Option<String>,
}

impl Connection {
    /// The memory to work in, if no other option was given.
    pub fn memory_alone(&self) -> Option<ByteSize> {
        (*self == Self { memory: self.memory, ..Self::default() }).then(|| self.memory.unwrap_or(Budget::DEFAULT))
    }

    /// The sign-in options that were given, by name.
    pub fn sign_in(&self) -> Vec<(&'static str, String)> {
        let given = [
            ("credentials", self.credentials.as_ref().map(|path| path.to_string_lossy().into())),
            ("impersonate", self.impersonate.clone()),
            ("subject", self.subject.clone()),
            ("scopes", Some(self.scopes.join(",")).filter(|scopes| !scopes.is_empty())),
        ];
        given.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub fn credentials(&self) -> Result<Credentials> {
        let credentials = self.credentials.as_ref().map_or(Ok(Credentials::default()), Credentials::from_file)?;
        let credentials =
            self.impersonate.iter().fold(credentials, |credentials, email| credentials.impersonating(email));
        let credentials = self.subject.iter().fold(credentials, |credentials, email| credentials.with_subject(email));
        Ok(credentials.with_scopes(&self.scopes))
    }

    pub(crate) fn open(&self, report: &Report) -> Result<Context> {
        let report = report.clone();
        self.context(Arc::new(move |message: &str| report.notice(message)))
    }

    /// Contacts nobody yet. `on_notice` hears what a user should know of a run.
    pub fn context(&self, on_notice: Arc<dyn Fn(&str) + Send + Sync>) -> Result<Context> {
        let credentials = self.credentials()?;
        let endpoints = self.emulator.as_deref().map_or_else(Endpoints::from_env, Endpoints::emulator)?;
        let client =
            Client::new(credentials, endpoints, Settings { on_notice: on_notice.clone(), ..Settings::from_env()? })?;
        Ok(Context {
            job_project: self.job_project.clone(),
            bucket: self.bucket.as_deref().map(GcsPath::bucket_named).transpose()?,
            max_bytes_billed: self.max_bytes_billed.map(|size| size.0),
            ..Context::new(client, self.memory.unwrap_or(Budget::DEFAULT), on_notice)
        })
    }
}

/// `--job-project`, else the project of the environment or the credentials.
pub async fn default_project(context: &Context) -> Option<String> {
    match &context.job_project {
        Some(project) => Some(project.clone()),
        None => context.client.default_project().await,
    }
}

/// The project in which to run a query whose rows go to `destination`.
pub async fn query_project(context: &Context, destination: Option<&Place>) -> Result<String> {
    match (default_project(context).await, destination) {
        (Some(project), _) => Ok(project),
        (None, Some(Place::Table(table))) => Ok(table.project.clone()),
        (None, _) if context.client.endpoints().is_emulator() => Ok("sandbox".into()),
        (None, _) => Err(Error::invalid("no project is set to run the query in").remedy("add --job-project")),
    }
}

/// The first SIGINT or SIGTERM lets the run clean up. A second ends it at once, which is as safe as any kill.
pub fn stop_on_signal(context: &Context) -> Result<()> {
    let listen = |kind| signal(kind).map_err(|cause| Error::io("cannot listen for signals", cause));
    let (mut interrupt, mut terminate, stop) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?, context.stop.clone());
    tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
        next().await;
        stop.cancel();
        let _ = tokio::time::timeout(GRACE, next()).await;
        std::process::exit(Exit::Failed as i32);
    });
    Ok(())
}
