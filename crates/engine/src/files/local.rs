//! Locks and atomic writes on a local disk.

use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    io::{self, Write},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bqferry_model::{Error, Result};

use super::location::{Draft, Entry, already_exists};

/// A file that only this process holds. It is removed when dropped; after a kill, the next holder takes it over.
pub struct Held {
    pub file: File,
    path: PathBuf,
}

impl Held {
    /// `None` if a live process holds the file.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        fs::create_dir_all(folder_of(path))?;
        loop {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                outcome => outcome?,
            }
            // The last holder may have removed or renamed the file between our open and our lock.
            if is_named(&file, path) {
                return Ok(Some(Self { file, path: path.into() }));
            }
        }
    }

    /// Holds a hidden companion of `path`, or says that another run is writing it.
    pub fn beside(path: &Path, suffix: &str) -> Result<Self> {
        let mut name = OsString::from(".");
        name.extend([path.file_name().unwrap_or_default(), suffix.as_ref()]);
        let held = Self::take(&path.with_file_name(name));
        held.map_err(|cause| Error::io(format_args!("cannot write {}", path.display()), cause))?.ok_or_else(|| {
            Error::invalid(format!("another run is writing {}", path.display())).remedy("wait until it has ended")
        })
    }

    /// Lets go of the file and leaves it where it is.
    pub fn leave(mut self) {
        self.path = PathBuf::new();
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if is_named(&self.file, &self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn is_named(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(held), Ok(named)) if held.ino() == named.ino())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file under a hidden name until it is whole.
pub struct LocalDraft {
    partial: Held,
    path: PathBuf,
    replace: bool,
    /// The bytes that the disk has not been asked to take yet.
    unsent: Range<u64>,
}

pub const PARTIAL_SUFFIX: &str = ".partial";
const WRITE_BACK_BYTES: u64 = 16 << 20;

impl LocalDraft {
    pub fn create(path: &Path, replace: bool) -> Result<Self> {
        // Replacing a link means replacing the file that it points to, and that file keeps its permissions.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let partial = Held::beside(&path, PARTIAL_SUFFIX)?;
        let prepare = || {
            partial.file.set_len(0)?;
            fs::metadata(&path).map_or(Ok(()), |old| partial.file.set_permissions(old.permissions()))
        };
        prepare().map_err(|cause| Error::io(format_args!("cannot write {}", path.display()), cause))?;
        Ok(Self { partial, path, replace, unsent: 0..0 })
    }
}

impl Write for LocalDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.partial.file.write(bytes)?;
        self.unsent.end += written as u64;
        if self.unsent.end - self.unsent.start >= WRITE_BACK_BYTES {
            // This advice starts writing dirty pages without waiting, so that the final sync finds little left to do.
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(&self.partial.file, self.unsent.start, None, rustix::fs::Advice::DontNeed).ok();
            self.unsent.start = self.unsent.end;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for LocalDraft {
    fn commit(self: Box<Self>) -> Result<()> {
        if !self.replace && self.path.exists() {
            return Err(already_exists(self.path.display()));
        }
        let commit = || {
            self.partial.file.sync_data()?;
            fs::rename(&self.partial.path, &self.path)?;
            File::open(folder_of(&self.path))?.sync_all()
        };
        commit().map_err(|cause| Error::io(format_args!("cannot write {}", self.path.display()), cause))
    }
}

/// Every file below a folder, by its path from there. A folder that is missing has none.
pub fn list(folder: &Path, prefix: &str, found: &mut Vec<Entry>) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        match fs::metadata(entry.path())? {
            metadata if metadata.is_dir() => list(&entry.path(), &format!("{name}/"), found)?,
            metadata => found.push(Entry::of_file(name, &metadata)),
        }
    }
    Ok(())
}

/// A file that is already gone is no error.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            Err(Error::io(format_args!("cannot remove {}", path.display()), cause))
        }
        _ => Ok(()),
    }
}

/// Where this user's runs keep their notes.
pub fn state_folder() -> Result<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = given.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(base.ok_or_else(|| Error::invalid("there is no home folder").remedy("set XDG_STATE_HOME"))?.join("bqferry"))
}
