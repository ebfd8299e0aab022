//! Opens an input as often as it has to be read.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use bqferry_model::{Error, Result};
use tempfile::SpooledTempFile;

use crate::{Compression, FileKind};

/// A pipe's first bytes, which are always read twice, stay in memory.
const SPOOLED_IN_MEMORY: usize = 4 << 20;

pub struct Input {
    pub name: Arc<str>,
    pub kind: FileKind,
    pub open: Box<dyn FnMut() -> io::Result<Opened> + Send>,
    /// Whether `open` gives the same bytes again. If not, it is called once.
    pub repeatable: bool,
}

pub enum Opened {
    File(File),
    Stream(Box<dyn Read + Send>),
    /// Arrow data in memory, which has no bytes to read. Opening it takes no batch from it.
    Batches(SchemaRef, BatchIterator),
}

pub type BatchIterator = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
pub type Reader = Box<dyn Read + Send>;
/// Bytes taken from the inputs, before decompression.
pub type Progress = Arc<AtomicU64>;

pub struct Source {
    input: Input,
    recording: Option<Arc<Mutex<Recording>>>,
    /// The temporary file that stands in for a stream where a format needs to seek.
    copy: Option<File>,
}

/// A stream that cannot be opened again, and what has been read of it.
struct Recording {
    stream: Reader,
    spool: SpooledTempFile,
    spooled: u64,
    taken: u64,
    stopped: bool,
}

struct Replay {
    recording: Arc<Mutex<Recording>>,
    position: u64,
}

impl Read for Replay {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let recording = &mut *self.recording.lock().expect("no reader panics");
        let count = if self.position < recording.spooled {
            recording.spool.seek(SeekFrom::Start(self.position))?;
            recording.spool.read(buffer)?
        } else if self.position < recording.taken {
            return Err(io::Error::other("it is a pipe, and cannot be read a second time"));
        } else {
            let count = recording.stream.read(buffer)?;
            recording.taken += count as u64;
            if !recording.stopped {
                recording.spool.seek(SeekFrom::End(0))?;
                recording.spool.write_all(&buffer[..count]).map_err(no_room)?;
                recording.spooled = recording.taken;
            }
            count
        };
        self.position += count as u64;
        Ok(count)
    }
}

fn no_room(cause: io::Error) -> io::Error {
    let error = Error::failed(format!("cannot keep a temporary copy of the input: {cause}"));
    io::Error::other(error.remedy("point TMPDIR at a folder with room for it"))
}

struct Counted(Reader, Progress);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.fetch_add(count as u64, Ordering::Relaxed))
    }
}

impl Opened {
    pub fn into_reader(self) -> Reader {
        match self {
            Self::File(file) => Box::new(file),
            Self::Stream(stream) => stream,
            Self::Batches(..) => Box::new(io::empty()),
        }
    }
}

impl Source {
    pub fn new(input: Input) -> Self {
        Self { input, recording: None, copy: None }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.input.name
    }

    pub fn kind(&self) -> FileKind {
        self.input.kind
    }

    /// `None` for an input of bytes, or one that cannot be opened: reading its bytes then says why.
    pub fn batches(&mut self) -> Option<(SchemaRef, BatchIterator)> {
        if let Ok(Opened::Batches(schema, batches)) = self.open() { Some((schema, batches)) } else { None }
    }

    /// The decompressed bytes, from the start.
    pub fn stream(&mut self, progress: &Progress) -> Result<Reader> {
        let opened =
            self.open().and_then(|opened| self.decompress(Box::new(Counted(opened.into_reader(), progress.clone()))));
        opened.map_err(|cause| cannot_read(self.name(), cause))
    }

    /// The decompressed bytes in a file that can seek, whose position is undefined.
    pub fn file(&mut self) -> Result<File> {
        self.seekable().map_err(|cause| cannot_read(self.name(), cause))
    }

    /// Gives up the temporary file, if the input can be fetched again.
    pub fn release(&mut self) {
        self.copy.take_if(|_| self.input.repeatable);
    }

    /// The next reading of a pipe will be the last.
    pub fn stop_recording(&self) {
        self.recording.iter().for_each(|recording| recording.lock().expect("no reader panics").stopped = true);
    }

    fn seekable(&mut self) -> io::Result<File> {
        if let Some(copy) = &self.copy {
            return copy.try_clone();
        }
        match self.open()? {
            Opened::File(file) if self.kind().compression.is_none() => Ok(file),
            opened => {
                self.stop_recording();
                let mut copy = tempfile::tempfile().map_err(no_room)?;
                io::copy(&mut BufReader::with_capacity(1 << 18, self.decompress(opened.into_reader())?), &mut copy)?;
                self.copy.insert(copy).try_clone()
            }
        }
    }

    fn open(&mut self) -> io::Result<Opened> {
        let recording = match &mut self.recording {
            _ if self.input.repeatable => return (self.input.open)(),
            Some(recording) => recording,
            none => {
                let (stream, spool) = ((self.input.open)()?.into_reader(), SpooledTempFile::new(SPOOLED_IN_MEMORY));
                none.insert(Arc::new(Mutex::new(Recording { stream, spool, spooled: 0, taken: 0, stopped: false })))
            }
        };
        Ok(Opened::Stream(Box::new(Replay { recording: recording.clone(), position: 0 })))
    }

    fn decompress(&self, raw: Reader) -> io::Result<Reader> {
        Ok(match self.kind().compression {
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(raw)?),
            None => raw,
        })
    }
}

pub fn cannot_read(name: &str, cause: io::Error) -> Error {
    Error::io(format!("cannot read {name}"), cause)
}
