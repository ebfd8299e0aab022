//! A source's output schema, which is Avro's JSON with CDAP's logical types.

use bqferry_engine::copy::CopyOptions;
use bqferry_formats::columns::{Cast, Rule};
use bqferry_model::{Digits, Error, Field, Mode, Result, Schema, Type};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

pub const HOW_TO_RENEW: &str = "`bqferry schema --format cdap` prints the table's output schema";

/// GEOGRAPHY, INTERVAL and RANGE, which Data Fusion refuses, are strings.
pub fn cdap_schema(schema: &Schema) -> Value {
    record("output", &schema.fields, "")
}

fn record(name: &str, fields: &[Field], parent: &str) -> Value {
    let field = |field: &Field| {
        let ty = cdap_type(&field.ty, &format!("{parent}{}", field.name));
        let ty = match field.mode {
            Mode::Required => ty,
            Mode::Nullable => json!([ty, "null"]),
            Mode::Repeated => json!({"type": "array", "items": ty}),
        };
        json!({"name": field.name, "type": ty})
    };
    json!({"type": "record", "name": name, "fields": fields.iter().map(field).collect::<Vec<_>>()})
}

fn cdap_type(ty: &Type, path: &str) -> Value {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    match ty {
        Type::Bool => "boolean".into(),
        Type::Int64 => "long".into(),
        Type::Float64 => "double".into(),
        Type::Bytes(_) => "bytes".into(),
        Type::String(_) | Type::Json | Type::Geography | Type::Interval | Type::Range(_) => "string".into(),
        Type::Date => logical("int", "date"),
        Type::Time => logical("long", "time-micros"),
        Type::Timestamp => logical("long", "timestamp-micros"),
        Type::DateTime => logical("string", "datetime"),
        Type::Numeric(Digits { precision, scale }) | Type::BigNumeric(Digits { precision, scale }) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Type::Struct(fields) => {
            let plain = path.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            record(&format!("{plain}_{:08x}", xxh3_64(path.as_bytes()) as u32), fields, &format!("{path}."))
        }
    }
}

/// The columns that an output schema chooses, and the casts that give them its types.
pub fn choose(output: &Value, table: &Schema) -> Result<(Vec<String>, Vec<Rule<Cast>>)> {
    let mut casts = Vec::new();
    let select = match_fields(output, table, "", &mut casts).map_err(|error| error.remedy(HOW_TO_RENEW))?;
    Ok((select, casts))
}

/// The command line's own choice of columns, casts and masks comes first.
pub fn add_casts(options: &mut CopyOptions, mut casts: Vec<Rule<Cast>>) {
    let (select, columns) = (&options.source.read.rows.select, &mut options.columns);
    casts.retain(|Rule { column, .. }| {
        let outermost = column.split('.').next().unwrap_or_default();
        select.iter().any(|name| Field::fold(name) == Field::fold(outermost))
            && Rule::find(&columns.cast, column).is_none()
            && Rule::find(&columns.mask, column).is_none()
    });
    columns.cast.extend(casts);
}

fn match_fields(record: &Value, held: &Schema, parent: &str, casts: &mut Vec<Rule<Cast>>) -> Result<Vec<String>> {
    let fields = record["fields"].as_array().filter(|fields| !fields.is_empty());
    let mut names = Vec::new();
    for wanted in fields.ok_or_else(|| Error::invalid("it is not a record with fields"))? {
        let field = &held.fields[held.index_of(wanted["name"].as_str().unwrap_or_default())?];
        match_type(&wanted["type"], field, &format!("{parent}{}", field.name), casts)?;
        names.push(field.name.clone());
    }
    Ok(names)
}

fn match_type(wanted: &Value, field: &Field, path: &str, casts: &mut Vec<Rule<Cast>>) -> Result<()> {
    let mismatch = || Error::invalid(format!("`{path}` is {} in the table, and {wanted} here", field.type_text()));
    let (mut ty, is_array) = (without_null(wanted), field.mode == Mode::Repeated);
    if is_array {
        ty = without_null(ty.get("items").ok_or_else(mismatch)?);
    }
    let ours = cdap_type(&field.ty, path);
    let cast = match (&field.ty, kind(ty)) {
        (Type::Struct(children), "record") => {
            let chosen = match_fields(ty, &Schema::new(children.clone()), &format!("{path}."), casts)?;
            return match children.iter().find(|child| !chosen.contains(&child.name)) {
                Some(child) => {
                    Err(Error::invalid(format!("it lacks `{path}.{}`, and a record is read whole", child.name)))
                }
                None => Ok(()),
            };
        }
        (Type::DateTime | Type::Json | Type::Geography | Type::Interval | Type::Range(_), "string") => Type::STRING,
        (Type::String(_), "datetime") => Type::DateTime,
        (Type::Numeric(_) | Type::BigNumeric(_), "decimal")
            if ["precision", "scale"].iter().any(|key| ty[key] != ours[key]) =>
        {
            decimal(ty).ok_or_else(mismatch)?
        }
        (_, wanted) if wanted == kind(&ours) => return Ok(()),
        _ => return Err(mismatch()),
    };
    casts.push(Rule::new(path, Cast { ty: cast, is_array }));
    Ok(())
}

fn without_null(ty: &Value) -> &Value {
    match ty.as_array().map(Vec::as_slice) {
        Some([only, null] | [null, only]) if null == "null" => only,
        _ => ty,
    }
}

fn kind(ty: &Value) -> &str {
    ty["logicalType"].as_str().or(ty["type"].as_str()).or(ty.as_str()).unwrap_or_default()
}

fn decimal(ty: &Value) -> Option<Type> {
    let (precision, scale) = (ty["precision"].as_u64()?, ty["scale"].as_u64().unwrap_or(0));
    let named = |name| format!("{name}({precision}, {scale})").parse::<Cast>().ok().map(|cast| cast.ty);
    named("NUMERIC").or_else(|| named("BIGNUMERIC")).or(((precision, scale) == (77, 38)).then_some(Type::BIGNUMERIC))
}

#[cfg(test)]
mod tests {
    use bqferry_formats::columns::{ColumnOptions, Columns};
    use bqferry_model::samples;

    use super::*;

    #[test]
    fn a_printed_schema_chooses_every_column_and_is_that_of_the_result() {
        for (schema, _) in [samples::all_types()].into_iter().chain((1..30).map(samples::random)) {
            let printed = cdap_schema(&schema);
            let (select, cast) = choose(&printed, &schema).unwrap();
            assert!(select.iter().eq(schema.fields.iter().map(|field| &field.name)));
            let columns = Columns::new(&ColumnOptions { cast, ..ColumnOptions::default() }, &schema).unwrap();
            assert_eq!(cdap_schema(columns.schema()), printed);
        }
    }

    #[test]
    fn fuzz_output_schemas() {
        let fields = r#"[{"name":"n","type":"NUMERIC"},{"name":"s","type":"STRING","mode":"REPEATED"},
            {"name":"r","type":"RECORD","fields":[{"name":"at","type":"DATETIME"}]}]"#;
        let table = Schema::from_json(fields).unwrap();
        bqferry_model::fuzz::bytes(3000, &[cdap_schema(&table).to_string()], |text| {
            let chosen = serde_json::from_slice(text).ok().and_then(|output| choose(&output, &table).ok());
            chosen.is_some_and(|(_, cast)| Columns::new(&ColumnOptions { cast, ..Default::default() }, &table).is_ok())
        });
    }
}
