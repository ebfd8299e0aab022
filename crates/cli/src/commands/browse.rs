//! `bqferry ls` and `bqferry schema`.

use std::io::IsTerminal;

use bqferry_client::Table;
use bqferry_engine::{ByteSize, Context, discover};
use bqferry_model::{Error, Field, Mode, Resource, Result, TableRef};
use indicatif::HumanCount;
use serde_json::json;

use crate::{
    grid::{self, Grid},
    report::Report,
    session,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum SchemaFormat {
    /// BigQuery's JSON, which --schema reads
    Bigquery,
    /// The output schema of a Data Fusion source
    Cdap,
}

pub async fn list(context: &Context, report: &Report, place: Option<Resource>) -> Result<()> {
    let place = match place {
        Some(place) => place,
        None => match session::default_project(context).await {
            Some(project) => Resource::Project(project),
            None => return list_projects(context, report).await,
        },
    };
    match place {
        Resource::Project(project) => list_datasets(context, report, &project).await,
        Resource::Dataset(dataset) => print_tables(report, &discover::tables(context, &[dataset]).await?),
        Resource::Table(table) => print_tables(report, &[context.client.get_table(&table).await?]),
    }
}

async fn list_projects(context: &Context, report: &Report) -> Result<()> {
    let projects = context.client.list_projects().await?;
    if report.is_json() {
        return projects.iter().try_for_each(|project| grid::print(&json!({"project": project}).to_string()));
    }
    Grid::new([("project", false)]).print(projects.iter().map(|project| vec![format!("bq://{project}")]))
}

async fn list_datasets(context: &Context, report: &Report, project: &str) -> Result<()> {
    let datasets = context.client.list_datasets(project).await?.into_iter();
    let mut datasets = datasets.map(|dataset| [dataset.reference.dataset, dataset.location.unwrap_or_default()]);
    if report.is_json() {
        return datasets
            .try_for_each(|[name, location]| grid::print(&json!({"dataset": name, "location": location}).to_string()));
    }
    Grid::new([("dataset", false), ("location", false)]).print(datasets.map(Vec::from))
}

fn print_tables(report: &Report, tables: &[Table]) -> Result<()> {
    if report.is_json() {
        let line = |table: &Table| {
            json!({
                "table": table.reference.table, "kind": table.kind, "rows": table.num_rows, "bytes": table.num_bytes,
                "primary_key": table.primary_key(), "schema": table.schema.fields,
            })
        };
        return tables.iter().try_for_each(|table| grid::print(&line(table).to_string()));
    }
    let row = |table: &Table| {
        vec![
            table.reference.table.clone(),
            json!(table.kind).as_str().unwrap_or_default().into(),
            table.num_rows.map(|rows| HumanCount(rows).to_string()).unwrap_or_default(),
            table.num_bytes.map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default(),
            table.primary_key().join(", "),
        ]
    };
    Grid::new([("table", false), ("kind", false), ("rows", true), ("size", true), ("key", false)])
        .print(tables.iter().map(row))
}

pub async fn schema(context: &Context, report: &Report, table: &TableRef, format: Option<SchemaFormat>) -> Result<()> {
    let table = context.client.get_table(table).await?;
    if format == Some(SchemaFormat::Cdap) {
        return grid::print(&format!("{:#}", bqferry_jobs::cdap_schema(&table.schema)));
    }
    if format.is_some() || report.is_json() || !std::io::stdout().is_terminal() {
        return grid::print(&serde_json::to_string_pretty(&table.schema.fields).map_err(Error::failed)?);
    }
    let mut rows = Vec::new();
    describe(&table.schema.fields, "", &table.primary_key(), &mut rows);
    Grid::new([("column", false), ("type", false), ("rules", false), ("description", false)]).print(rows)
}

fn describe(fields: &[Field], parent: &str, key: &[String], rows: &mut Vec<Vec<String>>) {
    for field in fields {
        let path = format!("{parent}{}", field.name);
        let rules =
            [(field.mode == Mode::Required).then_some("NOT NULL"), key.contains(&path).then_some("PRIMARY KEY")];
        let description = field.settings.get("description").and_then(|text| text.as_str()).unwrap_or_default();
        let rules = rules.into_iter().flatten().collect::<Vec<_>>().join(", ");
        rows.push(vec![path.clone(), field.type_text(), rules, description.into()]);
        describe(field.ty.fields(), &format!("{path}."), key, rows);
    }
}
