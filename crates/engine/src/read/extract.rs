//! The extract path: an export job into Cloud Storage, then its files in parallel.

use std::sync::Arc;

use bqferry_client::{ApiError, ExtractJob, FileFormat};
use bqferry_formats::{Compression, FileKind, Format, decode::TextOptions};
use bqferry_model::{Error, GcsPath, Result, Schema, Type, is_classic_name};
use futures::{FutureExt, future};

use super::{
    Plan, job,
    plan::Subject,
    progress::{Carrier, Progress, Task, Tasks},
    query,
    reader::{Failure, Outlet},
    staging::{Lease, Staging},
};
use crate::{
    Context, Step,
    conversion::Conversion,
    files::{FileSource, Inputs},
    pool,
};

/// Whether the table itself can be exported, which is free. Anything else is queried first.
pub fn is_direct(plan: &Plan) -> bool {
    let whole_and_current =
        |conditions: &[String]| conditions.is_empty() && plan.snapshot.is_none() && !plan.needs_snapshot;
    matches!(&plan.subject, Subject::Table { facts, conditions } if facts.has_time_travel() && (!facts.requires_partition_filter || plan.options.exports_unfiltered) && whole_and_current(conditions))
}

/// Whatever is staged on the way is in `progress` and `lease` at once, so that a failure can remove it.
pub async fn start(
    context: &Context,
    plan: &mut Plan,
    progress: &mut Progress,
    lease: &mut Option<Lease>,
) -> Result<Tasks> {
    let facts = plan.facts().expect("only tables are extracted").clone();
    let direct = is_direct(plan);
    if !direct {
        query::prepare(context, plan).await?;
    }
    let location = match &facts.location {
        Some(location) => location.clone(),
        None => context.client.get_dataset(&facts.table.dataset_ref()).await?.location.unwrap_or_else(|| "US".into()),
    };
    let staging = progress.staging.insert(Staging::new(context)).clone();
    *lease = Some(staging.lease(context)?);
    staging.create(context, plan.project(context), &location, plan.options.kms_key.as_deref()).await?;

    let (table, exported) = match direct {
        true => (facts.table, &facts.columns),
        false => {
            let job = query::run(context, plan, &query::statement(plan, None), progress).await?;
            (
                job.destination.ok_or_else(|| Error::failed(format!("job {} names no result", job.reference)))?,
                &plan.schema,
            )
        }
    };
    // Avro has no form for these; JSON has.
    let (format, codec, kind) = match exported
        .any(|field| matches!(field.ty, Type::Interval | Type::Range(_)) || !is_classic_name(&field.name))
    {
        true => (
            FileFormat::NewlineDelimitedJson,
            "GZIP",
            FileKind { format: Format::Jsonl, compression: Some(Compression::Gzip) },
        ),
        false => (FileFormat::Avro, "SNAPPY", Format::Avro.into()),
    };
    // Each attempt of the job has a folder of its own, because a failed one leaves files.
    let export = || async {
        let folder =
            GcsPath { name: format!("{}{:08x}/", staging.folder.name, fastrand::u32(..)), ..staging.folder.clone() };
        let job = ExtractJob {
            compression: Some(codec.into()),
            ..ExtractJob::new(table.clone(), format!("{folder}*.{kind}"), format)
        };
        let job = job::run(context, plan, &job.into()).await?;
        Ok((job, context.client.list_objects(&folder).await?))
    };
    let (job, objects) = context.client.retry_while(ApiError::is_rerunnable, export).await?;
    if job.file_count.is_some_and(|count| count != objects.len() as u64) {
        return Err(Error::failed(format!(
            "job {} wrote other files than the {} in {}",
            job.reference,
            objects.len(),
            staging.folder
        )));
    }
    Ok(Tasks::new(
        Carrier::Objects { bucket: staging.folder.bucket, kind },
        objects.into_iter().map(|object| object.name),
        0,
    ))
}

pub async fn read_object(
    context: &Context,
    (bucket, kind): (&str, FileKind),
    schema: &Schema,
    task: &Task,
    outlet: &Outlet,
) -> Result<(), Failure> {
    let object = context.client.get_object(&GcsPath { bucket: bucket.into(), name: task.name.clone() }).await?;
    let (inputs, apart) = (Inputs::of_object(context, &object, kind), context.with_fresh_meter());
    let mut file = FileSource::open(&apart, inputs, &TextOptions::default(), Some(schema), &[], true).await?;
    let conversion = Arc::new(Conversion::new(file.schema(), schema.clone())?);
    let mut to_skip = task.offset as usize;
    while let Step::Rows(chunk) = file.next().await? {
        let conversion = conversion.clone();
        let chunk = pool::run(move || conversion.apply(chunk)).await?;
        if let Some(reject) = chunk.rejects.first() {
            return Err(Error::failed(format!("the export cannot be read: {reject}"))
                .remedy("leave out --read-via")
                .into());
        }
        let skipped = to_skip.min(chunk.rows());
        to_skip -= skipped;
        let batch = chunk.batch.slice(skipped, chunk.rows() - skipped);
        outlet.slot_with(chunk.share).await?.fill(future::ok(batch).boxed());
    }
    Ok(())
}
