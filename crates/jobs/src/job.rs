//! A file, read and checked as a whole before anything is copied.

use std::{fs, path::PathBuf};

use bqferry_engine::{Budget, ByteSize, Context};
use bqferry_model::{Error, Result};
use futures::{StreamExt, stream};

use crate::{
    Outcome, Overrides,
    entry::{Entries, Entry},
    expand::{self, Expanded, Task},
    file::{self, JobOptions},
    fusion, options,
    secrets::Secrets,
    variables::Variables,
    yaml,
};

const LOOKUPS_AT_ONCE: usize = 16;

/// What the command line says.
#[derive(Default)]
pub struct Request {
    pub file: PathBuf,
    pub destination: Option<String>,
    pub args: Vec<(String, String)>,
    /// Data Fusion's saved connections.
    pub connections: Option<PathBuf>,
    pub overrides: Overrides,
    /// Options of a connection, by name.
    pub sign_in: Vec<(&'static str, String)>,
    pub memory: Option<ByteSize>,
    pub parallel: Option<u32>,
}

pub struct Job {
    pub(crate) base: Context,
    pub(crate) tasks: Vec<Task>,
    /// The sources that could not be looked up.
    pub(crate) failures: Vec<Outcome>,
    pub(crate) memory: ByteSize,
    pub(crate) parallel: Option<u32>,
    pub(crate) max_bytes_billed: Option<u64>,
    /// The same for each attempt at one run.
    pub(crate) identity: String,
    pub(crate) secrets: Secrets,
}

impl Job {
    /// Looks tables up, and changes nothing. Fails with every mistake that it has found in the file.
    pub async fn load(request: &Request, base: &Context) -> Result<Self, Vec<Error>> {
        let (variables, secrets, mut mistakes) = (Variables::new(&request.args), Secrets::default(), Vec::new());
        let mut entries = Entries::new(request, base, &secrets);
        let (options, entries) =
            read(&mut entries, &variables, base, &mut mistakes).await.map_err(|error| vec![error])?;

        // One destination for all gives each entry a place of its own in it.
        let apart = request.destination.is_some() && entries.len() > 1;
        let expanded: Vec<_> =
            stream::iter(&entries).map(|entry| tasks(entry, apart)).buffered(LOOKUPS_AT_ONCE).collect().await;
        let (mut tasks, mut failures) = (Vec::new(), Vec::new());
        for (entry, found) in entries.iter().zip(expanded) {
            for found in found.map_err(|mistake| mistakes.push(mistake)).unwrap_or_default() {
                match found {
                    Ok(task) => tasks.push(task),
                    Err((name, error)) => {
                        failures.push(Outcome::unstarted(secrets.hide(&name), entry.at.clone(), secrets.hide_in(error)))
                    }
                }
            }
        }
        mistakes.extend(crate::conflicts::find(&tasks));
        if !mistakes.is_empty() {
            let mut said = std::collections::HashSet::new();
            mistakes.retain(|mistake| said.insert(mistake.message.clone()));
            let hide = |mistake| variables.from_environment.hide_in(secrets.hide_in(mistake));
            return Err(mistakes.into_iter().map(hide).collect());
        }
        let file = fs::canonicalize(&request.file).unwrap_or_else(|_| request.file.clone());
        let service = base.client.endpoints().token_url();
        Ok(Self {
            identity: serde_json::json!([service, file.to_string_lossy(), request.destination, variables.identity()])
                .to_string(),
            memory: request.memory.or(options.memory).unwrap_or(Budget::DEFAULT),
            parallel: request.parallel.or(options.parallel),
            max_bytes_billed: base.max_bytes_billed.or(options.max_bytes_billed.map(|size| size.0)),
            base: base.clone(),
            tasks,
            failures,
            secrets,
        })
    }
}

async fn read(
    entries: &mut Entries<'_>,
    variables: &Variables,
    base: &Context,
    mistakes: &mut Vec<Error>,
) -> Result<(JobOptions, Vec<Entry>)> {
    let (request, name) = (entries.request, entries.request.file.display().to_string());
    let text = fs::read_to_string(&request.file).map_err(|cause| Error::io(format!("cannot read {name}"), cause))?;
    if let Some(pipeline) = fusion::Pipeline::recognize(&name, &text)? {
        return Ok((JobOptions::default(), pipeline.read(entries, variables, base, mistakes).await?));
    }
    if request.connections.is_some() {
        return Err(
            Error::invalid("--connections is for a Data Fusion pipeline").remedy("put them under `connections:`")
        );
    }
    // With a default in the file, a misspelt name would pass unnoticed.
    let used = || text.split("${").skip(1).filter_map(|rest| rest.split(['}', ':']).next());
    for (key, _) in request.args.iter().filter(|(key, _)| used().all(|name| name != key)) {
        let remedy = options::suggestion(key, used()).unwrap_or_else(|| "leave it out".into());
        mistakes.push(Error::invalid(format!("--arg {key}: {name} has no ${{{key}}}")).remedy(remedy));
    }
    Ok(file::read(&yaml::parse(&name, &text)?, entries, variables, mistakes))
}

async fn tasks(entry: &Entry, apart: bool) -> Expanded {
    let mut tasks = expand::tasks(entry, apart).await?;
    if let (Some(stage), [Ok(task)]) = (&entry.stage, &mut tasks[..])
        && let Err(error) = stage.fit(task).await
    {
        tasks[0] = Err((task.name.clone(), error));
    }
    Ok(tasks)
}
