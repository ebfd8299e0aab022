//! Reads schemaless JSON as the table's columns, and as new ones where it has other keys.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use bqferry_engine::write::evolution::{has_default, rebuilt, relaxed};
use bqferry_formats::decode::{JsonDecoder, JsonRules, UnknownKeys, grown_columns};
use bqferry_model::{Field, Mode, Schema, Type, Unit};
use jiter::{Jiter, JiterError};

use super::{rows_of, slots::Level};
use crate::records::{
    data::{Attempt, Builder, Column, Members, Node, Ty},
    settings::Decimals,
};

impl Level<'_> {
    /// The fields of objects that are never NULL.
    pub fn read(&self, objects: &Column) -> Attempt<Members> {
        let optional = |field| rebuilt(field, &|field| field.mode = relaxed(field.mode));
        let mut schema = Schema::new(self.held.unwrap_or_default().iter().map(optional).collect());
        let (mut rows, met_other_keys) = self.decode(objects, &schema)?;
        if met_other_keys && !(self.switches.ignore && self.held.is_some()) {
            // A column's type is for good, so it has to hold more digits than the first values show.
            let fraction = match self.settings.decimals {
                Decimals::Float => Type::Float64,
                Decimals::Numeric => Type::NUMERIC,
                _ => Type::BIGNUMERIC,
            };
            let texts = objects.array.as_binary::<i32>().iter().flatten();
            let grown = Schema::new(grown_columns(&schema.fields, texts, self.settings.naming, &fraction));
            if grown != schema {
                grown.check()?;
                (rows, schema) = (self.decode(objects, &grown)?.0, grown);
            }
        }
        let member = |(field, array): (&Field, _)| {
            let column = Column { node: node_of(field), array: Arc::clone(array) };
            let takes_default = has_default(field) && column.is_absent() && !self.any_names(objects, field);
            (!takes_default).then(|| (field.name.as_str().into(), column))
        };
        Ok(schema.fields.iter().zip(rows.columns()).filter_map(member).collect())
    }

    /// Whether any object has a key for the column, though its value be null.
    fn any_names(&self, objects: &Column, column: &Field) -> bool {
        let wanted = Field::fold(&column.name);
        let names = |object| -> Result<bool, JiterError> {
            let mut jiter = Jiter::new(object).with_allow_inf_nan();
            let mut key = jiter.next_object()?;
            while let Some(name) = key {
                if Field::fold(name) == wanted || Field::fold(&(self.settings.naming)(name)) == wanted {
                    return Ok(true);
                }
                jiter.next_skip()?;
                key = jiter.next_key()?;
            }
            Ok(false)
        };
        objects.array.as_binary::<i32>().iter().flatten().any(|object| names(object).unwrap_or(false))
    }

    /// One field, whose values may be of any kind. `None` if they show no type and the table has none for them.
    pub fn read_field(&self, name: &str, values: &Column) -> Attempt<Option<Column>> {
        let lead = format!("{{{}:", serde_json::Value::from(name));
        let (mut objects, mut text) = (Builder::new(&values.node), Vec::new());
        for value in values.array.as_binary::<i32>() {
            text.clear();
            [lead.as_bytes(), value.unwrap_or(b"null"), b"}"].iter().for_each(|part| text.extend_from_slice(part));
            objects.push_bytes(&text);
        }
        let held = self.held.map(|held| Field::position(held, name).map_or(&[][..], |at| &held[at..=at]));
        Ok(Level { held, ..*self }.read(&objects.finish()?)?.pop().map(|(_, column)| column))
    }

    /// Also says whether there were keys that the schema lacks.
    fn decode(&self, objects: &Column, schema: &Schema) -> Attempt<(RecordBatch, bool)> {
        let rules = JsonRules { unknown_keys: UnknownKeys::Ignore, json_null: false };
        let mut decoder = JsonDecoder::new(schema, rules).with_naming(self.settings.naming);
        let objects = objects.array.as_binary::<i32>();
        for (row, ends) in objects.value_offsets().windows(2).enumerate() {
            decoder.push_within(objects.value_data(), ends[0] as usize..ends[1] as usize, row as u64);
        }
        let met_other_keys = !decoder.ignored_keys().is_empty();
        Ok((rows_of(decoder.flush(&"".into(), Unit::Row)?)?, met_other_keys))
    }
}

fn node_of(field: &Field) -> Node {
    let node = match &field.ty {
        Type::Struct(fields) => Node::record(fields.iter().map(|field| (field.name.as_str(), node_of(field)))),
        ty => Node::required(Ty::Parsed(ty.clone())),
    };
    if field.mode == Mode::Repeated { Node::optional(Ty::Array(node.into())) } else { node.or_null(true) }
}
