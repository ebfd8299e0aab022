//! insertAll: rows as JSON, many requests at a time. A retry can write a row twice.

use std::{collections::HashSet, io::Write, sync::Arc};

use arrow::array::AsArray;
use bqferry_client::{ApiError, RowError};
use bqferry_formats::encode::{JsonDialect, JsonEncoder};
use bqferry_model::{Chunk, Result};
use bytes::Bytes;
use futures::StreamExt;

use super::{Chunks, Delivered, Delivery, Parcel, Streaming, in_parallel};
use crate::write::ids;

/// A last column of this name is not written. It holds each row's `insertId`, which must need no escaping.
pub const INSERT_ID: &str = "_bqferry_insert_id";
/// The size that Google advises.
const REQUEST_ROWS: usize = 500;
const REQUEST_BYTES: usize = 512 << 10;
const MOST_REQUEST_BYTES: usize = 10_000_000;
const OPENING: &[u8] = br#"{"skipInvalidRows":true,"rows":["#;

pub(super) async fn deliver(delivery: Delivery, chunks: Chunks) -> Result<Delivered> {
    let encoder = JsonEncoder::new(&delivery.schema.fields, JsonDialect::InsertAll);
    let at_once = (delivery.room / (2 * REQUEST_BYTES)).min(64).min(delivery.most_at_once);
    let pack = Arc::new(move |chunk: &Chunk| bodies(&encoder, chunk));
    let streaming = Arc::new(Streaming { delivery, pack, most_bytes: MOST_REQUEST_BYTES });
    in_parallel(streaming.parcels(chunks).map(Ok), at_once, |parcel| send(streaming.clone(), parcel)).await?;
    Ok(Delivered::InTable(Vec::new()))
}

/// A row that would take a request past its size starts the next one.
fn bodies(encoder: &JsonEncoder, chunk: &Chunk) -> Vec<(Bytes, usize)> {
    let (rows, id) = (encoder.bind(&chunk.batch), &ids::random()[..16]);
    let given = chunk.batch.column_by_name(INSERT_ID).map(|ids| ids.as_string::<i32>());
    let closed = |mut body: Vec<u8>| {
        body.pop();
        body.extend_from_slice(b"]}");
        Bytes::from(body)
    };
    let (mut bodies, mut body, mut first) = (Vec::new(), OPENING.to_vec(), 0);
    for row in 0..chunk.rows() {
        let before = body.len();
        match given {
            Some(ids) => write!(body, r#"{{"insertId":"{}","json":"#, ids.value(row)),
            None => write!(body, r#"{{"insertId":"{id}{row:x}","json":"#),
        }
        .expect("a vector takes any write");
        rows.write_row(row, &mut body);
        body.extend_from_slice(b"},");
        if row > first && (row - first == REQUEST_ROWS || body.len() > REQUEST_BYTES) {
            let next = [OPENING, &body[before..]].concat();
            body.truncate(before);
            bodies.push((closed(std::mem::replace(&mut body, next)), row - first));
            first = row;
        }
    }
    bodies.extend((chunk.rows() > 0).then(|| (closed(body), chunk.rows() - first)));
    bodies
}

async fn send(streaming: Arc<Streaming>, parcel: Parcel) -> Result<()> {
    let Delivery { client, table, .. } = &streaming.delivery;
    let (mut parcels, mut patience) = (vec![parcel], streaming.patience());
    while let Some(parcel) = parcels.pop() {
        let errors = match client.insert_all(table, parcel.body.clone()).await {
            Ok(errors) if errors.is_empty() => continue,
            Ok(errors) => errors,
            Err(error) => {
                streaming.wait_until_known(error, &mut patience).await?;
                parcels.push(parcel);
                continue;
            }
        };
        // The table has every column that we send, so an unknown one is one that insertAll has not heard of yet.
        let (passing, bad): (Vec<RowError>, _) =
            errors.into_iter().partition(|error| error.can_resend() || error.is_unknown_column());
        let again: HashSet<usize> = passing.iter().map(|error| error.index).collect();
        parcels.extend(streaming.sort_out(&parcel, &bad, |place| again.contains(&place))?);
        if let Some(error) = passing.iter().min_by_key(|error| error.reason == "stopped").filter(|_| bad.is_empty()) {
            patience.wait(ApiError::from(error)).await?;
        }
    }
    Ok(())
}
