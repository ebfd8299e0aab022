//! From groups of records to the rows of one table.

mod metadata;
mod schemaless;
mod slots;
mod types;

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    buffer::BooleanBuffer,
    compute::interleave,
};
use bqferry_client::Table;
use bqferry_engine::write::{
    NewColumns,
    evolution::{evolve, has_default, relaxed},
};
use bqferry_formats::decode::Conformer;
use bqferry_model::{Chunk, Field, Positions, Reject, Result, Schema, Type, Unit, arrow_form};

use self::{
    metadata::Stamp,
    slots::{Level, Slot},
};
use super::{
    data::{Attempt, Column, Group, Members, Refusal, Ty, refuse_rows, settle, uniform},
    settings::{KEY_FIELD, RELAXATION, Settings, Switches, UNIONIZATION},
};
use crate::batch::Batch;

const NO_KEY: &str = "the key is null or empty, and upsert and delete need one";

pub enum Fitted {
    Rows {
        schema: Arc<Schema>,
        rows: RecordBatch,
        indexes: Vec<u32>,
        deletes: Option<BooleanBuffer>,
    },
    /// The table has to change first.
    Wanted(Wanted),
    Nothing,
}

pub struct Wanted {
    pub schema: Schema,
    /// For a new table.
    pub description: Option<String>,
}

pub struct Fitter<'a> {
    settings: &'a Settings,
    batch: &'a Batch,
    stamp: Stamp,
}

/// A group's rows, with all columns of the table.
struct Piece {
    rows: RecordBatch,
    indexes: Vec<u32>,
    deletes: bool,
    /// The folded names of the columns that the records have.
    filled: HashSet<String>,
}

/// Whether the table was made for tombstones, before any record showed the values' columns.
pub fn awaits_values(settings: &Settings, table: &Schema) -> bool {
    let Settings { key_column, data_column, partition_column, .. } = settings;
    let is_ours = |field: &Field| [key_column, data_column, partition_column].iter().any(|c| is_named(field, c));
    table.fields.is_empty() || (settings.deletes && table.fields.iter().all(is_ours))
}

fn is_named(field: &Field, name: &Option<String>) -> bool {
    name.as_ref().is_some_and(|name| Field::fold(name) == Field::fold(&field.name))
}

impl<'a> Fitter<'a> {
    pub fn new(settings: &'a Settings, batch: &'a Batch) -> Self {
        Self { settings, batch, stamp: Stamp::now() }
    }

    /// Also returns the records that cannot be rows, each with the reason.
    pub fn fit(&self, groups: &[Group], table: Option<&Table>) -> Result<(Fitted, Vec<(u32, String)>)> {
        let held = table.map(|table| table.schema.clone()).unwrap_or_default();
        let switches = match awaits_values(self.settings, &held) {
            true => Switches { add: true, relax: true, unionize: true, ignore: false },
            false => self.settings.switches,
        };
        let (mut schema, mut pieces, mut flaws) = (held.clone(), Vec::new(), Vec::new());
        // Values come before tombstones, so that they settle the order of a new table's columns.
        let mut groups = groups.to_vec();
        groups.sort_by_key(|group| group.value.is_absent());
        let description = groups.iter().rev().find_map(|group| group.value.node.doc.as_deref().map(String::from));
        for group in groups {
            let step = |group: &Group| match self.piece(group, &schema, switches) {
                // Schemaless records share nothing, so some of them may be innocent.
                Err(Refusal::All(_)) if group.len() > 1 && group.value.node.is_schemaless() => {
                    Err(Refusal::halves(group.len()))
                }
                outcome => outcome.map(|(evolved, piece)| {
                    pieces.extend(piece);
                    schema = evolved.unwrap_or_else(|| std::mem::take(&mut schema));
                }),
            };
            settle(group, step, |index, message| flaws.push((index, message)));
        }
        let fitted = match schema == held {
            false => Fitted::Wanted(Wanted { schema, description }),
            true if pieces.is_empty() => Fitted::Nothing,
            true => self.join(&schema, pieces)?,
        };
        Ok((fitted, flaws))
    }

