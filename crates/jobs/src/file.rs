//! A job file: its own options, its connections, its defaults and its copies.

use bqferry_engine::ByteSize;
use bqferry_model::{Error, Result};
use clap::Args;

use crate::{
    connection::ConnectionOptions,
    entry::{Entries, Entry},
    options::{self, Declared, Layer},
    variables::Variables,
    yaml::{self, Node, Pair},
};

pub const SECTIONS: [&str; 3] = ["connections", "defaults", "copies"];

#[derive(Clone, Default, Args)]
pub struct JobOptions {
    /// The most copies that work at a time [default: one for each 32MiB of memory]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub parallel: Option<u32>,
    /// The memory for all copies together [default: 256MiB]
    #[arg(long)]
    pub memory: Option<ByteSize>,
    /// Refuse a query or a read session that would take the whole job's bill past this
    #[arg(long)]
    pub max_bytes_billed: Option<ByteSize>,
}

struct Reader<'a, 'r> {
    entries: &'a mut Entries<'r>,
    variables: &'a Variables,
    job: Declared<JobOptions>,
    connection: Declared<ConnectionOptions>,
    mistakes: &'a mut Vec<Error>,
}

/// Goes on past a mistake where it can, so that one run shows them all.
pub fn read(
    root: &Node,
    entries: &mut Entries,
    variables: &Variables,
    mistakes: &mut Vec<Error>,
) -> (JobOptions, Vec<Entry>) {
    let mut reader = Reader { entries, variables, job: Declared::new(), connection: Declared::new(), mistakes };
    let options = reader.job_options(root);
    let options = reader.noted(options).unwrap_or_default();
    let connections =
        root.get("connections").and_then(|node| reader.noted(node.pairs("`connections`"))).unwrap_or_default();
    connections.iter().for_each(|connection| reader.check_keys(&connection.node));
    let defaults = root.get("defaults").map_or(Some(Layer::default()), |node| reader.layer(node, "`defaults`"));
    let copies = match root.get("copies") {
        Some(node) if node.pairs("").is_ok_and(|pairs| !pairs.is_empty()) => {
            reader.mistakes.push(node.mistake("`copies` must be a list", "start each copy with `- `"));
            &[]
        }
        list => list.map_or(&[][..], Node::items),
    };
    if copies.is_empty() && reader.mistakes.is_empty() {
        reader.mistakes.push(root.mistake("there is nothing to copy", "list the copies under `copies:`"));
    }
    let entries = copies.iter().filter_map(|copy| reader.entry(copy, defaults.clone(), connections)).collect();
    (options, entries)
}

