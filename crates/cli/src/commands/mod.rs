//! The subcommands. Each turns its arguments into a call of the engine, and prints the result.

mod airbyte;
mod browse;
mod check;
mod copy;
#[cfg(feature = "sandbox")]
mod demo;
mod kafka;
mod login;
mod query;
mod run;
mod singer;
mod verify;

use bqferry_model::{Resource, Result, TableRef};
use clap::CommandFactory;

use crate::{Cli, Exit, grid, report::Report, session::Connection};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy rows between a table, files and a pipe
    Copy(Box<copy::Args>),
    /// Run GoogleSQL, and show its result or write it as `copy` does
    Query(Box<query::Args>),
    /// Run a job file of many copies, or the BigQuery sources of an exported Data Fusion pipeline
    Run(Box<run::Args>),
    /// List a project's datasets, or a dataset's tables
    Ls {
        #[arg(value_name = "bq://P[/D]")]
        place: Option<Resource>,
    },
    /// Show a table's columns; into a pipe, as the JSON that --schema reads
    Schema {
        #[arg(value_name = "bq://P/D/T")]
        table: TableRef,
        /// Print them in this form, also on a terminal
        #[arg(long, value_enum)]
        format: Option<browse::SchemaFormat>,
    },
    /// Show what these credentials can do, and how to grant what they cannot
    Check {
        #[arg(value_name = "bq://P/D[/T]")]
        place: Resource,
    },
    /// Tell whether two places hold the same rows; exit with 3 if not
    Verify(Box<verify::Args>),
    /// Sign in through a browser, with an OAuth client of your own
    Login(login::Args),
    /// Move Kafka topics into tables, exactly once, by the config of Kafka Connect's BigQuery sink
    Kafka(bqferry_kafka::Args),
    /// Act as Airbyte's BigQuery source; the same program as source-bigquery
    #[command(subcommand)]
    Airbyte(bqferry_airbyte::Verb),
    /// Load Singer messages from stdin, as Meltano's loader does; the same program as target-bigquery
    #[command(version, display_name = "target-bigquery")]
    Singer(bqferry_singer::Args),
    /// Run a local, in-memory BigQuery
    #[cfg(feature = "sandbox")]
    Sandbox(bqferry_sandbox::Options),
    /// Load, upsert, export and verify on a sandbox of its own, showing each command
    #[cfg(feature = "sandbox")]
    Demo {
        /// A file of your own to use instead of the sample
        file: Option<std::path::PathBuf>,
    },
    /// Print a script that makes a shell complete bqferry's commands
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub async fn run(self, connection: &Connection, report: &Report) -> Result<Exit> {
        let open = || connection.open(report);
        match self {
            Self::Copy(args) => return args.run(&open()?, report).await,
            Self::Query(args) => return args.run(&open()?, report).await,
            Self::Run(args) => return args.run(connection, report).await,
            Self::Verify(args) => return args.run(&open()?, report).await,
            Self::Check { place } => return check::run(&open()?, report, place).await,
            Self::Airbyte(verb) => return airbyte::run(verb, connection).await,
            Self::Kafka(args) => kafka::run(args, connection, report).await?,
            Self::Singer(args) => singer::run(args, connection, report).await?,
            Self::Login(args) => args.run(&connection.scopes, report).await?,
            Self::Ls { place } => browse::list(&open()?, report, place).await?,
            Self::Schema { table, format } => browse::schema(&open()?, report, &table, format).await?,
            #[cfg(feature = "sandbox")]
            Self::Sandbox(options) => {
                let cannot_serve = |cause| bqferry_model::Error::io("cannot start the sandbox", cause);
                bqferry_sandbox::serve(options)
                    .await
                    .map_err(|cause| cannot_serve(cause).remedy("choose a free --port"))?;
            }
            #[cfg(feature = "sandbox")]
            Self::Demo { file } => return demo::run(file).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "bqferry", &mut script);
                grid::print(&String::from_utf8_lossy(&script))?;
            }
        }
        Ok(Exit::Done)
    }
}
