//! Who signs in, who pays, and how gently the service is called.

use std::{path::PathBuf, time::Duration};

use bqferry_client::{CircuitBreaker, Client, Credentials, Settings};
use bqferry_engine::{Context, Span};
use bqferry_model::{Error, GcsPath, Result};

use crate::secrets::Secrets;

/// The options that each name a kind of sign-in.
pub const SIGN_INS: [&str; 4] = ["credentials", "credentials-json", "private-key", "refresh-token"];
pub const SECRETS: [&str; 4] = ["credentials-json", "private-key", "client-secret", "refresh-token"];

#[derive(Clone, clap::Args)]
pub struct ConnectionOptions {
    #[command(flatten)]
    client: ClientOptions,
    /// The project that runs and pays for jobs and read sessions [default: the one that holds the data]
    #[arg(long)]
    job_project: Option<String>,
    /// A Cloud Storage bucket. Tables are then read by extract through it, unless read-via says otherwise
    #[arg(long, value_parser = GcsPath::bucket_named)]
    bucket: Option<String>,
}

/// Copies that agree on these share their tokens, rate limit and circuit breaker.
#[derive(Clone, PartialEq, clap::Args)]
struct ClientOptions {
    /// A service account's key, or another credentials file, such as that of a workload identity [default: those of
    /// the command line, else Google's default credentials]
    #[arg(long, conflicts_with_all = ["credentials_json", "private_key", "refresh_token"])]
    credentials: Option<PathBuf>,
    /// The text of such a file
    #[arg(long, conflicts_with_all = ["private_key", "refresh_token"])]
    credentials_json: Option<String>,
    /// A service account's email, for private-key
    #[arg(long, requires = "private_key")]
    client_email: Option<String>,
    /// A service account's private key, in PEM form
    #[arg(long, requires = "client_email", conflicts_with = "refresh_token")]
    private_key: Option<String>,
    /// The id of an OAuth client, for refresh-token
    #[arg(long, requires = "refresh_token")]
    client_id: Option<String>,
    /// The secret of that client
    #[arg(long, requires = "refresh_token")]
    client_secret: Option<String>,
    /// A user's refresh token, issued to that client
    #[arg(long, requires_all = ["client_id", "client_secret"])]
    refresh_token: Option<String>,
    /// Have the service account's key act as this user, by domain-wide delegation
    #[arg(long)]
    subject: Option<String>,
    /// Act as this service account
    #[arg(long)]
    impersonate: Option<String>,
    /// What the token may do, such as bigquery and drive [default: cloud-platform]
    #[arg(long, value_delimiter = ',')]
    scopes: Vec<String>,
    /// The project whose API quota is used
    #[arg(long)]
    quota_project: Option<String>,
    /// At most this many requests a second, over all copies of the connection
    #[arg(long, value_parser = rate)]
    rate_limit: Option<f64>,
    /// Hold requests back after this many have failed in a row
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    circuit_breaker: Option<u32>,
    /// While they are held back, let one through this often [default: 30s]
    #[arg(long, requires = "circuit_breaker")]
    circuit_breaker_pause: Option<Span>,
}

pub struct Connections {
    /// The command line's.
    base: Context,
    secrets: Secrets,
    clients: Vec<(ClientOptions, Client)>,
}

impl Connections {
    pub fn new(base: &Context, secrets: &Secrets) -> Self {
        Self { base: base.clone(), secrets: secrets.clone(), clients: Vec::new() }
    }

    /// Contacts nobody.
    pub fn open(&mut self, options: &ConnectionOptions) -> Result<Context> {
        let client = match self.clients.iter().find(|(known, _)| *known == options.client) {
            Some((_, client)) => client.clone(),
            None => {
                let client = self.connect(&options.client)?;
                self.clients.push((options.client.clone(), client.clone()));
                client
            }
        };
        let job_project = self.base.job_project.clone().or(options.job_project.clone());
        let bucket = self.base.bucket.clone().or(options.bucket.clone());
        Ok(Context { client, job_project, bucket, ..self.base.clone() })
    }

    fn connect(&self, options: &ClientOptions) -> Result<Client> {
        let pause = options.circuit_breaker_pause.map_or(Duration::from_secs(30), |span| span.0);
        let (secrets, notice) = (self.secrets.clone(), self.base.on_notice.clone());
        let settings = Settings {
            rate_limit: options.rate_limit,
            circuit_breaker: options.circuit_breaker.map(|failures| CircuitBreaker { failures, pause }),
            on_notice: std::sync::Arc::new(move |message| notice(&secrets.hide(message))),
            ..self.base.client.settings().clone()
        };
        Client::new(options.credentials()?, self.base.client.endpoints().clone(), settings)
    }
}

impl ClientOptions {
    fn credentials(&self) -> Result<Credentials> {
        let mut credentials = match self {
            Self { credentials: Some(path), .. } => Credentials::from_file(path)?,
            Self { credentials_json: Some(text), .. } => Credentials::from_json(text)?,
            Self { client_email: Some(email), private_key: Some(key), .. } => Credentials::service_account(email, key)?,
            Self { client_id: Some(id), client_secret: Some(secret), refresh_token: Some(token), .. } => {
                Credentials::refresh_token(id, secret, token)
            }
            Self { client_email: None, client_id: None, client_secret: None, .. } => Credentials::default(),
            _ => return Err(Error::invalid("the sign-in is not complete").remedy("add private-key or refresh-token")),
        };
        credentials = self.subject.iter().fold(credentials, |credentials, email| credentials.with_subject(email));
        credentials = self.impersonate.iter().fold(credentials, |credentials, email| credentials.impersonating(email));
        credentials = self.quota_project.iter().fold(credentials, |credentials, id| credentials.with_quota_project(id));
        Ok(credentials.with_scopes(&self.scopes))
    }
}

fn rate(text: &str) -> Result<f64> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.001).ok_or_else(|| {
        Error::invalid(format!("`{text}` is not a rate")).remedy("give the requests a second, such as 20 or 0.5")
    })
}
