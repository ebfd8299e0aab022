//! A small file that one run at a time owns and replaces atomically.

use std::{fs, io, io::Write, path::PathBuf};

use bqferry_client::{ApiError, Client, DEFAULT_UPLOAD_BUFFER};
use bqferry_model::{Error, GcsPath, Result};

use super::{
    Location,
    local::{self, Held, LocalDraft},
    location::Draft,
};
use crate::pool;

pub enum StateFile {
    /// A second run is kept out by the lock.
    Local { path: PathBuf, _lock: Held },
    /// Objects have no locks. A second run takes the state over, and the first fails at its next save.
    Gcs { client: Client, path: GcsPath, generation: i64 },
}

impl StateFile {
    /// Also returns the contents, if the file exists.
    pub async fn open(location: Location) -> Result<(Self, Option<Vec<u8>>)> {
        if location.place().is_stream() || location.place().is_folder() {
            return Err(
                Error::invalid(format!("{location} cannot hold a state")).remedy("give --state the name of a file")
            );
        }
        match location {
            Location::Gcs(client, path, _) => {
                let Some(generation) = client.find_object(&path).await?.and_then(|object| object.generation) else {
                    return Ok((Self::Gcs { client, path, generation: 0 }, None));
                };
                let (mut download, mut bytes) = (client.download(&path, Some(generation), 0), Vec::new());
                while let Some(piece) = download.next().await? {
                    bytes.extend_from_slice(&piece);
                }
                Ok((Self::Gcs { client, path, generation }, Some(bytes)))
            }
            Location::Local(path) => {
                let lock = Held::beside(&path, ".lock")?;
                let bytes = match fs::read(&path) {
                    Err(missing) if missing.kind() == io::ErrorKind::NotFound => None,
                    read => {
                        Some(read.map_err(|cause| Error::io(format_args!("cannot read {}", path.display()), cause))?)
                    }
                };
                Ok((Self::Local { path, _lock: lock }, bytes))
            }
            Location::Standard => unreachable!("a pipe is a stream"),
        }
    }

    pub async fn save(&mut self, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Local { path, .. } => {
                let (mut draft, name) = (Box::new(LocalDraft::create(path, true)?), path.display().to_string());
                let write = move || {
                    draft.write_all(&bytes).map_err(|cause| Error::io(format_args!("cannot write {name}"), cause))?;
                    draft.commit()
                };
                pool::blocking(write).await
            }
            Self::Gcs { client, path, generation } => {
                let mut upload = client.upload_object(path, Some(*generation), DEFAULT_UPLOAD_BUFFER);
                upload.push(bytes.into()).await.map_err(|error| taken_over(path, error))?;
                *generation = upload.finish().await.map_err(|error| taken_over(path, error))?.generation.unwrap_or(0);
                Ok(())
            }
        }
    }

    pub async fn remove(&mut self) -> Result<()> {
        match self {
            Self::Local { path, .. } => local::remove(path),
            Self::Gcs { generation: 0, .. } => Ok(()),
            Self::Gcs { client, path, generation } => {
                client.delete_generation(path, *generation).await.map_err(|error| taken_over(path, error))?;
                *generation = 0;
                Ok(())
            }
        }
    }
}

fn taken_over(path: &GcsPath, error: ApiError) -> Error {
    match error.is_precondition_failed() {
        true => {
            Error::invalid(format!("another run has taken over {path}")).remedy("let it finish, and run one at a time")
        }
        false => error.into(),
    }
}
