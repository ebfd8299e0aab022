//! A REST request as handlers see it, and Google's forms of reply.

use crate::error::{Error, Result};
use crate::state::Caller;
use bytes::Bytes;
use http::HeaderMap;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io;
use std::str::FromStr;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Reply = http::Response<Bytes>;

pub fn body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub struct Call {
    pub caller: Caller,
    /// The path's variable segments, decoded.
    pub names: Vec<String>,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    /// The JSON body, or the JSON part of a multipart one; else null.
    pub json: Value,
    /// The body, or the media part of a multipart one.
    pub media: Bytes,
}

impl Call {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self, parameter: &str) -> Option<&str> {
        self.query.get(parameter).map(String::as_str)
    }

    pub fn flag(&self, parameter: &str) -> bool {
        self.text(parameter).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn number<T: FromStr>(&self, parameter: &str) -> Result<Option<T>> {
        let parse =
            |text: &str| text.parse().map_err(|_| Error::invalid(format!("Invalid value for {parameter}: {text}")));
        self.text(parameter).map(parse).transpose()
    }

    pub fn object(&self) -> Result<&Value> {
        if self.json.is_object() { Ok(&self.json) } else { Err(Error::invalid("The request needs a JSON body")) }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let body = if self.json.is_null() { json!({}) } else { self.json.clone() };
        serde_json::from_value(body).map_err(|error| Error::invalid(error.to_string()))
    }

    /// One page of a list. A token is the key of the last item, so deleting while listing skips nothing.
    pub fn page(&self, kind: &str, key: &str, mut all: Vec<(String, Value)>) -> Result<Value> {
        use base64::prelude::*;
        let settings = self.caller.settings();
        let size = self.number("maxResults")?.unwrap_or(usize::MAX).min(settings.list_page_size).max(1);
        let after = BASE64_URL_SAFE.decode(self.text("pageToken").unwrap_or_default());
        let after = after.map_err(|_| Error::invalid("Invalid page token"))?;
        all.retain(|(name, _)| name.as_bytes() > after.as_slice());
        all.sort_by(|a, b| a.0.cmp(&b.0));
        let mut page = json!({"kind": kind});
        if all.len() > size {
            page["nextPageToken"] = BASE64_URL_SAFE.encode(&all[size - 1].0).into();
        }
        if !(all.is_empty() && settings.omit_empty_lists) {
            page[key] = all.into_iter().take(size).map(|(_, item)| item).collect();
        }
        Ok(page)
    }
}

/// The items of a JSON array; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Google's JSON carries 64-bit integers as strings or numbers.
pub fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

pub fn required<'a>(object: &'a Value, key: &str) -> Result<&'a str> {
    let text = object[key].as_str().filter(|text| !text.is_empty());
    text.ok_or_else(|| Error::new(400, "required", format!("Required parameter is missing: {key}")))
}

/// The value of an enumeration, whose first name is its default.
pub fn choice(object: &Value, key: &str, names: &[&'static str]) -> Result<&'static str> {
    let Some(given) = object.get(key).filter(|given| !given.is_null()) else { return Ok(names[0]) };
    let known = names.iter().find(|name| given.as_str().is_some_and(|given| given.eq_ignore_ascii_case(name)));
    known.copied().ok_or_else(|| Error::invalid(format!("Invalid value for {key}: {given} is not a valid value")))
}

pub fn reply(status: u16, headers: &[(&'static str, &str)], bytes: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(bytes.into());
    *reply.status_mut() = status.try_into().unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR);
    for (name, value) in headers {
        reply.headers_mut().extend(value.parse().ok().map(|value| (http::HeaderName::from_static(name), value)));
    }
    reply
}

pub fn json_reply(status: u16, value: &Value) -> Reply {
    reply(status, &[("content-type", "application/json; charset=UTF-8")], value.to_string())
}

/// A null result is an empty reply.
pub fn ok(value: Value) -> Reply {
    if value.is_null() { reply(204, &[], "") } else { json_reply(200, &value) }
}

pub fn error_reply(error: &Error) -> Reply {
    let detail = json!({"message": error.message, "domain": "global", "reason": error.reason});
    let status = crate::grpc::code_name(error.status);
    json_reply(
        error.status,
        &json!({"error": {"code": error.status, "message": error.message, "errors": [detail], "status": status}}),
    )
}

/// Decodes a query string or a form.
pub fn form(text: &str) -> BTreeMap<String, String> {
    let decode =
        |part: &str| percent_encoding::percent_decode_str(&part.replace('+', " ")).decode_utf8_lossy().into_owned();
    let pairs = text.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(key, value)| (decode(key), decode(value))).collect()
}

/// Splits a `multipart/related` body into its metadata and its media.
pub fn multipart(content_type: &str, body: &Bytes) -> Result<(Bytes, Bytes)> {
    let split = || {
        let boundary = content_type.split_once("boundary=")?.1.split(';').next()?.trim().trim_matches('"');
        let delimiter = format!("\r\n--{boundary}");
        let after = |from: usize, mark: &[u8]| Some(from + memchr::memmem::find(&body[from..], mark)? + mark.len());
        let metadata = after(after(0, &delimiter.as_bytes()[2..])?, b"\r\n\r\n")?;
        let second = after(metadata, delimiter.as_bytes())?;
        let media = after(second, b"\r\n\r\n")?;
        let end = memchr::memmem::rfind(&body[media..], format!("{delimiter}--").as_bytes())?;
        Some((body.slice(metadata..second - delimiter.len()), body.slice(media..media + end)))
    };
    split().ok_or_else(|| Error::invalid("Invalid multipart request: expected a metadata part and a media part"))
}

/// Patches `target` as Google's APIs do: objects merge, a null removes its key, and anything else replaces.
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(changes) = patch.as_object() else { return };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in changes {
        match value {
            Value::Null => drop(target.as_object_mut().and_then(|object| object.shift_remove(key))),
            Value::Object(_) => merge(&mut target[key], value),
            _ => target[key] = value.clone(),
        }
    }
}
