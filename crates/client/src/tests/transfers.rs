use axum::body::Body;
use bqferry_model::GcsPath;

use super::*;

const MIB: usize = 1 << 20;

fn object() -> GcsPath {
    "gs://b/o".parse().unwrap()
}

fn stored() -> Option<Response> {
    ok(json!({"bucket": "b", "name": "o"}))
}

fn session() -> Option<Response> {
    Some([("location", "http://name-of-its-own.invalid/session?id=1")].into_response())
}

/// A resumable upload whose server keeps parts of chunks, fails and loses replies as the seed says.
async fn unreliable_store(seed: u64, kept: Arc<Mutex<Vec<u8>>>) -> Mock {
    let (mut random, mut complete) = (fastrand::Rng::with_seed(seed), false);
    Mock::start(move |seen| {
        let (request, mut kept) = (seen.last()?, kept.lock().unwrap());
        if request.method == "POST" {
            return session();
        }
        let (range, total) = request.header("content-range")["bytes ".len()..].split_once('/').unwrap();
        if let Some((start, _)) = range.split_once('-') {
            assert_eq!(start, kept.len().to_string());
            assert!(total != "*" || request.body.len() % (MIB / 4) == 0);
            let length = if random.u8(..3) == 0 { random.usize(..=request.body.len()) } else { request.body.len() };
            kept.extend_from_slice(&request.body[..length]);
        }
        complete |= total == kept.len().to_string();
        let range = kept.len().checked_sub(1).map(|last| [("range", format!("bytes=0-{last}"))]);
        match random.u8(..4) {
            0 => refuse(503, "backendError", "down"),
            _ if complete => stored(),
            _ => Some((StatusCode::PERMANENT_REDIRECT, range, "").into_response()),
        }
    })
    .await
}

#[tokio::test]
async fn an_upload_arrives_whole_through_any_faults_in_bounded_memory() {
    for seed in 0..20 {
        let (mut random, kept) = (fastrand::Rng::with_seed(seed), Arc::new(Mutex::new(Vec::new())));
        let mut data = vec![0; if seed % 2 == 0 { 3 * MIB } else { random.usize(MIB..4 * MIB) }];
        random.fill(&mut data);
        let mock = unreliable_store(seed, kept.clone()).await;
        let mut upload = mock.client().upload_object(&object(), None, MIB);
        let mut rest = Bytes::from(data.clone());
        while !rest.is_empty() {
            upload.push(rest.split_to(random.usize(..2 * MIB).min(rest.len()))).await.unwrap();
            assert!(data.len() - rest.len() <= kept.lock().unwrap().len() + MIB);
        }
        upload.finish().await.unwrap();
        assert!(*kept.lock().unwrap() == data, "seed {seed}");
    }
}

#[tokio::test]
async fn a_dropped_upload_is_never_completed() {
    let mock = unreliable_store(1, Arc::default()).await;
    let mut upload = mock.client().upload_object(&object(), None, MIB);
    upload.push(vec![1; 3 * MIB].into()).await.unwrap();
    drop(upload);
    tokio::time::sleep(Duration::from_millis(100)).await;
    let ranges: Vec<_> = mock.seen()[1..].iter().map(|seen| seen.header("content-range").to_owned()).collect();
    assert!(!ranges.is_empty() && ranges.iter().all(|range| range.ends_with("/*")), "{ranges:?}");
}

#[tokio::test]
async fn a_session_that_vanishes_is_reported_once_its_start_is_gone() {
    let mock = Mock::start(|seen| match seen.len() {
        1 | 3 => session(),
        4 => Some((StatusCode::PERMANENT_REDIRECT, [("range", "bytes=0-262143")]).into_response()),
        _ => refuse(410, "gone", "gone"),
    })
    .await;
    let mut upload = mock.client().upload_object(&object(), None, MIB);
    let error = upload.push(vec![1; 3 * MIB].into()).await.unwrap_err();
    assert!(error.is_upload_lost() && !error.is_outcome_unknown());
    assert_eq!(mock.seen().len(), 5);
}

#[tokio::test]
async fn a_tiny_upload_is_one_request_and_knows_its_own_object() {
    let mock = Mock::start(|seen| match seen.len() {
        1 => refuse(503, "backendError", "down"),
        2 => refuse(412, "conditionNotMet", "exists"),
        _ => {
            let metadata = String::from_utf8_lossy(&seen[0].body).lines().nth(3)?.to_owned();
            ok(json!({"bucket": "b", "name": "o", "metadata": metadata.parse::<Value>().ok()?["metadata"]}))
        }
    })
    .await;
    let mut upload = mock.client().upload_object(&object(), Some(0), MIB);
    upload.push("ten rows".into()).await.unwrap();
    upload.finish().await.unwrap();
    assert_eq!(mock.seen()[0].uri, "/upload/storage/v1/b/b/o?name=o&ifGenerationMatch=0&uploadType=multipart");
    assert!(String::from_utf8_lossy(&mock.seen()[0].body).contains("\r\n\r\nten rows\r\n--"));
}

#[tokio::test]
async fn a_download_resumes_in_the_same_generation_whether_or_not_ranges_are_honoured() {
    for ranges in [true, false] {
        let mock = Mock::start(move |seen| match seen.len() {
            1 => {
                let start = futures::stream::iter([Ok::<_, std::io::Error>("abc")]);
                let stalled = futures::StreamExt::chain(start, futures::stream::pending());
                Some(([("x-goog-generation", "7")], Body::from_stream(stalled)).into_response())
            }
            _ if ranges => Some((StatusCode::PARTIAL_CONTENT, "def").into_response()),
            _ => Some("abcdef".into_response()),
        })
        .await;
        let mut download = client(&mock.url, Credentials::default(), quick_timeout()).download(&object(), None, 0);
        let mut bytes = Vec::new();
        while let Some(piece) = download.next().await.unwrap() {
            bytes.extend(piece);
        }
        assert_eq!(bytes, b"abcdef");
        assert!(mock.seen()[1].uri.ends_with("generation=7") && mock.seen()[1].header("range") == "bytes=3-");
    }
}
