//! One set of columns for the schemas of many typed files.

use std::collections::HashSet;

use arrow::datatypes::{self as arrow_types, DataType};
use bqferry_model::{Error, Field, Mode, Result, Schema, Type, arrow_form};

use super::TypedReader;
use crate::decode::{
    Conformer,
    names::{Lookup, column_key, column_name, refuse_collisions, renaming_note},
};

#[derive(Default)]
pub struct Union {
    pub fields: Vec<Field>,
    /// Selected or not.
    pub all_names: Vec<String>,
    pub notes: Vec<String>,
    schemas: Vec<arrow_types::Schema>,
    /// The keys of the columns that have had only Arrow's type for nothing but NULL.
    untyped: HashSet<String>,
}

impl Union {
    pub fn add(&mut self, file: &TypedReader, known: &[Field]) -> Result<()> {
        if self.schemas.contains(&file.schema) {
            return Ok(());
        }
        let mut fields = arrow_form::from_arrow(&file.schema)?.fields;
        self.rename(&mut fields)?;
        let (before, lookup) = (Lookup::new(&self.fields), Lookup::new(known));
        for (field, declared) in fields.iter_mut().zip(file.schema.fields()) {
            let earlier = before.find(&field.name).map(|index| &mut self.fields[index]);
            match (*declared.data_type() == DataType::Null, earlier) {
                (true, None) => _ = self.untyped.insert(column_key(&field.name)),
                (true, Some(earlier)) => *field = relaxed(earlier),
                (false, Some(earlier)) if self.untyped.remove(&column_key(&field.name)) => *earlier = relaxed(field),
                _ => {}
            }
            if let Some(index) = lookup.find(&field.name) {
                *field = extended(&known[index], field);
            }
        }
        // A type that cannot be converted is refused before any row is read.
        Conformer::new(&file.schema, &Schema::new(fields.clone()))?;
        self.fields = if self.schemas.is_empty() { fields } else { unite(&self.fields, &fields, "")? };
        self.schemas.push(file.schema.clone());
        self.all_names.extend(file.all_names.iter().cloned());
        Ok(())
    }

    /// Makes the columns known ones. With `relax`, those that were not known before are not REQUIRED.
    pub fn finish(&self, known: &mut Vec<Field>, relax: bool) {
        let lookup = Lookup::new(known);
        for field in &self.fields {
            match lookup.find(&field.name) {
                Some(index) => known[index] = extended(&known[index], field),
                None => known.push(if relax { relaxed(field) } else { field.clone() }),
            }
        }
    }

    fn rename(&mut self, fields: &mut [Field]) -> Result<()> {
        refuse_collisions(fields.iter().map(|field| field.name.as_str()))?;
        for field in fields {
            self.notes.extend(renaming_note(&field.name).filter(|note| !self.notes.contains(note)));
            field.name = column_name(&field.name);
            if let Type::Struct(children) = &mut field.ty {
                self.rename(children)?;
            }
        }
        Ok(())
    }
}

fn relaxed(field: &Field) -> Field {
    field.clone().with_mode(if field.mode == Mode::Required { Mode::Nullable } else { field.mode })
}

/// A known column, with the subfields that a file adds to it.
fn extended(known: &Field, found: &Field) -> Field {
    let Type::Struct(given) = &known.ty else { return known.clone() };
    let (mut children, lookup) = (given.clone(), Lookup::new(given));
    for child in found.ty.fields() {
        match lookup.find(&child.name) {
            Some(index) => children[index] = extended(&given[index], child),
            None => children.push(relaxed(child)),
        }
    }
    Field { ty: Type::Struct(children), ..known.clone() }
}

fn unite(earlier: &[Field], later: &[Field], parent: &str) -> Result<Vec<Field>> {
    let (mut united, lookup): (Vec<_>, _) = (earlier.iter().map(relaxed).collect(), Lookup::new(earlier));
    for field in later {
        let Some(index) = lookup.find(&field.name) else {
            united.push(relaxed(field));
            continue;
        };
        let (first, path) = (&earlier[index], format!("{parent}{}", field.name));
        let rank = |ty: &Type| [Type::Int64, Type::NUMERIC, Type::BIGNUMERIC].iter().position(|wider| wider == ty);
        let ty = match (&first.ty, &field.ty) {
            _ if (first.mode == Mode::Repeated) != (field.mode == Mode::Repeated) => None,
            (Type::Struct(a), Type::Struct(b)) => Some(Type::Struct(unite(a, b, &format!("{path}."))?)),
            (a, b) if a == b => Some(a.clone()),
            // A column that had no values in one file was written as text.
            (Type::String(None), other) | (other, Type::String(None)) if other.fields().is_empty() => {
                Some(Type::STRING)
            }
            (a, b) => rank(a).zip(rank(b)).map(|(rank_a, rank_b)| if rank_a > rank_b { a } else { b }.clone()),
        };
        united[index].ty = ty.ok_or_else(|| {
            let (here, before) = (field.type_text(), first.type_text());
            Error::invalid(format!("column `{path}` is {here} here, and {before} in an earlier file"))
                .remedy("choose its type with --schema")
        })?;
        if first.mode == field.mode {
            united[index].mode = field.mode;
        }
    }
    Ok(united)
}
