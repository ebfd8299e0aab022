//! `bqferry login`.

use std::path::PathBuf;

use bqferry_client::{Endpoints, Login, OAuthClient, Settings, login_file};
use bqferry_model::{Error, Result};

use crate::report::Report;

const SECRET_VARIABLE: &str = "BQFERRY_CLIENT_SECRET";

#[derive(clap::Args)]
pub struct Args {
    /// The file of your OAuth client, as the Google Cloud console offers it
    #[arg(value_name = "CLIENT.json", required_unless_present = "client_id", conflicts_with = "client_id")]
    client: Option<PathBuf>,
    /// The client's id, instead of its file. Its secret then comes from BQFERRY_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Where to keep the credentials, for use with --credentials [default: where every command finds them]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The port on 127.0.0.1 that the browser comes back to; over SSH, forward it [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
}

impl Args {
    pub async fn run(self, scopes: &[String], report: &Report) -> Result<()> {
        let client = match (&self.client, self.client_id) {
            (Some(path), _) => OAuthClient::from_file(path)?,
            (None, id) => {
                let unset =
                    |_| Error::invalid("the client's secret is missing").remedy(format!("set {SECRET_VARIABLE}"));
                OAuthClient {
                    id: id.unwrap_or_default(),
                    secret: std::env::var(SECRET_VARIABLE).map_err(unset)?.into(),
                }
            }
        };
        let homeless = || Error::invalid("there is no home folder").remedy("name a file with --output");
        let path = self.output.or_else(login_file).ok_or_else(homeless)?;
        let settings = Settings::from_env()?;
        let login = Login::start(client, scopes, self.port.unwrap_or(0), Endpoints::from_env()?).await?;
        report.notice(&format!("to sign in, open {}", login.url()));
        if !self.no_browser {
            // Without a browser the address above still serves.
            let _ = open::that_detached(login.url());
        }
        login.finish(&settings).await?.save(&path)?;
        report.notice(&format!("signed in; the credentials are in {}", path.display()));
        Ok(())
    }
}
