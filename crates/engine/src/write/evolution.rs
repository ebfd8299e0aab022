//! The one rule by which a table's schema follows its input.
//!
//! Names match in any letter case, at any depth. A column that the table has keeps its name, type and settings, and
//! values are converted to it. A column that it lacks is added as NULLABLE or REPEATED. A REQUIRED column is relaxed
//! when the input declares it NULLABLE. Nothing is ever dropped or retyped.

use std::collections::HashMap;

use bqferry_model::{Error, Field, Mode, Result, Schema, Type};

use super::NewColumns;

const GUARDS: [&str; 2] = ["policyTags", "dataPolicies"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evolution {
    /// The table's schema afterwards.
    pub table: Schema,
    /// The incoming columns, in their own order, as the table will hold them.
    pub columns: Schema,
    pub changes: Changes,
}

/// Columns, by their paths.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    pub added: Vec<String>,
    pub relaxed: Vec<String>,
    pub ignored: Vec<String>,
    /// REQUIRED, without a default, and not in the input.
    pub unfilled: Vec<String>,
}

impl Changes {
    pub fn alter_table(&self) -> bool {
        !self.added.is_empty() || !self.relaxed.is_empty()
    }
}

/// With any policy but `Add` the table's schema is frozen: nothing is relaxed either.
pub fn evolve(table: Option<&Schema>, incoming: &Schema, policy: NewColumns) -> Result<Evolution> {
    let mut changes = Changes::default();
    let (table, columns) = match table.filter(|table| !table.fields.is_empty()) {
        Some(table) => merge(&table.fields, &incoming.fields, "", policy, &mut changes)?,
        None => {
            changes.added = incoming.fields.iter().map(|field| field.name.clone()).collect();
            (incoming.fields.clone(), incoming.fields.clone())
        }
    };
    let evolution = Evolution { table: Schema::new(table), columns: Schema::new(columns), changes };
    if evolution.changes.alter_table() || evolution.table.fields.is_empty() {
        evolution.table.check()?;
    }
    if evolution.columns.fields.is_empty() {
        return Err(Error::invalid("the input has none of the table's columns").remedy("check its header or names"));
    }
    Ok(evolution)
}

/// Returns one level of the table's fields and of the incoming ones.
fn merge(
    table: &[Field],
    incoming: &[Field],
    parent: &str,
    policy: NewColumns,
    changes: &mut Changes,
) -> Result<(Vec<Field>, Vec<Field>)> {
    let places: HashMap<_, _> = table.iter().enumerate().map(|(at, field)| (Field::fold(&field.name), at)).collect();
    let (mut merged, mut columns, mut seen) = (table.to_vec(), Vec::new(), HashMap::new());
    for field in incoming {
        let (path, folded) = (format!("{parent}{}", field.name), Field::fold(&field.name));
        match (places.get(&folded), policy) {
            _ if let Some(twin) = seen.insert(folded.clone(), &field.name) => {
                return Err(Error::invalid(format!("column `{path}`: BigQuery cannot tell it from `{parent}{twin}`"))
                    .remedy("rename one of them"));
            }
            (Some(&at), _) => columns.push(merge_field(&mut merged[at], field, &path, policy, changes)?),
            (None, NewColumns::Add) => {
                merged.push(optional(field));
                columns.push(optional(field));
                changes.added.push(path);
            }
            (None, NewColumns::Ignore) => changes.ignored.push(path),
            (None, NewColumns::Refuse) => {
                return Err(Error::invalid(format!("the table has no column `{path}`"))
                    .remedy("add it with --new-columns add, or leave it out with --new-columns ignore"));
            }
        }
    }
    let unfilled = table.iter().filter(|field| needs_value(field) && !seen.contains_key(&Field::fold(&field.name)));
    changes.unfilled.extend(unfilled.map(|field| format!("{parent}{}", field.name)));
    Ok((merged, columns))
}

