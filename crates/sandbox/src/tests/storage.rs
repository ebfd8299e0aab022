use super::*;
use api::append_rows_request::{ArrowData, ProtoData, Rows};
use api::append_rows_response::Response;
use api::big_query_read_client::BigQueryReadClient;
use api::big_query_write_client::BigQueryWriteClient;
use api::read_session::table_read_options::OutputFormatSerializationOptions::ArrowSerializationOptions;
use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::ipc::{reader::StreamReader, writer::StreamWriter};
use futures::TryStreamExt;
use prost_types::field_descriptor_proto::{Label, Type};
use std::sync::Arc;
use storage_api::google::cloud::bigquery::storage::v1 as api;
use tonic::transport::Channel;
use tonic::{Code, Status};

const TABLE: &str = "projects/p/datasets/d/tables/t";

impl Rig {
    async fn channel(&self) -> Channel {
        Channel::from_shared(self.sandbox.url().to_owned()).unwrap().connect().await.unwrap()
    }

    async fn session(&self, table: &str) -> Result<api::ReadSession, Status> {
        let zstd = api::ArrowSerializationOptions { buffer_compression: 2, ..Default::default() };
        let options = api::read_session::TableReadOptions {
            output_format_serialization_options: Some(ArrowSerializationOptions(zstd)),
            ..Default::default()
        };
        let session = api::ReadSession {
            table: table.into(),
            data_format: api::DataFormat::Arrow.into(),
            read_options: Some(options),
            ..Default::default()
        };
        let request = api::CreateReadSessionRequest {
            parent: "projects/p".into(),
            read_session: Some(session),
            ..Default::default()
        };
        Ok(BigQueryReadClient::new(self.channel().await).create_read_session(request).await?.into_inner())
    }

    /// The first column's numbers, and how the stream ended.
    async fn read(&self, stream: &api::ReadStream, offset: i64) -> (Vec<i64>, Code) {
        let (mut ipc, request) = (Vec::new(), api::ReadRowsRequest { read_stream: stream.name.clone(), offset });
        let ending = async {
            let mut replies = BigQueryReadClient::new(self.channel().await).read_rows(request).await?.into_inner();
            while let Some(reply) = replies.message().await? {
                if let Some(api::read_rows_response::Schema::ArrowSchema(schema)) = reply.schema {
                    ipc.extend(schema.serialized_schema);
                }
                if let Some(api::read_rows_response::Rows::ArrowRecordBatch(rows)) = reply.rows {
                    ipc.extend(rows.serialized_record_batch);
                }
            }
            Ok(())
        };
        let code = ending.await.map_or_else(|status: Status| status.code(), |()| Code::Ok);
        let batches = StreamReader::try_new(&ipc[..], None).into_iter().flatten().map(Result::unwrap);
        (
            batches
                .flat_map(|batch| batch.column(0).as_primitive::<arrow::datatypes::Int64Type>().values().to_vec())
                .collect(),
            code,
        )
    }

    async fn append(
        &self,
        stream: &str,
        requests: Vec<(Option<i64>, Rows)>,
    ) -> Result<Vec<api::AppendRowsResponse>, Status> {
        let request = |(offset, rows)| api::AppendRowsRequest {
            write_stream: stream.into(),
            offset,
            rows: Some(rows),
            ..Default::default()
        };
        let requests = futures::stream::iter(requests.into_iter().map(request).collect::<Vec<_>>());
        BigQueryWriteClient::new(self.channel().await).append_rows(requests).await?.into_inner().try_collect().await
    }
}

#[tokio::test]
async fn read_streams_resume_break_and_expire() {
    let rig = Rig::new().await;
    rig.create("t", "id:INT64").await;
    assert_eq!(rig.session(TABLE).await.unwrap().streams, []);
    rig.load("t", json!({}), "1\n2\n3\n4\n5\n6\n7\n8\n").await;
    rig.set(json!({"read_streams": 2, "rows_per_reply": 2})).await;
    rig.session(TABLE).await.unwrap();
    let streams = rig.session(TABLE).await.unwrap().streams;
    rig.load("t", json!({}), "9").await;
    assert_eq!(rig.read(&streams[0], 0).await, (vec![1, 2, 3, 4], Code::Ok));
    assert_eq!(rig.read(&streams[1], 1).await, (vec![6, 7, 8], Code::Ok));
    assert_eq!(rig.read(&streams[1], 4).await, (vec![], Code::Ok));
    assert_eq!(rig.read(&streams[1], 5).await.1, Code::FailedPrecondition);
    rig.admin("/sandbox/faults", json!({"operation": "ReadRows", "kind": "cut", "after_messages": 1})).await;
    assert_eq!(rig.read(&streams[0], 0).await, (vec![1, 2], Code::Unavailable));
    assert_eq!(rig.session(TABLE).await.unwrap().estimated_row_count, 9);
    rig.advance(6 * 3600).await;
    assert_eq!(rig.read(&streams[0], 0).await.1, Code::FailedPrecondition);
}

