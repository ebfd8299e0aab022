//! Which table a topic goes to.

use std::collections::HashMap;

use bqferry_model::{DatasetRef, Error, Result, TableRef};

use super::settings::{DATASET, PROJECT, SANITIZE_TOPICS, TABLE_MAP};
use crate::config::Properties;

pub struct TableNames {
    dataset: DatasetRef,
    mapped: HashMap<String, String>,
    sanitizes: bool,
}

/// `1db.my-t` is `_1db_my_t`.
pub fn sanitize(name: &str) -> String {
    let lead = name.starts_with(|c: char| c.is_ascii_digit()).then_some('_');
    // Java's patterns go by code points too.
    lead.into_iter().chain(name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })).collect()
}

impl TableNames {
    pub fn new(config: &Properties) -> Result<Self> {
        let (project, dataset) = (config.require(PROJECT.name)?, config.require(DATASET.name)?);
        let dataset = DatasetRef { project: project.into(), dataset: dataset.trim_start_matches(".*=").into() };
        if !dataset.to_string().parse().is_ok_and(|parsed: DatasetRef| parsed == dataset) {
            return Err(Error::invalid(format!("project and defaultDataset: {dataset} is not a dataset's address"))
                .remedy("give the project's id, and the dataset as NAME or .*=NAME"));
        }
        let mut mapped = HashMap::new();
        for entry in config.list(TABLE_MAP.name) {
            let refuse = |cause: &str| config.error(TABLE_MAP.name, format_args!("{entry:?} {cause}"));
            let (topic, table) = entry.split_once(':').ok_or_else(|| refuse("is not topic:table"))?;
            checked(dataset.table(table.trim())).ok_or_else(|| refuse("does not end in a table's name"))?;
            if mapped.insert(topic.trim().into(), table.trim().into()).is_some() {
                return Err(refuse("maps its topic a second time"));
            }
        }
        Ok(Self { dataset, mapped, sanitizes: config.flag(SANITIZE_TOPICS)? })
    }

    pub fn of(&self, topic: &str) -> Result<TableRef> {
        let (dataset, table) = match topic.split_once(':') {
            Some((dataset, table)) if self.mapped.is_empty() => (dataset, table),
            _ => (&*self.dataset.dataset, self.mapped.get(topic).map_or(topic, |table| table)),
        };
        let sanitizes = self.sanitizes && self.mapped.is_empty() && !table.contains(':');
        let table = if sanitizes { sanitize(table) } else { table.into() };
        checked(TableRef { project: self.dataset.project.clone(), dataset: dataset.into(), table }).ok_or_else(|| {
            Error::invalid(format!("topic `{topic}` is neither a table's name nor dataset:table")).remedy(
                if self.mapped.is_empty() {
                    "set sanitizeTopics, or use a RegexRouter"
                } else {
                    "add it to topic2TableMap"
                },
            )
        })
    }
}

fn checked(table: TableRef) -> Option<TableRef> {
    table.to_string().parse().ok().filter(|parsed| *parsed == table)
}
