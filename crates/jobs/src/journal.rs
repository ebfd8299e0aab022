//! Which copies of an unfinished run have landed. This is a stored format; see `docs/stored-formats.md`.
//!
//! It is a locked file of JSON lines that only grows, so a kill can tear no more than the last one.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Mutex,
};

use bqferry_engine::Held;
use bqferry_model::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

const VERSION: u32 = 1;
/// After this long without progress, the same command is more likely the next run of a schedule than a second try.
const SECOND_TRY_SECONDS: i64 = 3600;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    Version(u32),
    /// The copy is about to make its file, which is not there yet.
    Making(String),
    Landed {
        copy: String,
        at: i64,
        /// A hash of the files that it read.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        input: Option<String>,
    },
    /// The copy is to run again, although it has landed.
    Released(String),
    /// The attempt came to its end, with failures.
    Ended(i64),
}

pub struct Journal {
    path: PathBuf,
    file: Mutex<File>,
    /// Keeps a second run of the job out.
    _lock: Held,
    pub earlier: Earlier,
}

/// What earlier attempts have recorded, by the keys of their copies.
#[derive(Debug, Default)]
pub struct Earlier {
    /// With the hash of the input, for files.
    pub landed: HashMap<String, Option<String>>,
    /// Those that landed shortly before an interruption that was itself only a short while ago.
    pub just_landed: HashSet<String>,
    pub making: HashSet<String>,
}

impl Journal {
    pub fn open(folder: &Path, identity: &str, now: i64) -> Result<Self> {
        let path = folder.join(format!("{:032x}.jsonl", xxh3_128(identity.as_bytes())));
        let lock = Held::take(&path.with_extension("lock")).map_err(|cause| unusable(&path, cause))?;
        let lock =
            lock.ok_or_else(|| Error::invalid("this job is already running").remedy("wait until it has ended"))?;
        let open = || {
            let (mut file, mut bytes) = (File::options().read(true).append(true).create(true).open(&path)?, Vec::new());
            file.read_to_end(&mut bytes)?;
            File::open(folder)?.sync_all()?;
            Ok((file, String::from_utf8_lossy(&bytes).into_owned()))
        };
        let (file, text) = open().map_err(|cause| unusable(&path, cause))?;
        let earlier = Earlier::parse(&text, now).map_err(|error| error.at(path.display()))?;
        let journal = Self { path, file: file.into(), _lock: lock, earlier };
        if text.is_empty() {
            journal.add(&Line::Version(VERSION))?;
        }
        Ok(journal)
    }

    /// Forgets the earlier attempts.
    pub fn clear(&mut self) -> Result<()> {
        let file = self.file.get_mut().expect("no holder panics");
        file.set_len(0).and_then(|()| file.seek(SeekFrom::Start(0))).map_err(|cause| unusable(&self.path, cause))?;
        self.earlier = Earlier::default();
        self.add(&Line::Version(VERSION))
    }

    pub fn delete(&self) -> Result<()> {
        fs::remove_file(&self.path).map_err(|cause| unusable(&self.path, cause))
    }

    pub fn add(&self, line: &Line) -> Result<()> {
        let mut file = self.file.lock().expect("no holder panics");
        // The line break comes first, to end a torn line.
        let added = file.write_all(format!("\n{}", serde_json::json!(line)).as_bytes()).and_then(|()| file.sync_data());
        added.map_err(|cause| unusable(&self.path, cause))
    }
}

impl Earlier {
    fn parse(text: &str, now: i64) -> Result<Self> {
        let (mut earlier, mut unended) = (Self::default(), HashMap::new());
        for line in text.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            match line {
                Line::Version(VERSION) => {}
                Line::Version(other) => {
                    return Err(
                        Error::invalid(format!("the journal has format version {other}")).remedy("upgrade bqferry")
                    );
                }
                Line::Making(copy) => drop(earlier.making.insert(copy)),
                Line::Released(copy) => drop((earlier.landed.remove(&copy), earlier.making.remove(&copy))),
                Line::Landed { copy, at, input } => {
                    earlier.landed.insert(copy.clone(), input);
                    unended.insert(copy, at);
                }
                Line::Ended(_) => (earlier.making, unended) = Default::default(),
            }
        }
        // Going back from now, the first long pause ends this try.
        let (mut unended, mut later) = (Vec::from_iter(unended), now);
        unended.sort_by_key(|(_, at)| std::cmp::Reverse(*at));
        let is_close =
            |(_, at): &(String, i64)| std::mem::replace(&mut later, *at).saturating_sub(*at) < SECOND_TRY_SECONDS;
        earlier.just_landed = unended.into_iter().take_while(is_close).map(|(copy, _)| copy).collect();
        Ok(earlier)
    }
}

fn unusable(path: &Path, cause: io::Error) -> Error {
    Error::io(format!("cannot keep the job's journal in {}", path.display()), cause)
        .remedy("set XDG_STATE_HOME to a writable folder")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_journal_keeps_opening_even_with_a_torn_line() {
        let saved = format!("{}{{\"landed\":{{\"co", include_str!("journal-v1.jsonl"));
        let set = |keys: &[&str]| keys.iter().map(|key| key.repeat(32)).collect::<HashSet<_>>();
        let earlier = Earlier::parse(&saved, 1_750_090_100).unwrap();
        assert_eq!(earlier.landed[&"a".repeat(32)], Some("1".repeat(32)));
        assert_eq!((earlier.landed.into_keys().collect(), earlier.making), (set(&["a", "c", "d"]), set(&["e"])));
        assert_eq!(earlier.just_landed, set(&["d"]));
        assert_eq!(Earlier::parse(&saved, 1_750_190_000).unwrap().just_landed, set(&[]));
        assert!(Earlier::parse(&saved.replace("\"version\":1", "\"version\":2"), 0).is_err());
    }

    #[test]
    fn one_run_at_a_time_has_the_journal() {
        let folder = tempfile::tempdir().unwrap();
        let open = |identity| Journal::open(folder.path(), identity, 10);
        let first = open("a").unwrap();
        first.add(&Line::Landed { copy: "x".into(), at: 5, input: None }).unwrap();
        assert!(open("a").is_err() && open("b").unwrap().earlier.landed.is_empty());
        drop(first);
        assert!(open("a").unwrap().earlier.just_landed.contains("x"));
    }

    #[test]
    fn fuzz_journals() {
        bqferry_model::fuzz::text(3000, &[include_str!("journal-v1.jsonl")], |text| {
            let Ok(earlier) = Earlier::parse(text, 1_750_090_100) else { return false };
            assert_eq!(Earlier::parse(&format!("{text}\n{{\"landed\":{{\"co"), 0).unwrap().landed, earlier.landed);
            true
        });
    }
}
