//! From a stream's JSON Schema to the columns of its table.

mod metadata;
mod names;
mod types;
mod view;

use std::collections::HashMap;

use bqferry_client::{Labels, Table};
use bqferry_model::{Error, Field, Mode, Result, Schema, Type};
use serde_json::Value;

use self::types::{Resolver, kinds, properties};
pub use self::{
    metadata::Metadata,
    names::{Flattening, Transforms, table_names},
    view::view_statement,
};
use crate::config::Config;

/// The one JSON column of the fixed layout.
pub const DATA: &str = "data";
/// Marks the tables that we create, and says whether they are flattened.
const LABEL: &str = "bqferry_singer";
const FLAT: &str = "flat";

/// How a stream's records become rows.
#[derive(Clone)]
pub struct Layout {
    pub is_fixed: bool,
    pub flattening: Option<Flattening>,
    pub transforms: Transforms,
    /// Whether another loader made the table.
    pub is_foreign: bool,
    /// Older versions of the original lack that column, and their tables do not get it.
    has_sync_start: bool,
    resolver: Resolver,
}

/// A property of the records, and the column that it fills.
#[derive(Clone, Debug)]
pub struct Column {
    /// The keys that lead to it.
    pub path: Vec<String>,
    pub field: Field,
}

/// Another value for one setting.
type Variation = fn(&mut Layout);

impl Layout {
    /// The settings decide. Where one is absent, an existing table does, and then its default.
    pub fn choose(config: &Config, schema: &Value, table: Option<&Table>) -> Result<Self> {
        let flattening = Flattening {
            depth: config.number("flattening_max_depth").unwrap_or_default(),
            separator: config.text("flattening_separator").unwrap_or_default(),
            longest: config.number("flattening_max_key_length").unwrap_or_default(),
        };
        let transform = |name| config.flag(&format!("column_name_transforms.{name}"));
        let usual = Self {
            is_fixed: !config.flag("denormalized"),
            flattening: (config.flag("flattening_enabled") && flattening.depth > 0).then_some(flattening),
            transforms: Transforms {
                snake_case: transform("snake_case"),
                lower: transform("lower"),
                underscore_before_digit: transform("add_underscore_when_invalid"),
            },
            is_foreign: false,
            has_sync_start: true,
            resolver: Resolver { prefers_json: config.number("schema_resolver_version") > Some(1) },
        };
        match table.filter(|table| !table.schema.fields.is_empty()) {
            Some(table) => usual.continuing(config, schema, table),
            None => Ok(usual),
        }
    }

    fn continuing(mut self, config: &Config, schema: &Value, table: &Table) -> Result<Self> {
        let held = &table.schema.fields;
        let has = |column: Metadata| Field::position(held, column.name()).is_some();
        self.is_foreign = !table.labels.contains_key(LABEL);
        self.has_sync_start = has(Metadata::SyncStartedAt) || !has(Metadata::BatchedAt);
        self.is_fixed = is_fixed(config.given_flag("denormalized"), schema, table)?;
        let is_open = |name: &str| !config.is_given(name);
        let (flattening_is_open, case_is_open) =
            (is_open("flattening_enabled"), is_open("column_name_transforms.snake_case"));
        if self.is_fixed {
            // Its columns show nothing, and the original's code has both off.
            self.flattening.take_if(|_| flattening_is_open && table.labels.get(LABEL).is_none_or(|kind| kind != FLAT));
            self.transforms.snake_case &= !(case_is_open && self.is_foreign);
            return Ok(self);
        }
        let variations: [(bool, Variation); 3] = [
            (flattening_is_open, |layout| layout.flattening = None),
            (case_is_open, |layout| layout.transforms.snake_case = false),
            (is_open("column_name_transforms.add_underscore_when_invalid"), |layout| {
                layout.transforms.underscore_before_digit = true;
            }),
        ];
        let mut candidates = vec![self];
        for (_, vary) in variations.iter().filter(|(is_open, _)| *is_open) {
            let mut varied = candidates.clone();
            varied.iter_mut().for_each(vary);
            candidates.extend(varied);
        }
        let spellings: HashMap<_, _> = held.iter().map(|field| (Field::fold(&field.name), &field.name)).collect();
        let fit = |layout: &Self| {
            let columns = layout.properties(schema);
            let found = columns.iter().filter_map(|Column { field, .. }| {
                spellings.get(&Field::fold(&field.name)).map(|spelling| **spelling == field.name)
            });
            (found.clone().count(), found.filter(|&is_exact| is_exact).count())
        };
        // Of equal fits the last wins, which after reversing is the nearest to the defaults.
        Ok(candidates.into_iter().rev().max_by_key(fit).expect("the usual layout is among them"))
    }

