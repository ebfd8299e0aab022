//! The file formats, and the extensions that name them.

use std::{fmt, str::FromStr};

use bqferry_model::{Error, Spelled};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Parquet,
    Csv,
    /// CSV with tabs.
    Tsv,
    Jsonl,
    Avro,
    Arrow,
}

/// Compression around a whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Gzip,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Spelled<StoredKind>")]
pub struct FileKind {
    pub format: Format,
    pub compression: Option<Compression>,
}

#[derive(Deserialize)]
struct StoredKind {
    format: Format,
    compression: Option<Compression>,
}

/// The first extension of a format is the one that we write.
const EXTENSIONS: [(&str, Format); 13] = [
    ("parquet", Format::Parquet),
    ("pq", Format::Parquet),
    ("csv", Format::Csv),
    ("tsv", Format::Tsv),
    ("tab", Format::Tsv),
    ("jsonl", Format::Jsonl),
    ("ndjson", Format::Jsonl),
    ("json", Format::Jsonl),
    ("avro", Format::Avro),
    ("arrow", Format::Arrow),
    ("arrows", Format::Arrow),
    ("feather", Format::Arrow),
    ("ipc", Format::Arrow),
];

impl Compression {
    /// Splits `.gz` or `.zst` off a name.
    pub fn split(name: &str) -> (&str, Option<Self>) {
        match name.rsplit_once('.').map(|(stem, extension)| (stem, extension.to_ascii_lowercase())) {
            Some((stem, extension)) if extension == "gz" => (stem, Some(Self::Gzip)),
            Some((stem, extension)) if extension == "zst" => (stem, Some(Self::Zstd)),
            _ => (name, None),
        }
    }
}

impl FileKind {
    /// What a file's name says that it holds.
    pub fn of_name(name: &str) -> Option<Self> {
        let (stem, compression) = Compression::split(name);
        let (_, extension) = stem.rsplit_once('.')?;
        let (_, format) = EXTENSIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension))?;
        Some(Self { format: *format, compression })
    }
}

impl From<Format> for FileKind {
    fn from(format: Format) -> Self {
        Self { format, compression: None }
    }
}

/// Reads an extension without its leading dot, such as `csv.gz`.
impl FromStr for FileKind {
    type Err = Error;

    fn from_str(extension: &str) -> Result<Self, Error> {
        Self::of_name(&format!(".{extension}")).ok_or_else(|| {
            Error::invalid(format!("`{extension}` is not a format"))
                .remedy("choose parquet, csv, tsv, jsonl, avro or arrow, and add .gz or .zst to compress")
        })
    }
}

impl TryFrom<Spelled<StoredKind>> for FileKind {
    type Error = Error;

    fn try_from(spelled: Spelled<StoredKind>) -> Result<Self, Error> {
        spelled.read(|StoredKind { format, compression }| Self { format, compression })
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (extension, _) = EXTENSIONS.iter().find(|(_, format)| *format == self.format).ok_or(fmt::Error)?;
        f.write_str(extension)?;
        f.write_str(match self.compression {
            Some(Compression::Gzip) => ".gz",
            Some(Compression::Zstd) => ".zst",
            None => "",
        })
    }
}
