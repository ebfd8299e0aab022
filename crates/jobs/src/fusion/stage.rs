//! One BigQuery source: its properties as the options of a copy, and what only its table can settle.

use bqferry_client::{Table, TableKind};
use bqferry_engine::{Place, Window, copy::CopySource};
use bqferry_model::{DatasetRef, Error, Result, text};
use serde_json::Value;

use super::{Properties, macros::Macros, saved::Saved, schema};
use crate::{
    entry::{Entries, Entry, lineage},
    expand::Task,
    options::{self, Layer},
};

/// The properties that a saved connection takes the place of.
const OF_CONNECTIONS: [&str; 5] =
    ["project", "datasetProject", "serviceAccountType", "serviceFilePath", "serviceAccountJSON"];
const BUCKET_PREFIX_ARGUMENT: &str = "gcp.bigquery.bucket.prefix";
const KEY_ARGUMENT: &str = "gcp.cmek.key.name";

pub struct Stage {
    reads_views: bool,
    output: Option<Value>,
    bucket_prefix: Option<String>,
}

struct Source<'a> {
    properties: Properties,
    macros: &'a Macros<'a>,
}

pub async fn entry(
    name: &str,
    at: &str,
    properties: Properties,
    saved: &Saved,
    macros: &Macros<'_>,
    entries: &mut Entries<'_>,
) -> Result<Entry> {
    let (mut source, located) = (Source { properties, macros }, |error: Error| error.at(at));
    source.connect(saved).map_err(located)?;
    let mut layer = Layer::default();
    for (key, value) in source.options(name).map_err(located)?.into_iter().filter(|(_, value)| value.is_some()) {
        layer.set(key, value, at);
    }
    let mut entry = entries.make(&layer, at)?;
    source.locate(&mut entry).await.map_err(located)?;
    entry.stage = Some(source.stage().map_err(located)?);
    Ok(entry)
}

impl Source<'_> {
    /// An empty property is an unset one.
    fn get(&self, key: &str) -> Result<Option<String>> {
        let expand = |text: &String| self.macros.expand(text, key.starts_with("service"));
        let value = self.properties.get(key).map(expand).transpose().map_err(|error| error.at(format!("`{key}`")))?;
        Ok(value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()))
    }

    fn unless_detected(&self, key: &str) -> Result<Option<String>> {
        Ok(self.get(key)?.filter(|value| value != "auto-detect"))
    }

    fn required(&self, key: &str) -> Result<String> {
        self.get(key)?
            .ok_or_else(|| Error::invalid(format!("`{key}` is missing")).remedy("add it to the stage's properties"))
    }

    fn is_on(&self, key: &str) -> Result<bool> {
        let parse = |value: String| {
            value
                .to_lowercase()
                .parse()
                .map_err(|_| Error::invalid(format!("`{key}` is `{value}`")).remedy("write true or false"))
        };
        self.get(key)?.map_or(Ok(false), parse)
    }

    fn argument(&self, name: &str) -> Option<String> {
        self.macros.variables.arg(name).filter(|value| !value.is_empty()).map(String::from)
    }

    fn connect(&mut self, saved: &Saved) -> Result<()> {
        if !self.is_on("useConnection")? {
            return Ok(());
        }
        let name = self.required("connection")?;
        let connection = saved.get(&name).ok_or_else(|| {
            let remedy = options::suggestion(&name, saved.keys().map(String::as_str));
            Error::invalid(format!("the export holds only the name of the connection `{name}`"))
                .remedy(remedy.unwrap_or_else(|| "give its properties in a file, with --connections FILE".into()))
        })?;
        self.properties.retain(|key, _| !OF_CONNECTIONS.contains(&key.as_str()));
        self.properties
            .extend(connection.clone().into_iter().filter(|(key, _)| OF_CONNECTIONS.contains(&key.as_str())));
        Ok(())
    }

    fn options(&self, name: &str) -> Result<[(&'static str, Option<String>); 10]> {
        let sign_in = match self.get("serviceAccountType")?.as_deref() {
            None | Some("filePath") => ("credentials", self.unless_detected("serviceFilePath")?),
            Some("JSON") => ("credentials-json", Some(self.required("serviceAccountJSON")?)),
            Some(_) => return Err(Error::invalid("`serviceAccountType` is unknown").remedy("write filePath or JSON")),
        };
        let (from, until) = (self.date("partitionFrom")?, self.date("partitionTo")?);
        if from.as_ref().zip(until.as_ref()).is_some_and(|(from, until)| until < from) {
            return Err(Error::invalid("`partitionTo` is earlier than `partitionFrom`").remedy("swap them"));
        }
        Ok([
            sign_in,
            ("name", Some(name.into())),
            ("job-project", self.unless_detected("project")?),
            ("from", from),
            ("until", until),
            (
                "where",
                self.get("filter")?
                    .map(|filter| without_where(&filter).into())
                    .filter(|filter: &String| !filter.is_empty()),
            ),
            ("bucket", self.get("bucket")?),
            ("kms-key", self.key()?),
            ("read-via", Some("extract".into())),
            ("reference-name", self.properties.get("referenceName").filter(|name| !name.is_empty()).cloned()),
        ])
    }

    fn date(&self, key: &str) -> Result<Option<String>> {
        let checked = |date: String| match text::parse_date(date.as_bytes()) {
            Ok(days) => Ok(text::to_string(days, text::print_date)),
            Err(_) => Err(Error::invalid(format!("`{key}` is `{date}`")).remedy("write it as yyyy-MM-dd")),
        };
        self.get(key)?.map(checked).transpose()
    }

    fn key(&self) -> Result<Option<String>> {
        let key = self.get("cmekKey")?.or_else(|| self.argument(KEY_ARGUMENT));
        match key.as_ref().map(|key| key.split('/').collect::<Vec<_>>()).as_deref() {
            None | Some(["projects", _, "locations", _, "keyRings", _, "cryptoKeys", _]) => Ok(key),
            Some(_) => Err(Error::invalid("the encryption key's name is not complete")
                .remedy("write projects/P/locations/L/keyRings/R/cryptoKeys/K")),
        }
    }

    /// Names the table, whose project may be known only once the credentials are.
    async fn locate(&self, entry: &mut Entry) -> Result<()> {
        let Entry { context, options, .. } = entry;
        if context.job_project.is_none() {
            context.job_project = context.client.default_project().await;
        }
        let own_project = self.unless_detected("datasetProject")?.or(self.unless_detected("project")?);
        let project = own_project.or(context.job_project.clone()).ok_or_else(|| {
            Error::invalid("`project` is auto-detect, and there is no default project")
                .remedy("add --job-project, or set GOOGLE_CLOUD_PROJECT")
        })?;
        let (dataset, table) = (self.required("dataset")?, self.required("table")?);
        let address = format!("bq://{project}/{dataset}/{table}");
        address.parse::<Place>()?;
        options.source = vec![address];
        options.copy.source.read.exports_unfiltered = true;
        if options.reference_name.is_none() {
            context.client = context.client.with_job_labels(lineage(&format!("{project}.{dataset}.{table}")));
        }
        let project = self.unless_detected("viewMaterializationProject")?.unwrap_or(project);
        let dataset = self.get("viewMaterializationDataset")?.unwrap_or(dataset);
        options.copy.source.read.temp_dataset.get_or_insert(DatasetRef { project, dataset }.to_string().parse()?);
        Ok(())
    }

    fn stage(&self) -> Result<Stage> {
        let parse = |text: String| {
            serde_json::from_str(&text).map_err(|_| Error::invalid("`schema` is not JSON").remedy(schema::HOW_TO_RENEW))
        };
        let output = self.get("schema")?.map(parse).transpose()?;
        Ok(Stage {
            reads_views: self.is_on("enableQueryingViews")?,
            output,
            bucket_prefix: self.argument(BUCKET_PREFIX_ARGUMENT),
        })
    }
}

