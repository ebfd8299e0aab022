//! `bqferry check`.

use bqferry_engine::{
    Context,
    access::{self, Finding, Verdict},
};
use bqferry_model::{Error, Resource, Result};
use serde_json::json;

use crate::{
    Exit,
    grid::{self, Grid},
    report::Report,
};

pub async fn run(context: &Context, report: &Report, place: Resource) -> Result<Exit> {
    let findings = match &place {
        Resource::Dataset(dataset) => access::check(context, dataset, None).await?,
        Resource::Table(table) => access::check(context, &table.dataset_ref(), Some(table)).await?,
        Resource::Project(_) => {
            return Err(Error::invalid("check needs a dataset").remedy("write bq://project/dataset"));
        }
    };
    let mut commands: Vec<&str> = Vec::new();
    let mut rows = Vec::new();
    for Finding { permission, purpose, verdict } in &findings {
        let (status, detail, command) = match verdict {
            Verdict::Granted => ("ok", None, None),
            Verdict::Missing { role, command } => ("missing", *role, command.as_deref()),
            Verdict::Untried(why) => ("untried", Some(why.as_str()), None),
        };
        if report.is_json() {
            let line = json!({"permission": permission, "purpose": purpose, "status": status, "detail": detail, "grant": command});
            grid::print(&line.to_string())?;
        }
        commands.extend(command.filter(|command| !commands.contains(command)));
        rows.push([status, purpose, permission, detail.unwrap_or_default()].map(String::from).to_vec());
    }
    if !report.is_json() {
        context.client.account().map_or(Ok(()), |account| grid::print(&format!("Signed in as {account}\n")))?;
        Grid::new([("status", false), ("to", false), ("permission", false), ("needs", false)]).print(rows)?;
        if !commands.is_empty() {
            grid::print(&format!("\nTo grant what is missing:\n  {}", commands.join("\n  ")))?;
        }
    }
    let lacks_any = findings.iter().any(|finding| matches!(finding.verdict, Verdict::Missing { .. }));
    Ok(if lacks_any { Exit::NeedsUser } else { Exit::Done })
}
