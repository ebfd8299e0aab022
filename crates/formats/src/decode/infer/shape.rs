//! What was seen under each name, at every depth. Surveys of separate blocks merge into one.

use std::collections::HashMap;

use bqferry_model::{Field, MAX_COLUMNS, MAX_DEPTH, Type};
use jiter::{Jiter, Peek};

use super::{Cells, Evidence, Kind};
use crate::decode::{
    checks::{number, skip_value},
    fault::Checked,
    json::parser,
    keys::Keys,
    names::{column_key, column_name},
};

/// What a survey need not find out.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The columns whose types are given.
    pub known: Vec<Field>,
    /// Empty to read every column.
    pub select: Vec<String>,
}

impl Scope {
    pub fn selects(&self, name: &str) -> bool {
        self.select.is_empty() || self.select.iter().any(|selected| column_key(selected) == column_key(name))
    }
}

#[derive(Clone, Default)]
pub struct Shape {
    pub scalars: Evidence,
    pub cells: Cells,
    pub members: Option<Box<Members>>,
    pub elements: Option<Box<Shape>>,
    /// Only JSON can hold it.
    pub irregular: bool,
}

/// The columns of the rows, or the keys of the objects under one name, in the order of their first appearance.
#[derive(Clone, Default)]
pub struct Members {
    pub shapes: Vec<(String, Shape)>,
    by_name: HashMap<String, usize>,
    keys: Keys<Step>,
}

#[derive(Clone, Copy, Default)]
enum Step {
    #[default]
    Skip,
    /// The index of the shape, and that of the known record that it adds to.
    Survey(usize, Option<usize>),
}

impl Members {
    pub fn entry(&mut self, name: &str) -> &mut Shape {
        let index = place(&mut self.shapes, &mut self.by_name, name);
        &mut self.shapes[index].1
    }

    pub fn is_too_wide(&self) -> bool {
        self.shapes.len() > MAX_COLUMNS
    }

    pub fn merge(&mut self, other: Self) {
        other.shapes.into_iter().for_each(|(name, shape)| self.entry(&name).merge(shape));
    }

    /// A broken row is left for the decoder to report.
    pub fn survey_json(&mut self, object: &[u8], scope: &Scope) {
        let _ = self.read(&mut parser(object), &scope.known, &|name| scope.selects(name), 0);
    }

    fn read(&mut self, jiter: &mut Jiter, known: &[Field], wanted: &dyn Fn(&str) -> bool, depth: usize) -> Checked {
        self.keys.start_object();
        let mut next = jiter.next_object_bytes()?;
        while let Some(key) = next {
            let step = self.keys.find(key, |name| {
                // Unwanted names are noted only to be offered in an error message.
                if !wanted(name) && self.shapes.len() >= 100 {
                    return Step::Skip;
                }
                let index = place(&mut self.shapes, &mut self.by_name, name);
                match Field::position(known, &column_name(name)) {
                    Some(at) if !matches!(known[at].ty, Type::Struct(_)) => Step::Skip,
                    _ if !wanted(name) => Step::Skip,
                    record => Step::Survey(index, record),
                }
            })?;
            let peek = jiter.peek()?;
            match step {
                Step::Skip => _ = skip_value(jiter, peek)?,
                Step::Survey(index, record) => {
                    self.shapes[index].1.read(jiter, peek, record.map(|at| known[at].ty.fields()), depth)?;
                }
            }
            next = jiter.next_key_bytes()?;
        }
        Ok(())
    }
}

fn place(shapes: &mut Vec<(String, Shape)>, by_name: &mut HashMap<String, usize>, name: &str) -> usize {
    *by_name.entry(name.into()).or_insert_with(|| {
        shapes.push((name.into(), Shape::default()));
        shapes.len() - 1
    })
}

impl Shape {
    pub fn merge(&mut self, other: Self) {
        self.scalars = self.scalars.and(other.scalars);
        self.cells.merge(&other.cells);
        self.irregular |= other.irregular;
        if let Some(members) = other.members {
            self.members.get_or_insert_default().merge(*members);
            self.give_up_on_map();
        }
        if let Some(elements) = other.elements {
            self.elements.get_or_insert_default().merge(*elements);
        }
    }

    /// An object with more keys than a table has columns uses them as data.
    fn give_up_on_map(&mut self) {
        self.irregular |= self.members.take_if(|members| members.is_too_wide()).is_some();
    }

    fn read(&mut self, jiter: &mut Jiter, peek: Peek, known: Option<&[Field]>, depth: usize) -> Checked {
        self.irregular |= peek == Peek::Object && depth == MAX_DEPTH;
        let evidence = match peek {
            _ if self.irregular && known.is_none() => return skip_value(jiter, peek).map(drop),
            Peek::Null => return Ok(jiter.known_null()?),
            Peek::Object => {
                self.members.get_or_insert_default().read(jiter, known.unwrap_or_default(), &|_| true, depth + 1)?;
                self.give_up_on_map();
                return Ok(());
            }
            Peek::Array => {
                let elements = self.elements.get_or_insert_default();
                let mut next = jiter.known_array()?;
                while let Some(peek) = next {
                    if matches!(peek, Peek::Null | Peek::Array) {
                        self.irregular = true;
                        skip_value(jiter, peek)?;
                    } else {
                        elements.read(jiter, peek, known, depth)?;
                    }
                    next = jiter.array_step()?;
                }
                return Ok(());
            }
            Peek::String => Evidence::of_json(Kind::String, jiter.known_str()?.as_bytes()),
            Peek::True | Peek::False => jiter.known_bool(peek).map(|_| Evidence::of_json(Kind::Bool, b""))?,
            _ => Evidence::of_json(Kind::Number, number(jiter, peek)?),
        };
        self.scalars = self.scalars.and(evidence);
        Ok(())
    }
}
