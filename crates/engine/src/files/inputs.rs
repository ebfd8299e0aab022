//! The files that paths, patterns and folders stand for.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use bqferry_client::{Download, Object};
use bqferry_formats::{
    FileKind, Format,
    decode::{Files, Input, Opened},
};
use bqferry_model::{Error, ErrorKind, Field, GcsPath, Result, Schema};
use bytes::{Buf, Bytes};
use glob::{MatchOptions, Pattern};
use tempfile::TempPath;
use tokio::runtime::Handle;

use super::{Batches, Location, hive, location::Entry};
use crate::{ByteSize, Context, Place, SourceOptions, place::kind_of};

const WILDCARDS: [char; 3] = ['*', '?', '['];
const LIKE_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone)]
pub struct Inputs(Vec<Found>);

#[derive(Clone)]
struct Found {
    name: Arc<str>,
    location: Location,
    kind: FileKind,
    /// Its path starts at the folder or the pattern that the user gave.
    entry: Entry,
    spool: Option<Arc<TempPath>>,
    /// The types that its folder records for Hive-style columns.
    folder_types: Arc<Schema>,
    /// What stands in for the location's bytes.
    batches: Option<Batches>,
}

impl Inputs {
    pub async fn find(context: &Context, places: &[Place], format: Option<FileKind>) -> Result<Self> {
        let mut files = Vec::new();
        for place in places {
            let (mut base, mut entries) = expand(context, place).await?;
            // A shell has turned `lake/*/*.parquet` into these names, and their folders hold a column.
            if let (Location::Local(path), [entry], 2..) = (&base, &mut entries[..], places.len())
                && let Some((lake, within)) = hive::split_at_top(path).filter(|_| entry.path.is_empty())
            {
                (base, entry.path) = (Location::Local(lake), within);
            }
            if entries.is_empty() {
                return Err(
                    Error::new(ErrorKind::NotFound, format!("there is no file at {place}")).remedy("check the path")
                );
            }
            let is_hive = entries.iter().any(|entry| !hive::parse_path(&entry.path).is_empty());
            let recorded = if is_hive { base.join(hive::TYPES_NAME).read().await? } else { None };
            let recorded = recorded.map(|(bytes, _)| Schema::from_json(&String::from_utf8_lossy(&bytes))).transpose();
            let folder_types =
                Arc::new(recorded.map_err(|error| error.at(base.join(hive::TYPES_NAME)))?.unwrap_or_default());
            // In a folder of data files, others such as a README are not data.
            let is_data = |entry: &Entry| FileKind::of_name(&entry.path).is_some();
            let only_data = place.is_folder() && entries.iter().any(is_data);
            for entry in entries {
                let location = if entry.path.is_empty() { base.clone() } else { base.join(&entry.path) };
                let kind = match entry.path.is_empty() {
                    true => place.kind(format)?,
                    false if only_data && !is_data(&entry) => {
                        context.notice(format_args!("left out {location}, whose name tells no format"));
                        continue;
                    }
                    false => kind_of(&location.to_string(), format)?,
                };
                files.push(Found { folder_types: folder_types.clone(), ..Found::new(location, kind, entry) });
            }
        }
        Ok(Self(files))
    }

    pub fn of_object(context: &Context, object: &Object, kind: FileKind) -> Self {
        let location = Location::Gcs(context.client.clone(), object.path(), 0);
        Self(vec![Found::new(location, kind, Entry::of_object("", object))])
    }

    pub fn of_batches(batches: Batches) -> Self {
        let like_a_pipe = Found::new(Location::Standard, Format::Arrow.into(), Entry::default());
        Self(vec![Found { name: "the data".into(), batches: Some(batches), ..like_a_pipe }])
    }

    /// The file that a run has written, or these parts of its folder.
    pub fn written(location: &Location, parts: Option<Vec<String>>, kind: FileKind) -> Self {
        let part = |path: String| Found::new(location.join(&path), kind, Entry { path, ..Entry::default() });
        let whole = || vec![Found::new(location.clone(), kind, Entry::default())];
        Self(parts.map_or_else(whole, |parts| parts.into_iter().map(part).collect()))
    }

    pub fn total_bytes(&self) -> u64 {
        self.0.iter().map(|file| file.entry.bytes).sum()
    }

    pub fn has_text(&self) -> bool {
        self.0.iter().any(|file| matches!(file.kind.format, Format::Csv | Format::Tsv | Format::Jsonl))
    }

    pub fn any_within(&self, folder: &Location) -> bool {
        let folder = format!("{}/", folder.place().absolute().to_string().trim_end_matches('/'));
        self.0.iter().any(|file| file.location.place().absolute().to_string().starts_with(&folder))
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.0.iter().map(|file| file.location.place().absolute())
    }

