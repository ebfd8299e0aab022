//! The file formats of load and extract jobs, with the service's limits and traps.

mod autodetect;
mod avro;
pub mod columns;
mod csv;
pub mod json;
mod parquet;
pub mod rows;

use crate::error::{Error, Result};
use crate::rest::{self, choice};
use crate::settings::Settings;
use bqferry_sandbox_sql::{Rows, Schema};
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;
use std::io::{Read, Write};

const FORMATS: [&str; 4] = ["CSV", "NEWLINE_DELIMITED_JSON", "AVRO", "PARQUET"];
/// Rows decoded at a time.
const BATCH_ROWS: usize = 32_768;

/// The schema of the table that a load goes to.
#[derive(Clone, Copy)]
pub struct Existing<'a> {
    pub schema: &'a Schema,
    pub is_replaced: bool,
}

pub struct Loaded {
    pub rows: Rows,
    /// Those within `maxBadRecords`.
    pub bad_rows: Vec<Error>,
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("Error while reading data, error message: {cause}"))
}

pub fn gunzip(bytes: &[u8]) -> Result<Bytes> {
    let mut plain = Vec::new();
    MultiGzDecoder::new(bytes).read_to_end(&mut plain).map_err(unreadable)?;
    Ok(plain.into())
}

/// Decodes the files of a load job with this configuration.
pub fn read(config: &Value, sources: &[Bytes], existing: Option<Existing>, settings: Settings) -> Result<Loaded> {
    let stated = Some(Schema::from_json(&config["schema"])?).filter(|schema| !schema.fields.is_empty());
    let kept = existing.filter(|table| !table.is_replaced).map(|table| table.schema);
    let decoded = match choice(config, "sourceFormat", &FORMATS)? {
        "AVRO" => avro::read(config, sources)?,
        "PARQUET" => parquet::read(config, sources)?,
        format => {
            let known = if config["autodetect"] == true { kept } else { existing.map(|table| table.schema) };
            return read_text(format, config, sources, stated.or(known.cloned()), settings);
        }
    };
    Ok(Loaded { rows: columns::load(decoded, config, stated, kept, settings)?, bad_rows: Vec::new() })
}

fn read_text(
    format: &str,
    config: &Value,
    sources: &[Bytes],
    schema: Option<Schema>,
    settings: Settings,
) -> Result<Loaded> {
    let plain = |bytes: &Bytes| if bytes.starts_with(&[0x1f, 0x8b]) { gunzip(bytes) } else { Ok(bytes.clone()) };
    let sources = sources.iter().map(plain).collect::<Result<Vec<_>>>()?;
    let texts = sources.iter().map(|bytes| str::from_utf8(bytes).map_err(unreadable)).collect::<Result<Vec<_>>>()?;
    let (mut config, sample) = (config.clone(), texts.first().copied().unwrap_or_default());
    let schema = match schema {
        Some(schema) => schema,
        None if config["autodetect"] != true => return Err(Error::invalid("No schema specified on job or table.")),
        None if format == "CSV" => autodetect::csv(&config, sample)?,
        None => autodetect::json(sample)?,
    };
    schema.validate()?;
    if format == "CSV" && config["autodetect"] == true && config["skipLeadingRows"].is_null() {
        config["skipLeadingRows"] = u8::from(autodetect::has_header(&config, sample)?).into();
    }
    let max_bad = rest::integer(&config["maxBadRecords"]).map_or(0, |count| count.max(0) as usize);
    let mut loaded = Loaded { rows: Rows { schema: schema.clone(), batches: Vec::new() }, bad_rows: Vec::new() };
    for text in texts {
        let mut parsed: Box<dyn Iterator<Item = rows::Parsed>> = match format {
            "CSV" => Box::new(csv::read(&config, &schema, text)?),
            _ => Box::new(json::read(&config, &schema, text, settings)),
        };
        for first in (1..).step_by(BATCH_ROWS) {
            let chunk: Vec<_> = parsed.by_ref().take(BATCH_ROWS).collect();
            if chunk.is_empty() {
                break;
            }
            let (batch, bad) = rows::build(&schema, chunk)?;
            loaded.rows.batches.push(batch);
            loaded.bad_rows.extend(
                bad.into_values()
                    .map(|bad| unreadable(format!("Row {}: {}", first + bad.row, Error::from(bad).message))),
            );
            if let Some(last) = loaded.bad_rows.get(max_bad) {
                return Err(Error::invalid(format!(
                    "{}. Too many errors, giving up; max bad: {max_bad}.",
                    last.message
                )));
            }
        }
    }
    Ok(loaded)
}

/// Encodes one file of an extract job with this configuration.
pub fn write(config: &Value, rows: &Rows, settings: Settings) -> Result<Vec<u8>> {
    let text = match choice(config, "destinationFormat", &FORMATS)? {
        "AVRO" => return avro::write(config, rows),
        "PARQUET" => return parquet::write(config, rows, settings),
        "CSV" => csv::write(config, rows)?,
        _ => json::write(rows),
    };
    if choice(config, "compression", &["NONE", "GZIP"])? == "NONE" {
        return Ok(text.into_bytes());
    }
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).and_then(|()| gzip.finish()).map_err(Error::invalid)
}