    /// The group's rows, and the table's schema if it has to change for them.
    fn piece(&self, group: &Group, table: &Schema, switches: Switches) -> Attempt<(Option<Schema>, Option<Piece>)> {
        let deletes = !uniform(group.value.present())?;
        if deletes && !self.settings.deletes {
            return Ok((None, None));
        }
        if self.settings.keyed {
            refuse_rows((!&group.key.present()).set_indices(), NO_KEY)?;
        }
        let slots = self.slots(group, table, switches, deletes)?;
        if slots.is_empty() {
            return Err("the record has no field that a column could hold".into());
        }
        let incoming = Schema::new(slots.iter().map(|slot| slot.field.clone()).collect());
        let evolution = evolve(Some(table), &incoming, NewColumns::Add)?;
        let mut form = evolution.table.clone();
        for field in form.fields.iter_mut().filter(|field| deletes || has_default(field)) {
            field.mode = relaxed(field.mode);
        }
        let filled = slots.iter().map(|slot| Field::fold(&slot.field.name)).collect();
        // The JSON decoder has checked its values already.
        let checked = group.key.is_loose() && group.value.is_loose();
        let rows = conform(slots, &form, checked)?;
        if let Some(name) = self.settings.key_column.as_ref().filter(|_| self.settings.keyed) {
            let keys = Field::position(&form.fields, name).map(|at| rows.column(at));
            // All records whose null key was hoisted would otherwise be one row.
            let parts =
                keys.map_or(&[][..], |keys| keys.as_struct_opt().map_or(std::slice::from_ref(keys), |k| k.columns()));
            let keyless = (0..group.len()).filter(|&row| parts.iter().all(|part| part.is_null(row)));
            refuse_rows(keyless, NO_KEY)?;
        }
        let piece = Piece { rows, indexes: group.indexes.clone(), deletes, filled };
        Ok((evolution.changes.alter_table().then_some(evolution.table), Some(piece)))
    }

    /// The value's columns, then the metadata, then the key.
    fn slots(&self, group: &Group, table: &Schema, switches: Switches, deletes: bool) -> Attempt<Vec<Slot>> {
        let Settings { key_column, data_column, partition_column, .. } = self.settings;
        let is_ours = |field: &Field| is_named(field, key_column) || is_named(field, data_column);
        let (ours, theirs): (Vec<_>, Vec<_>) = table.fields.iter().cloned().partition(is_ours);
        let held = |fields| (!table.fields.is_empty()).then_some(fields);
        let level = |held, switches| Level { settings: self.settings, switches, held, path: "" };

        let mut slots = Vec::new();
        if !deletes {
            let level = level(held(&theirs[..]), switches);
            let members = match group.value.node.ty {
                Ty::Loose => require_objects(&group.value, "the value").and_then(|()| level.read(&group.value))?,
                _ => group.value.members().map_err(|refusal| refusal.at("the value"))?,
            };
            slots = level.slots(members, 0)?;
        } else if let Some(name) = partition_column.as_ref().filter(|_| table.fields.is_empty()) {
            slots.push(Slot::empty(Field::new(name, Type::Timestamp), group.len()));
        }
        for slot in slots.extract_if(.., |slot| is_ours(&slot.field)) {
            let message = format!("field `{}` has the name of the key's or the metadata's column", slot.field.name);
            refuse_rows(slots::valued_rows(&slot.array), message)?;
        }
        let mut extras = |name: &String, column: Column, switches| -> Attempt<()> {
            let own: Vec<_> = Field::position(&ours, name).map(|at| ours[at].clone()).into_iter().collect();
            let members: Members = vec![(name.as_str().into(), column.or_null(true))];
            let held = (!table.fields.is_empty()).then_some(&own[..]);
            slots.extend(Level { settings: self.settings, switches, held, path: "" }.slots(members, 0)?);
            Ok(())
        };
        if let Some(name) = data_column {
            extras(name, self.stamp.column(self.settings, group, self.batch)?, switches)?;
        }
        if let Some(name) = key_column.as_ref().filter(|_| !group.key.is_absent()) {
            require_objects(&group.key, KEY_FIELD.name)?;
            // Without one of its fields a key would match other records' rows.
            extras(name, group.key.clone(), Switches { ignore: switches.ignore && !self.settings.keyed, ..switches })?;
        }
        Ok(slots)
    }

