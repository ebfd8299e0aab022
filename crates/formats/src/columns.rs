//! Column operations on Arrow batches: mask, time zone, rename and cast.
//!
//! [`Columns`] is compiled from [`ColumnOptions`] and a schema. Every rule names a column as the source has it, and
//! `a.b` is a field of a record.

mod mask;
mod options;
#[cfg(test)]
mod tests;
mod zone;

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions, StructArray, new_empty_array},
    buffer::OffsetBuffer,
    datatypes::{FieldRef, Fields, SchemaRef},
};
use bqferry_model::{Chunk, Error, Field, Mode, RangeOf, Result, Schema, Type, arrow_form};

use self::mask::Masker;
pub use self::{
    mask::Mask,
    options::{Cast, ColumnOptions, NewName, Rule},
    zone::Zone,
};
use crate::decode::{Conformer, refuse_collisions};

pub struct Columns {
    schema: Schema,
    steps: Vec<Step>,
    before_casts: SchemaRef,
    /// Casts, and refuses the times that a zone has moved out of range.
    conformer: Option<Conformer>,
    masked: Vec<String>,
}

enum Step {
    Keep,
    Mask(Masker),
    Zone(Zone),
    Record(Fields, Vec<Step>),
    Items(FieldRef, Box<Step>),
    NoItems(FieldRef),
}

/// What becomes of one field.
struct Planned {
    step: Step,
    before_cast: Field,
    result: Field,
}

impl Columns {
    pub fn new(options: &ColumnOptions, from: &Schema) -> Result<Self> {
        Self::towards(options, from, None)
    }

    /// With the types of the destination: the time zone also applies to text and dates that will be a TIMESTAMP there.
    pub fn towards(options: &ColumnOptions, from: &Schema, destination: Option<&Schema>) -> Result<Self> {
        options.check(from)?;
        let destination = destination.map_or(&[][..], |schema| &schema.fields);
        let (steps, before_casts, result) = plan_fields(options, &from.fields, destination, "")?;
        let checks = before_casts != result || options.time_zone.is_some();
        let (before_casts, schema) = (arrow_form::schema(&Schema::new(before_casts)), Schema::new(result));
        let conformer = checks.then(|| Conformer::new(&before_casts, &schema)).transpose();
        let conformer = conformer.map_err(|error| error.at("--cast").remedy("choose another type"))?;
        let masked = options.mask.iter().map(|rule| Field::fold(&rule.column)).collect();
        Ok(Self { schema, steps, before_casts, conformer, masked })
    }

    /// The schema of the chunks that [`apply`](Self::apply) returns.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// A row with a value that does not fit its new type becomes a reject.
    pub fn apply(&self, mut chunk: Chunk) -> Result<Chunk> {
        self.withhold_masked(&mut chunk);
        let options = RecordBatchOptions::new().with_row_count(Some(chunk.rows()));
        let columns = apply_each(&self.steps, chunk.batch.columns())?;
        chunk.batch = RecordBatch::try_new_with_options(self.before_casts.clone(), columns, &options)?;
        match &self.conformer {
            Some(conformer) => conformer.apply(chunk),
            None => Ok(chunk),
        }
    }

    /// Rows that the source refused have not been masked, and rejects end up in logs.
    fn withhold_masked(&self, chunk: &mut Chunk) {
        for reject in chunk.rejects.iter_mut().filter(|_| !self.masked.is_empty()) {
            reject.row = "withheld, because it has masked columns".into();
            let overlaps = |column: &String| {
                let column = Field::fold(column) + ".";
                self.masked
                    .iter()
                    .map(|masked| format!("{masked}."))
                    .any(|m| m.starts_with(&column) || column.starts_with(&m))
            };
            if reject.column.as_ref().is_none_or(overlaps) {
                reject.value = None;
            }
        }
    }
}

fn plan_fields(
    options: &ColumnOptions,
    fields: &[Field],
    destination: &[Field],
    parent: &str,
) -> Result<(Vec<Step>, Vec<Field>, Vec<Field>)> {
    let (mut steps, mut before_casts, mut results) = (Vec::new(), Vec::new(), Vec::new());
    for field in fields {
        let path = format!("{parent}{}", field.name);
        let name = Rule::find(&options.rename, &path).map_or(&field.name, |name| &name.0);
        let held = Field::position(destination, name).map(|index| &destination[index].ty);
        let Planned { step, before_cast, result } =
            plan(options, &Field { name: name.clone(), ..field.clone() }, held, &path)?;
        steps.push(step);
        before_casts.push(before_cast);
        results.push(result);
    }
    refuse_collisions(results.iter().map(|field| field.name.as_str())).map_err(|error| error.at("--rename"))?;
    Ok((steps, before_casts, results))
}

