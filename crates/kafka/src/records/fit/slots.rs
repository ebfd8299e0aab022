//! Matches a record's fields with the table's columns, as far as the switches allow. What it proposes, the engine's
//! rule of evolution then carries out.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, NullArray, StructArray},
    datatypes::{self as arrow_types, DataType},
};
use bqferry_engine::write::evolution::has_default;
use bqferry_model::{Field, Mode, Type, arrow_form};

use super::types;
use crate::records::{
    data::{Attempt, Column, Member, Members, Refusal, Ty, list, refuse_rows, uniform},
    settings::{IGNORE_UNKNOWN, NEW_FIELDS, RELAXATION, Settings, Switches},
};

/// BigQuery's limit on the characters of a column's description.
const LONGEST_DESCRIPTION: usize = 1024;

/// The column that a field would get if it were new, and its values in a form that converts to the one it has.
pub struct Slot {
    pub field: Field,
    pub array: ArrayRef,
}

/// The fields of the row, or of a struct in it.
#[derive(Clone, Copy)]
pub struct Level<'a> {
    pub settings: &'a Settings,
    pub switches: Switches,
    /// `None` where the table has no say: in a new table, a new column, or a column of text or JSON.
    pub held: Option<&'a [Field]>,
    pub path: &'a str,
}

impl Slot {
    pub fn empty(field: Field, rows: usize) -> Self {
        Self { field: field.with_mode(Mode::Nullable), array: Arc::new(NullArray::new(rows)) }
    }

    pub fn arrow_field(&self) -> arrow_types::Field {
        let form = arrow_form::field(&self.field).with_nullable(true);
        let actual = self.array.data_type();
        if form.data_type() == actual { form } else { arrow_types::Field::new(&self.field.name, actual.clone(), true) }
    }
}

/// The rows that would lose something if the column were left out.
pub fn valued_rows(array: &ArrayRef) -> impl Iterator<Item = usize> {
    let lists = array.as_list_opt::<i32>();
    let has_values = *array.data_type() != DataType::Null;
    (0..array.len())
        .filter(move |&row| has_values && array.is_valid(row) && lists.is_none_or(|l| l.value_length(row) > 0))
}

