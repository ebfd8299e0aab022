//! The one path for refused rows: they stop the run, or are kept with their place and reason.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use bqferry_model::{Error, ErrorKind, Reject, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Context;

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct RejectOptions {
    /// Set bad rows aside in this file, as JSON lines with place and reason, and go on
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Fail when more rows than this are bad [default: 0, or no limit with --rejects]
    #[arg(long, value_name = "N")]
    pub max_rejects: Option<u64>,
}

pub struct Rejects {
    context: Context,
    options: RejectOptions,
    /// The file, and its length before this run: earlier runs' rejects stay.
    file: Option<(File, u64)>,
    count: u64,
}

impl Rejects {
    pub fn open(context: &Context, options: &RejectOptions) -> Result<Self> {
        let mut rejects = Self { context: context.clone(), options: options.clone(), file: None, count: 0 };
        if let Some(path) = &options.rejects {
            let open = || {
                path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
                let mut file = File::options().append(true).create(true).open(path)?;
                if is_regular(&file) && ends_in_mid_line(path) {
                    file.write_all(b"\n")?;
                }
                let length = file.metadata()?.len();
                Ok((file, length))
            };
            rejects.file = Some(open().map_err(|cause| rejects.cannot_write(cause))?);
        }
        Ok(rejects)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(&mut self, rejects: Vec<Reject>) -> Result<()> {
        for reject in rejects {
            self.count += 1;
            self.context.meter.rows_rejected.add(1);
            let Reject { position, column, value, reason, row } = &reject;
            let line = json!({
                "source": position.source, position.unit.name(): position.number,
                "column": column, "value": value, "reason": reason, "record": row,
            });
            self.with_file(|file, _| file.write_all(format!("{line}\n").as_bytes()))?;
            match self.options.max_rejects {
                None if self.file.is_none() => return Err((&reject).into()),
                Some(most) if self.count > most => {
                    return Err(Error::invalid(format!("the bad rows are more than {most}; the last is {reject}"))
                        .remedy("mend the rows, or raise --max-rejects"));
                }
                _ if self.file.is_none() => self.context.notice(format_args!("left out {reject}; the row is {row}")),
                _ => {}
            }
        }
        Ok(())
    }

    /// Forgets this run's rejects, because its source starts again.
    pub fn reset(&mut self) -> Result<()> {
        self.context.meter.rows_rejected.take(std::mem::take(&mut self.count));
        self.with_file(|file, start| if is_regular(file) { file.set_len(start) } else { Ok(()) })
    }

    /// Called before the good rows are published, so that no crash can lose the bad ones.
    pub fn sync(&mut self) -> Result<()> {
        self.with_file(|file, _| if is_regular(file) { file.sync_data() } else { Ok(()) })
    }

    fn with_file(&mut self, act: impl FnOnce(&mut File, u64) -> io::Result<()>) -> Result<()> {
        let outcome = self.file.as_mut().map_or(Ok(()), |(file, start)| act(file, *start));
        outcome.map_err(|cause| self.cannot_write(cause))
    }

    fn cannot_write(&self, cause: io::Error) -> Error {
        let error = Error::io(
            format_args!("cannot write {}", self.options.rejects.clone().unwrap_or_default().display()),
            cause,
        );
        // Only the reader of the good rows may end the run quietly.
        if error.kind == ErrorKind::OutputClosed { Error::failed(error) } else { error }
    }
}

/// A kill or a full disk can tear the last line, and the next must not be joined to it.
fn ends_in_mid_line(path: &Path) -> bool {
    let mut last = *b"\n";
    let read = File::open(path).and_then(|mut file| file.seek(SeekFrom::End(-1)).and_then(|_| file.read(&mut last)));
    read.is_ok() && last != *b"\n"
}

/// The rejects may go to a pipe or a terminal.
fn is_regular(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file())
}
