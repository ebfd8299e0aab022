//! The connector's settings. `spec.json` describes them to Airbyte.

use std::{path::Path, sync::Arc};

use bqferry_client::{Client, Credentials, Endpoints, Settings};
use bqferry_engine::{Budget, Context, Span, sql};
use bqferry_model::{DatasetRef, Error, Result, TableRef, Type};
use serde::Deserialize;
use serde_json::Value;

use crate::{message, read_json};

/// A row is stamped before its job or transaction commits, so times are often a little behind those already seen.
const DEFAULT_LOOKBACK: &str = "5m";

pub struct Config {
    pub project: String,
    pub dataset: Option<String>,
    pub most_streams: Option<usize>,
    /// Unset, Storage Read is used where it is permitted.
    pub storage_read: Option<bool>,
    pub change_history: bool,
    filters: Vec<RowFilter>,
    job_project: Option<String>,
    credentials: Credentials,
    lookback: Option<String>,
}

#[derive(Deserialize)]
struct RowFilter {
    table: String,
    condition: String,
}

pub fn spec() -> Value {
    serde_json::from_str(include_str!("spec.json")).expect("the spec is JSON")
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read_json("config", path)?)
    }

    fn parse(config: &Value) -> Result<Self> {
        let text = |key| {
            let given = setting(config, key, "a string", Value::as_str)?;
            Ok::<_, Error>(given.map(str::trim).filter(|text| !text.is_empty()).map(String::from))
        };
        let key = match &config["credentials_json"] {
            object @ Value::Object(_) => Some(object.to_string()),
            _ => text("credentials_json")?,
        };
        let credentials = key.as_deref().map_or(Ok(Credentials::default()), Credentials::from_json);
        let credentials = credentials.map_err(|error| error.at("credentials_json"))?;
        let count = |value: &Value| value.as_f64().filter(|n| *n >= 1.0 && n.fract() == 0.0).map(|n| n as usize);
        let method = |value: &Value| {
            value.as_str().filter(|name| ["cursor", "change_history"].contains(name)).map(|name| name != "cursor")
        };
        let lookback = |value: &Value| {
            let text = value.as_str()?.trim();
            let is_distance = text.parse::<f64>().is_ok_and(|distance| distance >= 0.0);
            (text.is_empty() || is_distance || text.parse::<Span>().is_ok()).then(|| text.to_owned())
        };
        let list = "a list of objects with a table and a condition";
        let filters = setting(config, "row_filters", list, |value| Vec::<RowFilter>::deserialize(value).ok())?;
        for filter in filters.iter().flatten() {
            sql::users_condition(&filter.condition)?;
        }
        Ok(Self {
            project: text("project_id")?.ok_or_else(|| Error::invalid("the config has no project_id"))?,
            dataset: text("dataset_id")?,
            job_project: text("job_project_id")?,
            credentials: text("impersonate_service_account")?
                .iter()
                .fold(credentials, |base, email| base.impersonating(email)),
            most_streams: setting(config, "max_db_connections", "a whole number from 1", count)?,
            storage_read: setting(config, "use_storage_read_api", "true or false", Value::as_bool)?,
            change_history: setting(config, "update_method", "cursor or change_history", method)?.unwrap_or(false),
            lookback: setting(config, "cursor_lookback", "a string such as \"5m\" or \"1000\"", lookback)?
                .filter(|text| !text.is_empty()),
            filters: filters.unwrap_or_default(),
        })
    }

    pub fn connect(&self) -> Result<Context> {
        let on_notice = Arc::new(message::warn);
        let settings = Settings { on_notice: on_notice.clone(), ..Settings::from_env()? };
        let client = Client::new(self.credentials.clone(), Endpoints::from_env()?, settings)?;
        Ok(Context { job_project: self.job_project.clone(), ..Context::new(client, Budget::DEFAULT, on_notice) })
    }

    pub async fn datasets(&self, context: &Context) -> Result<Vec<DatasetRef>> {
        Ok(match &self.dataset {
            Some(dataset) => vec![DatasetRef { project: self.project.clone(), dataset: dataset.clone() }],
            None => {
                context.client.list_datasets(&self.project).await?.into_iter().map(|found| found.reference).collect()
            }
        })
    }

    /// Refuses a filter on a table that does not exist: a misspelled name would let every row through.
    pub async fn check_filters(&self, context: &Context, known: &[TableRef]) -> Result<()> {
        'filters: for filter in &self.filters {
            if known.iter().any(|table| filter.applies_to(table)) {
                continue;
            }
            for dataset in self.datasets(context).await? {
                let table = dataset.table(filter.name().1);
                if filter.applies_to(&table) && context.client.find_table(&table).await?.is_some() {
                    continue 'filters;
                }
            }
            return Err(Error::invalid(format!(
                "row_filters names `{}`, which is no table of this source",
                filter.table
            ))
            .remedy("write table or dataset.table, in the same letter case, or remove the filter"));
        }
        Ok(())
    }

    /// All the conditions on a table's rows, as one.
    pub fn filter(&self, table: &TableRef) -> Option<String> {
        sql::all(self.filters.iter().filter(|filter| filter.applies_to(table)).map(|filter| filter.condition.clone()))
    }

    /// The lookback of a cursor of this type. One setting serves all streams, so it applies only where it fits.
    pub fn lookback(&self, cursor: &Type) -> Option<String> {
        let (span, distance) = match &self.lookback {
            Some(span) if span.parse::<Span>().is_ok() => (Some(span.clone()), None),
            other => (None, other.clone()),
        };
        match cursor {
            Type::Timestamp | Type::DateTime => span.or_else(|| Some(DEFAULT_LOOKBACK.into())),
            Type::Date | Type::Time => span,
            Type::Int64 | Type::Numeric(_) => distance,
            _ => None,
        }
    }
}