#[tokio::test]
async fn calls_outside_the_us_need_routing() {
    let rig = Rig::new().await;
    rig.admin(&format!("{API}/datasets"), json!({"datasetReference": {"datasetId": "eu"}, "location": "EU"})).await;
    let refusal = rig.session("projects/p/datasets/eu/tables/t").await.unwrap_err();
    assert!(refusal.message().contains("x-goog-request-params"), "{refusal}");
}

/// Rows of one small integer each; `None` leaves the field out.
fn proto(name: &str, values: &[Option<u8>]) -> Rows {
    let field = prost_types::FieldDescriptorProto {
        name: Some(name.into()),
        number: Some(1),
        label: Some(Label::Optional.into()),
        r#type: Some(Type::Int64.into()),
        ..Default::default()
    };
    let descriptor =
        prost_types::DescriptorProto { name: Some("Row".into()), field: vec![field], ..Default::default() };
    let serialized_rows = values.iter().map(|value| value.map_or(vec![], |value| vec![8, value]).into()).collect();
    Rows::ProtoRows(ProtoData {
        writer_schema: Some(api::ProtoSchema { proto_descriptor: Some(descriptor) }),
        rows: Some(api::ProtoRows { serialized_rows }),
    })
}

fn code(reply: &api::AppendRowsResponse) -> Code {
    if let Some(Response::Error(error)) = &reply.response { error.code.into() } else { Code::Ok }
}

#[tokio::test]
async fn pending_streams_check_offsets_and_commit_at_once() {
    let rig = Rig::new().await;
    let mut client = BigQueryWriteClient::new(rig.channel().await);
    let pending = api::WriteStream { r#type: api::write_stream::Type::Pending.into(), ..Default::default() };
    let create = api::CreateWriteStreamRequest { parent: TABLE.into(), write_stream: Some(pending) };
    assert_eq!(client.create_write_stream(create.clone()).await.unwrap_err().code(), Code::PermissionDenied);
    rig.create("t", "id:INT64:REQUIRED").await;
    let name = client.create_write_stream(create).await.unwrap().into_inner().name;
    let (good, bad) = (proto("ID", &[Some(0), Some(7)]), proto("ID", &[Some(1), None]));
    let replies = rig
        .append(&name, vec![(Some(0), good.clone()), (Some(0), good.clone()), (Some(3), good.clone()), (Some(2), bad)])
        .await
        .unwrap();
    assert_eq!(
        replies.iter().map(code).collect::<Vec<_>>(),
        [Code::Ok, Code::AlreadyExists, Code::OutOfRange, Code::InvalidArgument]
    );
    assert_eq!(replies[3].row_errors.iter().map(|error| error.index).collect::<Vec<_>>(), [1]);

    let commit = api::BatchCommitWriteStreamsRequest { parent: TABLE.into(), write_streams: vec![name.clone()] };
    assert_eq!(client.batch_commit_write_streams(commit.clone()).await.unwrap().into_inner().commit_time, None);
    assert_eq!(
        client
            .finalize_write_stream(api::FinalizeWriteStreamRequest { name: name.clone() })
            .await
            .unwrap()
            .into_inner()
            .row_count,
        2
    );
    assert_eq!(code(&rig.append(&name, vec![(Some(2), good)]).await.unwrap()[0]), Code::InvalidArgument);
    assert_eq!(rig.rows("t").await, json!([]));
    for errors in [0, 1] {
        assert_eq!(
            client.batch_commit_write_streams(commit.clone()).await.unwrap().into_inner().stream_errors.len(),
            errors
        );
        assert_eq!(rig.rows("t").await, json!([["0"], ["7"]]));
    }
}

#[tokio::test]
async fn the_default_stream_learns_of_new_columns_late() {
    let rig = Rig::new().await;
    rig.set(json!({"new_column_delay_seconds": 600})).await;
    rig.create("t", "id:INT64").await;
    rig.send("PATCH", &format!("{API}/datasets/d/tables/t"), json!({"schema": schema("id:INT64 new:INT64")})).await;
    let batch = RecordBatch::try_from_iter([("new", Arc::new(Int64Array::from(vec![5])) as _)]).unwrap();
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let writer_schema = Some(api::ArrowSchema { serialized_schema: std::mem::take(writer.get_mut()).into() });
    writer.write(&batch).unwrap();
    let rows =
        Some(api::ArrowRecordBatch { serialized_record_batch: writer.get_ref().clone().into(), ..Default::default() });
    let (name, arrow) = (format!("{TABLE}/streams/_default"), Rows::ArrowRows(ArrowData { writer_schema, rows }));
    for rows in [arrow.clone(), proto("new", &[Some(1)])] {
        assert!(rig.append(&name, vec![(None, rows)]).await.unwrap_err().message().contains("extra fields: 'new'"));
    }
    rig.advance(600).await;
    rig.admin("/sandbox/faults", json!({"operation": "AppendRows", "kind": "lose_reply"})).await;
    assert_eq!(rig.append(&name, vec![(None, arrow.clone())]).await.unwrap_err().code(), Code::Unavailable);
    rig.set(json!({"discard": true})).await;
    rig.append(&name, vec![(None, arrow)]).await.unwrap();
    assert_eq!(rig.rows("t").await, json!([[null, "5"]]));
    assert_eq!(rig.admin("/sandbox/stats", Value::Null).await["rows_discarded"], 1);
}
