//! Names of projects, datasets, tables, objects and columns, and BigQuery's rules for them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Serializes as the REST API's `datasetReference`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DatasetRef {
    #[serde(rename = "projectId")]
    pub project: String,
    #[serde(rename = "datasetId")]
    pub dataset: String,
}

/// Serializes as the REST API's `tableReference`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableRef {
    #[serde(rename = "projectId")]
    pub project: String,
    #[serde(rename = "datasetId")]
    pub dataset: String,
    #[serde(rename = "tableId")]
    pub table: String,
}

/// Whatever a `bq://` address names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Project(String),
    Dataset(DatasetRef),
    Table(TableRef),
}

/// An object, a prefix or a pattern in Cloud Storage.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GcsPath {
    pub bucket: String,
    pub name: String,
}

impl DatasetRef {
    pub fn table(&self, table: impl Into<String>) -> TableRef {
        TableRef { project: self.project.clone(), dataset: self.dataset.clone(), table: table.into() }
    }
}

impl TableRef {
    pub fn dataset_ref(&self) -> DatasetRef {
        DatasetRef { project: self.project.clone(), dataset: self.dataset.clone() }
    }
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(address: &str) -> Result<Self> {
        let refuse = |cause: &str| {
            Error::invalid(format!("{address} is not a BigQuery address: {cause}"))
                .remedy("write it as bq://project/dataset/table")
        };
        let path = address.strip_prefix("bq://").ok_or_else(|| refuse("it does not start with bq://"))?;
        let (project, rest) = split_project(path.trim_end_matches('/'));
        if project.is_empty() || !project.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
            return Err(refuse("a project id holds letters, digits and dashes"));
        }
        let Some(rest) = rest else { return Ok(Self::Project(project.into())) };
        let (dataset, table) = rest.split_once(['/', '.']).map_or((rest, None), |(d, t)| (d, Some(t)));
        if !(1..=1024).contains(&dataset.len()) || !dataset.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(refuse("a dataset name holds 1 to 1,024 letters, digits and underscores"));
        }
        let dataset = DatasetRef { project: project.into(), dataset: dataset.into() };
        let Some(table) = table else { return Ok(Self::Dataset(dataset)) };
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_- ".contains(c) || !c.is_ascii();
        if !(1..=1024).contains(&table.len()) || !table.chars().all(allowed) {
            return Err(refuse("a table name holds 1 to 1,024 letters, digits, underscores, dashes and spaces"));
        }
        Ok(Self::Table(dataset.table(table)))
    }
}

/// Splits off the project, which may be domain-scoped (`example.com:sales`) and so hold dots itself.
fn split_project(path: &str) -> (&str, Option<&str>) {
    let first_part = path.find('/').unwrap_or(path.len());
    let id_start = path[..first_part].find(':').map_or(0, |colon| colon + 1);
    match path[id_start..].find(['/', '.']) {
        Some(length) => (&path[..id_start + length], Some(&path[id_start + length + 1..])),
        None => (path, None),
    }
}

impl FromStr for TableRef {
    type Err = Error;

    fn from_str(address: &str) -> Result<Self> {
        match address.parse()? {
            Resource::Table(table) => Ok(table),
            _ => Err(Error::invalid(format!("{address} names no table")).remedy("write bq://project/dataset/table")),
        }
    }
}

impl FromStr for DatasetRef {
    type Err = Error;

    fn from_str(address: &str) -> Result<Self> {
        match address.parse()? {
            Resource::Dataset(dataset) => Ok(dataset),
            _ => Err(Error::invalid(format!("{address} names no dataset")).remedy("write bq://project/dataset")),
        }
    }
}

impl GcsPath {
    /// The bucket that `--bucket` names, with or without `gs://`.
    pub fn bucket_named(given: &str) -> Result<String> {
        match format!("gs://{}", given.trim_start_matches("gs://")).parse()? {
            Self { bucket, name } if name.is_empty() => Ok(bucket),
            _ => Err(Error::invalid(format!("--bucket {given} names a path")).remedy("give the bucket's name alone")),
        }
    }
}

impl FromStr for GcsPath {
    type Err = Error;

    fn from_str(address: &str) -> Result<Self> {
        let path = address.strip_prefix("gs://").unwrap_or_default();
        let (bucket, name) = path.split_once('/').unwrap_or((path, ""));
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c);
        if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !bucket.chars().all(allowed) {
            return Err(Error::invalid(format!("{address} is not a Cloud Storage address"))
                .remedy("write gs://bucket/path; a bucket name holds lower-case letters, digits, dashes and dots"));
        }
        Ok(Self { bucket: bucket.into(), name: name.into() })
    }
}

impl fmt::Display for DatasetRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bq://{}/{}", self.project, self.dataset)
    }
}

impl fmt::Display for TableRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bq://{}/{}/{}", self.project, self.dataset, self.table)
    }
}

impl fmt::Display for GcsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gs://{}/{}", self.bucket, self.name)
    }
}

/// Whether Avro and protobuf, which know nothing of BigQuery's flexible names, can spell this name.
pub fn is_classic_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Checks a column name against BigQuery's rules, and says which one it breaks.
pub fn check_column_name(name: &str) -> Result<(), String> {
    const BARRED_PREFIXES: [&str; 9] = [
        "_TABLE_",
        "_FILE_",
        "_PARTITION",
        "_ROW_TIMESTAMP",
        "__ROOT__",
        "_COLIDENTIFIER",
        "_CHANGE_SEQUENCE_NUMBER",
        "_CHANGE_TYPE",
        "_CHANGE_TIMESTAMP",
    ];
    if !(1..=300).contains(&name.chars().count()) {
        return Err("a column name has 1 to 300 characters".into());
    }
    if let Some(barred) = name.chars().find(|&c| c.is_control() || "!\"$()*,./;?@[\\]^`{}~".contains(c)) {
        return Err(format!("BigQuery allows no {barred:?} in a column name"));
    }
    let upper = name.to_ascii_uppercase();
    match BARRED_PREFIXES.iter().find(|prefix| upper.starts_with(**prefix)) {
        Some(prefix) => Err(format!("BigQuery reserves column names that start with {prefix}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_take_slashes_or_dots_and_domain_scoped_projects() {
        for (address, parts) in [
            ("bq://p/d/t", ["p", "d", "t"]),
            ("bq://p.d.t", ["p", "d", "t"]),
            ("bq://example.com:sales.d.my table", ["example.com:sales", "d", "my table"]),
            ("bq://example.com:sales/d/größe-1", ["example.com:sales", "d", "größe-1"]),
        ] {
            let table: TableRef = address.parse().unwrap();
            assert_eq!([table.project, table.dataset, table.table], parts);
        }
        assert_eq!("bq://p/".parse::<Resource>().unwrap(), Resource::Project("p".into()));
    }

    #[test]
    fn addresses_that_could_escape_a_path_are_refused() {
        for address in ["bq://", "p/d/t", "bq://p/d/t/u", "bq://p/../t", "bq://p/d/t`x", "bq://p?x/d/t", "bq://p//t"] {
            assert!(address.parse::<Resource>().is_err(), "{address}");
        }
        assert!("gs://../x".parse::<GcsPath>().is_err());
    }

    #[test]
    fn column_names_follow_bigquery() {
        assert!(check_column_name("größe in %").is_ok());
        for name in ["", "a.b", "a`b", "_partition_x", &"x".repeat(301)] {
            assert!(check_column_name(name).is_err(), "{name}");
        }
    }
}
