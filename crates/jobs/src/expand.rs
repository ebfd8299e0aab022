//! From entries to tasks: wildcards and placeholders.

use std::sync::Arc;

use bqferry_client::TableKind;
use bqferry_engine::{
    Context, Place,
    copy::{CopyJob, CopySource},
};
use bqferry_model::{DatasetRef, Error, ErrorKind, Resource, Result, TableRef};
use glob::Pattern;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::{entry::Entry, options::COMMAND_LINE};

/// The names of the tables in which copies stage rows and keep cursors.
const OUR_TABLES: [&str; 3] = ["_bqferry_", "bqferry_result_", "bqferry_check_"];
const PLACEHOLDERS: [&str; 4] = ["{name}", "{project}", "{dataset}", "{table}"];

pub struct Task {
    pub name: String,
    pub at: String,
    /// With a meter of its own.
    pub context: Context,
    pub job: CopyJob,
    /// Its destination was given as a dataset, so nobody has asked for it to share a table.
    pub into_dataset: bool,
}

/// A `bq://` address whose dataset and table may be patterns.
struct Tables {
    project: String,
    dataset: String,
    table: String,
}

/// The outer error is a mistake in the file. An inner one is a source that could not be looked up, with its name.
pub type Expanded = Result<Vec<Result<Task, (String, Error)>>>;

/// With `apart`, a folder gets a subfolder for this entry.
pub async fn tasks(entry: &Entry, apart: bool) -> Expanded {
    let (options, [source_at, _]) = (&entry.options, &entry.places);
    let addresses = options.source.iter().filter(|source| source.starts_with("bq://")).count();
    if addresses == 0 {
        return Ok(vec![Ok(task(entry, other_source(entry).await?, false, apart)?)]);
    } else if addresses < options.source.len() {
        return Err(Error::invalid(format!("{source_at}: the source mixes tables and files")).remedy("make two copies"));
    }
    let located = |error: Error| error.at(source_at);
    let excluded: Vec<_> =
        options.exclude.iter().map(|text| pattern(text.trim())).collect::<Result<_>>().map_err(located)?;
    let mut tasks = Vec::new();
    for source in &options.source {
        let wanted = Tables::parse(source).map_err(located)?;
        let several = addresses > 1 || wanted.is_wild();
        match wanted.list(&entry.context, &excluded).await {
            Err(error) => tasks.push(Err((source.clone(), error))),
            Ok(tables) => {
                for table in tables {
                    tasks.push(Ok(task(entry, CopySource::Places(vec![Place::Table(table)]), several, apart)?));
                }
            }
        }
    }
    Ok(tasks)
}

async fn other_source(entry: &Entry) -> Result<CopySource> {
    let Entry { options, context, at, .. } = entry;
    let Some(sql) = options.query.clone() else {
        if options.source.is_empty() {
            return Err(Error::invalid(format!("{at}: this copy has no source")).remedy("add `source:` or `query:`"));
        }
        let places = options.source.iter().map(|source| source.parse()).collect::<Result<_>>();
        return places.map(CopySource::Places).map_err(|error| error.at(&entry.places[0]));
    };
    let read = &options.copy.source.read;
    if let Some(option) = read.table_option().or((!read.rows.select.is_empty()).then_some("--select")) {
        return Err(Error::invalid(format!("{at}: {option} applies to a table, and the source is a query"))
            .remedy("say it in the query"));
    }
    let destination = options.destination.as_ref().and_then(|address| Tables::parse(address).ok());
    let project = match &context.job_project {
        Some(project) => Some(project.clone()),
        None => context.client.default_project().await.or(destination.map(|tables| tables.project)),
    };
    let unset = || Error::invalid(format!("{at}: no project is set to run the query in")).remedy("add `job-project:`");
    Ok(CopySource::Query { sql, project: project.ok_or_else(unset)? })
}

/// With `several`, the entry stands for any number of tables.
fn task(entry: &Entry, source: CopySource, several: bool, apart: bool) -> Result<Task> {
    let Entry { options: given, at, places: [_, destination_at], .. } = entry;
    let table = match &source {
        CopySource::Places(places) => {
            places.first().and_then(|place| if let Place::Table(table) = place { Some(table) } else { None })
        }
        CopySource::Query { .. } | CopySource::Arrow(_) => None,
    };
    let name = match (&given.name, table) {
        (Some(name), Some(table)) if several => format!("{name}/{}", table.table),
        (Some(name), _) => name.clone(),
        (None, Some(table)) => format!("{}.{}", table.dataset, table.table),
        (None, None) if given.query.is_some() => {
            format!("the query for {}", given.destination.as_deref().unwrap_or_default())
        }
        (None, None) => given.source.join(" "),
    };
    let values = [given.name.as_ref(), table.map(|t| &t.project), table.map(|t| &t.dataset), table.map(|t| &t.table)];
    let Some(mut destination) = given.destination.clone() else {
        return Err(Error::invalid(format!("{at}: this copy has no destination"))
            .remedy("add `destination:`, or name one after the file on the command line"));
    };
    let is_table = destination.starts_with("bq://");
    let as_given = fill(&destination, values, is_table).map_err(|error| error.at(destination_at))?;
    let is_dataset = matches!(as_given.parse(), Ok(Resource::Dataset(_)));
    let is_folder = as_given.parse().is_ok_and(|place: Place| place.is_folder());
    let is_shared =
        (several || apart) && !destination.contains("{table}") && (several || !destination.contains("{name}"));
    if is_dataset || (is_folder && is_shared) {
        let by_table = table.is_some() && (several || given.name.is_none() || (is_dataset && !apart));
        let part = if by_table { "{table}" } else { "{name}" };
        destination = format!("{}/{part}{}", destination.trim_end_matches('/'), if is_dataset { "" } else { "/" });
    }
    let destination = fill(&destination, values, is_table).and_then(|text| text.parse());
    let destination =
        destination.map_err(|error| error.at(if destination_at == COMMAND_LINE { at } else { destination_at }))?;

    let mut options = if table.is_some() { entry.options_for_a_table() } else { given.copy.clone() };
    let fill = |text: &str| fill(text, values, false).map_err(|error| error.at(at));
    options.state = options.state.as_deref().map(fill).transpose()?;
    for path in [&mut options.rejects.rejects, &mut options.schema].into_iter().flatten() {
        *path = fill(&path.to_string_lossy())?.into();
    }
    // BigQuery knows a run by its ID and its table, and several copies may share a table.
    let sources = table.map_or_else(|| json!([given.source, given.query]), |table| json!(table.to_string()));
    let rows = &options.source.read.rows;
    let choice = xxh3_64(json!([sources, rows.filter, rows.window, rows.select]).to_string().as_bytes());
    options.run_id = options.run_id.map(|id| if id.trim().is_empty() { id } else { format!("{id}-{choice:016x}") });

    let job = CopyJob { source, destination, options };
    job.check().map_err(|error| error.at(at))?;
    let context = Context { meter: Arc::default(), ..entry.context.clone() };
    Ok(Task { name, at: at.clone(), context, job, into_dataset: is_dataset })
}

