//! Cloud Storage's JSON API.

use crate::error::{Error, Result};
use crate::rest::{self, Call, Reply, required};
use crate::state::{Caller, State};
use base64::prelude::*;
use bytes::Bytes;
use chrono::{DateTime, SecondsFormat};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub struct Bucket {
    project: String,
    resource: Value,
    objects: BTreeMap<String, Object>,
}

#[derive(Clone)]
struct Object {
    resource: Value,
    bytes: Bytes,
}

fn time(state: &State) -> String {
    DateTime::from_timestamp_micros(state.now()).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

fn in_bucket<T>(
    caller: &Caller,
    name: &str,
    permission: &str,
    act: impl FnOnce(&mut Bucket) -> Result<T>,
) -> Result<T> {
    caller.require(permission, "Bucket", name)?;
    let mut buckets = caller.state.buckets.lock();
    act(buckets
        .get_mut(name)
        .ok_or_else(|| Error::not_found(format!("The specified bucket {name} does not exist.")))?)
}

fn project(call: &Call, permission: &str) -> Result<String> {
    let project = required(&json!(call.query), "project")?.to_owned();
    call.caller.require(permission, "Project", &project)?;
    Ok(project)
}

pub fn insert_bucket(call: &Call) -> Result<Value> {
    let (state, project, name) =
        (&call.caller.state, project(call, "storage.buckets.create")?, required(&call.json, "name")?);
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let is_valid = (3..=63).contains(&name.len())
        && name.chars().all(|letter| is_plain(letter) || "-_.".contains(letter))
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && !name.starts_with("goog");
    if !is_valid {
        return Err(Error::invalid(format!("Invalid bucket name: '{name}'")));
    }
    crate::bigquery::check_labels(&call.json["labels"])?;
    let mut resource = call.json.clone();
    let location = resource["location"].as_str().unwrap_or("US").to_uppercase();
    let given = json!({"kind": "storage#bucket", "id": name, "location": location, "metageneration": "1", "timeCreated": time(state)});
    rest::merge(&mut resource, &given);
    let mut buckets = state.buckets.lock();
    if buckets.contains_key(name) {
        return Err(Error::new(
            409,
            "conflict",
            "Your previous request to create the named bucket succeeded and you already own it.",
        ));
    }
    buckets.insert(name.to_owned(), Bucket { project, resource: resource.clone(), objects: BTreeMap::new() });
    Ok(resource)
}

pub fn get_bucket(call: &Call) -> Result<Value> {
    in_bucket(&call.caller, &call.names[0], "storage.buckets.get", |bucket| Ok(bucket.resource.clone()))
}

pub fn list_buckets(call: &Call) -> Result<Value> {
    let (project, prefix) = (project(call, "storage.buckets.list")?, call.text("prefix").unwrap_or_default());
    let buckets = call.caller.state.buckets.lock();
    let found = buckets.iter().filter(|(name, bucket)| bucket.project == project && name.starts_with(prefix));
    call.page("storage#buckets", "items", found.map(|(name, bucket)| (name.clone(), bucket.resource.clone())).collect())
}

pub fn delete_bucket(call: &Call) -> Result<Value> {
    if !in_bucket(&call.caller, &call.names[0], "storage.buckets.delete", |bucket| Ok(bucket.objects.is_empty()))? {
        return Err(Error::new(409, "conflict", "The bucket you tried to delete is not empty."));
    }
    call.caller.state.buckets.lock().remove(&call.names[0]);
    Ok(Value::Null)
}

/// An object that awaits its bytes.
pub struct NewObject {
    bucket: String,
    name: String,
    resource: Value,
    if_generation: Option<i64>,
}

impl NewObject {
    pub fn from_call(call: &Call) -> Result<NewObject> {
        let name = call.text("name").map_or_else(|| required(&call.json, "name"), Ok)?;
        if name.is_empty() || name.len() > 1024 || name.contains(['\r', '\n']) {
            return Err(Error::invalid(format!("The specified object name is not valid: {name:?}")));
        }
        let mut resource =
            json!({"contentType": call.header("x-upload-content-type"), "kmsKeyName": call.text("kmsKeyName")});
        rest::merge(&mut resource, &call.json);
        let if_generation = call.number("ifGenerationMatch")?;
        let object = NewObject { bucket: call.names[0].clone(), name: name.to_owned(), resource, if_generation };
        in_bucket(&call.caller, &object.bucket, "storage.objects.create", |bucket| bucket.check(name, if_generation))?;
        Ok(object)
    }

    pub fn store(&self, caller: &Caller, bytes: Bytes) -> Result<Value> {
        let checksum = BASE64_STANDARD.encode(crc_fast::crc32_iscsi(&bytes).to_be_bytes());
        if self.resource["crc32c"].as_str().is_some_and(|stated| stated != checksum) {
            return Err(Error::invalid(format!("Provided CRC32C does not match calculated CRC32C {checksum:?}.")));
        }
        in_bucket(caller, &self.bucket, "storage.objects.create", |bucket| {
            bucket.check(&self.name, self.if_generation)?;
            let previous = bucket.objects.get(&self.name).map(Object::generation);
            if previous.is_some() {
                caller.require("storage.objects.delete", "Bucket", &self.bucket)?;
            }
            let generation = caller.state.now().max(previous.unwrap_or(0) + 1);
            let mut resource = json!({
                "kind": "storage#object", "id": format!("{}/{}/{generation}", self.bucket, self.name),
                "bucket": self.bucket, "name": self.name, "generation": generation.to_string(), "metageneration": "1",
                "size": bytes.len().to_string(), "crc32c": checksum,
                "contentType": self.resource["contentType"].as_str().unwrap_or("application/octet-stream"),
                "timeCreated": time(&caller.state), "updated": time(&caller.state),
            });
            let key =
                self.resource["kmsKeyName"].as_str().or(bucket.resource["encryption"]["defaultKmsKeyName"].as_str());
            rest::merge(&mut resource, &json!({"metadata": self.resource["metadata"], "kmsKeyName": key}));
            bucket.objects.insert(self.name.clone(), Object { resource: resource.clone(), bytes });
            Ok(resource)
        })
    }
}

impl Object {
    fn generation(&self) -> i64 {
        rest::integer(&self.resource["generation"]).unwrap_or(0)
    }
}

impl Bucket {
    /// Generation 0 stands for a missing object.
    fn check(&self, name: &str, if_generation: Option<i64>) -> Result<()> {
        if if_generation.is_none_or(|wanted| wanted == self.objects.get(name).map_or(0, Object::generation)) {
            return Ok(());
        }
        Err(Error::new(412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold."))
    }

    fn addressed(&self, call: &Call) -> Result<Object> {
        let (name, generation) = (&call.names[1], call.number::<i64>("generation")?);
        let object =
            self.objects.get(name).filter(|object| generation.is_none_or(|wanted| wanted == object.generation()));
        let object = object.ok_or_else(|| Error::not_found(format!("No such object: {}/{name}", call.names[0])))?;
        self.check(name, call.number("ifGenerationMatch")?)?;
        Ok(object.clone())
    }
}

pub fn get_object(call: &Call) -> Result<Value> {
    in_bucket(&call.caller, &call.names[0], "storage.objects.get", |bucket| Ok(bucket.addressed(call)?.resource))
}

pub fn delete_object(call: &Call) -> Result<Value> {
    in_bucket(&call.caller, &call.names[0], "storage.objects.delete", |bucket| {
        bucket.addressed(call)?;
        bucket.objects.remove(&call.names[1]);
        Ok(Value::Null)
    })
}

pub fn list_objects(call: &Call) -> Result<Value> {
    let prefix = call.text("prefix").unwrap_or_default();
    let delimiter = call.text("delimiter").filter(|delimiter| !delimiter.is_empty());
    // A folder is listed as its name, an object as its resource.
    let entry = |(name, object): (&String, &Object)| {
        let rest = name.strip_prefix(prefix)?;
        let folder =
            delimiter.and_then(|delimiter| Some(format!("{prefix}{}{delimiter}", rest.split_once(delimiter)?.0)));
        Some(folder.map_or_else(|| (name.clone(), object.resource.clone()), |folder| (folder.clone(), folder.into())))
    };
    let entries: BTreeMap<_, _> = in_bucket(&call.caller, &call.names[0], "storage.objects.list", |bucket| {
        Ok(bucket.objects.iter().filter_map(entry).collect())
    })?;
    let mut page = call.page("storage#objects", "items", entries.into_iter().collect())?;
    let (folders, objects): (Vec<_>, Vec<_>) = rest::items(&page["items"]).iter().cloned().partition(Value::is_string);
    if !folders.is_empty() {
        rest::merge(&mut page, &json!({"prefixes": folders, "items": objects}));
    }
    Ok(page)
}

pub fn download(call: &Call) -> Result<Reply> {
    let Object { resource, bytes } =
        in_bucket(&call.caller, &call.names[0], "storage.objects.get", |bucket| bucket.addressed(call))?;
    let text = |key: &str| resource[key].as_str().unwrap_or_default();
    let mut headers = vec![("content-type", text("contentType")), ("x-goog-generation", text("generation"))];
    let size = bytes.len();
    let span = call.header("range").and_then(|range| match range.strip_prefix("bytes=")?.split_once('-')? {
        ("", tail) => Some(size.saturating_sub(tail.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => Some(first.parse().ok()?..last.parse::<usize>().ok()?.saturating_add(1).min(size)),
    });
    let hash = format!("crc32c={}", text("crc32c"));
    match span {
        None => {
            headers.push(("x-goog-hash", &hash));
            Ok(rest::reply(200, &headers, bytes))
        }
        Some(span) if span.is_empty() => Ok(rest::reply(416, &[("content-range", &format!("bytes */{size}"))], "")),
        Some(span) => {
            let range = format!("bytes {}-{}/{size}", span.start, span.end - 1);
            headers.push(("content-range", &range));
            Ok(rest::reply(206, &headers, bytes.slice(span)))
        }
    }
}

/// The bucket and object name of a job's URI. The bucket must lie where the job runs, unless that is the US.
fn locate<'a>(caller: &Caller, uri: &'a str, location: &str, permission: &str) -> Result<(&'a str, &'a str)> {
    let place = uri.strip_prefix("gs://").and_then(|path| path.split_once('/')).filter(|(_, name)| !name.is_empty());
    let (bucket, name) =
        place.filter(|_| uri.matches('*').count() <= 1).ok_or_else(|| Error::invalid(format!("Invalid URI: {uri}")))?;
    let there = in_bucket(caller, bucket, permission, |bucket| Ok(required(&bucket.resource, "location")?.to_owned()))?;
    let is_near =
        there.eq_ignore_ascii_case(location) || location == "US" || (location == "EU" && there.starts_with("EUROPE-"));
    if !is_near {
        return Err(Error::invalid(format!(
            "Cannot read and write in different locations: bucket: {there}, dataset: {location}"
        )));
    }
    Ok((bucket, name))
}

/// The files that a load job's URI names; it may hold one `*`.
pub fn read_uri(caller: &Caller, uri: &str, location: &str) -> Result<Vec<Bytes>> {
    let (bucket, pattern) = locate(caller, uri, location, "storage.objects.get")?;
    let permission = if pattern.contains('*') { "storage.objects.list" } else { "storage.objects.get" };
    let fits = |name: &str| match pattern.split_once('*') {
        Some((head, tail)) => name.strip_prefix(head).is_some_and(|rest| rest.ends_with(tail)),
        None => name == pattern,
    };
    let files: Vec<_> = in_bucket(caller, bucket, permission, |bucket| {
        Ok(bucket.objects.iter().filter(|(name, _)| fits(name)).map(|(_, object)| object.bytes.clone()).collect())
    })?;
    if files.is_empty() { Err(Error::not_found(format!("Not found: URI {uri}"))) } else { Ok(files) }
}

/// Stores one file of an extract job.
pub fn write_uri(caller: &Caller, uri: &str, location: &str, bytes: Bytes) -> Result<()> {
    let (bucket, name) = locate(caller, uri, location, "storage.objects.create")?;
    let object =
        NewObject { bucket: bucket.to_owned(), name: name.to_owned(), resource: Value::Null, if_generation: None };
    object.store(caller, bytes).map(drop)
}