    pub fn labels(&self) -> Labels {
        [(LABEL.into(), if self.flattening.is_some() { FLAT } else { "nested" }.into())].into()
    }

    /// The stream's own properties as typed columns, whichever the layout.
    pub fn properties(&self, schema: &Value) -> Vec<Column> {
        let mut columns = Vec::new();
        self.collect(schema, &[], &mut columns);
        columns.retain(|column| Metadata::named(&column.field.name).is_none());
        columns
    }

    fn collect(&self, object: &Value, parents: &[String], columns: &mut Vec<Column>) {
        for (key, schema) in properties(object).into_iter().flatten() {
            let path = [parents, std::slice::from_ref(key)].concat();
            let Some(flattening) = &self.flattening else {
                columns.push(Column { field: self.resolver.field(&self.transforms.apply(key), schema), path });
                continue;
            };
            let is_object = kinds(schema).contains(&"object");
            if is_object && properties(schema).is_some() && parents.len() < flattening.depth {
                self.collect(schema, &path, columns);
                continue;
            }
            let name = self.transforms.apply(&flattening.name(&path));
            let field = match self.resolver.field(&name, schema) {
                field if is_object || self.nests_as_text() && field.mode == Mode::Repeated => {
                    Field::new(name, Type::STRING)
                }
                field => field,
            };
            columns.push(Column { path, field });
        }
    }

    /// In another loader's flattened `data`, arrays and objects are strings of JSON text, and stay so.
    pub fn nests_as_text(&self) -> bool {
        self.is_fixed && self.is_foreign && self.flattening.is_some()
    }

    /// The columns that records fill, or an error if two properties would share one.
    pub fn columns(&self, schema: &Value) -> Result<Vec<Column>> {
        let top = |field: Field| Column { path: vec![field.name.clone()], field };
        let mut columns = if self.is_fixed { vec![top(Field::new(DATA, Type::Json))] } else { self.properties(schema) };
        refuse_twins(&columns)?;
        columns.push(top(Metadata::DeletedAt.field()));
        Ok(columns)
    }

    /// What the table needs for these columns.
    pub fn table_schema(&self, columns: &[Column]) -> Schema {
        let own = columns.iter().map(|column| column.field.clone());
        Schema::new(own.filter(|field| Metadata::named(&field.name).is_none()).chain(self.metadata()).collect())
    }

    fn metadata(&self) -> impl Iterator<Item = Field> {
        let count = if self.has_sync_start && !self.is_fixed { 7 } else { 6 };
        Metadata::ALL.into_iter().take(count).map(Metadata::field)
    }
}

fn is_fixed(denormalized: Option<bool>, schema: &Value, table: &Table) -> Result<bool> {
    let fields = &table.schema.fields;
    let is_data = |field: &Field| field.name == DATA && field.ty == Type::Json && field.mode != Mode::Repeated;
    let has_data = fields.iter().any(is_data);
    let has_no_more = fields.iter().all(|field| {
        is_data(field) || Metadata::named(&field.name).is_some_and(|column| column != Metadata::SyncStartedAt)
    });
    let could_be_typed = properties(schema).is_some_and(|own| own.len() == 1 && own.contains_key(DATA));
    let (layout, setting) = match denormalized {
        None => return Ok(has_data && has_no_more),
        Some(true) if has_data && has_no_more && !could_be_typed => ("one JSON column", false),
        Some(false) if !has_data => ("typed columns", true),
        Some(denormalized) => return Ok(!denormalized),
    };
    Err(Error::invalid(format!("{} has {layout}, and the setting `denormalized` is {}", table.reference, !setting))
        .remedy(format!("set `denormalized` to {setting}, or write to another dataset")))
}

fn refuse_twins(columns: &[Column]) -> Result<()> {
    let mut seen = HashMap::new();
    columns.iter().try_for_each(|Column { path, field }| match seen.insert(Field::fold(&field.name), path) {
        Some(twin) => {
            let (one, other) = (twin.join("."), path.join("."));
            Err(Error::invalid(format!("the properties `{one}` and `{other}` would both be column `{}`", field.name))
                .remedy("rename or remove one of them in `stream_maps`"))
        }
        None => Ok(()),
    })
}
