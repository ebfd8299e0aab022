//! Singer's messages. A RECORD is read only up to its record, which goes straight to a decoder.

use std::borrow::Cow;

use bqferry_model::text;
use jiter::{Jiter, JiterError, Peek};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

/// Why a line is no message.
pub struct Malformed(pub String);

impl From<JiterError> for Malformed {
    fn from(error: JiterError) -> Self {
        Self(format!("not a Singer message in JSON: {}", error.error_type))
    }
}

/// What a RECORD says beside its record.
#[derive(Clone, Copy, Default)]
pub struct Envelope {
    pub extracted_at: Option<i64>,
    pub version: Option<i64>,
}

/// A message, as far as it has been read.
#[derive(Default)]
pub struct Head {
    pub kind: Option<String>,
    pub stream: Option<String>,
    /// Where the record starts in the line.
    pub record: Option<usize>,
    pub envelope: Envelope,
    /// Whether reading stopped at the record, so that [`Envelope::finish`] has to follow.
    pub has_tail: bool,
}

#[derive(Deserialize)]
pub struct SchemaMessage {
    pub stream: String,
    pub schema: Value,
    pub key_properties: Option<Keys>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Keys {
    Many(Vec<String>),
    One(String),
}

#[derive(Deserialize)]
pub struct StateMessage {
    pub value: Box<RawValue>,
}

#[derive(Deserialize)]
pub struct BatchMessage {
    pub stream: String,
    pub encoding: Encoding,
    pub manifest: Vec<String>,
}

#[derive(Deserialize)]
pub struct Encoding {
    pub format: String,
    pub compression: Option<String>,
}

pub fn parse<'a, T: Deserialize<'a>>(kind: &str, line: &'a [u8]) -> Result<T, Malformed> {
    serde_json::from_slice(line).map_err(|cause| {
        let cause = cause.to_string();
        Malformed(format!("not a valid {kind} message: {}", cause.split(" at line ").next().unwrap_or_default()))
    })
}

/// Python writes NaN and Infinity bare.
pub fn parser(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text).with_allow_inf_nan()
}

/// Passes over the next value, and returns its text.
pub fn raw_value<'a>(jiter: &mut Jiter<'a>) -> Result<&'a [u8], JiterError> {
    let peek = jiter.peek()?;
    let start = jiter.current_index();
    jiter.known_skip(peek)?;
    Ok(jiter.slice_to_current(start))
}

/// A key, with the text of its value.
pub type Member<'a> = (Cow<'a, str>, &'a [u8]);

pub fn members(object: &[u8]) -> Result<Vec<Member<'_>>, JiterError> {
    let (mut jiter, mut members) = (parser(object), Vec::with_capacity(32));
    let mut next = jiter.next_object_bytes()?.map(<[u8]>::len);
    while let Some(length) = next {
        // The parser lends a key only until its next step, so the key is found again in the text.
        let end = object[..jiter.current_index()].iter().rposition(|&byte| byte == b'"').expect("a key was just read");
        let key = match str::from_utf8(&object[end - length..end]) {
            Ok(key) if !key.contains('\\') => key.into(),
            _ => parser(&object[end - length - 1..]).next_str()?.to_owned().into(),
        };
        members.push((key, raw_value(&mut jiter)?));
        next = jiter.next_key_bytes()?.map(<[u8]>::len);
    }
    Ok(members)
}

/// Empty for a key that a RECORD does not need.
fn known_key(key: &[u8]) -> &'static str {
    let known = ["type", "stream", "record", "time_extracted", "version"];
    known.into_iter().find(|name| name.as_bytes() == key).unwrap_or_default()
}

impl Head {
    pub fn read(line: &[u8]) -> Result<Self, Malformed> {
        let (mut head, mut jiter) = (Self::default(), parser(line));
        let mut next = jiter.next_object_bytes()?.map(known_key);
        while let Some(key) = next {
            match key {
                "type" => head.kind = Some(jiter.next_str()?.into()),
                "stream" => head.stream = Some(jiter.next_str()?.into()),
                "record" => {
                    jiter.peek()?;
                    head.record = Some(jiter.current_index());
                    if head.kind.as_deref() == Some("RECORD") && head.stream.is_some() {
                        return Ok(Self { has_tail: true, ..head });
                    }
                    jiter.next_skip()?;
                }
                _ => head.envelope.take(key, &mut jiter)?,
            }
            next = jiter.next_key_bytes()?.map(known_key);
        }
        jiter.finish()?;
        Ok(head)
    }
}

impl Envelope {
    /// Reads what follows the record.
    pub fn finish(&mut self, tail: &[u8]) -> Result<(), Malformed> {
        let mut jiter = parser(tail);
        while let Some(key) = jiter.next_key_bytes()?.map(known_key) {
            // Python would take the later one, and the record has been decoded by the earlier.
            if matches!(key, "type" | "stream" | "record") {
                return Err(Malformed(format!("the message has `{key}` twice")));
            }
            self.take(key, &mut jiter)?;
        }
        Ok(jiter.finish()?)
    }

    fn take(&mut self, key: &str, jiter: &mut Jiter) -> Result<(), Malformed> {
        let refuse = |cause| Malformed(format!("`{key}` is {cause}"));
        match (key, jiter.peek()?) {
            (_, Peek::Null) => jiter.known_null()?,
            ("time_extracted", _) => self.extracted_at = Some(moment(jiter.next_bytes()?).map_err(refuse)?),
            ("version", _) => self.version = Some(text::parse_int(raw_value(jiter)?).map_err(refuse)?),
            _ => jiter.next_skip()?,
        }
        Ok(())
    }
}

/// Some taps' clocks have nanoseconds, which are no data and are cut off.
fn moment(text: &[u8]) -> text::Parsed<i64> {
    text::parse_timestamp(text).or_else(|cause| {
        let parsed = chrono::DateTime::parse_from_rfc3339(&String::from_utf8_lossy(text));
        parsed.map(|moment| moment.timestamp_micros()).map_err(|_| cause)
    })
}
