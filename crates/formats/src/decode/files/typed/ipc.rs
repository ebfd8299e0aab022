//! Arrow IPC, as a file or as a stream, and Arrow data in memory.

use std::{
    io::{BufReader, Cursor, Read},
    sync::atomic::Ordering,
};

use arrow::{
    array::RecordBatchReader,
    datatypes::{Schema, SchemaRef},
    ipc::reader::{FileReader, StreamReader},
};
use bqferry_model::Result;

use super::{PART_BYTES, Part, Parts, Select, damaged, memory};
use crate::decode::files::input::{BatchIterator, Progress, Source, cannot_read};

const FILE_MAGIC: &[u8] = b"ARROW1";

pub fn open(source: &mut Source, select: Select, progress: &Progress) -> Result<(Schema, Parts)> {
    if let Some((schema, batches)) = source.batches() {
        return Ok(cut(&schema, batches, select));
    }
    let (mut stream, mut magic) = (source.stream(progress)?, Vec::new());
    let read = stream.by_ref().take(FILE_MAGIC.len() as u64).read_to_end(&mut magic);
    read.map_err(|cause| cannot_read(source.name(), cause))?;
    let mut bytes_per_batch = 0;
    let reader: Box<dyn RecordBatchReader + Send> = if magic == FILE_MAGIC {
        let file = source.file()?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let reader = FileReader::try_new_buffered(file, None).map_err(damaged)?;
        bytes_per_batch = size / reader.num_batches().max(1) as u64;
        Box::new(reader)
    } else {
        Box::new(StreamReader::try_new(BufReader::new(Cursor::new(magic).chain(stream)), None).map_err(damaged)?)
    };
    let (schema, progress) = (reader.schema(), progress.clone());
    let batches = reader.map(move |batch| {
        progress.fetch_add(bytes_per_batch, Ordering::Relaxed);
        batch.map_err(damaged)
    });
    Ok(cut(&schema, Box::new(batches), select))
}

fn cut(schema: &SchemaRef, batches: BatchIterator, select: Select) -> (Schema, Parts) {
    let columns = select(schema);
    let parts = batches.flat_map(move |batch| {
        let batch = match batch.and_then(|batch| batch.project(&columns).map_err(damaged)) {
            Ok(batch) => batch,
            Err(error) => return vec![Err(error)],
        };
        let (rows, bytes) = (batch.num_rows(), memory(&batch));
        let step = rows.div_ceil(bytes.div_ceil(PART_BYTES).max(1)).max(1);
        let part = |start: usize| {
            let slice = batch.slice(start, step.min(rows - start));
            Ok(Part { rows: slice.num_rows(), bytes: bytes / rows * slice.num_rows(), finish: Box::new(|| Ok(slice)) })
        };
        (0..rows).step_by(step).map(part).collect()
    });
    (Schema::clone(schema), Box::new(parts))
}
