//! Debezium's ExtractNewRecordState.

use arrow::buffer::BooleanBuffer;
use bqferry_model::Result;

use super::fields::{add, find};
use crate::{
    config::Properties,
    records::{
        data::{Attempt, Column, Group, Members, Node, Part, Scalar, Ty, uniform},
        settings::{choice, switch},
    },
};

pub struct Unwrap {
    deletes: Deletes,
    keeps_tombstones: bool,
    additions: Vec<Addition>,
    route_by: Option<String>,
}

/// What becomes of the event that says that a row was deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Deletes {
    Drop,
    Tombstone,
    Rewrite,
}

struct Addition {
    /// The struct in the envelope that has the field, unless the envelope has it itself.
    parent: Option<String>,
    field: String,
    name: String,
}

impl Unwrap {
    pub const OPTIONS: &[&str] = &[
        "delete.tombstone.handling.mode",
        "delete.handling.mode",
        "drop.tombstones",
        "add.fields",
        "add.fields.prefix",
        // Headers reach no table.
        "add.headers",
        "add.headers.prefix",
        "route.by.field",
    ];

    pub fn new(options: &Properties) -> Result<Self> {
        use Deletes::*;
        let modes = [
            ("drop", (Drop, false)),
            ("tombstone", (Tombstone, false)),
            ("delete-to-tombstone", (Tombstone, false)),
            ("rewrite", (Rewrite, false)),
            ("rewrite-with-tombstone", (Rewrite, true)),
        ];
        let older_modes = [("drop", Drop), ("none", Tombstone), ("rewrite", Rewrite)];
        let older = match (choice(options, "delete.handling.mode", &older_modes)?, switch(options, "drop.tombstones")?)
        {
            (None, None) => (Tombstone, false),
            (deletes, drops) => (deletes.unwrap_or(Drop), drops == Some(false)),
        };
        let (deletes, keeps_tombstones) = choice(options, "delete.tombstone.handling.mode", &modes)?.unwrap_or(older);
        let prefix = options.verbatim("add.fields.prefix").map_or("__", str::trim);
        let additions = options.list("add.fields").into_iter().map(|entry| Addition::new(entry, prefix)).collect();
        Ok(Self { deletes, keeps_tombstones, additions, route_by: options.get("route.by.field").map(Into::into) })
    }

    pub fn routes(&self) -> bool {
        self.route_by.is_some()
    }

    pub fn apply(&self, group: &Group) -> Attempt<Option<Group>> {
        let (value, rows) = (&group.value, group.len());
        if !uniform(value.present())? {
            return Ok(self.keeps_tombstones.then(|| group.clone()));
        }
        let envelope = match &value.node.ty {
            Ty::Loose => value.take_apart()?.0,
            _ if value.node.is_schemaless()
                || value.node.name.as_ref().is_some_and(|name| name.ends_with("Envelope")) =>
            {
                value.members()?
            }
            _ => Members::new(),
        };
        let part = |name| find(&envelope, name).cloned().unwrap_or_else(|| Column::absent(rows));
        let (before, after, operation) = (part("before"), part("after"), part("op"));
        // Heartbeats and the like pass as they are.
        if !uniform(&operation.present() & &(&(&before.present() | &after.present()) | &part("source").present()))? {
            return Ok(Some(group.clone()));
        }
        let deletes = !uniform(after.present())?;
        if deletes && (self.deletes == Deletes::Drop || has_text(&operation, "t")?) {
            return Ok(None);
        }
        let row = if deletes { before } else { after };
        let mut members = row.members()?;
        let mut unwrapped = group.with(Part::Value, Column::absent(rows));
        if let Some(topics) = self.route_by.as_ref().and_then(|field| find(&members, field)) {
            unwrapped.topic = topic_of(topics)?.map_or(unwrapped.topic, Into::into);
        }
        if deletes && self.deletes == Deletes::Tombstone {
            return Ok(Some(unwrapped));
        }
        if self.deletes == Deletes::Rewrite {
            let marks = Column::constant(Node::optional(Ty::String), &Scalar::Text(deletes.to_string().into()), rows)?;
            add(&row, &mut members, "__deleted", marks)?;
        }
        for Addition { parent, field, name } in &self.additions {
            let inner = parent.as_ref().and_then(|parent| find(&envelope, parent)).map(Column::members).transpose()?;
            if let Some(column) = inner.as_ref().and_then(|inner| find(inner, field)).or_else(|| find(&envelope, field))
            {
                add(&row, &mut members, name, column.clone().or_null(true))?;
            }
        }
        unwrapped.value = row.with_members(members)?;
        Ok(Some(unwrapped))
    }
}

impl Addition {
    /// From `field`, `struct.field`, or either with `:name`.
    fn new(entry: &str, prefix: &str) -> Self {
        let (path, name) =
            entry.split_once(':').map_or((entry, entry.replace('.', "_")), |(path, name)| (path, name.into()));
        let (parent, field) = match path {
            _ if let Some((parent, field)) = path.split_once('.') => (Some(parent), field),
            "op" | "ts_ms" | "ts_us" | "ts_ns" => (None, path),
            "id" | "total_order" | "data_collection_order" => (Some("transaction"), path),
            _ => (Some("source"), path),
        };
        Self { parent: parent.map(Into::into), field: field.into(), name: format!("{prefix}{name}") }
    }
}

fn has_text(column: &Column, wanted: &str) -> Attempt<bool> {
    let has = |row| matches!(column.get(row), Some(Scalar::Text(text)) if text == wanted);
    uniform(BooleanBuffer::collect_bool(column.len(), has))
}

fn topic_of(column: &Column) -> Attempt<Option<String>> {
    let name = |row| match column.get(row) {
        Some(Scalar::Text(text)) if !text.trim().is_empty() => Some(text.into_owned()),
        _ => None,
    };
    let first = name(0);
    uniform(BooleanBuffer::collect_bool(column.len(), |row| name(row) == first)).map(|_| first)
}
