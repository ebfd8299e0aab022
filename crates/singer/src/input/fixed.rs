//! A record as a row of the fixed layout.

use std::{borrow::Cow, collections::HashSet, io::Write};

use bqferry_formats::decode::fits_json;
use jiter::JiterError;
use serde_json::Value;

use super::message::{Member, members, parser, raw_value};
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
            flattening.iter().flat_map(|flattening| columns.iter().map(|column| flattening.name(&column.path).into()));
        Self { declared: declared.collect(), flattening, nests_as_text: layout.nests_as_text() }
    }

    pub fn write(&self, record: &[u8], started_ms: i64, out: &mut Vec<u8>) -> Result<(), JiterError> {
        let (mut deleted_at, mut path) = (&b"null"[..], Vec::new());
        write!(out, r#"{{"{DATA}":{{"#).expect("a vector takes any write");
        for (key, value) in members(record)? {
            match Metadata::named(&key) {
                Some(Metadata::DeletedAt) => deleted_at = value,
                Some(_) => {}
                None => self.write_member(&mut path, (key, value), out)?,
            }
        }
        let [started, deleted] = [Metadata::SyncStartedAt, Metadata::DeletedAt].map(Metadata::name);
        write!(out, r#""{started}":{started_ms}}},"{deleted}":"#).expect("a vector takes any write");
        out.extend_from_slice(deleted_at);
        out.push(b'}');
        Ok(())
    }

    fn write_member<'a>(
        &self,
        path: &mut Vec<Cow<'a, str>>,
        (key, value): Member<'a>,
        out: &mut Vec<u8>,
    ) -> Result<(), JiterError> {
        path.push(key);
        let name = self.flattening.as_ref().map_or_else(|| Cow::from(&*path[0]), |flattening| flattening.name(path));
        let may_flatten = self.flattening.as_ref().is_some_and(|flattening| path.len() <= flattening.depth);
        if may_flatten && value.starts_with(b"{") && !self.declared.contains(&*name) {
            members(value)?.into_iter().try_for_each(|member| self.write_member(path, member, out))?;
        } else {
            write_string(&name, out);
            out.push(b':');
            match value {
                [b'{' | b'[', ..] if self.nests_as_text => write_string(&String::from_utf8_lossy(value), out),
                [b'{' | b'[', ..] => write_exactly(value, out)?,
                scalar => write_scalar(scalar, out),
            }
            out.push(b',');
        }
        path.pop();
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
        out.extend_from_slice(&json[..start]);
        write_scalar(scalar, out);
        json = &json[start + scalar.len()..];
    }
    out.extend_from_slice(json);
    Ok(())
}

fn write_scalar(scalar: &[u8], out: &mut Vec<u8>) {
    let quote = (!b"\"tfn".contains(&scalar[0]) && !fits_json(scalar)).then_some(b'"');
    out.extend(quote);
    out.extend_from_slice(scalar);
    out.extend(quote);
}
