//! Any Arrow data to the Arrow form of a schema: exactly, or the row is refused.
//!
//! A column of scalars is converted whole where that is sure to be exact. Otherwise each value is printed and parsed
//! as its new type, so that typed and text files are judged by the same rules.

mod print;
mod whole;

use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions, StructArray, UInt32Array, make_array,
    },
    buffer::{BooleanBuffer, NullBuffer, OffsetBuffer},
    compute::{cast, kernels::cmp::gt_eq, take},
    datatypes::{self as arrow_types, DataType, FieldRef, Fields, SchemaRef},
};
use bqferry_model::{Chunk, Error, Field, Mode, Result, Schema, Type, arrow_form};

use super::{
    column::Column,
    fault::{EMPTY_RANGE, Fault, NULL_ELEMENT, REQUIRED},
    infer::Family,
    names::{Lookup, collision},
};

pub struct Conformer {
    from: Fields,
    to: SchemaRef,
    columns: Vec<Target>,
}

#[derive(Clone, Copy)]
struct Rules {
    trusted: bool,
    drop_extra_columns: bool,
}

/// A field of the result, and the index of the source's field that fills it.
struct Target {
    field: Field,
    source: Option<(usize, Step)>,
}

enum Step {
    Values { from: FieldRef, to: Field, from_type: Type, trusted: bool },
    Record { fields: Fields, children: Vec<Target>, check_range: bool },
    List { item: FieldRef, items: Box<Step> },
}

/// What is wrong with an array, by index.
type Faults = Vec<(usize, Box<Fault>)>;
/// The outer error is ours; the inner is the data's.
type Converted<T = ArrayRef> = Result<Result<T, Faults>>;

impl Conformer {
    pub fn new(from: &arrow_types::Schema, to: &Schema) -> Result<Self> {
        Self::with(from, to, Rules { trusted: false, drop_extra_columns: false })
    }

    /// For data from BigQuery, whose values need no check while they keep their type.
    pub fn trusting(from: &arrow_types::Schema, to: &Schema) -> Result<Self> {
        Self::with(from, to, Rules { trusted: true, drop_extra_columns: false })
    }

    /// Trusting, and leaves out the columns that `to` lacks.
    pub(super) fn selecting(from: &arrow_types::Schema, to: &Schema) -> Result<Self> {
        Self::with(from, to, Rules { trusted: true, drop_extra_columns: true })
    }

    fn with(from: &arrow_types::Schema, to: &Schema, rules: Rules) -> Result<Self> {
        let columns = match_fields(from.fields(), &to.fields, "", rules)?;
        Ok(Self { from: from.fields().clone(), to: arrow_form::schema(to), columns })
    }

    /// The batch must have the layout of `from`; its own names and metadata are not looked at.
    pub fn apply(&self, mut chunk: Chunk) -> Result<Chunk> {
        if chunk.batch.num_columns() != self.from.len() {
            return Err(Error::invalid("a batch has other columns than the ones before it"));
        }
        loop {
            let rows = chunk.rows();
            let faults = match convert_fields(&self.columns, chunk.batch.columns(), rows, None)? {
                Ok(columns) => {
                    let options = RecordBatchOptions::new().with_row_count(Some(rows));
                    chunk.batch = RecordBatch::try_new_with_options(self.to.clone(), columns, &options)?;
                    return Ok(chunk);
                }
                Err(faults) => faults,
            };
            let first_of_each_row: BTreeMap<_, _> = faults.into_iter().rev().collect();
            let keep = BooleanBuffer::collect_bool(rows, |row| !first_of_each_row.contains_key(&row));
            for (row, fault) in first_of_each_row {
                let mut text = Vec::new();
                print::object(&self.from, chunk.batch.columns(), row, &mut text)?;
                chunk.rejects.push(fault.reject(chunk.positions.of(row), String::from_utf8_lossy(&text).into()));
            }
            chunk.rejects.sort_by_key(|reject| reject.position.number);
            chunk = chunk.filter(&keep)?;
        }
    }
}

fn match_fields(from: &Fields, to: &[Field], parent: &str, rules: Rules) -> Result<Vec<Target>> {
    let lookup = Lookup::new(to);
    let mut targets: Vec<_> = to.iter().map(|field| Target { field: field.clone(), source: None }).collect();
    for (index, source) in from.iter().enumerate() {
        let path = format!("{parent}{}", source.name());
        let target = match lookup.find(source.name()) {
            Some(found) => &mut targets[found],
            None if rules.drop_extra_columns => continue,
            None => {
                return Err(Error::invalid(format!("the destination has no column `{path}`"))
                    .remedy("add the column there, or leave it out with --select"));
            }
        };
        if let Some((twin, _)) = target.source {
            return Err(collision(&format!("{parent}{}", from[twin].name()), &path));
        }
        if *source.data_type() != DataType::Null {
            target.source = Some((index, Step::new(source, &target.field, &path, rules)?));
        }
    }
    Ok(targets)
}

