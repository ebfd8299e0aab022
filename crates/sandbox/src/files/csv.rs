//! CSV. An empty field is NULL, and a quoted one is an empty string.

use super::rows::{Parsed, bad, extracted, within};
use crate::error::{Error, Result};
use crate::rest::{self, choice};
use bqferry_sandbox_sql::{Field, RowError, Rows, Schema, Type, Value};
use serde_json::Value as Json;

/// Each field's text, and whether it was quoted.
pub type Record = Vec<(String, bool)>;

fn delimiter(config: &Json) -> Result<u8> {
    match config["fieldDelimiter"].as_str().unwrap_or(",").as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] => Ok(*byte),
        _ => Err(Error::unsupported("a field delimiter of more than one byte")),
    }
}

fn check_flat(schema: &Schema) -> Result<()> {
    match schema.fields.iter().find(|field| matches!(field.ty, Type::Array(_) | Type::Struct(_))) {
        Some(field) => {
            Err(Error::invalid(format!("Operation cannot be performed on a nested schema. Field: {}", field.name)))
        }
        None => Ok(()),
    }
}

pub fn records<'a>(config: &Json, text: &'a str) -> Result<impl Iterator<Item = Result<Record, RowError>> + use<'a>> {
    choice(config, "encoding", &["UTF-8"])?;
    let (text, quote) = (text.trim_start_matches('\u{feff}'), config["quote"].as_str().unwrap_or("\"").bytes().next());
    let allows_newlines = config["allowQuotedNewlines"] == true;
    let mut builder = csv::ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter(config)?)
        .quoting(quote.is_some())
        .quote(quote.unwrap_or(0));
    Ok(builder.from_reader(text.as_bytes()).into_records().map(move |record| {
        let record = record.map_err(bad)?;
        // The reader forgets the quotes and forgives broken ones, so walk the raw line beside it.
        let raw = text.as_bytes();
        let mut at = record.position().map_or(0, |position| position.byte() as usize);
        at += raw[at..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        let field = |field: &str| {
            let is_quoted = quote.is_some() && raw.get(at).copied() == quote;
            at += field.len() + 1;
            if is_quoted {
                at += 2 + field.bytes().filter(|byte| Some(*byte) == quote).count();
                if raw.get(at - 2).copied() != quote || (field.contains('\n') && !allows_newlines) {
                    return Err(bad("Missing close quote character (\")"));
                }
            }
            Ok((field.to_owned(), is_quoted))
        };
        record.iter().map(field).collect()
    }))
}

pub fn read<'a>(config: &'a Json, schema: &'a Schema, text: &'a str) -> Result<impl Iterator<Item = Parsed>> {
    check_flat(schema)?;
    let (marker, wanted) = (config["nullMarker"].as_str().unwrap_or_default(), schema.fields.len());
    let (allows_fewer, allows_more) = (config["allowJaggedRows"] == true, config["ignoreUnknownValues"] == true);
    let value = move |(field, (text, is_quoted)): (&Field, (String, bool))| {
        let is_text = matches!(field.ty, Type::String | Type::Bytes);
        if text == marker && !(is_quoted && is_text) {
            return Ok(Value::Null);
        }
        Value::parse_loaded(&text, &field.ty).map_err(|error| within(&field.name, bad(error)))
    };
    let skipped = rest::integer(&config["skipLeadingRows"]).map_or(0, |rows| rows.max(0) as usize);
    Ok(records(config, text)?.skip(skipped).map(move |record| {
        let record = record?;
        if (record.len() < wanted && !allows_fewer) || (record.len() > wanted && !allows_more) {
            return Err(bad(format!("Expected {wanted} columns, but the line has {}", record.len())));
        }
        schema.fields.iter().zip(record).map(value).collect::<Result<_, _>>().map(Value::Struct)
    }))
}

pub fn write(config: &Json, rows: &Rows) -> Result<String> {
    check_flat(&rows.schema)?;
    let delimiter = char::from(delimiter(config)?);
    let cell = |value: &Value| match extracted(value) {
        _ if value.is_null() => String::new(),
        text if text.is_empty() || text.contains([delimiter, '"', '\r', '\n']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        text => text,
    };
    let header = rows.schema.fields.iter().map(|field| Value::String(field.name.clone())).collect();
    let lines = (config["printHeader"] != false).then_some(header).into_iter().chain(rows.values(0));
    Ok(lines.map(|line| line.iter().map(cell).collect::<Vec<_>>().join(&delimiter.to_string()) + "\n").collect())
}