impl Reader<'_, '_> {
    fn noted<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|mistake| self.mistakes.push(mistake)).ok()
    }

    fn job_options(&mut self, root: &Node) -> Result<JobOptions> {
        let mut layer = Layer::default();
        // Keys that start with x- are there to hold anchors.
        for pair in root.pairs("a job file")?.iter().filter(|pair| !pair.key.starts_with("x-")) {
            let read = match pair.key.as_str() {
                key if SECTIONS.contains(&key) => Ok(()),
                key if self.job.find(key).is_some() => {
                    self.job.read(&mut layer, pair, |text| self.variables.expand(text, true))
                }
                key if self.entries.declared.find(key).is_some() => {
                    Err(misplaced(pair, "under `defaults:`, or into a copy"))
                }
                _ => Err(options::unknown(pair, self.job.args().map(|(name, _)| name).chain(SECTIONS))),
            };
            self.noted(read);
        }
        self.job.parse(&layer, &root.at)
    }

    /// The values of a connection that no copy uses need not be there.
    fn check_keys(&mut self, connection: &Node) {
        for pair in self.noted(connection.pairs("a connection")).unwrap_or_default() {
            if self.connection.find(&pair.key).is_none() {
                self.mistakes.push(match self.entries.declared.find(&pair.key) {
                    Some(_) => misplaced(pair, "under `defaults:`, or into a copy"),
                    None => options::unknown(pair, self.connection.args().map(|(name, _)| name)),
                });
            }
        }
    }

    fn layer(&mut self, node: &Node, what: &str) -> Option<Layer> {
        let pairs = self.noted(node.pairs(what))?;
        self.layer_of(pairs.iter())
    }

    fn layer_of<'p>(&mut self, pairs: impl Iterator<Item = &'p Pair>) -> Option<Layer> {
        let (mut layer, earlier_mistakes) = (Layer::default(), self.mistakes.len());
        for pair in pairs {
            let (key, declared) = (pair.key.as_str(), &self.entries.declared);
            let connects = self.connection.find(key).is_some();
            let read = match key {
                "dry-run" | "json" => Err(misplaced(pair, &format!("on the command line, as --{key}"))),
                "mode"
                    if pair
                        .node
                        .text()
                        .is_some_and(|mode| mode.starts_with("historical") || mode.starts_with("live")) =>
                {
                    Err(pair.node.mistake("`mode` says how rows are written", "did you mean `sync`?"))
                }
                "to" => Err(misnamed(pair, "destination")),
                "from" if pair.node.text().is_some_and(|text| text.contains("://")) => Err(misnamed(pair, "source")),
                _ if declared.find(key).is_none() && (self.job.find(key).is_some() || SECTIONS.contains(&key)) => {
                    Err(misplaced(pair, "at the top of the file, without indentation"))
                }
                _ => declared.read(&mut layer, pair, |text| self.variables.expand(text, connects)),
            };
            self.noted(read);
        }
        (self.mistakes.len() == earlier_mistakes).then_some(layer)
    }

    fn entry(&mut self, copy: &Node, defaults: Option<Layer>, connections: &[Pair]) -> Option<Entry> {
        let (own, mut defaults) = (self.layer(copy, "a copy")?, defaults?);
        drop_outdated(&mut defaults, &own);
        let chosen = choose(&defaults.clone().under(&own), connections);
        let pairs = self.noted(chosen)?.and_then(|connection| connection.pairs("").ok()).unwrap_or_default();
        // A wrong key has been noted, and the sign-in would only seem incomplete.
        pairs.iter().all(|pair| self.connection.find(&pair.key).is_some()).then_some(())?;
        let connection = self.layer_of(pairs.iter())?;
        let entry = self.entries.make(&defaults.under(&connection).under(&own), &copy.at);
        self.noted(entry)
    }
}

/// Takes back the defaults that a copy's own options leave without a meaning.
fn drop_outdated(defaults: &mut Layer, own: &Layer) {
    let merged = defaults.clone().under(own);
    let has = |key| merged.get(key).is_some();
    let outdated = [
        (own.get("query").is_some(), &["source"][..]),
        (own.get("source").is_some(), &["query"]),
        (own.get("cursor").is_some(), &["changes"]),
        (own.get("changes").is_some() || (defaults.get("cursor").is_some() && !has("cursor")), &["cursor", "lookback"]),
        (!has("follow") && !has("sync"), &["interval"]),
        (own.text("mode").is_some_and(|mode| mode != "upsert"), &["key", "delete-when"]),
    ];
    outdated.iter().filter(|(applies, _)| *applies).flat_map(|(_, keys)| *keys).for_each(|key| defaults.unset(key));
}

fn choose<'c>(layer: &Layer, connections: &'c [Pair]) -> Result<Option<&'c Node>> {
    let Some((given, name)) = layer.get("connection").zip(layer.text("connection")) else {
        return Ok(if let [only] = connections { Some(&only.node) } else { None });
    };
    let found = connections.iter().find(|connection| connection.key == name).ok_or_else(|| {
        let remedy = options::suggestion(name, connections.iter().map(|connection| connection.key.as_str()));
        Error::invalid(format!("{}: there is no connection `{name}`", given.at))
            .remedy(remedy.unwrap_or_else(|| "add it under `connections:`".into()))
    })?;
    Ok(Some(&found.node))
}

fn misplaced(pair: &Pair, place: &str) -> Error {
    Error::invalid(format!("{}: {} is not an option here", pair.at, yaml::shown(&pair.key)))
        .remedy(format!("put it {place}"))
}

fn misnamed(pair: &Pair, name: &str) -> Error {
    Error::invalid(format!("{}: `{}` names no place", pair.at, pair.key)).remedy(format!("did you mean `{name}`?"))
}
