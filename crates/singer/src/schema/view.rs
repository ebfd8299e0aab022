//! The view that gives a table of the fixed layout typed columns.

use bqferry_engine::sql;
use bqferry_model::{Field, Mode, Result, TableRef, Type};
use serde_json::Value;

use super::{Column, DATA, Layout, refuse_twins};

/// `timestamp_format` is for PARSE_TIMESTAMP.
pub fn view_statement(
    table: &TableRef,
    layout: &Layout,
    schema: &Value,
    timestamp_format: Option<&str>,
) -> Result<String> {
    let mut columns = layout.properties(schema);
    for Column { path, field } in &mut columns {
        // The original does not transform the name of an array.
        if field.mode == Mode::Repeated && layout.flattening.is_none() {
            field.name = super::Transforms::default().apply(&path[0]);
        }
    }
    refuse_twins(&columns)?;
    let typed = |Column { path, field }: &Column| {
        let key = layout.flattening.as_ref().map_or_else(|| path[0].clone(), |flattening| flattening.name(path).into());
        let property = path.iter().fold(schema, |object, key| &object["properties"][key]);
        let json = format!("T.{}[{}]", sql::name(DATA), sql::string(&key));
        format!(
            "{} AS {}",
            Unpacking { timestamp_format, depth: 0 }.field(&json, field, property),
            sql::name(&field.name)
        )
    };
    let metadata = layout.metadata().map(|field| format!("T.{}", sql::name(&field.name)));
    Ok(format!(
        "CREATE OR REPLACE VIEW {} AS\nSELECT\n  {}\nFROM {} AS T",
        sql::table(&table.dataset_ref().table(format!("{}_view", table.table))),
        columns.iter().map(typed).chain(metadata).collect::<Vec<_>>().join(",\n  "),
        sql::table(table),
    ))
}

#[derive(Clone, Copy)]
struct Unpacking<'a> {
    timestamp_format: Option<&'a str>,
    /// How many arrays enclose the value.
    depth: usize,
}

impl Unpacking<'_> {
    /// `json` is an expression of type JSON.
    fn field(self, json: &str, field: &Field, schema: &Value) -> String {
        if field.mode != Mode::Repeated {
            return self.value(json, &field.ty, schema);
        }
        let (item, place) = (format!("_item{}", self.depth), format!("_place{}", self.depth));
        format!(
            "ARRAY(SELECT {} FROM UNNEST(JSON_QUERY_ARRAY({json})) AS {item} WITH OFFSET AS {place} \
             WHERE JSON_TYPE({item}) != 'null' ORDER BY {place})",
            Self { depth: self.depth + 1, ..self }.value(&item, &field.ty, part(schema, "items")),
        )
    }

    fn value(self, json: &str, ty: &Type, schema: &Value) -> String {
        match (ty, self.timestamp_format) {
            (Type::Json, _) => json.into(),
            (Type::String(_), _) => {
                format!("IF(JSON_TYPE({json}) IN ('object', 'array'), TO_JSON_STRING({json}), JSON_VALUE({json}))")
            }
            (Type::Struct(fields), _) => {
                // The keys come from the schema, since a field's name may have lost characters.
                let properties = part(schema, "properties").as_object().into_iter().flatten();
                let members = fields.iter().zip(properties).map(|(field, (key, schema))| {
                    let member = self.field(&format!("{json}[{}]", sql::string(key)), field, schema);
                    format!("{member} AS {}", sql::name(&field.name))
                });
                format!("STRUCT({})", members.collect::<Vec<_>>().join(", "))
            }
            (Type::Timestamp, Some(format)) => format!("PARSE_TIMESTAMP({}, JSON_VALUE({json}))", sql::string(format)),
            _ => format!("CAST(JSON_VALUE({json}) AS {})", ty.name()),
        }
    }
}

/// The schema's `items` or `properties`, or those of its first branch that has them.
fn part<'a>(schema: &'a Value, key: &str) -> &'a Value {
    let mut branches = ["anyOf", "oneOf"].into_iter().filter_map(|name| schema[name].as_array()).flatten();
    let in_branch = || branches.find_map(|branch| Some(part(branch, key)).filter(|found| !found.is_null()));
    schema.get(key).or_else(in_branch).unwrap_or(&Value::Null)
}
