//! What either side of a copy can be.

use std::{fmt, fs, path::PathBuf, str::FromStr};

use bqferry_formats::{Compression, FileKind, Format};
use bqferry_model::{Error, GcsPath, Result, TableRef};

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Table(TableRef),
    /// A file, a folder or a pattern.
    Path(PathBuf),
    Gcs(GcsPath),
    /// stdin or stdout.
    Pipe,
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once("://") {
            None if text == "-" => Ok(Self::Pipe),
            None if !text.is_empty() => Ok(Self::Path(text.into())),
            Some(("bq", _)) => text.parse().map(Self::Table),
            Some(("gs", _)) => text.parse().map(Self::Gcs),
            _ => Err(Error::invalid(format!("`{text}` is not a place"))
                .remedy("give bq://project/dataset/table, gs://bucket/path, a path, or - for a pipe")),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(table) => table.fmt(f),
            Self::Path(path) => path.display().fmt(f),
            Self::Gcs(path) => path.fmt(f),
            Self::Pipe => f.write_str("-"),
        }
    }
}

impl Place {
    pub fn is_folder(&self) -> bool {
        match self {
            Self::Path(path) => path.to_string_lossy().ends_with('/') || path.is_dir(),
            Self::Gcs(path) => path.name.is_empty() || path.name.ends_with('/'),
            _ => false,
        }
    }

    /// Whether bytes pass through it once: a pipe, named or not, or a device.
    pub fn is_stream(&self) -> bool {
        match self {
            Self::Path(path) if path.starts_with("/dev/fd") || path.to_string_lossy().starts_with("/dev/std") => true,
            Self::Path(path) => fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir()),
            other => *other == Self::Pipe,
        }
    }

    /// The same place, spelled the same from any working directory.
    pub fn absolute(&self) -> Self {
        match self {
            Self::Path(path) => Self::Path(std::path::absolute(path).unwrap_or_else(|_| path.clone())),
            other => other.clone(),
        }
    }

    /// The format of this file or stream, or of the parts to write into this folder.
    pub fn kind(&self, given: Option<FileKind>) -> Result<FileKind> {
        match self.is_folder() {
            true => Ok(given.unwrap_or(Format::Parquet.into())),
            false => kind_of(&self.to_string(), given.or(self.is_stream().then_some(Format::Jsonl.into()))),
        }
    }
}

/// The name's extension decides; `given` speaks for a name without one.
pub(crate) fn kind_of(name: &str, given: Option<FileKind>) -> Result<FileKind> {
    let compressed = |kind: FileKind| FileKind { compression: Compression::split(name).1.or(kind.compression), ..kind };
    FileKind::of_name(name).or(given.map(compressed)).ok_or_else(|| {
        Error::invalid(format!("the name {name} does not tell its format")).remedy(
            "add --format parquet, csv, jsonl, avro or arrow; a folder ends with /, and a table starts with bq://",
        )
    })
}
