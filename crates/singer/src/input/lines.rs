//! Cuts input into blocks of whole lines, on a thread of its own.

use std::{
    io::{ErrorKind, Read},
    sync::{Arc, Mutex},
    time::Duration,
};

use bqferry_model::{Error, MAX_ROW_BYTES, Reject, Result};
use futures::{Stream, stream};
use tokio::sync::mpsc;

const BLOCK_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 256 << 10;
/// How long the lines of a slow tap wait for their block to fill.
const LINGER: Duration = Duration::from_millis(100);

pub struct Block {
    pub text: Vec<u8>,
    pub first_line: u64,
    /// When its first line was received, in microseconds. Each later line counts as one more, so no two tie.
    pub time: i64,
    /// Rows of a typed file that could not be made lines.
    pub rejects: Vec<Reject>,
}

/// Numbers and dates the blocks of one input.
#[derive(Default)]
pub struct Counter {
    lines: u64,
    time: i64,
}

impl Counter {
    pub fn block(&mut self, text: Vec<u8>) -> Block {
        let (first_line, time) = (self.lines + 1, chrono::Utc::now().timestamp_micros().max(self.time));
        let lines = memchr::memchr_iter(b'\n', &text).count();
        (self.lines, self.time) = (self.lines + lines as u64, time + lines as i64);
        Block { text, first_line, time, rejects: Vec::new() }
    }
}

/// What has been read and is in no block yet.
#[derive(Default)]
struct Pending {
    text: Vec<u8>,
    /// The length of its whole lines.
    whole: usize,
    counter: Counter,
}

impl Pending {
    fn add(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(end) = memchr::memrchr(b'\n', bytes) {
            self.whole = self.text.len() + end + 1;
        }
        self.text.extend_from_slice(bytes);
        if self.text.len() - self.whole > MAX_ROW_BYTES {
            let line = self.counter.lines + 1;
            return Err(Error::invalid(format!("line {line} is longer than the 100 MiB that BigQuery takes in a row")));
        }
        Ok(())
    }

    fn cut(&mut self) -> Option<Block> {
        let whole = Some(std::mem::take(&mut self.whole)).filter(|&whole| whole > 0)?;
        let mut rest = Vec::with_capacity(BLOCK_BYTES + READ_BYTES);
        rest.extend_from_slice(&self.text[whole..]);
        self.text.truncate(whole);
        Some(self.counter.block(std::mem::replace(&mut self.text, rest)))
    }
}

/// Reads only while the consumer keeps up. The last line may lack its line break.
pub fn blocks(mut reader: impl Read + Send + 'static, name: String) -> impl Stream<Item = Result<Block>> + Send {
    let (pending, (sender, receiver)) = (Arc::new(Mutex::new(Pending::default())), mpsc::channel(1));
    let shared = pending.clone();
    std::thread::spawn(move || {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let count = match reader.read(&mut buffer) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                count => count.map_err(|cause| Error::io(format_args!("cannot read {name}"), cause)),
            };
            // Blocks are sent under the lock, so that none is overtaken by one that the consumer cuts.
            let mut pending = shared.lock().expect("no holder panics");
            let (block, goes_on) = match count.and_then(|count| pending.add(&buffer[..count]).map(|()| count)) {
                Ok(0) => {
                    pending.whole = pending.text.len();
                    (pending.cut().map(Ok), false)
                }
                Ok(_) if pending.text.len() < BLOCK_BYTES => (None, true),
                Ok(_) => (pending.cut().map(Ok), true),
                Err(error) => (Some(Err(error)), false),
            };
            if block.is_some_and(|block| sender.blocking_send(block).is_err()) || !goes_on {
                return;
            }
        }
    });
    stream::unfold((receiver, pending), async |(mut receiver, pending)| {
        let block = loop {
            if let Ok(block) = tokio::time::timeout(LINGER, receiver.recv()).await {
                break block?;
            }
            if let Some(block) = pending.try_lock().ok().filter(|_| receiver.is_empty()).and_then(|mut held| held.cut())
            {
                break Ok(block);
            }
        };
        Some((block, (receiver, pending)))
    })
}