    pub fn is_repeatable(&self) -> bool {
        self.0.iter().all(Found::is_repeatable)
    }

    /// What tells this input from a changed one: on any machine, and on this one. A pipe has neither. Where no
    /// local record will be there to compare times, `by_content` also looks at both ends of each local file.
    pub fn fingerprint(&self, by_content: bool) -> Option<[String; 2]> {
        let describe = |part: &dyn Fn(&Found) -> String| self.0.iter().map(part).collect::<Vec<_>>().join("\n");
        let portable = |file: &Found| {
            let ends = by_content.then(|| file.hash_of_ends()).flatten().map(|hash| format!(" {hash:016x}"));
            format!(
                "{} {}{}",
                file.name.rsplit('/').next().unwrap_or_default(),
                file.entry.bytes,
                ends.unwrap_or_default()
            )
        };
        let local = |file: &Found| format!("{} {}", file.entry.bytes, file.entry.version);
        self.is_repeatable().then(|| [describe(&portable), describe(&local)])
    }

    /// A file, and a column of the other files that it lacks. What cannot be read is left for the copy to report. Blocks.
    pub fn lacking_column(mut self, options: &SourceOptions, runtime: &Handle) -> Option<(Arc<str>, String)> {
        self.0.retain(Found::is_repeatable);
        let columns_of = |input: Input| {
            let name = input.name.clone();
            let fields = Files::open(vec![input], options.text.clone(), None, &[]).ok()?.schema().fields.clone();
            (!fields.is_empty()).then_some((name, fields))
        };
        let several = (self.0.len() > 1).then(|| self.into_inputs(runtime))?;
        let mut files = several.into_iter().filter_map(columns_of);
        let (first, select) = (files.next()?, &options.read.rows.select);
        let lacking = |(name, fields): &(Arc<str>, Vec<Field>), others: &[Field]| {
            let is_read =
                |field: &&Field| select.is_empty() || select.iter().any(|name| name.eq_ignore_ascii_case(&field.name));
            let absent = others.iter().filter(is_read).find(|field| Field::position(fields, &field.name).is_none())?;
            Some((name.clone(), absent.name.clone()))
        };
        files.find_map(|file| lacking(&file, &first.1).or_else(|| lacking(&first, &file.1)))
    }

    pub(super) fn folder_types(&self) -> Vec<Field> {
        self.0
            .iter()
            .map(|file| &file.folder_types.fields)
            .find(|fields| !fields.is_empty())
            .cloned()
            .unwrap_or_default()
    }

    /// Copies each pipe into a temporary file. Blocks.
    pub fn spooled(mut self) -> Result<Self> {
        for file in self.0.iter_mut().filter(|file| !file.is_repeatable()) {
            let spool = || {
                let mut spool = tempfile::NamedTempFile::new()?;
                io::copy(&mut open_stream(&file.location)?, &mut spool).map(|_| spool.into_temp_path())
            };
            let spool =
                spool().map_err(|cause| Error::io(format_args!("cannot keep a copy of {}", file.name), cause))?;
            (file.location, file.spool) = (Location::Local(spool.to_path_buf()), Some(Arc::new(spool)));
        }
        Ok(self)
    }

    /// Each file's Hive-style values, and all of their columns.
    pub(super) fn folder_columns(&self) -> (Vec<hive::FileValues>, Vec<String>) {
        let values: Vec<_> =
            self.0.iter().map(|file| (file.name.clone(), hive::parse_path(&file.entry.path))).collect();
        let mut columns: Vec<String> = Vec::new();
        for (column, _) in values.iter().flat_map(|(_, pairs)| pairs) {
            if !columns.contains(column) {
                columns.push(column.clone());
            }
        }
        (values, columns)
    }

    pub fn into_inputs(self, runtime: &Handle) -> Vec<Input> {
        let input = |file: Found| {
            let (name, kind, repeatable, runtime) =
                (file.name.clone(), file.kind, file.is_repeatable() || file.batches.is_some(), runtime.clone());
            Input { name, kind, repeatable, open: Box::new(move || file.open(&runtime)) }
        };
        self.0.into_iter().map(input).collect()
    }
}

impl fmt::Display for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [file] if !file.is_repeatable() => write!(f, "{} from {}", file.kind, file.name),
            [file] => write!(f, "{} ({})", file.name, ByteSize(self.total_bytes())),
            files => write!(f, "{} files ({})", files.len(), ByteSize(self.total_bytes())),
        }
    }
}

impl Found {
    fn new(location: Location, kind: FileKind, entry: Entry) -> Self {
        let name = if matches!(location, Location::Standard) { "stdin".into() } else { location.to_string().into() };
        Self { name, location, kind, entry, spool: None, folder_types: Arc::default(), batches: None }
    }

