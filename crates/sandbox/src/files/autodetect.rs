//! Guesses a schema from the first rows of a text file.

use super::{csv, json, unreadable};
use crate::error::{Error, Result};
use crate::rest;
use bqferry_sandbox_sql::{Field, Schema, Type, Value};
use serde_json::Value as Json;

const SAMPLE_ROWS: usize = 500;

/// The first type that reads every text.
fn scalar(texts: &[String]) -> Type {
    let types = [Type::Bool, Type::Int64, Type::Float64, Type::Date, Type::Time, Type::Timestamp];
    let fits = |ty: &Type| !texts.is_empty() && texts.iter().all(|text| Value::parse(text, ty).is_ok());
    types.into_iter().find(fits).unwrap_or(Type::String)
}

fn sample(config: &Json, text: &str) -> Result<Vec<csv::Record>> {
    let records = csv::records(config, text)?.take(SAMPLE_ROWS).collect::<Result<Vec<_>, _>>()?;
    if records.is_empty() { Err(Error::invalid("Schema has no fields")) } else { Ok(records) }
}

fn column_types(records: &[csv::Record], count: usize) -> Vec<Type> {
    let texts =
        |at| records.iter().filter_map(move |record| record.get(at)).map(|(text, _): &(String, bool)| text.clone());
    (0..count).map(|at| scalar(&texts(at).filter(|text| !text.is_empty()).collect::<Vec<_>>())).collect()
}

/// A header is a row of strings above rows that are not all strings.
pub fn has_header(config: &Json, text: &str) -> Result<bool> {
    let records = sample(config, text)?;
    let is_text = |part| column_types(part, records[0].len()).iter().all(|ty| *ty == Type::String);
    Ok(is_text(&records[..1]) && !is_text(&records[1..]))
}

pub fn csv(config: &Json, text: &str) -> Result<Schema> {
    let records = sample(config, text)?;
    let skipped =
        rest::integer(&config["skipLeadingRows"]).map_or(has_header(config, text)?.into(), |rows| rows.max(0) as usize);
    let (head, body) = records.split_at(skipped.min(records.len()));
    let types = column_types(body, head.last().unwrap_or(&records[0]).len());
    let name = |at: usize, ty: &Type| match head.last() {
        Some(header) => header[at].0.trim().replace(|c: char| !c.is_alphanumeric(), "_"),
        None => format!("{}_field_{at}", ty.to_string().to_lowercase()),
    };
    Ok(Schema { fields: types.into_iter().enumerate().map(|(at, ty)| Field::new(name(at, &ty), ty)).collect() })
}

pub fn json(text: &str) -> Result<Schema> {
    let rows = json::lines(text)
        .take(SAMPLE_ROWS)
        .map(serde_json::from_str)
        .collect::<Result<Vec<Json>, _>>()
        .map_err(unreadable)?;
    match json_type(rows.iter().collect()) {
        Type::Struct(fields) if !fields.is_empty() => Ok(Schema { fields }),
        _ => Err(Error::invalid("Schema has no fields")),
    }
}

fn json_type(mut values: Vec<&Json>) -> Type {
    values.retain(|value| !value.is_null());
    if values.iter().any(|value| value.is_array()) {
        return Type::Array(Box::new(json_type(values.into_iter().flat_map(rest::items).collect())));
    }
    if !values.iter().any(|value| value.is_object()) {
        return scalar(
            &values
                .iter()
                .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
                .collect::<Vec<_>>(),
        );
    }
    let mut fields: Vec<Field> = Vec::new();
    for name in values.iter().filter_map(|value| value.as_object()).flat_map(|object| object.keys()) {
        if !fields.iter().any(|field| field.is_named(name)) {
            fields.push(Field::new(name, json_type(values.iter().map(|value| &value[name]).collect())));
        }
    }
    Type::Struct(fields)
}