fn plan(options: &ColumnOptions, field: &Field, held: Option<&Type>, path: &str) -> Result<Planned> {
    if let Some(mask) = Rule::find(&options.mask, path) {
        let (step, result) = plan_mask(mask, field).map_err(|error| error.at(format!("--mask {path}")))?;
        return Ok(Planned { step, before_cast: result.clone(), result });
    }
    let cast = Rule::find(&options.cast, path);
    let is_instant = |ty: &Type| matches!(ty, Type::Timestamp | Type::Range(RangeOf::Timestamp));
    let zone = options.time_zone.clone().filter(|_| cast.is_none_or(|cast| is_instant(&cast.ty)));
    let becomes_timestamp = cast.map(|cast| &cast.ty).or(held) == Some(&Type::Timestamp);
    let same = |step, ty: Type| (step, ty.clone(), ty);
    let (step, before_cast, result) = match (&field.ty, zone) {
        (Type::Struct(children), _) => {
            let held = held.map_or(&[][..], Type::fields);
            let (steps, before_casts, results) = plan_fields(options, children, held, &format!("{path}."))?;
            let step = Step::Record(arrow_form::fields(&before_casts), steps);
            (step, Type::Struct(before_casts), Type::Struct(results))
        }
        (Type::DateTime, Some(zone)) => same(Step::Zone(zone), Type::Timestamp),
        (Type::Date, Some(zone)) if becomes_timestamp => same(Step::Zone(zone), Type::Timestamp),
        (Type::String(_), Some(zone)) if becomes_timestamp => same(Step::Zone(zone), Type::STRING),
        (Type::Range(RangeOf::DateTime), Some(zone)) => {
            let bounds = arrow_form::fields(&arrow_form::range_bounds(RangeOf::Timestamp));
            same(
                Step::Record(bounds, vec![Step::Zone(zone.clone()), Step::Zone(zone)]),
                Type::Range(RangeOf::Timestamp),
            )
        }
        (ty, _) => same(Step::Keep, ty.clone()),
    };
    let (before_cast, result) = (retyped(field, before_cast), retyped(field, result));
    let result = cast.map_or(result, |cast| cast.of(field));
    Ok(Planned { step: step.over(&before_cast), before_cast, result })
}

fn plan_mask(mask: &Mask, field: &Field) -> Result<(Step, Field)> {
    let (step, ty) = match (mask, &field.ty) {
        (Mask::Null | Mask::Blank, ty) if field.mode == Mode::Repeated => {
            return Ok((Step::NoItems(arrow_form::item(ty).into()), field.clone()));
        }
        (Mask::Blank, Type::Struct(children)) => {
            let blank = |child| plan_mask(mask, child).map(|(step, _)| step);
            let steps = children.iter().map(blank).collect::<Result<_>>()?;
            (Step::Record(arrow_form::fields(children), steps), field.ty.clone())
        }
        (_, ty) => Masker::new(mask, ty).map(|(masker, ty)| (Step::Mask(masker), ty))?,
    };
    let result = retyped(field, ty).with_mode(if *mask == Mask::Null { Mode::Nullable } else { field.mode });
    Ok((step.over(&result), result))
}

/// A default value or a collation belongs to the old type.
fn retyped(field: &Field, ty: Type) -> Field {
    let mut settings = field.settings.clone();
    settings.retain(|key, _| ty.name() == field.ty.name() || ["description", "policyTags"].contains(&key.as_str()));
    Field { ty, settings, ..field.clone() }
}

fn apply_each(steps: &[Step], columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    if steps.len() != columns.len() {
        return Err(Error::failed("a batch has other columns than its schema"));
    }
    steps.iter().zip(columns).map(|(step, column)| step.apply(column)).collect()
}

impl Step {
    /// The step for a column whose values, or whose items, take this one.
    fn over(self, result: &Field) -> Self {
        match self {
            Self::Keep => self,
            _ if result.mode == Mode::Repeated => Self::Items(arrow_form::item(&result.ty).into(), Box::new(self)),
            _ => self,
        }
    }

    fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::Keep => array.clone(),
            Self::Mask(masker) => masker.apply(array)?,
            Self::Zone(zone) => zone.apply(array),
            Self::Record(fields, steps) => {
                let (columns, nulls) = (apply_each(steps, array.as_struct().columns())?, array.nulls().cloned());
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
            }
            Self::Items(item, step) => {
                let list = array.as_list::<i32>();
                let items = step.apply(list.values())?;
                Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, list.nulls().cloned())?)
            }
            Self::NoItems(item) => {
                let (offsets, items) = (OffsetBuffer::new_zeroed(array.len()), new_empty_array(item.data_type()));
                Arc::new(ListArray::try_new(item.clone(), offsets, items, None)?)
            }
        })
    }
}