    fn is_repeatable(&self) -> bool {
        !self.location.place().is_stream()
    }

    fn hash_of_ends(&self) -> Option<u64> {
        let Location::Local(path) = &self.location else { return None };
        let (file, length) = (File::open(path).ok()?, self.entry.bytes.min(64 << 10));
        let mut ends = vec![0; 2 * length as usize];
        let (head, tail) = ends.split_at_mut(length as usize);
        file.read_exact_at(head, 0).and_then(|()| file.read_exact_at(tail, self.entry.bytes - length)).ok()?;
        Some(xxhash_rust::xxh3::xxh3_64(&ends))
    }

    fn open(&self, runtime: &Handle) -> io::Result<Opened> {
        Ok(match &self.location {
            _ if let Some(batches) = &self.batches => batches.open(),
            Location::Gcs(client, path, _) => {
                let download = client.download(path, Some(self.entry.version).filter(|&generation| generation != 0), 0);
                Opened::Stream(Box::new(ObjectReader { download, piece: Bytes::new(), runtime: runtime.clone() }))
            }
            Location::Local(path) if self.is_repeatable() => Opened::File(File::open(path)?),
            stream => Opened::Stream(open_stream(stream)?),
        })
    }
}

fn open_stream(location: &Location) -> io::Result<Box<dyn Read + Send>> {
    Ok(if let Location::Local(path) = location { Box::new(File::open(path)?) } else { Box::new(io::stdin()) })
}

/// A folder and the files that the place names in it; or a file, and one entry with an empty path.
async fn expand(context: &Context, place: &Place) -> Result<(Location, Vec<Entry>)> {
    let location = Location::new(context, place)?;
    let text = place.to_string();
    let fixed_part = text.find(WILDCARDS).map(|at| text[..at].rfind('/').map_or(0, |slash| slash + 1));
    let invalid = |cause| Error::invalid(format!("{place} is not a pattern: {cause}"));
    let single = match &location {
        _ if place.is_folder() => None,
        Location::Local(path) => match fs::metadata(path) {
            Err(_) if fixed_part.is_some() => None,
            found => Some(Entry::of_file(
                String::new(),
                &found.map_err(|e| Error::io(format_args!("cannot open {place}"), e))?,
            )),
        },
        Location::Gcs(client, path, _) if fixed_part.is_none() => {
            Some(Entry::of_object("", &client.get_object(path).await?))
        }
        Location::Gcs(..) => None,
        Location::Standard => Some(Entry::default()),
    };
    if let Some(entry) = single {
        return Ok((location, vec![entry]));
    }
    let Some((folder, pattern)) = fixed_part.filter(|_| !place.is_folder()).map(|at| text.split_at(at)) else {
        let mut entries = location.list().await?;
        entries.retain(|entry| !is_hidden(&entry.path));
        return Ok((location, entries));
    };
    if let Place::Gcs(_) = place {
        let (base, pattern) =
            (Location::new(context, &Place::Gcs(folder.parse::<GcsPath>()?))?, Pattern::new(pattern).map_err(invalid)?);
        let mut entries = base.list().await?;
        entries.retain(|entry| pattern.matches_with(&entry.path, LIKE_A_SHELL) && !is_our_record(&entry.path));
        return Ok((base, entries));
    }
    let mut entries = Vec::new();
    for path in glob::glob_with(&text, LIKE_A_SHELL).map_err(invalid)? {
        let path = path.map_err(|error| Error::io(format_args!("cannot list {place}"), error.into()))?;
        let metadata =
            fs::metadata(&path).map_err(|cause| Error::io(format_args!("cannot open {}", path.display()), cause))?;
        let base = Path::new(folder.trim_start_matches("./"));
        let relative = path.strip_prefix(base).unwrap_or(&path).to_string_lossy().into_owned();
        entries.extend((!metadata.is_dir() && !is_our_record(&relative)).then(|| Entry::of_file(relative, &metadata)));
    }
    Ok((Location::Local(folder.into()), entries))
}

/// Names that start with `_` or `.` hold a writer's records, not rows; a Hive-style folder may start so all the same.
fn is_hidden(path: &str) -> bool {
    path.split('/').any(|name| name.starts_with('.') || (name.starts_with('_') && !name.contains('=')))
}

fn is_our_record(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with("_bqferry"))
}

struct ObjectReader {
    download: Download,
    piece: Bytes,
    runtime: Handle,
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() {
            let next = self.runtime.block_on(self.download.next());
            self.piece = next.map_err(|error| io::Error::other(Error::from(error)))?.unwrap_or_default();
        }
        let length = buffer.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
