//! A load job whose file is uploaded while it is being encoded.

use std::sync::Arc;

use bqferry_client::{Client, FileFormat, JobConfig, JobRef, Labels, LoadJob, Submitted, Upload};
use bqferry_formats::{Format, encode::LoadEncoder};
use bqferry_model::{Error, Result, Schema};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};

use super::{Chunks, Delivered, Delivery, encoded, parquet};
use crate::write::{
    Target,
    series::{Landed, Series},
    verdict::Role,
};

/// BigQuery's limit on the files of one load job.
const MOST_BYTES: u64 = 15_000_000_000_000;
/// Its limit on one compressed file, which it cannot split.
const MOST_GZIP_BYTES: u64 = 4 << 30;

/// The format in which a load of these columns travels.
pub fn format(target: &Target, columns: &Schema) -> FileFormat {
    let is_avro = target.options.extras.lake_folder.is_none() && LoadEncoder::new(columns).format() == Format::Avro;
    if is_avro { FileFormat::Avro } else { FileFormat::NewlineDelimitedJson }
}

pub(super) fn encoder(format: FileFormat, columns: &Schema) -> LoadEncoder {
    if format == FileFormat::Avro { LoadEncoder::new(columns) } else { LoadEncoder::json(columns) }
}

pub(super) fn check_size(bytes: u64) -> Result<()> {
    if bytes > MOST_BYTES {
        return Err(Error::invalid("the input is larger than the 15 TB that one load job takes")
            .remedy("copy it in several parts, or use --write-via storage --stream-type committed"));
    }
    Ok(())
}

/// An upload is one file. Saying so at once spares sending the rest for a job that must fail.
fn check_file_size(format: FileFormat, bytes: u64) -> Result<()> {
    if format == FileFormat::NewlineDelimitedJson && bytes > MOST_GZIP_BYTES {
        return Err(Error::invalid("these columns load as compressed JSON, of which one upload takes 4 GiB")
            .remedy("use --write-via gcs with a --bucket, or --write-via storage"));
    }
    check_size(bytes)
}

pub struct HeldUpload {
    client: Client,
    config: JobConfig,
    room: usize,
    upload: Option<Upload<Submitted>>,
    /// The whole file, if it is small, so that a job that fails for a passing reason can be run again.
    kept: Option<Vec<Bytes>>,
}

pub(super) async fn deliver(
    delivery: Delivery,
    mut job: LoadJob,
    series: Series,
    mut chunks: Chunks,
) -> Result<Delivered> {
    let Delivery { client, schema, mut room, .. } = delivery;
    let may_be_parquet = job.source_format == FileFormat::Avro && LoadEncoder::parquet_carries(&schema);
    let (head, is_large) =
        if may_be_parquet { parquet::look_ahead(&mut chunks, room).await } else { Default::default() };
    let chunks = stream::iter(head).chain(chunks);
    let mut pieces = if is_large {
        let group_bytes = room / 4;
        (job, room) = (LoadJob::new(job.destination, FileFormat::Parquet, job.schema), room - group_bytes);
        parquet::pieces(&schema, chunks, group_bytes)?.boxed()
    } else {
        let encoder = Arc::new(encoder(job.source_format, &schema));
        stream::iter([Ok(encoder.header())]).chain(encoded(chunks, move |chunk| encoder.encode(&chunk.batch))).boxed()
    };
    let (format, config) = (job.source_format, JobConfig::from(job));
    let labelled = config.clone().with_labels(series.labels(Role::Rows, None));
    let mut upload = client.upload_job(&series.next_job(), &labelled, room);
    let (mut kept, mut size) = (Some(Vec::new()), 0);
    while let Some(piece) = pieces.next().await.transpose()? {
        size += piece.len() as u64;
        check_file_size(format, size)?;
        kept.take_if(|_| size > room as u64 / 2);
        kept.iter_mut().for_each(|kept| kept.push(piece.clone()));
        upload.push(piece).await?;
    }
    Ok(Delivered::Upload(Box::new(HeldUpload { client, config, room, upload: Some(upload), kept })))
}

impl HeldUpload {
    /// `series` must be the one that the upload began with.
    pub async fn land(&mut self, series: &Series, rows: u64) -> Result<Landed> {
        let Self { client, config, room, upload, kept } = self;
        let mut submit = |job: JobRef, labels: Labels| {
            if let Some(upload) = upload.take() {
                return Some(upload.finish().boxed());
            }
            let pieces = kept.clone()?;
            let mut upload = client.upload_job(&job, &config.clone().with_labels(labels), *room);
            let resend = async move {
                for piece in pieces {
                    upload.push(piece).await?;
                }
                upload.finish().await
            };
            Some(resend.boxed())
        };
        series.claim(client, Role::Rows, rows, &mut submit).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_upload_of_json_ends_at_4_gib() {
        assert!(check_file_size(FileFormat::NewlineDelimitedJson, 4 << 30).is_ok());
        assert!(check_file_size(FileFormat::NewlineDelimitedJson, (4 << 30) + 1).is_err());
        assert!(check_file_size(FileFormat::Avro, 5 << 30).is_ok());
    }
}
