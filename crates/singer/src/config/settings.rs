//! Every setting, declared once. The checks, `--about` and the Meltano plugin definition derive from this list.

use serde_json::Value;

use self::Kind::*;

pub struct Setting {
    /// With a dot if it is a member of an object.
    pub name: &'static str,
    pub kind: Kind,
    /// As JSON; empty if there is none.
    default: &'static str,
    pub description: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Secret,
    Flag,
    /// A whole number from this one up.
    Whole(u64),
    Choice(&'static [&'static str]),
    /// A flag, or patterns of stream names.
    Selection,
    Names,
    Object,
}

pub const REQUIRED: [&str; 2] = ["project", "dataset"];

const METHODS: &[&str] = &["batch_job", "storage_write_api", "gcs_stage", "streaming_insert"];
const PERIODS: &[&str] = &["year", "month", "day", "hour"];

const fn setting(name: &'static str, kind: Kind, default: &'static str, description: &'static str) -> Setting {
    Setting { name, kind, default, description }
}

pub const SETTINGS: &[Setting] = &[
    setting("credentials_path", Text, "", "A service account's key file"),
    setting("credentials_json", Secret, "", "A service account's key. With neither, Google's default credentials"),
    setting("project", Text, "", "The project that holds the dataset and runs the jobs"),
    setting("dataset", Text, "", "The dataset to write to, which must exist"),
    setting("location", Text, "", "Where a missing bucket is created; by default where the dataset is"),
    setting("method", Choice(METHODS), r#""batch_job""#, "How rows travel to BigQuery"),
    setting("bucket", Text, "", "The bucket in which gcs_stage keeps its files"),
    setting("denormalized", Flag, "true", "A typed column for each property, instead of one JSON column"),
    setting("generate_view", Flag, "false", "Without denormalized, keep a typed view named TABLE_view"),
    setting("timestamp_format", Text, "", "The format by which the view parses timestamps"),
    setting("schema_resolver_version", Whole(1), "1", "With 2, a property of no clear type is JSON instead of STRING"),
    setting("upsert", Selection, "true", "The streams to merge on their keys"),
    setting("dedupe_before_upsert", Selection, "false", "The streams whose latest time_extracted wins a key"),
    setting("overwrite", Selection, "false", "The streams whose rows replace those of their table"),
    setting("overwrite_allow_empty", Flag, "false", "Let a stream with no records empty the table that it overwrites"),
    setting("process_activate_version_messages", Flag, "true", "Retire the rows of older versions on ACTIVATE_VERSION"),
    setting("hard_delete", Flag, "false", "Remove retired rows, instead of setting their _sdc_deleted_at"),
    setting("partition_granularity", Choice(PERIODS), r#""month""#, "How a new table is cut by _sdc_batched_at"),
    setting("partition_expiration_days", Whole(1), "", "How long a new table keeps its partitions"),
    setting("cluster_on_key_properties", Flag, "false", "Cluster a new table by its first four keys"),
    setting("clustering_fields", Names, "", "Cluster a new table by the first four of these that it has"),
    setting("column_name_transforms.snake_case", Flag, "true", "Name columns in snake case"),
    setting("column_name_transforms.lower", Flag, "false", "Name columns in lower case"),
    setting("column_name_transforms.add_underscore_when_invalid", Flag, "false", "Put _ before a leading digit"),
    setting("column_name_transforms.replace_period_with_underscore", Flag, "false", "No effect; always done"),
    setting("column_name_transforms.quote", Flag, "false", "No effect; names are always quoted"),
    setting("flattening_enabled", Flag, "true", "Give each property of a nested object a column"),
    setting("flattening_max_depth", Whole(0), "10", "How many levels of objects are flattened"),
    setting("flattening_separator", Text, r#""__""#, "What joins the parts of a flattened name"),
    setting("flattening_max_key_length", Whole(1), "255", "Flattened names of this length are shortened"),
    setting("stream_maps", Object, "", "Rules that rename, filter and change streams and their properties"),
    setting("stream_map_config", Object, "", "What expressions in stream maps see as config"),
    setting("batch_size", Whole(1), "10000", "The most rows gathered before they are sent on; it starts no job"),
    setting("state_interval_seconds", Whole(1), "300", "How often a long run publishes its rows and prints STATE"),
    setting("fail_fast", Flag, "true", "Stop at the first bad row, instead of setting it aside"),
    setting("rejects_path", Text, r#""target-bigquery-rejects.jsonl""#, "The file in which bad rows are set aside"),
    setting("timeout", Whole(1), "600", "The most seconds that a request may go without progress"),
    setting("options.storage_write_batch_mode", Flag, "false", "Show rows sent by Storage Write only before a STATE"),
    setting("options.max_workers", Whole(1), "", "The most threads, tables published at once, and connections a table"),
    setting("options.process_pool", Flag, "false", "No effect; threads use every core"),
];

/// The original's keys that change no row here.
pub const IGNORED: &[&str] = &[
    "add_record_metadata",
    "batch_size_rows",
    "faker_config",
    "load_method",
    "temporary_table_expiration_hours",
    "temporary_table_name_template",
    "validate_records",
];

impl Setting {
    pub fn named(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.name == name)
    }

    pub fn default(&self) -> Option<Value> {
        serde_json::from_str(self.default).ok()
    }
}

impl Kind {
    /// The value in its one form, or what it should have been. Any kind may come as text, as in the environment.
    pub fn check(self, value: Value) -> Result<Value, String> {
        let word = value.as_str().map(|text| text.trim().to_lowercase());
        let truth = match word.as_deref() {
            Some("true" | "1" | "yes" | "on") => Some(true),
            Some("false" | "0" | "no" | "off") => Some(false),
            _ => value.as_bool(),
        };
        let parsed = value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone());
        let list = match (&parsed, &value) {
            (Value::Array(items), _) => items.iter().all(Value::is_string).then(|| parsed.clone()),
            (_, Value::String(text)) => Some(text.split(',').map(str::trim).collect()),
            _ => None,
        };
        let (checked, expected) = match self {
            Text | Secret if value.is_string() => return Ok(value),
            Text => (value.is_number().then(|| value.to_string().into()), "text".into()),
            Secret => (value.is_object().then(|| value.to_string().into()), "JSON text".into()),
            Flag => (truth.map(Value::from), "true or false".into()),
            Whole(least) => (
                parsed.as_u64().filter(|number| (least..=u32::MAX.into()).contains(number)).map(Value::from),
                format!("a whole number from {least} to {}", u32::MAX),
            ),
            Choice(choices) => (
                word.filter(|word| choices.contains(&&**word)).map(Value::from),
                format!("one of {}", choices.join(", ")),
            ),
            Selection => (truth.map(Value::from).or(list), "true, false or a list of patterns".into()),
            Names => (list, "a list of names".into()),
            Object => (parsed.is_object().then_some(parsed), "an object".into()),
        };
        checked.ok_or(expected)
    }
}
