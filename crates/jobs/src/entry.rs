//! One item of `copies`, with all that it inherits.

use bqferry_client::Labels;
use bqferry_engine::{ByteSize, Context, copy::CopyOptions, read::ReadVia};
use bqferry_model::{Error, Result};

use crate::{
    Request,
    connection::{ConnectionOptions, Connections, SECRETS, SIGN_INS},
    fusion::Stage,
    options::{COMMAND_LINE, Declared, Layer},
    secrets::Secrets,
};

const LONGEST_LABEL: usize = 63;

#[derive(Clone, clap::Args)]
pub struct EntryOptions {
    /// What the summary calls this copy [default: its table, or its source]
    #[arg(long)]
    pub name: Option<String>,
    /// Tables, each of which is a copy of its own, such as bq://project/dataset/*; or the files of one copy
    #[arg(long)]
    pub source: Vec<String>,
    /// GoogleSQL whose result is the source
    #[arg(long, conflicts_with = "source")]
    pub query: Option<String>,
    /// Tables that a wildcard leaves out, such as tmp_*
    #[arg(long, value_delimiter = ',')]
    pub exclude: Vec<String>,
    /// A table, a dataset, a file or a folder, in which {project}, {dataset}, {table} and {name} stand for the source's
    #[arg(long)]
    pub destination: Option<String>,
    /// One of the file's connections [default: the only one]
    #[arg(long)]
    pub connection: Option<String>,
    /// Whether to take a snapshot, keep polling by the cursor, or both
    #[arg(long, value_enum)]
    pub sync: Option<SyncMode>,
    /// Label this copy's BigQuery jobs with this as reference_name, for lineage
    #[arg(long)]
    pub reference_name: Option<String>,
    /// Refuse a query or a read session that would take this copy's bill past this
    #[arg(long)]
    pub max_bytes_billed: Option<ByteSize>,
    #[command(flatten)]
    pub connect: ConnectionOptions,
    #[command(flatten)]
    pub copy: CopyOptions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum SyncMode {
    Historical,
    Live,
    HistoricalThenLive,
}

pub struct Entry {
    pub at: String,
    pub options: EntryOptions,
    pub context: Context,
    /// Whether tables are read by extract because there is a bucket.
    extracts: bool,
    /// Where `source` and `destination` are given.
    pub places: [String; 2],
    pub stage: Option<Stage>,
}

/// Makes entries, and shares clients among them.
pub struct Entries<'a> {
    pub declared: Declared<EntryOptions>,
    pub request: &'a Request,
    pub secrets: Secrets,
    connections: Connections,
}

impl<'a> Entries<'a> {
    pub fn new(request: &'a Request, base: &Context, secrets: &Secrets) -> Self {
        let connections = Connections::new(base, secrets);
        Self { declared: Declared::new(), request, secrets: secrets.clone(), connections }
    }

    pub fn make(&mut self, given: &Layer, at: &str) -> Result<Entry> {
        let mut layer = self.command_lines_sign_in(given).under(given).under(&self.request.overrides.0);
        for (key, secret) in SECRETS.iter().filter_map(|key| Some((key, layer.text(key)?))) {
            self.secrets.add(secret, &format!("<{key}>"));
        }
        if let Some(destination) = &self.request.destination {
            layer.set("destination", [destination], COMMAND_LINE);
        }
        apply_sync(&mut layer)?;
        let options = self.declared.parse(&layer, at)?;
        let place = |keys: &[&str]| keys.iter().find_map(|key| layer.get(key)).map_or(at, |given| &given.at).to_owned();
        let mut context = self.connections.open(&options.connect).map_err(|error| error.at(place(&SIGN_INS)))?;
        context.max_bytes_billed = options.max_bytes_billed.map(|size| size.0);
        if let Some(name) = &options.reference_name {
            context.client = context.client.with_job_labels(lineage(name));
        }
        let extracts = context.bucket.is_some() && layer.get("read-via").is_none();
        let places = [place(&["source"]), place(&["destination"])];
        Ok(Entry { at: at.into(), options, context, extracts, places, stage: None })
    }

    /// It serves the copies that have no credentials of their own.
    fn command_lines_sign_in(&self, given: &Layer) -> Layer {
        let mut layer = Layer::default();
        if SIGN_INS.iter().all(|key| given.get(key).is_none()) {
            self.request.sign_in.iter().for_each(|(key, value)| layer.set(key, [value], COMMAND_LINE));
        }
        layer
    }
}

impl Entry {
    pub fn options_for_a_table(&self) -> CopyOptions {
        let mut options = self.options.copy.clone();
        if self.extracts {
            options.source.read.read_via = ReadVia::Extract;
            options.source.read.poll_via.get_or_insert(ReadVia::Auto);
        }
        options
    }
}

fn apply_sync(layer: &mut Layer) -> Result<()> {
    let Some(at) = layer.get("sync").map(|given| given.at.clone()) else { return Ok(()) };
    match layer.text("sync").and_then(|mode| clap::ValueEnum::from_str(mode, false).ok()) {
        Some(SyncMode::Historical) => {
            ["cursor", "lookback", "changes", "from-now", "follow", "interval"].iter().for_each(|key| layer.unset(key));
        }
        Some(_) if layer.get("cursor").is_none() && layer.get("changes").is_none() => {
            return Err(Error::invalid(format!("{at}: a live copy needs a cursor"))
                .remedy("add `cursor:` with a column that grows, or `changes: true`"));
        }
        Some(mode) => {
            layer.set("follow", ["true"], &at);
            layer.set("from-now", (mode == SyncMode::Live).then_some("true"), &at);
        }
        None => {}
    }
    Ok(())
}

/// A label holds only lower-case letters, digits, dashes and underscores.
pub fn lineage(reference_name: &str) -> Labels {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c.to_ascii_lowercase() } else { '_' };
    Labels::from([("reference_name".into(), reference_name.chars().map(allowed).take(LONGEST_LABEL).collect())])
}
