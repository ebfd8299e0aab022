//! Cloud Storage's buckets and objects.

use bqferry_model::GcsPath;
use bytes::{Buf, Bytes};
use chrono::{DateTime, Utc};
use reqwest::{Method, Response};
use serde::Deserialize;
use serde_json::json;

use super::{
    http::{Request, parse, to_json},
    int64, unique,
};
use crate::{
    ApiError, ApiResult, Client, Labels, Upload,
    error::{Origin, optional},
    retry::{Effect, Retry},
};

/// Holds a random value, by which an upload whose precondition fails can tell whether it made the object itself.
const CALL_KEY: &str = "bqferry-call";

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bucket {
    pub name: String,
    #[serde(default)]
    pub location: String,
    #[serde(default)]
    pub labels: Labels,
    pub time_created: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Object {
    pub bucket: String,
    pub name: String,
    #[serde(default, with = "int64")]
    pub size: Option<u64>,
    #[serde(default, with = "int64")]
    pub generation: Option<i64>,
    pub time_created: Option<DateTime<Utc>>,
    #[serde(default)]
    metadata: Labels,
}

impl Object {
    pub fn path(&self) -> GcsPath {
        GcsPath { bucket: self.bucket.clone(), name: self.name.clone() }
    }
}

impl Client {
    fn gcs(&self, method: Method, path: &[&str], action: String) -> Request {
        Request::new(method, format!("{}/storage/v1/b", self.endpoints().gcs), action).path(path)
    }

    fn on_object(&self, method: Method, object: &GcsPath, verb: &str) -> Request {
        self.gcs(method, &[&object.bucket, "o", &object.name], format!("{verb} {object}"))
    }

    pub async fn find_bucket(&self, bucket: &str) -> ApiResult<Option<Bucket>> {
        optional(self.fetch(self.gcs(Method::GET, &[bucket], format!("look up gs://{bucket}"))).await)
    }

    /// Makes a bucket that cannot be opened to the public. A name in use is an error that
    /// [`is_duplicate`](ApiError::is_duplicate).
    pub async fn create_bucket(
        &self,
        project: &str,
        bucket: &str,
        location: &str,
        labels: &Labels,
        kms_key: Option<&str>,
    ) -> ApiResult<Bucket> {
        let body = json!({
            "name": bucket,
            "location": location,
            "labels": labels,
            "encryption": kms_key.map(|key| json!({"defaultKmsKeyName": key})),
            "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": true}, "publicAccessPrevention": "enforced"},
        });
        let request = self.gcs(Method::POST, &[], format!("create gs://{bucket}"));
        self.fetch(request.query("project", project).json(&to_json(&body))).await
    }

    pub async fn list_buckets(&self, project: &str, prefix: &str) -> ApiResult<Vec<Bucket>> {
        let request = self.gcs(Method::GET, &[], format!("list the buckets of {project}"));
        self.list(request.query("project", project).query("prefix", prefix), "items").await
    }

    /// The bucket must be empty. One that is already gone is no error.
    pub async fn delete_bucket(&self, bucket: &str) -> ApiResult<()> {
        optional(self.send(&self.gcs(Method::DELETE, &[bucket], format!("delete gs://{bucket}"))).await).map(drop)
    }

    pub async fn get_object(&self, object: &GcsPath) -> ApiResult<Object> {
        self.fetch(self.on_object(Method::GET, object, "look up")).await
    }

    pub async fn find_object(&self, object: &GcsPath) -> ApiResult<Option<Object>> {
        optional(self.get_object(object).await)
    }

    /// Every object whose name starts with `prefix.name`, in the order of their names.
    pub async fn list_objects(&self, prefix: &GcsPath) -> ApiResult<Vec<Object>> {
        let request = self.gcs(Method::GET, &[&prefix.bucket, "o"], format!("list {prefix}"));
        self.list(request.query("prefix", &prefix.name), "items").await
    }

    /// An object that is already gone is no error.
    pub async fn delete_object(&self, object: &GcsPath) -> ApiResult<()> {
        optional(self.send(&self.on_object(Method::DELETE, object, "delete")).await).map(drop)
    }

    /// Deletes the object only if it is still this generation.
    pub async fn delete_generation(&self, object: &GcsPath, generation: i64) -> ApiResult<()> {
        let request = self.on_object(Method::DELETE, object, "delete").query("ifGenerationMatch", generation);
        optional(self.send(&request).await).map(drop)
    }

    /// Starts an upload. With `if_generation` it replaces only that generation, and 0 means that there must be no
    /// object; otherwise the error [`is_precondition_failed`](ApiError::is_precondition_failed).
    /// `buffer` bounds the bytes held; see [`Upload`].
    pub fn upload_object(&self, object: &GcsPath, if_generation: Option<i64>, buffer: usize) -> Upload<Object> {
        let base = format!("{}/upload/storage/v1/b", self.endpoints().gcs);
        let mut request = Request::new(Method::POST, base, format!("upload {object}"));
        request = request.path(&[&object.bucket, "o"]).query("name", &object.name);
        let (mut metadata, mark) = (json!({"name": object.name}), unique());
        if let Some(generation) = if_generation {
            request = request.query("ifGenerationMatch", generation);
            metadata["metadata"] = json!({CALL_KEY: mark});
        }
        let (client, object) = (self.clone(), object.clone());
        self.upload(request, metadata, buffer, move |reply| async move {
            match reply {
                Err(error) if error.is_precondition_failed() && error.is_outcome_unknown() => {
                    let found = client.get_object(&object).await.ok();
                    found.filter(|found| found.metadata.get(CALL_KEY) == Some(&mark)).ok_or(error)
                }
                reply => parse(&reply?),
            }
        })
    }

    /// Reads an object from `offset` on. Without a `generation` it keeps to the one that it first meets.
    pub fn download(&self, object: &GcsPath, generation: Option<i64>, offset: u64) -> Download {
        Download { client: self.clone(), object: object.clone(), generation, offset, response: None, to_skip: 0 }
    }
}

