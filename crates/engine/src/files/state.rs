//! A small file that one run at a time owns and replaces atomically.

use std::path::PathBuf;

use bqferry_client::{ApiError, Client, DEFAULT_UPLOAD_BUFFER};
use bqferry_model::{Error, GcsPath, Result};

use super::{
    Location,
    local::{self, Held},
};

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
        let lock = if let Location::Local(path) = &location { Some(Held::beside(path, ".lock")?) } else { None };
        let (bytes, generation) = location.read().await?.unzip();
        let file = match (location, lock) {
            (Location::Gcs(client, path, _), _) => Self::Gcs { client, path, generation: generation.unwrap_or(0) },
            (Location::Local(path), Some(lock)) => Self::Local { path, _lock: lock },
            _ => unreachable!("a pipe is a stream"),
        };
        Ok((file, bytes))
    }

    pub async fn save(&mut self, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Local { path, .. } => Location::Local(path.clone()).replace_with(bytes).await,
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
