use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, stream, stream::BoxStream};
use hyper_util::client::proxy::matcher::Matcher;
use storage_api::google::cloud::bigquery::storage::v1::{
    self as api, append_rows_request, append_rows_response, read_rows_response,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tonic::{Code, Status, Streaming};

use super::*;
use crate::{AppendError, AppendOptions, Appender, DEFAULT_READ_WINDOW, grpc::proxy::proxy_for};

type Replies<R> = BoxStream<'static, Result<R, Status>>;

/// Serves every gRPC method with `script`, which is told how many calls came before.
async fn grpc<Q, R>(script: impl Fn(usize, Streaming<Q>) -> Replies<R> + Clone + Send + Sync + 'static) -> Client
where
    Q: prost::Message + Default + 'static,
    R: prost::Message + 'static,
{
    let calls = Arc::new(AtomicUsize::new(0));
    let router = Router::new().fallback(move |request: Request| async move {
        assert!(request.headers()["x-goog-request-params"].to_str().unwrap().ends_with("_stream=a%2Fs"));
        let service = tower::service_fn(move |request: tonic::Request<Streaming<Q>>| {
            let replies = script(calls.fetch_add(1, Ordering::SeqCst), request.into_inner());
            std::future::ready(Ok::<_, Status>(tonic::Response::new(replies)))
        });
        tonic::server::Grpc::new(tonic_prost::ProstCodec::<R, Q>::default()).streaming(service, request).await
    });
    client(&serve(router).await, Credentials::default(), quick_timeout())
}

fn row(id: i64) -> Result<api::ReadRowsResponse, Status> {
    let batch = api::ArrowRecordBatch { serialized_record_batch: vec![id as u8].into(), ..Default::default() };
    Ok(api::ReadRowsResponse {
        row_count: 1,
        rows: Some(read_rows_response::Rows::ArrowRecordBatch(batch)),
        ..Default::default()
    })
}

#[tokio::test]
async fn a_read_resumes_at_its_offset_after_a_break_an_expired_token_and_silence() {
    let client = grpc(|call, requests: Streaming<api::ReadRowsRequest>| {
        let replies = move |request: Result<api::ReadRowsRequest, Status>| {
            let rows = stream::iter((request.unwrap().offset..8).take(2).map(row));
            match call {
                0 => rows.chain(stream::iter([Err(Status::unavailable("cut"))])).boxed(),
                1 => rows.chain(stream::iter([Err(Status::unauthenticated("expired"))])).boxed(),
                2 => rows.chain(stream::pending()).boxed(),
                _ => rows.boxed(),
            }
        };
        requests.flat_map(replies).boxed()
    });
    let mut reader = client.await.read_rows("a/s", 0, DEFAULT_READ_WINDOW);
    let mut ids = Vec::new();
    while let Some((batch, _)) = reader.next().await.unwrap() {
        ids.extend(batch);
    }
    assert_eq!(ids, [0, 1, 2, 3, 4, 5, 6, 7]);
}

#[tokio::test]
async fn a_slow_consumer_is_not_a_dead_server() {
    let client = grpc(|call, _: Streaming<api::ReadRowsRequest>| match call {
        0 => stream::iter([row(0), row(1)]).boxed(),
        _ => stream::iter([Err(Status::failed_precondition("opened twice"))]).boxed(),
    });
    let mut reader = client.await.read_rows("a/s", 0, DEFAULT_READ_WINDOW);
    reader.next().await.unwrap();
    tokio::time::sleep(quick_timeout().request_timeout * 2).await;
    assert_eq!(reader.next().await.unwrap(), Some((vec![1].into(), 1)));
}

/// A write stream of one-byte rows that refuses `!`, and in its first call loses the reply to the row `?`.
async fn write_stream(rows: Arc<Mutex<Vec<u8>>>) -> Appender {
    let client = grpc(move |call, requests: Streaming<api::AppendRowsRequest>| {
        let rows = rows.clone();
        let reply = move |(place, request): (usize, Result<api::AppendRowsRequest, Status>)| {
            let (request, mut rows) = (request?, rows.lock().unwrap());
            let Some(append_rows_request::Rows::ProtoRows(data)) = request.rows else { panic!("no rows") };
            assert_eq!(data.writer_schema.is_some(), place == 0);
            let new = data.rows.unwrap().serialized_rows.concat();
            let mut reply = api::AppendRowsResponse::default();
            let mut code = match request.offset.map_or(rows.len(), |offset| offset as usize).cmp(&rows.len()) {
                std::cmp::Ordering::Less => Code::AlreadyExists,
                std::cmp::Ordering::Equal => Code::Ok,
                std::cmp::Ordering::Greater => Code::OutOfRange,
            };
            if let Some(index) = new.iter().position(|&row| row == b'!') {
                reply.row_errors.push(api::RowError { index: index as i64, ..Default::default() });
                code = Code::InvalidArgument;
            }
            reply.response = Some(if code == Code::Ok {
                rows.extend(&new);
                append_rows_response::Response::AppendResult(Default::default())
            } else {
                let mut error = append_rows_response::Response::Error(Default::default());
                if let append_rows_response::Response::Error(status) = &mut error {
                    status.code = code as i32;
                }
                error
            });
            if call == 0 && new.contains(&b'?') { Err(Status::unavailable("lost")) } else { Ok(reply) }
        };
        requests.enumerate().map(reply).boxed()
    });
    let options = AppendOptions { stream: "a/s".into(), descriptor: Default::default(), use_column_defaults: false };
    client.await.appender(options)
}

fn wire(rows: &str) -> Bytes {
    rows.bytes().flat_map(|row| [0x0A, 1, row]).collect()
}

#[tokio::test]
async fn appends_land_once_when_a_reply_is_lost() {
    let rows = Arc::new(Mutex::new(Vec::new()));
    let appender = write_stream(rows.clone()).await;
    let acks = [("ab", 0), ("c?", 2), ("e", 4)].map(|(rows, offset)| appender.append(wire(rows), Some(offset)));
    drop(appender);
    futures::future::try_join_all(acks).await.unwrap();
    assert_eq!(*rows.lock().unwrap(), b"abc?e");
}

#[tokio::test]
async fn an_offset_that_other_rows_hold_is_no_success() {
    let appender = write_stream(Arc::new(Mutex::new(b"x".to_vec()))).await;
    let (first, second) = (appender.append(wire("a"), Some(0)), appender.append(wire("b"), Some(1)));
    assert!(matches!(first.await, Err(AppendError::Failed(error)) if error.is_duplicate()));
    assert!(matches!(second.await, Err(AppendError::Failed(error)) if error.is_outcome_unknown()));
}

#[tokio::test]
async fn a_bad_row_stops_later_appends_only_where_they_have_offsets() {
    for (offsets, expected) in [(true, "a"), (false, "ad")] {
        let rows = Arc::new(Mutex::new(Vec::new()));
        let appender = write_stream(rows.clone()).await;
        let [good, bad, later] = [("a", 0), ("b!", 1), ("d", 3)]
            .map(|(rows, offset)| appender.append(wire(rows), offsets.then_some(offset)));
        good.await.unwrap();
        assert!(matches!(bad.await, Err(AppendError::Rows(rows)) if rows[0].index == 1));
        assert_eq!(matches!(later.await, Err(AppendError::Skipped)), offsets);
        assert_eq!(*rows.lock().unwrap(), expected.as_bytes());
    }
}

#[tokio::test]
async fn a_stream_goes_through_the_proxy_unless_its_host_is_exempt() {
    let mut client = grpc(|_, _: Streaming<api::ReadRowsRequest>| stream::iter([row(7)]).boxed()).await;
    let (url, listener) = (client.endpoints().grpc.clone(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let rules = || Matcher::builder().all(format!("http://ann:secret@{}", listener.local_addr().unwrap()));
    assert!(proxy_for(&url, &rules().no("127.0.0.1").build_lossy()).is_none());
    Arc::get_mut(&mut client.0).unwrap().channels.proxy = proxy_for(&url, &rules().build_lossy());

    let (address, (tell, heard)) = (url.replace("http://", ""), std::sync::mpsc::channel());
    let expected = format!("CONNECT {address} ");
    tokio::spawn(async move {
        let (mut socket, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
        while socket.read_line(&mut head).await.unwrap() > 2 {}
        tell.send(head).unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        copy_bidirectional(&mut socket, &mut TcpStream::connect(address).await.unwrap()).await.ok();
    });
    assert_eq!(client.read_rows("a/s", 0, DEFAULT_READ_WINDOW).next().await.unwrap().unwrap().0, [7][..]);
    let head = heard.try_recv().unwrap();
    assert!(head.starts_with(&expected) && head.contains("Basic YW5uOnNlY3JldA=="), "{head}");
}
