//! The BigQuery sources of a pipeline that Cloud Data Fusion has exported.

mod dates;
mod macros;
mod saved;
mod schema;
mod stage;

use std::collections::HashMap;

use bqferry_engine::Context;
use bqferry_model::{Error, Result};
use serde_json::Value;

use self::macros::Macros;
pub use self::{schema::cdap_schema, stage::Stage};
use crate::{
    entry::{Entries, Entry},
    variables::Variables,
};

/// A stage's or a saved connection's properties, with their macros still in them.
type Properties = HashMap<String, String>;

pub struct Pipeline {
    file: String,
    stages: Vec<Value>,
}

impl Pipeline {
    /// `None` if the text is meant as a job file.
    pub fn recognize(file: &str, text: &str) -> Result<Option<Self>> {
        let text = text.trim_start_matches('\u{feff}').trim_start();
        let export: Value = match serde_json::from_str(text) {
            Ok(export) => export,
            // The parser's own message can quote the input.
            Err(cause) if text.starts_with('{') && text.contains("\"stages\"") => {
                return Err(Error::invalid(format!(
                    "{file}:{}: not valid JSON at column {}",
                    cause.line(),
                    cause.column()
                ))
                .remedy("export the pipeline again"));
            }
            Err(_) => return Ok(None),
        };
        Ok(export["config"]["stages"].as_array().map(|stages| Self { file: file.into(), stages: stages.clone() }))
    }

    pub async fn read(
        &self,
        entries: &mut Entries<'_>,
        variables: &Variables,
        base: &Context,
        mistakes: &mut Vec<Error>,
    ) -> Result<Vec<Entry>> {
        let is_source =
            |stage: &&Value| stage["plugin"]["name"] == "BigQueryTable" && stage["plugin"]["type"] == "batchsource";
        let (sources, others): (Vec<_>, Vec<_>) = self.stages.iter().partition(is_source);
        let others: Vec<_> = others.into_iter().map(describe).collect();
        if !others.is_empty() {
            base.notice(format_args!("only BigQuery sources are run, and not {}", others.join(", ")));
        }
        if sources.is_empty() {
            return Err(Error::invalid(format!("{} has no BigQuery source", self.file))
                .remedy("export a batch pipeline with one"));
        } else if entries.request.destination.is_none() {
            return Err(
                Error::invalid("a pipeline needs a destination").remedy("name one after the file, such as out/")
            );
        }
        let saved = entries.request.connections.as_deref().map(saved::read).transpose()?.unwrap_or_default();
        let (macros, mut found) = (Macros::new(variables, &entries.secrets)?, Vec::new());
        for source in sources {
            let name = source["name"].as_str().unwrap_or("source");
            let at = format!("{}, stage `{name}`", self.file);
            match stage::entry(name, &at, properties(source), &saved, &macros, entries).await {
                Ok(entry) => found.push(entry),
                Err(mistake) => mistakes.push(mistake),
            }
        }
        Ok(found)
    }
}

fn describe(stage: &Value) -> String {
    let [name, plugin, kind] =
        [&stage["name"], &stage["plugin"]["name"], &stage["plugin"]["type"]].map(|text| text.as_str().unwrap_or("?"));
    format!("`{name}` ({plugin}, {kind})")
}

fn properties(stage: &Value) -> Properties {
    let given = stage["plugin"]["properties"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), String::from))).collect()
}
