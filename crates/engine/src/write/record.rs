//! The run record: a locked file that outlives a killed run, and tells the same command what it had begun.
//!
//! Each line is the whole record as JSON, and the last complete line counts, so an update cannot tear it.

use std::{
    env,
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use bqferry_model::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Fingerprint, ids};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub run_id: String,
    pub fingerprint: Option<Fingerprint>,
    /// Finalized streams whose commit was about to be sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// Set once that commit is known to have landed, because streams expire.
    #[serde(default)]
    pub committed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub streams: Vec<String>,
    pub rows: u64,
    /// When the table was created, in milliseconds; a later table of the same name never had these rows.
    pub table_created: Option<i64>,
}

pub struct RecordFile {
    path: PathBuf,
    file: File,
    pub record: Record,
}

/// Where records are kept.
pub fn folder() -> Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    state.map(|state| state.join("bqferry")).ok_or_else(|| {
        Error::invalid("there is no home folder for the run record").remedy("set XDG_STATE_HOME, or give --run-id")
    })
}

impl RecordFile {
    /// Takes over a record of this command that no live process holds.
    pub fn take_over(folder: &Path, command: &str) -> Result<Option<Self>> {
        let prefix = format!("{}-", ids::digest(&[command]));
        let entries = match fs::read_dir(folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            entries => entries.map_err(|cause| unusable(folder, cause))?,
        };
        for entry in entries {
            let entry = entry.map_err(|cause| unusable(folder, cause))?;
            let path = entry.path();
            if entry.file_name().to_string_lossy().starts_with(&prefix)
                && let Some((file, text)) = lock_and_read(&path).map_err(|cause| unusable(&path, cause))?
            {
                let record = parse(&text).map_err(|error| error.at(path.display()))?;
                return Ok(Some(Self { path, file, record }));
            }
        }
        Ok(None)
    }

    /// Starts a run under a random ID. The file is locked and complete before it has its name.
    pub fn create(folder: &Path, command: &str, fingerprint: Option<Fingerprint>) -> Result<Self> {
        let record = Record { version: VERSION, run_id: ids::random(), fingerprint, commit: None, committed: false };
        let path = folder.join(format!("{}-{}.json", ids::digest(&[command]), record.run_id));
        let create = || {
            fs::create_dir_all(folder)?;
            let draft = tempfile::Builder::new().append(true).tempfile_in(folder)?;
            draft.as_file().lock()?;
            append(draft.as_file(), &record, "")?;
            let file = draft.persist(&path)?;
            File::open(folder)?.sync_all()?;
            Ok(file)
        };
        let file = create().map_err(|cause| unusable(folder, cause))?;
        Ok(Self { path, file, record })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        change(&mut self.record);
        append(&self.file, &self.record, "\n").map_err(|cause| unusable(&self.path, cause))
    }

    pub fn delete(self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(unusable(&self.path, cause)),
            _ => Ok(()),
        }
    }
}

/// `None` if a live run holds the file, or has just finished and deleted it.
fn lock_and_read(path: &Path) -> io::Result<Option<(File, String)>> {
    let mut file = match File::options().read(true).append(true).open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        locked => locked?,
    }
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    Ok(path.exists().then_some((file, text)))
}

fn append(mut file: &File, record: &Record, separator: &str) -> io::Result<()> {
    file.write_all(format!("{separator}{}", serde_json::to_string(record)?).as_bytes())?;
    file.sync_data()
}

fn parse(text: &str) -> Result<Record> {
    let newest = text.lines().rev().find_map(|line| serde_json::from_str::<Record>(line).ok());
    newest.filter(|record| record.version == VERSION).ok_or_else(|| {
        Error::invalid("this record of an interrupted run is damaged, or comes from a newer bqferry")
            .remedy("use the version that wrote it, or look whether that run's rows landed and then delete the file")
    })
}

fn unusable(path: &Path, cause: io::Error) -> Error {
    Error::io(format!("cannot keep the run record in {}", path.display()), cause)
        .remedy("set XDG_STATE_HOME to a writable folder, or give --run-id, which needs no disk")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unlocked_record_of_the_same_command_is_taken_over() {
        let folder = tempfile::tempdir().unwrap();
        let take = |command| RecordFile::take_over(folder.path(), command).unwrap();
        let mut first = RecordFile::create(folder.path(), "copy a", None).unwrap();
        assert!(take("copy a").is_none());
        first.update(|record| record.committed = true).unwrap();
        let record = first.record.clone();
        drop(first);
        assert!(take("copy b").is_none());
        let second = take("copy a").unwrap();
        assert_eq!(second.record, record);
        second.delete().unwrap();
        assert!(take("copy a").is_none());
    }

    #[test]
    fn fuzz_records() {
        bqferry_model::fuzz::text(3000, &[include_str!("record-v1.jsonl")], |text| {
            let Ok(record) = parse(text) else { return false };
            assert_eq!(parse(&format!("{text}\n{}", serde_json::to_string(&record).unwrap())).unwrap(), record);
            true
        });
    }

    #[test]
    fn a_saved_record_keeps_opening_even_with_a_torn_update() {
        let saved = include_str!("record-v1.jsonl");
        let record = parse(&format!("{saved}{{\"version\":1,\"run_")).unwrap();
        assert_eq!(record.run_id, "5f0c6d1e9a3b47c28d41e07b6a92f3c5");
        assert_eq!(record.fingerprint.unwrap().portable, "orders.csv 120");
        assert_eq!((record.commit.unwrap().rows, record.committed), (3, false));
        assert!(parse(&saved.replace("\"version\":1", "\"version\":2")).is_err());
    }
}
