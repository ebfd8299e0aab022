//! The transforms that move fields about, and leave their values alone.

use std::{collections::HashMap, sync::Arc};

use bqferry_model::Result;

use super::Edit;
use crate::{
    batch::{Batch, Record},
    config::Properties,
    records::{
        data::{
            Attempt, Column, Group, Members, Node, Scalar, Ty, refuse_rows,
            schema::{PROTOBUF_DECIMAL, SCHEMALESS, TIMESTAMP},
        },
        settings::choice,
    },
};

pub fn find<'a>(members: &'a Members, name: &str) -> Option<&'a Column> {
    members.iter().find(|member| *member.0 == *name).map(|member| &member.1)
}

/// A key that schemaless objects lack is null.
fn field(of: &Column, members: &Members, name: &str) -> Attempt<Column> {
    match find(members, name) {
        Some(column) => Ok(column.clone()),
        None if of.node.is_schemaless() => Ok(Column::absent(of.len())),
        None => Err(format!("there is no field `{name}`").into()),
    }
}

/// Adds a field. In schemaless objects it takes the place of one with its name.
pub fn add(of: &Column, members: &mut Members, name: &str, column: Column) -> Attempt<()> {
    match members.iter_mut().find(|member| *member.0 == *name) {
        None => members.push((name.into(), column)),
        Some(member) if of.node.is_schemaless() => member.1 = column,
        Some(_) => return Err(format!("there is a field `{name}` already").into()),
    }
    Ok(())
}

pub fn names(options: &Properties, key: &str) -> Vec<String> {
    options.list(key).into_iter().map(String::from).collect()
}

pub struct Extract(Vec<String>);

impl Extract {
    pub const OPTIONS: &[&str] = &["field", "field.syntax.version"];

    pub fn new(options: &Properties) -> Result<Self> {
        let text = options.require("field")?;
        if choice(options, "field.syntax.version", &[("V1", false), ("V2", true)])? != Some(true) {
            return Ok(Self(vec![text.into()]));
        }
        // Dots part the steps of a path, except between backticks.
        let mut quoted = false;
        let steps = text.split(|c| {
            quoted ^= c == '`';
            c == '.' && !quoted
        });
        Ok(Self(steps.map(|step| step.trim_matches('`').into()).collect()))
    }
}

impl Edit for Extract {
    fn apply(&self, column: &Column, _: &Group, _: &Batch) -> Attempt<Column> {
        self.0.iter().try_fold(column.clone(), |outer, name| field(&outer, &outer.members()?, name))
    }
}

pub struct Hoist(pub Arc<str>);

impl Edit for Hoist {
    fn apply(&self, column: &Column, _: &Group, _: &Batch) -> Attempt<Column> {
        let Column { node, array } = Column::of(vec![(self.0.clone(), column.clone())], column.len())?;
        Ok(Column { node: if column.node.is_schemaless() { node.named(SCHEMALESS) } else { node }, array })
    }

    fn takes_nulls(&self) -> bool {
        true
    }
}

pub struct ValueToKey(Vec<String>);

impl ValueToKey {
    pub fn new(options: &Properties) -> Result<Self> {
        options.require("fields").map(|_| Self(names(options, "fields")))
    }

    pub fn key_of(&self, value: &Column) -> Attempt<Column> {
        refuse_rows((!&value.present()).set_indices(), "a tombstone has no fields to make a key of")?;
        let members = value.members()?;
        let chosen = self.0.iter().map(|name| Ok((name.as_str().into(), field(value, &members, name)?)));
        let mut key = value.with_members(chosen.collect::<Attempt<_>>()?)?;
        key.node.doc = None;
        Ok(key)
    }
}

pub struct Replace {
    include: Vec<String>,
    exclude: Vec<String>,
    renames: HashMap<String, Arc<str>>,
}

impl Replace {
    pub const OPTIONS: &[&str] = &["include", "exclude", "renames", "whitelist", "blacklist"];

    pub fn new(options: &Properties) -> Result<Self> {
        let either = |key, older| names(options, if options.get(key).is_some() { key } else { older });
        let rename = |entry: &str| match entry.split(':').collect::<Vec<_>>()[..] {
            [old, new] if !old.is_empty() && !new.is_empty() => Ok((old.into(), new.into())),
            _ => Err(options.error("renames", format_args!("{entry:?} is not old:new"))),
        };
        let renames = options.list("renames").into_iter().map(rename).collect::<Result<_>>()?;
        Ok(Self { include: either("include", "whitelist"), exclude: either("exclude", "blacklist"), renames })
    }
}