/// Updates `held`, and returns the form that the incoming values must take.
fn merge_field(
    held: &mut Field,
    field: &Field,
    path: &str,
    policy: NewColumns,
    changes: &mut Changes,
) -> Result<Field> {
    if conflicts(held, field) {
        let (ours, theirs) = (field.type_text(), held.type_text());
        return Err(Error::invalid(format!("column `{path}` is {ours} in the input and {theirs} in the table"))
            .remedy("rename the column, or write to another table"));
    }
    if (held.mode, field.mode, policy) == (Mode::Required, Mode::Nullable, NewColumns::Add) {
        held.mode = Mode::Nullable;
        changes.relaxed.push(path.into());
    }
    // A record is written whole, so chunks have all of its fields: SQL assigns records only between equal types.
    if let (Type::Struct(held_fields), Type::Struct(fields)) = (&mut held.ty, &field.ty) {
        *held_fields = merge(held_fields, fields, &format!("{path}."), policy, changes)?.0;
    }
    Ok(held.clone())
}

/// Whether the shapes differ so that no value could be converted. Text and JSON can stand for any shape.
fn conflicts(held: &Field, field: &Field) -> bool {
    let is_text = |field: &Field| matches!(field.ty, Type::String(_) | Type::Json);
    let is_array = |field: &Field| field.mode == Mode::Repeated;
    if [held, field].into_iter().any(|field| is_text(field) && !is_array(field)) {
        return false;
    }
    let elements_conflict = match (&held.ty, &field.ty) {
        _ if is_text(held) || is_text(field) => false,
        (Type::Struct(_) | Type::Range(_) | Type::Geography, Type::Struct(_)) => false,
        (Type::Struct(_), _) | (_, Type::Struct(_)) => true,
        _ => false,
    };
    elements_conflict || is_array(held) != is_array(field)
}

pub fn has_default(field: &Field) -> bool {
    field.settings.contains_key("defaultValueExpression")
}

/// Whether access to the column is restricted or masked.
pub fn is_guarded(field: &Field) -> bool {
    GUARDS.iter().any(|key| field.settings.contains_key(*key))
}

/// Leaves out the guards of the columns that `table` has. A load that repeats them needs the right to set them.
pub fn omit_guards(fields: &mut [Field], table: &[Field]) {
    for field in fields {
        let Some(at) = Field::position(table, &field.name) else { continue };
        field.settings.retain(|key, _| !GUARDS.contains(&key.as_str()));
        if let Type::Struct(members) = &mut field.ty {
            omit_guards(members, table[at].ty.fields());
        }
    }
}

fn needs_value(field: &Field) -> bool {
    field.mode == Mode::Required && !has_default(field)
}

/// The field with nothing in it REQUIRED, since a table's earlier rows have no value for it.
fn optional(field: &Field) -> Field {
    rebuilt(field, &|field| field.mode = relaxed(field.mode))
}

/// The field with only the setting that affects comparisons. A policy tag on a staging table would bar the statement
/// that reads it.
pub fn bare(field: &Field) -> Field {
    rebuilt(field, &|field| field.settings.retain(|key, _| key == "collation"))
}

pub fn relaxed(mode: Mode) -> Mode {
    if mode == Mode::Required { Mode::Nullable } else { mode }
}

/// The field with `change` made to it and to every field inside it.
pub fn rebuilt(field: &Field, change: &impl Fn(&mut Field)) -> Field {
    let mut field = field.clone();
    change(&mut field);
    if let Type::Struct(fields) = &mut field.ty {
        *fields = fields.iter().map(|field| rebuilt(field, change)).collect();
    }
    field
}