/// Cuts the keyword, but not the start of a column such as `whereabouts`.
fn without_where(filter: &str) -> &str {
    let is_keyword = |(word, rest): &(&str, &str)| {
        word.eq_ignore_ascii_case("where") && !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_')
    };
    filter.split_at_checked("where".len()).filter(is_keyword).map_or(filter, |(_, rest)| rest.trim_start())
}

impl Stage {
    pub async fn fit(&self, task: &mut Task) -> Result<()> {
        let CopySource::Places(places) = &task.job.source else { unreachable!("a stage reads a table") };
        let [Place::Table(name)] = &places[..] else { unreachable!("a stage reads a table") };
        let (client, options) = (task.context.client.clone(), &mut task.job.options);
        let table = client.get_table(name).await?;
        let notice = |message: String| client.notice(&format!("{}: {message}", task.name));
        match table.kind {
            TableKind::View if !self.reads_views => {
                return Err(Error::invalid(format!("{name} is a view, and reading it bills a query"))
                    .remedy("set the stage's `enableQueryingViews` to true"));
            }
            TableKind::MaterializedView if !self.reads_views => {
                notice(format!("{name} is a materialized view, and is queried although `enableQueryingViews` is off"));
            }
            _ => {}
        }
        let rows = &mut options.source.read.rows;
        if !rows.window.is_open() && !has_partition_dates(&table) {
            notice(format!(
                "the partition dates are ignored, as in Data Fusion, because {name} is not a table partitioned by time"
            ));
            rows.window = Window::default();
        }
        if let Some(output) = &self.output {
            let (select, casts) = schema::choose(output, &table.schema).map_err(|error| error.at("`schema`"))?;
            if rows.select.is_empty() {
                rows.select = select;
            }
            schema::add_casts(options, casts);
        }
        if let Some(prefix) = self.bucket_prefix.as_ref().filter(|_| task.context.bucket.is_none()) {
            let location = match table.location {
                Some(location) => location,
                None => client.get_dataset(&name.dataset_ref()).await?.location.unwrap_or_else(|| "US".into()),
            };
            let bucket = format!("{prefix}-{:x}", crc32fast::hash(location.to_lowercase().as_bytes()));
            task.context.bucket = Some(bqferry_model::GcsPath::bucket_named(&bucket)?);
        }
        Ok(())
    }
}

fn has_partition_dates(table: &Table) -> bool {
    matches!(table.kind, TableKind::Table | TableKind::Snapshot) && table.layout.time_partitioning.is_some()
}