impl Step {
    fn new(from: &FieldRef, to: &Field, path: &str, rules: Rules) -> Result<Self> {
        let record = |sources, targets: &[Field], check_range| {
            let children = match_fields(sources, targets, &format!("{path}."), rules)?;
            Ok(Self::Record { fields: arrow_form::fields(targets), children, check_range })
        };
        let repeated = to.mode == Mode::Repeated;
        match (from.data_type(), arrow_form::element_of(from.data_type()), &to.ty) {
            (_, Some(item), ty) if repeated => {
                let items = Self::new(&item.clone().into(), &Field::new("", ty.clone()), path, rules)?;
                Ok(Self::List { item: arrow_form::item(ty).into(), items: Box::new(items) })
            }
            (DataType::Struct(sources), _, Type::Struct(targets)) if !repeated => record(sources, targets, false),
            (DataType::Struct(sources), _, Type::Range(of)) if !repeated => {
                record(sources, &arrow_form::range_bounds(*of), !rules.trusted)
            }
            _ => {
                let source = arrow_form::field_from_arrow(from)?;
                if !converts(&source, to) {
                    let (from, to) = (source.type_text(), to.type_text());
                    return Err(Error::invalid(format!("column `{path}`: {from} does not convert to {to}"))
                        .remedy("change the type on one side, or leave the column out with --select"));
                }
                let from_type = if source.mode == Mode::Repeated { Type::Json } else { source.ty };
                Ok(Self::Values { from: from.clone(), to: to.clone(), from_type, trusted: rules.trusted })
            }
        }
    }

    fn convert(&self, array: &ArrayRef) -> Converted {
        match self {
            Self::Values { from, to, from_type, trusted } => {
                let array = whole::unpack(array)?;
                let is_array = to.mode == Mode::Repeated;
                if let Some(converted) = whole::convert(&array, from_type, &to.ty, *trusted).filter(|_| !is_array) {
                    return Ok(Ok(converted));
                }
                convert_each(from, from_type, &array, to)
            }
            Self::Record { fields, children, check_range } => {
                let record = array.as_struct_opt().ok_or_else(changed_type)?;
                let columns = match convert_fields(children, record.columns(), record.len(), record.nulls())? {
                    Ok(columns) => columns,
                    Err(faults) => return Ok(Err(faults)),
                };
                if *check_range {
                    let empty = gt_eq(&columns[0], &columns[1])?;
                    if empty.true_count() > 0 {
                        let rows = (0..empty.len()).filter(|&row| empty.is_valid(row) && empty.value(row));
                        return Ok(Err(faults_at(rows, EMPTY_RANGE)));
                    }
                }
                let nulls = record.nulls().cloned();
                Ok(Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, record.len())?)))
            }
            Self::List { item, items } => {
                let (offsets, values) = list_parts(array)?;
                let converted = match values.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
                    Some(nulls) => Err(faults_at((!nulls.inner()).set_indices(), NULL_ELEMENT)),
                    None => items.convert(&values)?,
                };
                let row_of = |index: usize| offsets.partition_point(|&offset| offset as usize <= index) - 1;
                Ok(match converted {
                    Ok(values) => Ok(Arc::new(ListArray::try_new(item.clone(), offsets, values, None)?)),
                    Err(faults) => Err(faults.into_iter().map(|(index, fault)| (row_of(index), fault)).collect()),
                })
            }
        }
    }
}

fn converts(from: &Field, to: &Field) -> bool {
    use Type::*;
    let is_number = |ty| Family::of(ty) == Some(Family::Number);
    match (from.mode == Mode::Repeated, &from.ty, to.mode == Mode::Repeated, &to.ty) {
        (_, _, false, String(_) | Json) | (false, String(_) | Json, ..) => true,
        (false, from, false, to) => {
            from.name() == to.name()
                || is_number(from) && is_number(to)
                || matches!(
                    (from, to),
                    (Int64, Bool) | (Date, DateTime | Timestamp) | (DateTime, Date | Timestamp) | (Bytes(_), Geography)
                )
        }
        _ => false,
    }
}