impl Edit for Replace {
    fn apply(&self, column: &Column, _: &Group, _: &Batch) -> Attempt<Column> {
        let is_in = |list: &[String], name: &str| list.iter().any(|listed| listed == name);
        let is_kept =
            |name: &str| !is_in(&self.exclude, name) && (self.include.is_empty() || is_in(&self.include, name));
        let kept = column.members()?.into_iter().filter(|(name, _)| is_kept(name));
        column.with_members(
            kept.map(|(name, values)| (self.renames.get(&*name).cloned().unwrap_or(name), values)).collect(),
        )
    }
}

pub struct Insert {
    /// Each with its name, and whether that is optional.
    fields: Vec<(Inserted, String, bool)>,
    static_value: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Inserted {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Static,
}

impl Insert {
    pub const OPTIONS: &[&str] =
        &["topic.field", "partition.field", "offset.field", "timestamp.field", "static.field", "static.value"];

    pub fn new(options: &Properties) -> Result<Self> {
        use Inserted::*;
        let field = |(what, key): (_, &&str)| {
            let name = options.get(key)?;
            Some((what, name.strip_suffix(['!', '?']).unwrap_or(name).into(), !name.ends_with('!')))
        };
        let fields: Vec<_> =
            [Topic, Partition, Offset, Timestamp, Static].into_iter().zip(Self::OPTIONS).filter_map(field).collect();
        if fields.is_empty() {
            return Err(options.error("type", "InsertField is given no field").remedy("set one, such as offset.field"));
        }
        if fields.iter().any(|field| field.0 == Static) && options.verbatim("static.value").is_none() {
            options.require("static.value")?;
        }
        Ok(Self { fields, static_value: options.get("static.value").unwrap_or_default().into() })
    }
}

impl Edit for Insert {
    fn apply(&self, column: &Column, group: &Group, batch: &Batch) -> Attempt<Column> {
        let mut members = column.members()?;
        for (what, name, optional) in &self.fields {
            let node = |ty| Node::required(ty).or_null(*optional || column.node.is_schemaless());
            let text = |text: &str| Column::constant(node(Ty::String), &Scalar::Text(text.into()), group.len());
            let integers = |node, of: fn(Record) -> Option<i64>| {
                Column::collect(node, group.indexes.iter().map(|&at| Ok(of(batch.get(at as usize)).map(Scalar::Int))))
            };
            let values = match what {
                Inserted::Topic => text(&group.topic),
                Inserted::Partition => integers(node(Ty::Int), |record| Some(record.partition.number.into())),
                Inserted::Offset => integers(node(Ty::Int), |record| Some(record.offset)),
                // Without a schema, Connect inserts the bare milliseconds.
                Inserted::Timestamp if column.node.is_schemaless() => {
                    integers(node(Ty::Int), |record| record.timestamp)
                }
                Inserted::Timestamp => integers(node(Ty::Int).named(TIMESTAMP), |record| record.timestamp),
                Inserted::Static => text(&self.static_value),
            };
            add(column, &mut members, name, values?)?;
        }
        column.with_members(members)
    }
}

pub struct Flatten(String);

impl Flatten {
    pub fn new(options: &Properties) -> Self {
        Self(options.verbatim("delimiter").map_or(".", str::trim).into())
    }

    fn spread(&self, members: Members, prefix: &str, optional: bool, flat: &mut Members) -> Attempt<()> {
        for (name, column) in members {
            let name = format!("{prefix}{name}");
            let (inner, rest) = match column.node.ty {
                // Connect's Decimal is no struct, though Protobuf holds it as one.
                Ty::Struct(_) if !column.node.is(PROTOBUF_DECIMAL) => (column.members()?, None),
                Ty::Loose => {
                    column.take_apart().map(|(inner, rest)| (inner, Some(rest).filter(|rest| !rest.is_absent())))?
                }
                _ => (Members::new(), Some(column.clone())),
            };
            flat.extend(rest.map(|rest| (name.as_str().into(), rest.or_null(optional))));
            self.spread(inner, &format!("{name}{}", self.0), optional || column.node.optional, flat)?;
        }
        Ok(())
    }
}

impl Edit for Flatten {
    fn apply(&self, column: &Column, _: &Group, _: &Batch) -> Attempt<Column> {
        let mut flat = Members::new();
        self.spread(column.members()?, "", column.node.optional, &mut flat)?;
        column.with_members(flat)
    }
}