    /// Puts the rows back in the order of the batch.
    fn join(&self, table: &Schema, pieces: Vec<Piece>) -> Result<Fitted> {
        let mut order = Vec::new();
        if pieces.len() > 1 {
            let places =
                pieces.iter().enumerate().flat_map(|(at, piece)| (0..piece.indexes.len()).map(move |r| (at, r)));
            order.extend(places);
            order.sort_by_key(|&(at, row)| pieces[at].indexes[row]);
        }
        let (mut fields, mut columns) = (Vec::new(), Vec::<ArrayRef>::new());
        for (at, field) in table.fields.iter().enumerate() {
            // BigQuery fills in a default only where the rows lack the column.
            if has_default(field) && !pieces.iter().any(|piece| piece.filled.contains(&Field::fold(&field.name))) {
                continue;
            }
            let mode = if self.settings.deletes || has_default(field) { relaxed(field.mode) } else { field.mode };
            fields.push(field.clone().with_mode(mode));
            columns.push(match &pieces[..] {
                [only] => only.rows.column(at).clone(),
                _ => interleave(&pieces.iter().map(|piece| &**piece.rows.column(at)).collect::<Vec<_>>(), &order)?,
            });
        }
        let indexes = match &pieces[..] {
            [only] => only.indexes.clone(),
            _ => order.iter().map(|&(at, row)| pieces[at].indexes[row]).collect(),
        };
        let deletes = pieces.iter().any(|piece| piece.deletes).then(|| {
            BooleanBuffer::collect_bool(indexes.len(), |row| pieces[order.get(row).map_or(0, |place| place.0)].deletes)
        });
        let schema = Arc::new(Schema::new(fields));
        Ok(Fitted::Rows { rows: RecordBatch::try_new(arrow_form::schema(&schema), columns)?, schema, indexes, deletes })
    }
}

fn require_objects(column: &Column, what: &str) -> Attempt<()> {
    let others = (0..column.len()).filter(|&row| match column.node.ty {
        Ty::Struct(_) => false,
        Ty::Loose => column.array.is_valid(row) && !column.array.as_binary::<i32>().value(row).starts_with(b"{"),
        _ => column.array.is_valid(row),
    });
    refuse_rows(others, format_args!("{what}: not a struct or a JSON object; the transform HoistField makes one"))
}

fn conform(slots: Vec<Slot>, to: &Schema, checked: bool) -> Attempt<RecordBatch> {
    let from = Arc::new(arrow::datatypes::Schema::new(slots.iter().map(Slot::arrow_field).collect::<Vec<_>>()));
    let conformer = if checked { Conformer::trusting(&from, to) } else { Conformer::new(&from, to) }?;
    let batch = RecordBatch::try_new(from, slots.into_iter().map(|slot| slot.array).collect())?;
    rows_of(conformer.apply(Chunk::new(batch, Positions::counting("".into(), Unit::Row, 0)))?)
}

/// The chunk's rows, unless it has rejects. Its positions must count from zero.
fn rows_of(chunk: Chunk) -> Attempt<RecordBatch> {
    let flaw = |reject: &Reject| {
        let text = reject.to_string();
        let mut text = text[reject.position.to_string().len() + 2..].to_string();
        if reject.reason.contains("REQUIRED") {
            text += &format!(" (see {} and {})", RELAXATION.name, UNIONIZATION.name);
        }
        (reject.position.number as usize, text)
    };
    Refusal::of(chunk.rejects.iter().map(flaw).collect())?;
    Ok(chunk.batch)
}
