//! A record as a row of the fixed layout.

use std::{collections::HashSet, io::Write};

use bqferry_formats::decode::fits_json;
use jiter::JiterError;
use serde_json::Value;

use super::message::{members, parser, raw_value};
use crate::schema::{DATA, Flattening, Layout, Metadata};

#[derive(Clone)]
pub struct Fixed {
    flattening: Option<Flattening>,
    /// The flattened names that the schema declares, at which flattening stops.
    declared: HashSet<String>,
    nests_as_text: bool,
}

impl Fixed {
    pub fn new(layout: &Layout, schema: &Value) -> Self {
        let (flattening, columns) = (layout.flattening.clone(), layout.properties(schema));
        let declared =
            flattening.iter().flat_map(|flattening| columns.iter().map(|column| flattening.name(&column.path)));
        Self { declared: declared.collect(), flattening, nests_as_text: layout.nests_as_text() }
    }

    pub fn write(&self, record: &[u8], started_ms: i64, out: &mut Vec<u8>) -> Result<(), JiterError> {
        let mut deleted_at = &b"null"[..];
        write!(out, r#"{{"{DATA}":{{"#).expect("a vector takes any write");
        for (key, value) in members(record)? {
            match Metadata::named(&key) {
                Some(Metadata::DeletedAt) => deleted_at = value,
                Some(_) => {}
                None => self.write_member(&mut vec![key], value, out)?,
            }
        }
        let [started, deleted] = [Metadata::SyncStartedAt, Metadata::DeletedAt].map(Metadata::name);
        write!(out, r#""{started}":{started_ms}}},"{deleted}":"#).expect("a vector takes any write");
        out.extend_from_slice(deleted_at);
        out.push(b'}');
        Ok(())
    }

    fn write_member(&self, path: &mut Vec<String>, value: &[u8], out: &mut Vec<u8>) -> Result<(), JiterError> {
        let name = self.flattening.as_ref().map_or_else(|| path[0].clone(), |flattening| flattening.name(path));
        let may_flatten = self.flattening.as_ref().is_some_and(|flattening| path.len() <= flattening.depth);
        if may_flatten && value.starts_with(b"{") && !self.declared.contains(&name) {
            return members(value)?.into_iter().try_for_each(|(key, value)| {
                path.push(key);
                self.write_member(path, value, out).map(|()| drop(path.pop()))
            });
        }
        write_string(&name, out);
        out.push(b':');
        match value {
            [b'{' | b'[', ..] if self.nests_as_text => write_string(&String::from_utf8_lossy(value), out),
            _ => write_exactly(value, out)?,
        }
        out.push(b',');
        Ok(())
    }
}

pub fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a vector takes any write");
}

/// Copies valid JSON, with quotes around each number that BigQuery's JSON would round or refuse.
fn write_exactly(mut json: &[u8], out: &mut Vec<u8>) -> Result<(), JiterError> {
    while let Some(start) = json.iter().position(|byte| !b"{}[]:, \t\r".contains(byte)) {
        let scalar = raw_value(&mut parser(&json[start..]))?;
        let quote: &[u8] = if b"\"tfn".contains(&scalar[0]) || fits_json(scalar) { b"" } else { b"\"" };
        [&json[..start], quote, scalar, quote].iter().for_each(|part| out.extend_from_slice(part));
        json = &json[start + scalar.len()..];
    }
    out.extend_from_slice(json);
    Ok(())
}
