//! Cuts a text file into pieces of whole rows, which can then be decoded in any order.

use std::{io::Read, mem, sync::Arc};

use bqferry_model::{Error, MAX_ROW_BYTES, Result};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::input::{Progress, Reader, Source, cannot_read};

pub struct Cutter {
    name: Arc<str>,
    reader: Reader,
    buffer: Vec<u8>,
    line: u64,
    ended: bool,
}

#[derive(Default)]
pub struct Piece {
    pub text: Vec<u8>,
    /// The number of its first line.
    pub line: u64,
    /// At most this many.
    pub rows: usize,
    pub is_last: bool,
}

impl Cutter {
    pub fn open(source: &mut Source, encoding: Option<&str>, progress: &Progress) -> Result<Self> {
        let named = |label: &str| {
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                Error::invalid(format!("`{label}` is not an encoding")).remedy("write a name such as windows-1252")
            })
        };
        // UTF-8 passes through untouched, so that a bad byte refuses its row instead of being replaced.
        let encoding = encoding.map(named).transpose()?.filter(|&encoding| encoding != UTF_8);
        let mut decoder = DecodeReaderBytesBuilder::new();
        let reader = decoder.encoding(encoding).utf8_passthru(true).strip_bom(true).build(source.stream(progress)?);
        Ok(Self { name: source.name().clone(), reader: Box::new(reader), buffer: Vec::new(), line: 1, ended: false })
    }

    /// At least `size` of the unread bytes, and whether they are all.
    pub fn peek(&mut self, size: usize) -> Result<(&[u8], bool)> {
        let wanted = size.saturating_sub(self.buffer.len());
        if wanted > 0 && !self.ended {
            self.buffer.reserve_exact(wanted);
            let count = self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.buffer);
            self.ended = count.map_err(|cause| cannot_read(&self.name, cause))? < wanted;
        }
        Ok((&self.buffer, self.ended))
    }

    pub fn skip(&mut self, bytes: usize) -> Result<()> {
        let bytes = self.peek(bytes)?.0.len().min(bytes);
        self.line += count_line_ends(&self.buffer[..bytes]) as u64;
        self.buffer.drain(..bytes);
        Ok(())
    }

    /// `boundary` finds where the last whole row of a text ends.
    pub fn next(&mut self, mut size: usize, boundary: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<Piece>> {
        let end = loop {
            let (text, ended) = self.peek(size)?;
            match if ended { Some(text.len()) } else { boundary(text) } {
                Some(0) => return Ok(None),
                Some(end) => break end,
                None if text.len() > MAX_ROW_BYTES => {
                    let (name, line, limit) = (&self.name, self.line, MAX_ROW_BYTES >> 20);
                    return Err(Error::invalid(format!("{name}, line {line}: the row is past BigQuery's {limit} MiB"))
                        .remedy("look for a quote or a bracket that is never closed"));
                }
                None => size = (2 * text.len()).min(MAX_ROW_BYTES + 2),
            }
        };
        let rest = self.buffer.split_off(end);
        let text = mem::replace(&mut self.buffer, rest);
        let line_ends = count_line_ends(&text);
        let piece = Piece { text, line: self.line, rows: line_ends + 1, is_last: self.ended };
        self.line += line_ends as u64;
        Ok(Some(piece))
    }
}

/// LF, CRLF and CR each end a line.
pub fn count_line_ends(text: &[u8]) -> usize {
    let lone_returns = memchr::memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n')).count();
    memchr::memchr_iter(b'\n', text).count() + lone_returns
}

/// The position after the last line end. A CR that closes the text may be half of one.
pub fn after_last_line(text: &[u8]) -> Option<usize> {
    memchr::memrchr2(b'\n', b'\r', text.strip_suffix(b"\r").unwrap_or(text)).map(|at| at + 1)
}