/// The first of these columns, at any depth, that `table` lacks or holds as another type.
pub fn misfit<'a>(fields: &'a [Field], table: &[Field]) -> Option<&'a Field> {
    fields.iter().find_map(|field| {
        let Some(held) = Field::position(table, &field.name).map(|at| &table[at]) else { return Some(field) };
        let alike =
            (field.mode == Mode::Repeated) == (held.mode == Mode::Repeated) && field.ty.name() == held.ty.name();
        if alike { misfit(field.ty.fields(), held.ty.fields()) } else { Some(field) }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn schema(fields: Value) -> Schema {
        Schema::from_json(&fields.to_string()).unwrap()
    }

    fn table() -> Schema {
        schema(json!([
            {"name": "Id", "type": "INT64", "mode": "REQUIRED"},
            {"name": "pay", "type": "NUMERIC", "precision": 10, "scale": 2, "policyTags": {"names": ["tag"]}},
            {"name": "home", "type": "RECORD", "fields": [{"name": "Zip", "type": "STRING"}]},
        ]))
    }

    #[test]
    fn the_table_keeps_its_names_types_and_settings() {
        let incoming =
            schema(json!([{"name": "PAY", "type": "FLOAT64"}, {"name": "id", "type": "STRING", "mode": "REQUIRED"}]));
        let evolution = evolve(Some(&table()), &incoming, NewColumns::Add).unwrap();
        assert_eq!((evolution.table, evolution.changes), (table(), Changes::default()));
        assert_eq!(evolution.columns.fields, [table().fields[1].clone(), table().fields[0].clone()]);
    }

    #[test]
    fn fields_are_added_at_any_depth_and_required_is_relaxed() {
        let incoming = schema(json!([
            {"name": "id", "type": "INT64"},
            {"name": "HOME", "type": "RECORD", "fields": [{"name": "town", "type": "STRING", "mode": "REQUIRED"}]},
            {"name": "tags", "type": "STRING", "mode": "REPEATED"},
        ]));
        let evolution = evolve(Some(&table()), &incoming, NewColumns::Add).unwrap();
        assert_eq!(evolution.changes.added, ["HOME.town", "tags"]);
        assert_eq!(evolution.changes.relaxed, ["id"]);
        let home = [Field::new("Zip", Type::STRING), Field::new("town", Type::STRING)];
        assert_eq!(evolution.table.fields[2].ty.fields(), home);
        assert_eq!(evolution.columns.fields[1].ty.fields(), home);

        let again = evolve(Some(&evolution.table), &evolution.columns, NewColumns::Add).unwrap();
        assert_eq!((again.columns, again.changes), (evolution.columns, Changes::default()));
    }

    #[test]
    fn a_frozen_table_refuses_or_ignores_by_name() {
        let incoming = schema(json!([{"name": "id", "type": "INT64"}, {"name": "price ($)", "type": "INT64"}]));
        let refusal = evolve(Some(&table()), &incoming, NewColumns::Refuse).unwrap_err();
        assert_eq!(refusal.message, "the table has no column `price ($)`");
        let evolution = evolve(Some(&table()), &incoming, NewColumns::Ignore).unwrap();
        assert_eq!((evolution.table, evolution.changes.ignored), (table(), vec!["price ($)".to_string()]));
        assert_eq!(evolution.columns.fields, table().fields[..1]);
    }

    #[test]
    fn conflicts_collisions_and_gaps_are_named() {
        let outcome = |fields| evolve(Some(&table()), &schema(fields), NewColumns::Add);
        assert_eq!(
            outcome(json!([{"name": "home", "type": "INT64"}])).unwrap_err().message,
            "column `home` is INT64 in the input and STRUCT in the table"
        );
        assert!(outcome(json!([{"name": "pay", "type": "INT64", "mode": "REPEATED"}])).is_err());
        let twins = outcome(json!([{"name": "pay", "type": "INT64"}, {"name": "Pay", "type": "INT64"}]));
        assert_eq!(twins.unwrap_err().message, "column `Pay`: BigQuery cannot tell it from `pay`");
        assert_eq!(outcome(json!([{"name": "home", "type": "JSON"}])).unwrap().changes.unfilled, ["Id"]);
    }
}