/// An object's bytes, continued after a break from where they stopped.
pub struct Download {
    client: Client,
    object: GcsPath,
    generation: Option<i64>,
    offset: u64,
    response: Option<Response>,
    to_skip: u64,
}

impl Download {
    /// The next piece, or `None` at the end. No deadline runs between calls.
    pub async fn next(&mut self) -> ApiResult<Option<Bytes>> {
        let client = self.client.clone();
        let mut retry = Retry::new(&client, format!("download {}", self.object), Effect::None);
        loop {
            let step = match &mut self.response {
                Some(response) => client.0.http.next_piece(response).await,
                None => {
                    let headers = retry.begin().await?;
                    match self.open(headers).await {
                        Ok(()) => continue,
                        // The offset is the object's length.
                        Err(error) if error.status == 416 => Ok(None),
                        Err(error) => Err(error),
                    }
                }
            };
            match step {
                Ok(Some(mut piece)) => {
                    let skipped = self.to_skip.min(piece.len() as u64);
                    self.to_skip -= skipped;
                    piece.advance(skipped as usize);
                    if !piece.is_empty() {
                        self.offset += piece.len() as u64;
                        retry.succeeded();
                        return Ok(Some(piece));
                    }
                }
                Ok(None) => return Ok(None),
                Err(error) => {
                    self.response = None;
                    retry.failed(error).await?;
                }
            }
        }
    }

    async fn open(&mut self, headers: http::HeaderMap) -> ApiResult<()> {
        let mut request = self.client.on_object(Method::GET, &self.object, "download").query("alt", "media");
        // Offsets must count the same bytes on every attempt, so the transport may not compress them.
        request = request.header("accept-encoding", "identity");
        if let Some(generation) = self.generation {
            request = request.query("generation", generation);
        }
        if self.offset > 0 {
            request = request.header("range", &format!("bytes={}-", self.offset));
        }
        let response = self.client.0.http.open(&request, headers).await?;
        let served = response.headers().get("x-goog-generation").and_then(|value| value.to_str().ok()?.parse().ok());
        if self.generation.zip(served).is_some_and(|(pinned, served)| pinned != served) {
            return Err(ApiError::without_reply(Origin::Local, "the object was replaced while it was being read"));
        }
        self.generation = self.generation.or(served);
        // An object stored with gzip encoding is always sent whole.
        self.to_skip = if response.status() == 206 { 0 } else { self.offset };
        self.response = Some(response);
        Ok(())
    }
}
