//! The files of a BATCH as blocks of JSON lines, so that their rows are treated as records are.

use std::{io::Read, path::PathBuf};

use bqferry_engine::{Context, Place, Source, SourceOptions, pool};
use bqferry_formats::{
    Compression, FileKind, Format,
    decode::{Decoded, Files, Input, TextOptions},
    encode::{JsonDialect, JsonEncoder},
};
use bqferry_model::{Error, Result};
use futures::{StreamExt, stream, stream::BoxStream};
use percent_encoding::percent_decode_str;
use tokio::runtime::Handle;

use super::{
    lines::{Block, Counter, blocks},
    message::Encoding,
};

pub struct BatchFile {
    place: Place,
    kind: FileKind,
}

impl BatchFile {
    pub fn new(url: &str, encoding: &Encoding) -> Result<Self> {
        let place = match url.strip_prefix("file://") {
            // Some taps write the path as it is, and some escape it.
            Some(path) if std::fs::exists(path).unwrap_or(false) => Place::Path(path.into()),
            Some(path) => Place::Path(percent_decode_str(path).decode_utf8_lossy().into_owned().into()),
            None if url.starts_with("gs://") => Place::Gcs(url.parse()?),
            None if !url.contains("://") => Place::Path(url.into()),
            None => {
                return Err(Error::invalid(format!("cannot read the batch file {url}"))
                    .remedy("have the tap store its batches under file:// or gs://"));
            }
        };
        let (format, compression) = match (encoding.format.as_str(), encoding.compression.as_deref()) {
            ("jsonl", Some("gzip")) => (Format::Jsonl, Some(Compression::Gzip)),
            ("jsonl", None | Some("none")) => (Format::Jsonl, Compression::split(url).1),
            // These compress inside, though the SDK still ends their names in `.gz`.
            ("parquet", _) => (Format::Parquet, None),
            ("arrow", _) => (Format::Arrow, None),
            (format, compression) => {
                let named = format!("{format} {}", compression.unwrap_or_default());
                return Err(Error::invalid(format!("cannot read a batch in the encoding `{}`", named.trim()))
                    .remedy("have the tap write jsonl (plain or gzip), parquet or arrow"));
            }
        };
        Ok(Self { place, kind: FileKind { format, compression } })
    }

    /// Taps leave it to the target to remove a local Arrow file.
    pub fn to_remove(&self) -> Option<PathBuf> {
        if let (Place::Path(path), Format::Arrow) = (&self.place, self.kind.format) { Some(path.clone()) } else { None }
    }

    pub async fn blocks(&self, context: &Context) -> Result<BoxStream<'static, Result<Block>>> {
        let (name, options) = (self.place.to_string(), SourceOptions { format: Some(self.kind), ..Default::default() });
        let inputs = match Source::find(context, std::slice::from_ref(&self.place), &options).await? {
            Source::Files(inputs) => inputs.into_inputs(&Handle::current()),
            Source::BigQuery(_) => Vec::new(),
        };
        let [input] = <[Input; 1]>::try_from(inputs).map_err(|_| Error::invalid(format!("{name} is not one file")))?;
        let mut input = Input { kind: self.kind, ..input };
        if self.kind.format != Format::Jsonl {
            let files = pool::blocking(|| Files::open(vec![input], TextOptions::default(), None, &[])).await?;
            let next = |state| pool::blocking(|| next_as_lines(state));
            return Ok(stream::try_unfold((files, Counter::default()), next).boxed());
        }
        let opened = pool::blocking(move || (input.open)()).await;
        let reader: Box<dyn Read + Send> =
            opened.map_err(|cause| Error::io(format!("cannot read {name}"), cause))?.into_reader();
        Ok(match self.kind.compression {
            Some(Compression::Gzip) => blocks(flate2::read::MultiGzDecoder::new(reader), name).boxed(),
            _ => blocks(reader, name).boxed(),
        })
    }
}

type Reading = (Files, Counter);

fn next_as_lines((mut files, mut counter): Reading) -> Result<Option<(Block, Reading)>> {
    let Some(block) = files.next_block()? else { return Ok(None) };
    let Decoded::Rows(chunk) = block.decode()? else { return Err(Error::failed("a typed file changed its types")) };
    let (encoder, mut text) = (JsonEncoder::new(&files.schema().fields, JsonDialect::File), Vec::new());
    let rows = encoder.bind(&chunk.batch);
    for row in 0..chunk.rows() {
        rows.write_row(row, &mut text);
        text.push(b'\n');
    }
    Ok(Some((Block { rejects: chunk.rejects, ..counter.block(text) }, (files, counter))))
}
