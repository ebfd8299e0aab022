//! A file or a folder, on disk or in Cloud Storage, or stdout.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Write},
    os::fd::AsFd,
    path::PathBuf,
    time::UNIX_EPOCH,
};

use bqferry_client::{Client, Object, Upload};
use bqferry_model::{Error, GcsPath, Result};
use bytes::Bytes;
use tokio::runtime::Handle;

use super::local::{self, LocalDraft};
use crate::{Context, Place, pool};

#[derive(Clone)]
pub enum Location {
    Local(PathBuf),
    /// With the bytes that an upload may hold.
    Gcs(Client, GcsPath, usize),
    /// stdin or stdout.
    Standard,
}

/// A file as a listing shows it.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// From the folder that was listed.
    pub path: String,
    pub bytes: u64,
    /// Changes when the file does: its time, or an object's generation.
    pub version: i64,
}

/// A file being written, which nobody sees until it is committed. Its methods block.
pub trait Draft: Write + Send {
    fn commit(self: Box<Self>) -> Result<()>;
}

pub(super) fn already_exists(name: impl fmt::Display) -> Error {
    Error::invalid(format!("{name} already exists")).remedy("replace it with --mode overwrite, or choose another name")
}

impl Entry {
    pub(super) fn of_file(path: String, metadata: &fs::Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self { path, bytes: metadata.len(), version: modified.unwrap_or_default().as_nanos() as i64 }
    }

    pub(super) fn of_object(path: &str, object: &Object) -> Self {
        Self { path: path.into(), bytes: object.size.unwrap_or(0), version: object.generation.unwrap_or(0) }
    }
}

impl Location {
    pub fn new(context: &Context, place: &Place) -> Result<Self> {
        match place {
            Place::Path(path) => Ok(Self::Local(path.clone())),
            Place::Gcs(path) => {
                Ok(Self::Gcs(context.client.clone(), path.clone(), context.budget.for_destination() / 2))
            }
            Place::Pipe => Ok(Self::Standard),
            Place::Table(table) => Err(Error::invalid(format!("{table} is a table, where a file is expected"))
                .remedy("copy from one table, or from any number of files")),
        }
    }

    pub fn place(&self) -> Place {
        match self {
            Self::Local(path) => Place::Path(path.clone()),
            Self::Gcs(_, path, _) => Place::Gcs(path.clone()),
            Self::Standard => Place::Pipe,
        }
    }

    #[must_use]
    pub fn join(&self, path: &str) -> Self {
        match self {
            Self::Local(folder) => Self::Local(folder.join(path)),
            Self::Gcs(client, folder, buffer) => {
                Self::Gcs(client.clone(), GcsPath { name: format!("{}{path}", folder.name), ..folder.clone() }, *buffer)
            }
            Self::Standard => Self::Standard,
        }
    }

    /// Refuses a file that is in the way, before any work is done.
    pub async fn check_free(&self, replace: bool) -> Result<()> {
        let exists = match self {
            _ if replace || self.place().is_stream() => false,
            Self::Gcs(client, path, _) => client.find_object(path).await?.is_some(),
            Self::Local(path) => path.exists(),
            Self::Standard => false,
        };
        if exists { Err(already_exists(self)) } else { Ok(()) }
    }

    pub fn create(&self, replace: bool) -> Result<Box<dyn Draft>> {
        let stream = |file: io::Result<File>| -> Result<Box<dyn Draft>> {
            Ok(Box::new(file.map_err(|cause| Error::io(format_args!("cannot write to {self}"), cause))?))
        };
        match self {
            // The descriptor itself, because the standard handle would scan every byte for line ends.
            Self::Standard => stream(io::stdout().as_fd().try_clone_to_owned().map(File::from)),
            Self::Local(path) if self.place().is_stream() => stream(File::options().append(true).open(path)),
            Self::Local(path) => Ok(Box::new(LocalDraft::create(path, replace)?)),
            Self::Gcs(client, path, buffer) => {
                let upload = client.upload_object(path, (!replace).then_some(0), *buffer);
                Ok(Box::new(ObjectDraft { upload, path: path.clone(), runtime: Handle::current() }))
            }
        }
    }

    /// A small file's bytes and an object's generation, or `None` if it is missing.
    pub async fn read(&self) -> Result<Option<(Vec<u8>, i64)>> {
        match self {
            Self::Gcs(client, path, _) => {
                let Some(generation) = client.find_object(path).await?.and_then(|object| object.generation) else {
                    return Ok(None);
                };
                let (mut download, mut bytes) = (client.download(path, Some(generation), 0), Vec::new());
                while let Some(piece) = download.next().await? {
                    bytes.extend_from_slice(&piece);
                }
                Ok(Some((bytes, generation)))
            }
            Self::Local(path) => match fs::read(path) {
                Err(missing) if missing.kind() == io::ErrorKind::NotFound => Ok(None),
                read => Ok(Some((read.map_err(|cause| Error::io(format_args!("cannot read {self}"), cause))?, 0))),
            },
            Self::Standard => Ok(None),
        }
    }

    pub async fn replace_with(&self, bytes: Vec<u8>) -> Result<()> {
        let (mut draft, name) = (self.create(true)?, self.to_string());
        let write = move || {
            draft.write_all(&bytes).map_err(|cause| Error::io(format_args!("cannot write {name}"), cause))?;
            draft.commit()
        };
        pool::blocking(write).await
    }

    /// Every file below this folder, sorted.
    pub async fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        match self {
            Self::Local(folder) => local::list(folder, "", &mut entries)
                .map_err(|cause| Error::io(format_args!("cannot list {self}"), cause))?,
            Self::Gcs(client, folder, _) => {
                let objects =
                    client.list_objects(folder).await?.into_iter().filter(|object| !object.name.ends_with('/'));
                entries.extend(objects.map(|object| Entry::of_object(&object.name[folder.name.len()..], &object)));
            }
            Self::Standard => {}
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    /// Removes a file below this folder, and the subfolders that it leaves empty.
    pub async fn remove_within(&self, path: &str) -> Result<()> {
        match self.join(path) {
            Self::Gcs(client, object, _) => Ok(client.delete_object(&object).await?),
            Self::Local(file) => {
                local::remove(&file)?;
                let _ = file.ancestors().skip(1).take(path.matches('/').count()).try_for_each(fs::remove_dir);
                Ok(())
            }
            Self::Standard => Ok(()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place().fmt(f)
    }
}

/// A pipe or a device: what is written is gone at once.
impl Draft for File {
    fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

struct ObjectDraft {
    upload: Upload<Object>,
    path: GcsPath,
    runtime: Handle,
}

impl ObjectDraft {
    fn explain(path: &GcsPath, error: bqferry_client::ApiError) -> Error {
        if error.is_precondition_failed() { already_exists(path) } else { error.into() }
    }
}

impl Write for ObjectDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let pushed = self.runtime.block_on(self.upload.push(Bytes::copy_from_slice(bytes)));
        pushed.map(|()| bytes.len()).map_err(|error| io::Error::other(Self::explain(&self.path, error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for ObjectDraft {
    fn commit(self: Box<Self>) -> Result<()> {
        self.runtime.block_on(self.upload.finish()).map(drop).map_err(|error| Self::explain(&self.path, error))
    }
}