impl RowFilter {
    /// The dataset, if it is given, and the table.
    fn name(&self) -> (Option<&str>, &str) {
        let given = self.table.trim();
        given.split_once('.').map_or((None, given), |(dataset, table)| (Some(dataset), table))
    }

    fn applies_to(&self, table: &TableRef) -> bool {
        let (dataset, name) = self.name();
        dataset.is_none_or(|dataset| dataset == table.dataset) && name == table.table
    }
}

/// The error does not quote the value, which may be a key in the wrong field.
fn setting<'a, T>(
    config: &'a Value,
    key: &str,
    kind: &str,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Result<Option<T>> {
    let given = Some(&config[key]).filter(|value| !value.is_null());
    given.map(|value| read(value).ok_or_else(|| Error::invalid(format!("{key} must be {kind}")))).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_setting_of_the_spec_is_read_and_a_wrong_one_is_named() {
        for key in spec()["connectionSpecification"]["properties"].as_object().unwrap().keys() {
            let mut config = json!({"project_id": "p", "extra": 1});
            config[key] = json!(["hunter2"]);
            let message = Config::parse(&config).err().unwrap().to_string();
            assert!(message.starts_with(key) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn strings_are_trimmed_and_blank_ones_are_absent() {
        let config =
            json!({"project_id": " p\n", "dataset_id": " ", "credentials_json": "", "max_db_connections": 2.0});
        let config = Config::parse(&config).unwrap();
        assert_eq!((config.project.as_str(), config.dataset, config.most_streams), ("p", None, Some(2)));
    }

    #[test]
    fn a_lookback_applies_where_it_fits() {
        let lookbacks = |given: &str| {
            let config = Config::parse(&json!({"project_id": "p", "cursor_lookback": given})).unwrap();
            [Type::Timestamp, Type::Date, Type::Int64, Type::STRING].map(|ty| config.lookback(&ty).unwrap_or_default())
        };
        assert_eq!(lookbacks(""), ["5m", "", "", ""]);
        assert_eq!(lookbacks("2d"), ["2d", "2d", "", ""]);
        assert_eq!(lookbacks("100"), ["5m", "", "100", ""]);
    }
}
