//! `bqferry demo`: real commands against a sandbox that lives as long as the demo.

use std::{fs, path::PathBuf};

use bqferry_model::{Error, Result};
use bqferry_sandbox::{Options, Sandbox};
use clap::Parser;

use crate::{Cli, Exit, grid, report::Report};

const DATASET: &str = "bq://demo/harbour";
const TABLE: &str = "bq://demo/harbour/crossings";
const SAMPLE: &str = "\
id,route,pier,departs,fare,passengers
1,north,007,2025-06-01T06:30:00Z,12.50,214
2,north,007,2025-06-01T08:30:00Z,12.50,NA
3,islands,012,2025-06-01T09:00:00.000250Z,90071992547409.93,87
4,islands,012,2025-06-01T15:00:00Z,31.00,133
";
const CORRECTIONS: &str = r#"{"id": 2, "passengers": 198}
{"id": 5, "passengers": 41}
"#;

pub async fn run(file: Option<PathBuf>) -> Result<Exit> {
    let cannot = |cause| Error::io("cannot set up the demo", cause);
    let sandbox = Sandbox::start(Options::default()).await.map_err(cannot)?;
    let file = file.map(std::path::absolute).transpose().map_err(cannot)?;
    let folder = tempfile::tempdir().map_err(cannot)?;
    std::env::set_current_dir(&folder).map_err(cannot)?;
    let demo = Demo { url: sandbox.url().to_string() };

    let input = match &file {
        Some(file) => file.to_string_lossy().into_owned(),
        None => show_file("crossings.csv", SAMPLE)?,
    };
    demo.step(
        "Load a file. The table is created with types that keep every value.",
        &["copy", &input, TABLE, "--location", "US"],
    )
    .await?;
    demo.step("Look at the dataset.", &["ls", DATASET]).await?;
    demo.step("Prove that it holds what the file holds.", &["verify", &input, TABLE]).await?;
    if file.is_none() {
        let upsert = ["copy", &show_file("corrections.jsonl", CORRECTIONS)?, TABLE, "--mode", "upsert", "--key", "id"];
        demo.step("Upsert. Columns that the input lacks are left alone.", &upsert).await?;
    }
    let sql =
        format!("SELECT * FROM demo.harbour.crossings {}", if file.is_none() { "ORDER BY id" } else { "LIMIT 5" });
    demo.step("Query it.", &["query", &sql, "--job-project", "demo"]).await?;
    demo.step("Export it.", &["copy", TABLE, "crossings.parquet"]).await?;
    demo.step("Prove that the export holds what the table holds.", &["verify", TABLE, "crossings.parquet"]).await?;
    grid::print("\nThat ran on an in-memory sandbox. To try more, start one with `bqferry sandbox`.")
        .map(|()| Exit::Done)
}

fn show_file(name: &str, contents: &str) -> Result<String> {
    fs::write(name, contents).map_err(|cause| Error::io(format_args!("cannot write {name}"), cause))?;
    grid::print(&format!("\n$ cat {name}\n{}", contents.trim_end())).map(|()| name.into())
}

struct Demo {
    url: String,
}

impl Demo {
    async fn step(&self, purpose: &str, args: &[&str]) -> Result<()> {
        let quoted = args.iter().map(|arg| if arg.contains(' ') { format!("'{arg}'") } else { arg.to_string() });
        grid::print(&format!("\n# {purpose}\n$ bqferry {}", quoted.collect::<Vec<_>>().join(" ")))?;
        let mut cli = Cli::try_parse_from([&["bqferry"], args].concat()).map_err(Error::failed)?;
        cli.connection.emulator = Some(self.url.clone());
        match Box::pin(cli.command.run(&cli.connection, &Report::new(false))).await? {
            Exit::Done => Ok(()),
            _ => Err(Error::failed(format!("`bqferry {}` did not succeed", args[0]))),
        }
    }
}