impl Level<'_> {
    /// `null_rows` is the number of rows in which the struct itself is NULL.
    pub fn slots(&self, members: Members, null_rows: usize) -> Attempt<Vec<Slot>> {
        let rows = members.first().map_or(0, |(_, column)| column.len());
        let held = self.held.unwrap_or_default();
        let places: HashMap<_, _> = held.iter().map(|field| (Field::fold(&field.name), field)).collect();
        let column_name = |source: &str| match places.get(&Field::fold(source)) {
            Some(field) => field.name.clone(),
            None => (self.settings.naming)(source),
        };
        // A null says nothing of a new column, but it keeps an old one from its default.
        let is_defaulted =
            |source: &str| places.get(&Field::fold(&column_name(source))).is_some_and(|it| has_default(it));
        let given = members
            .iter()
            .filter(|(source, column)| !(column.is_loose() && column.is_absent()) || is_defaulted(source));
        let named: Vec<_> = given.map(|member| (column_name(&member.0), member)).collect();
        let (mut slots, seen) = (Vec::new(), self.distinct(&named)?);
        for (name, (_, column)) in &named {
            let (held, path) = (places.get(&Field::fold(name)).copied(), format!("{}{name}", self.path));
            if held.is_none() && self.held.is_some() && self.switches.ignore {
                continue;
            }
            let read = if column.is_loose() { self.read_field(name, column)? } else { Some(column.clone()) };
            let Some(column) = read else { continue };
            let Some(mut slot) = self.slot(name, &column, held, &path)? else { continue };
            match held {
                Some(held) if (held.mode, slot.field.mode) == (Mode::Required, Mode::Nullable) => {
                    let relaxes = self.switches.relax && column.array.null_count() > null_rows;
                    slot.field.mode = if relaxes { Mode::Nullable } else { Mode::Required };
                }
                None if self.held.is_some() && !self.may_add(&slot, &path)? => continue,
                _ => {}
            }
            slots.push(slot);
        }
        // Schemaless records have no schema to unite with, and to them an absent key is a null.
        let is_schemaless = members.iter().any(|(_, column)| column.is_loose());
        if self.switches.relax && (self.switches.unionize || is_schemaless) && rows > null_rows {
            let is_unfilled = |field: &&Field| {
                field.mode == Mode::Required && !has_default(field) && !seen.contains_key(&Field::fold(&field.name))
            };
            slots.extend(held.iter().filter(is_unfilled).map(|field| Slot::empty(field.clone(), rows)));
        }
        Ok(slots)
    }

    /// The fields by the folded names of their columns, which must differ.
    fn distinct<'m>(&self, named: &[(String, &'m Member)]) -> Attempt<HashMap<String, &'m Member>> {
        let mut seen = HashMap::new();
        for (name, member @ (source, column)) in named {
            if let Some((twin, other)) = seen.insert(Field::fold(name), *member) {
                // Schemaless records may each use one of the two spellings.
                if column.is_loose() {
                    uniform(other.present()).and_then(|_| uniform(column.present()))?;
                }
                let path = format!("{}{name}", self.path);
                return Err(format!("fields `{twin}` and `{source}` would both be column `{path}`; rename one").into());
            }
        }
        Ok(seen)
    }

    /// A field that may not be added fails only the rows that have a value for it.
    fn may_add(&self, slot: &Slot, path: &str) -> Attempt<bool> {
        let remedy = match (self.switches.add, slot.field.mode == Mode::Required && !self.switches.relax) {
            (true, false) => return Ok(true),
            (true, true) => format!("the field is required, so adding it needs {}", RELAXATION.name),
            (false, _) => format!("add it, or set {} or {}", NEW_FIELDS.name, IGNORE_UNKNOWN.name),
        };
        refuse_rows(valued_rows(&slot.array), format_args!("the table has no column `{path}` ({remedy})"))
            .map(|()| false)
    }

    /// `None` for a struct without fields, which BigQuery has no type for.
    fn slot(&self, name: &str, column: &Column, held: Option<&Field>, path: &str) -> Attempt<Option<Slot>> {
        let (node, held_type) = (&column.node, held.map(|held| &held.ty));
        let mut mode = if node.optional || self.settings.all_nullable { Mode::Nullable } else { Mode::Required };
        let leaf = types::leaf(self.settings, column, held_type).map_err(|r| r.at(format_args!("column `{path}`")))?;
        let (ty, array): (_, ArrayRef) = match (leaf, &node.ty) {
            (Some(leaf), _) => leaf,
            (None, Ty::Array(item) | Ty::Map(item)) => {
                let lists = column.array.as_list::<i32>();
                let items = Column { node: (**item).clone(), array: lists.values().clone() };
                let row_of = |item: usize| lists.offsets().partition_point(|&offset| offset as usize <= item) - 1;
                let items = self.slot(name, &items, held, path).map_err(|refusal| match refusal {
                    Refusal::Rows(flaws) => Refusal::Rows(flaws.into_iter().map(|(at, m)| (row_of(at), m)).collect()),
                    whole => whole,
                })?;
                let Some(Slot { field, array }) = items else { return Ok(None) };
                mode = Mode::Repeated;
                // BigQuery has no array of arrays, but JSON holds one.
                let ty = if field.mode == Mode::Repeated { Type::Json } else { field.ty };
                (ty, list(lists.offsets().clone(), array, lists.nulls().cloned())?)
            }
            (None, _) => {
                let fields = held_type.filter(|ty| matches!(ty, Type::Struct(_))).map(Type::fields);
                let inner = Level { held: fields, path: &format!("{path}."), ..*self };
                let slots = inner.slots(types::record_members(column)?, column.array.null_count())?;
                if slots.is_empty() && fields.is_none() {
                    return Ok(None);
                }
                let forms = slots.iter().map(Slot::arrow_field).collect();
                let (fields, arrays) = slots.into_iter().map(|slot| (slot.field, slot.array)).unzip();
                let array =
                    StructArray::try_new_with_length(forms, arrays, column.array.nulls().cloned(), column.len());
                (Type::Struct(fields), Arc::new(array?))
            }
        };
        let mut field = Field::new(name, ty).with_mode(mode);
        if let Some(doc) = &node.doc {
            field
                .settings
                .insert("description".into(), doc.chars().take(LONGEST_DESCRIPTION).collect::<String>().into());
        }
        Ok(Some(Slot { field, array }))
    }
}
