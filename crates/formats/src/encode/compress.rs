//! Compression, of a stream or of parts that concatenate into one.

use std::io::{self, Write};

use flate2::write::GzEncoder;

use crate::Compression;

/// The quickest level that still builds its own code tables; level 1 is half as large again.
const GZIP_LEVEL: u32 = 2;
const ZSTD_LEVEL: i32 = 1;

pub(super) enum Compressed<W: Write> {
    Plain(W),
    Gzip(Box<GzEncoder<W>>),
    Zstd(zstd::Encoder<'static, W>),
    Finished,
}

impl<W: Write> Compressed<W> {
    pub fn new(compression: Option<Compression>, out: W) -> io::Result<Self> {
        Ok(match compression {
            None => Self::Plain(out),
            Some(Compression::Gzip) => Self::Gzip(Box::new(GzEncoder::new(out, flate2::Compression::new(GZIP_LEVEL)))),
            Some(Compression::Zstd) => Self::Zstd(zstd::Encoder::new(out, ZSTD_LEVEL)?),
        })
    }

    /// Takes no ownership, because Parquet's writer only lends its output once it is finished.
    pub fn finish(&mut self) -> io::Result<W> {
        let mut out = match std::mem::replace(self, Self::Finished) {
            Self::Plain(out) => out,
            Self::Gzip(encoder) => encoder.finish()?,
            Self::Zstd(encoder) => encoder.finish()?,
            Self::Finished => return Err(finished()),
        };
        out.flush()?;
        Ok(out)
    }

    fn writer(&mut self) -> io::Result<&mut dyn Write> {
        match self {
            Self::Plain(out) => Ok(out),
            Self::Gzip(encoder) => Ok(encoder),
            Self::Zstd(encoder) => Ok(encoder),
            Self::Finished => Err(finished()),
        }
    }
}

fn finished() -> io::Error {
    io::Error::other("the file is already finished")
}

impl<W: Write> Write for Compressed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer()?.flush()
    }
}

/// Compresses into `room`, which only grows, so that it is zeroed once.
pub(super) fn snappy_in<'a>(
    encoder: &mut snap::raw::Encoder,
    bytes: &[u8],
    room: &'a mut Vec<u8>,
) -> Result<&'a [u8], snap::Error> {
    room.resize(room.len().max(snap::raw::max_compress_len(bytes.len())), 0);
    let length = encoder.compress(bytes, room)?;
    Ok(&room[..length])
}