/// `parent` marks the rows in which the record itself is NULL; whatever its fields hold there is ignored.
fn convert_fields(
    targets: &[Target],
    sources: &[ArrayRef],
    rows: usize,
    parent: Option<&NullBuffer>,
) -> Converted<Vec<ArrayRef>> {
    let (mut columns, mut faults) = (Vec::with_capacity(targets.len()), Faults::new());
    for Target { field, source } in targets {
        let converted = match source {
            Some((index, step)) => step.convert(&masked(sources.get(*index).ok_or_else(changed_type)?, parent)?)?,
            None => Ok(Column::new(field, None).finish(rows)?),
        };
        let checked = converted.and_then(|column| {
            let nulls = column.nulls().filter(|nulls| field.mode == Mode::Required && nulls.null_count() > 0);
            let missing = nulls.map(|nulls| parent.map_or(!nulls.inner(), |parent| &!nulls.inner() & parent.inner()));
            match missing.filter(|missing| missing.count_set_bits() > 0) {
                Some(missing) => Err(faults_at(missing.set_indices(), REQUIRED)),
                None => Ok(column),
            }
        });
        match checked {
            Ok(column) => columns.push(column),
            Err(found) => faults.extend(found.into_iter().map(|(row, fault)| (row, fault.within(&field.name)))),
        }
    }
    Ok(if faults.is_empty() { Ok(columns) } else { Err(faults) })
}

fn masked(array: &ArrayRef, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    let shows = |parent: &&NullBuffer| parent.null_count() > 0 && array.nulls().is_none_or(|own| !own.contains(parent));
    let Some(parent) = parent.filter(shows) else { return Ok(array.clone()) };
    let array = whole::unpack(array)?;
    if matches!(array.data_type(), DataType::Null | DataType::Union(..)) {
        return Ok(array);
    }
    let nulls = NullBuffer::union(array.nulls(), Some(parent));
    Ok(make_array(array.to_data().into_builder().nulls(nulls).build()?))
}

/// The offsets, from zero, and just the items of the lists that are not NULL.
fn list_parts(array: &ArrayRef) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let (offsets, values): (_, ArrayRef) = match array.data_type() {
        DataType::Map(..) => (array.as_map().offsets().clone(), Arc::new(array.as_map().entries().clone())),
        other => {
            let item = arrow_form::element_of(other).ok_or_else(changed_type)?;
            let list = match other {
                DataType::List(_) => array.clone(),
                _ => cast(array, &DataType::List(item.clone().with_nullable(true).into()))?,
            };
            (list.as_list::<i32>().offsets().clone(), list.as_list::<i32>().values().clone())
        }
    };
    let items = |row: usize| if array.is_valid(row) { offsets[row] as u32..offsets[row + 1] as u32 } else { 0..0 };
    let first = offsets[0];
    let kept = match (first, array.null_count()) {
        (0, 0) => offsets.clone(),
        _ => OffsetBuffer::from_lengths((0..array.len()).map(|row| items(row).len())),
    };
    let count = kept[array.len()];
    if count == offsets[array.len()] - first {
        return Ok((kept, values.slice(first as usize, count as usize)));
    }
    Ok((kept, take(&values, &UInt32Array::from_iter_values((0..array.len()).flat_map(items)), None)?))
}

fn convert_each(from: &FieldRef, from_type: &Type, array: &ArrayRef, to: &Field) -> Converted {
    let (mut column, mut faults, mut text) = (Column::new(to, None), Faults::new(), Vec::new());
    let nulls = array.logical_nulls();
    for row in (0..array.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
        text.clear();
        match (from_type, &to.ty) {
            (Type::Bytes(_), Type::Geography) => print::hex(array, row, &mut text),
            (Type::String(_) | Type::Json, _) => print::text(from, array, row, &mut text)?,
            (_, Type::Json) => print::json(from, array, row, &mut text)?,
            _ => print::text(from, array, row, &mut text)?,
        }
        // Dataframes keep a date as its midnight.
        let midnight =
            text.strip_suffix(b"T00:00:00").filter(|_| (from_type, &to.ty) == (&Type::DateTime, &Type::Date));
        if let Err(fault) = column.push_text(row, midnight.unwrap_or(&text)) {
            column.truncate(row);
            faults.push((row, fault));
        }
    }
    Ok(if faults.is_empty() { Ok(column.finish(array.len())?) } else { Err(faults) })
}

fn faults_at(rows: impl Iterator<Item = usize>, reason: &'static str) -> Faults {
    rows.map(|row| (row, Fault::new(reason))).collect()
}

fn changed_type() -> Error {
    Error::invalid("a batch has other types than the ones before it")
}
