//! The Parquet file of a large load. It takes half the processor time of Avro and far fewer bytes, but BigQuery is
//! reported to take some seconds longer over each such job, so small loads stay Avro.

use std::{
    io::{self, Write},
    sync::{Arc, mpsc},
};

use bqferry_formats::encode::{Encoder, FileWriter};
use bqferry_model::{Chunk, Result, Schema};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::Chunks;
use crate::{files::size_of_rows, pool};

/// Of rows in memory.
const LARGE_BYTES: usize = 16 << 20;

/// Takes chunks until they make a large load, and says whether they did. Without the room to hold them it takes none.
pub(super) async fn look_ahead(chunks: &mut Chunks, room: usize) -> (Vec<Chunk>, bool) {
    let (mut head, mut bytes) = (Vec::new(), 0);
    while room >= 2 * LARGE_BYTES
        && bytes < LARGE_BYTES
        && let Some(chunk) = chunks.next().await
    {
        bytes += size_of_rows(&chunk.batch);
        // The source may need its memory back before it can send more.
        head.push(Chunk { share: None, ..chunk });
    }
    (head, bytes >= LARGE_BYTES)
}

/// The file's bytes, a row group at a time.
pub(super) fn pieces<S>(
    schema: &Schema,
    chunks: S,
    group_bytes: usize,
) -> Result<impl Stream<Item = Result<Bytes>> + use<S>>
where
    S: Stream<Item = Chunk> + Unpin,
{
    let (encoder, (sender, written)) = (Arc::new(Encoder::parquet_for_load(schema)?), mpsc::channel());
    let file = FileWriter::new(encoder.clone(), Gather(sender), group_bytes)?;
    let step = |(file, encoder, mut chunks): (Option<FileWriter<Gather>>, Arc<Encoder>, S)| async move {
        let Some(mut file) = file else { return Ok(None) };
        let (chunk, shared) = (chunks.next().await, encoder.clone());
        let write = move || match chunk {
            Some(chunk) => file.append(shared.encode(&chunk.batch)?).map(|()| Some(file)),
            None => file.finish().map(|_| None),
        };
        Result::<_>::Ok(Some(((), (pool::run(write).await?, encoder, chunks))))
    };
    let steps = stream::try_unfold((Some(file), encoder, chunks), step);
    Ok(steps.map_ok(move |()| stream::iter(written.try_iter().map(Ok).collect::<Vec<_>>())).try_flatten())
}

struct Gather(mpsc::Sender<Bytes>);

impl Write for Gather {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(Bytes::copy_from_slice(bytes)).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
