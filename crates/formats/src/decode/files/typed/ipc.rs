//! Arrow IPC, as a file or as a stream, and Arrow data in memory.

use std::{
    fs::File,
    io::{BufReader, Cursor, Read, Seek, SeekFrom},
    sync::atomic::Ordering,
};

use arrow::{
    array::RecordBatchReader,
    datatypes::{Schema, SchemaRef},
    ipc::{
        reader::{FileReader, StreamReader, read_footer_length},
        root_as_footer,
    },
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
        let mut file = source.file()?;
        let size = checked_size(&mut file)?;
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

/// The library sets aside as much memory as the footer states for a batch, before it reads any of it.
fn checked_size(file: &mut File) -> Result<u64> {
    let mut trailer = [0; 10];
    let size = file.seek(SeekFrom::End(-10)).map_err(damaged)?;
    file.read_exact(&mut trailer).map_err(damaged)?;
    let length = read_footer_length(trailer).map_err(damaged)?;
    let start = size.checked_sub(length as u64).ok_or_else(|| damaged("its footer is longer than the file"))?;
    let mut footer = vec![0; length];
    file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut footer)).map_err(damaged)?;
    let footer = root_as_footer(&footer).map_err(|_| damaged("its footer is damaged"))?;
    let lengths = (footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten())
        .flat_map(|block| [block.bodyLength(), block.metaDataLength().into()]);
    if lengths.map(i64::unsigned_abs).any(|length| length > size) {
        return Err(damaged("its footer states a batch that is longer than the file"));
    }
    Ok(size)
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