fn fill(template: &str, values: [Option<&String>; 4], is_table: bool) -> Result<String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((start, length)) = rest.find('{').and_then(|start| Some((start, rest[start..].find('}')? + 1))) {
        let placeholder = &rest[start..start + length];
        let value = match PLACEHOLDERS.iter().position(|known| *known == placeholder).map(|index| values[index]) {
            Some(Some(value)) => value,
            Some(None) => {
                return Err(Error::invalid(format!("this copy has nothing for {placeholder}"))
                    .remedy("{name} needs `name:`, and the others a table as the source; or name the place in full"));
            }
            None => {
                return Err(Error::invalid(format!("{placeholder} is not a placeholder"))
                    .remedy(format!("choose from {}; a variable is written ${placeholder}", PLACEHOLDERS.join(", "))));
            }
        };
        // A name stays one part of the path.
        let is_dots = value.chars().all(|c| c == '.');
        let safe = |c: char| {
            if c == '/' || (c == '.' && (is_dots || (is_table && placeholder == "{name}"))) { '_' } else { c }
        };
        filled.extend(rest[..start].chars().chain(value.chars().map(safe)));
        rest = &rest[start + length..];
    }
    Ok(filled + rest)
}

fn pattern(text: &str) -> Result<Pattern> {
    Pattern::new(text).map_err(|cause| {
        Error::invalid(format!("`{text}` is not a pattern: {}", cause.msg)).remedy("use *, ? and [a-z], as in a shell")
    })
}

fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

impl Tables {
    fn parse(address: &str) -> Result<Self> {
        let tame = address.replace(['*', '?', '[', ']', '!', '{', '}'], "_");
        let named = |error: Error| Error { message: error.message.replace(&tame, address), ..error };
        let TableRef { project, dataset, table } = match tame.parse().map_err(named)? {
            Resource::Table(table) => table,
            _ => {
                return Err(Error::invalid(format!("{address} names no table"))
                    .remedy("write bq://project/dataset/table, or * for every table"));
            }
        };
        let mut rest = &address["bq://".len()..];
        let [project, dataset, table] = [project, dataset, table].map(|part| {
            let written = rest[..part.len()].to_owned();
            rest = rest.get(part.len() + 1..).unwrap_or_default();
            written
        });
        let tables = Self { project, dataset, table };
        format!("bq://{}", tables.project).parse::<Resource>()?;
        pattern(&tables.dataset).and(pattern(&tables.table))?;
        if !tables.is_wild() && !address.contains('{') {
            address.parse::<TableRef>()?;
        }
        Ok(tables)
    }

    fn is_wild(&self) -> bool {
        is_pattern(&self.dataset) || is_pattern(&self.table)
    }

    async fn list(&self, context: &Context, excluded: &[Pattern]) -> Result<Vec<TableRef>> {
        let named = DatasetRef { project: self.project.clone(), dataset: self.dataset.clone() };
        if !self.is_wild() {
            return Ok(vec![named.table(&self.table).to_string().parse()?]);
        }
        let (of_datasets, of_tables, mut datasets) = (pattern(&self.dataset)?, pattern(&self.table)?, vec![named]);
        if is_pattern(&self.dataset) {
            let listed =
                context.client.list_datasets(&self.project).await?.into_iter().map(|dataset| dataset.reference);
            datasets = listed.filter(|dataset| of_datasets.matches(&dataset.dataset)).collect();
        }
        let mut tables = Vec::new();
        for dataset in datasets {
            let listed = context.client.list_tables(&dataset).await?.into_iter();
            tables.extend(listed.filter(|table| table.kind != TableKind::Model).map(|table| table.reference));
        }
        tables.retain(|TableRef { dataset, table, .. }| {
            let is_excluded =
                |pattern: &Pattern| pattern.matches(table) || pattern.matches(&format!("{dataset}.{table}"));
            of_tables.matches(table)
                && !OUR_TABLES.iter().any(|ours| table.starts_with(ours))
                && !excluded.iter().any(is_excluded)
        });
        tables.sort();
        match tables.is_empty() {
            true => Err(Error::new(ErrorKind::NotFound, "no table matches").remedy("`bqferry ls` shows the tables")),
            false => Ok(tables),
        }
    }
}
