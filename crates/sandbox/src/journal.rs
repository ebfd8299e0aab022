//! The statistics and the log of what clients sent.

use crate::state::Shared;
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

const LOG_FOLDER_VARIABLE: &str = "BQFERRY_SANDBOX_LOG";
const ENTRIES_KEPT: usize = 20_000;

/// Sandboxes in one process share a file, and take turns at it.
static FILE_TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());

#[derive(Default, Serialize)]
pub struct Stats {
    pub requests: BTreeMap<&'static str, u64>,
    pub jobs: BTreeMap<&'static str, u64>,
    pub bytes_billed: u64,
    pub read_bytes_billed: u64,
    pub bytes_in: usize,
    pub bytes_out: usize,
    pub rows_discarded: usize,
    pub bytes_discarded: usize,
}

#[derive(Default)]
pub struct Log {
    pub entries: Shared<VecDeque<Value>>,
    file: Option<File>,
}

impl Log {
    pub fn open() -> io::Result<Log> {
        let file = std::env::var_os(LOG_FOLDER_VARIABLE).filter(|folder| !folder.is_empty()).map(|folder| {
            let path = Path::new(&folder).join(format!("sandbox-{}.jsonl", std::process::id()));
            fs::create_dir_all(&folder).and_then(|()| File::options().create(true).append(true).open(&path)).map_err(
                |error| {
                    io::Error::new(
                        error.kind(),
                        format!("cannot write {} ({LOG_FOLDER_VARIABLE}): {error}", path.display()),
                    )
                },
            )
        });
        Ok(Log { entries: Shared::default(), file: file.transpose()? })
    }

    pub fn add(&self, entry: Value) {
        if let Some(mut file) = self.file.as_ref() {
            let _turn = FILE_TURN.lock();
            if let Err(error) = file.write_all(format!("{entry}\n").as_bytes()) {
                eprintln!("sandbox: cannot write the log in {LOG_FOLDER_VARIABLE}: {error}");
            }
        }
        let mut entries = self.entries.lock();
        if entries.len() == ENTRIES_KEPT {
            entries.pop_front();
        }
        entries.push_back(entry);
    }
}
