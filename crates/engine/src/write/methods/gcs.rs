//! Files for a load job, uploaded to a bucket several at a time.

use std::sync::Arc;

use bqferry_client::FileFormat;
use bqferry_model::{GcsPath, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Chunks, Delivered, Delivery, encoded, in_parallel, load};

const AT_ONCE: usize = 5;
/// BigQuery's limit on the addresses that a load job lists.
const MOST_URIS: u64 = 10_000;

/// Numbered files in a folder that holds nothing else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Objects {
    folder: GcsPath,
    extension: String,
    count: u64,
    /// Those of other writers, for the same load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<Objects>,
}

impl Objects {
    fn path(&self, number: u64) -> GcsPath {
        GcsPath { name: format!("{}{number:08}.{}", self.folder.name, self.extension), ..self.folder.clone() }
    }

    pub fn united(mut all: Vec<Self>) -> Option<Self> {
        all.pop().map(|last| Self { others: all, ..last })
    }

    /// Each by name where that is allowed, because then a missing one fails the job.
    pub fn uris(&self) -> Vec<String> {
        let all = self.others.iter().chain([self]);
        match all.clone().map(|objects| objects.count).sum() {
            ..=MOST_URIS => all.flat_map(|objects| (0..objects.count).map(|n| objects.path(n).to_string())).collect(),
            _ => all.map(|objects| format!("{}*", objects.folder)).collect(),
        }
    }
}

pub(super) async fn deliver(
    delivery: Delivery,
    folder: GcsPath,
    format: FileFormat,
    chunks: Chunks,
) -> Result<Delivered> {
    let Delivery { client, schema, room, most_at_once, .. } = delivery;
    let extension = if format == FileFormat::Avro { "avro" } else { "jsonl.gz" }.into();
    let mut objects = Objects { folder, extension, count: 0, others: Vec::new() };
    let encoder = Arc::new(load::encoder(format, &schema));
    let (header, file_bytes) = (encoder.header(), room / (AT_ONCE + 2));
    let pieces = encoded(chunks, move |chunk| encoder.encode(&chunk.batch)).fuse();

    // There is always a first file, even without rows: an overwrite can empty a table.
    let files = stream::try_unfold((pieces, true), |(mut pieces, is_first)| {
        let mut file = vec![header.clone()];
        async move {
            let mut size = 0;
            while size < file_bytes
                && let Some(piece) = pieces.try_next().await?
            {
                size += piece.len();
                file.push(piece);
            }
            Result::Ok((is_first || size > 0).then_some(((file, size), (pieces, false))))
        }
    });
    let mut total = 0;
    let named = files.map(|file: Result<(Vec<Bytes>, usize)>| {
        let (file, size) = file?;
        total += size as u64;
        load::check_size(total)?;
        objects.count += 1;
        Ok((objects.path(objects.count - 1), file, size))
    });
    let upload = |(path, file, size): (GcsPath, Vec<Bytes>, usize)| {
        // A buffer of twice the file lets it go in one request.
        let mut upload = client.upload_object(&path, Some(0), 2 * (size + file[0].len()));
        async move {
            for piece in file {
                upload.push(piece).await?;
            }
            upload.finish().await?;
            Ok(())
        }
    };
    in_parallel(named, AT_ONCE.min(most_at_once), upload).await?;
    Ok(Delivered::Objects(objects))
}
