//! From a survey to columns.

use std::collections::HashMap;

use bqferry_model::{Field, Mode, Result, Type};

use super::{Evidence, Family, Locale, Members, Scope, Spelling, shape::Shape, spelling::Votes};
use crate::decode::names::{Lookup, collision, column_key, column_name, renaming_note};

/// Which parts of a column were guessed from a sample, and on what grounds.
#[derive(Clone, Debug, Default)]
pub struct Guess {
    /// None where the type was given.
    pub evidence: Option<Evidence>,
    pub fields: Vec<Guess>,
}

pub struct Inferred {
    pub field: Field,
    pub guess: Guess,
    /// For CSV cells that are numbers or dates.
    pub spelling: Option<Spelling>,
}

pub struct Resolver<'a> {
    pub scope: &'a Scope,
    pub locale: Locale,
    pub notes: Vec<String>,
}

impl Resolver<'_> {
    pub fn columns(&mut self, survey: &Members) -> Result<Vec<Inferred>> {
        let (scope, locale) = (self.scope, self.locale);
        let lookup = Lookup::new(&scope.known);
        let columns: Vec<_> = (self.unite(survey.shapes.iter().filter(|(name, _)| scope.selects(name)))?.into_iter())
            .map(|(name, shape)| {
                let known = lookup.find(&name).map(|index| &scope.known[index]);
                let family = known.map_or_else(|| shape.cells.family(locale), |field| Family::of(&field.ty));
                (name, shape, known, family)
            })
            .collect();
        let mut votes = [Votes::default(), Votes::default()];
        for (_, shape, _, family) in &columns {
            family.iter().for_each(|&family| votes[family as usize].add(shape.cells.votes(family)));
        }
        let resolve = |(name, mut shape, known, family): (String, Shape, Option<&Field>, Option<Family>)| {
            let choose =
                |family| Spelling::choose(&name, family, shape.cells.votes(family), &votes[family as usize], locale);
            let spelling = family.map(choose).transpose()?;
            shape.scalars = shape.scalars.and(shape.cells.under(spelling.and_then(|spelling| spelling.reading)));
            if family.is_none() && known.is_none() && shape.cells.has_decimal_commas() {
                self.notes.push(format!("`{name}` stays text; if it holds numbers, pass --decimal-mark comma"));
            }
            if let Some(value) = shape.cells.odd_one_out().filter(|_| known.is_none()) {
                self.notes.push(format!("`{name}` is STRING because of values such as {value:?}"));
            }
            let (field, guess) = known.map_or_else(|| Ok(infer(&name, &shape)), |known| self.extend(known, &shape))?;
            let spelling = spelling.filter(|_| field.mode != Mode::Repeated && Family::of(&field.ty).is_some());
            Ok(Inferred { field, guess, spelling })
        };
        columns.into_iter().map(resolve).collect()
    }

    /// Gives each shape its column's name, and merges those that differ only in letter case.
    fn unite<'s>(&mut self, shapes: impl Iterator<Item = &'s (String, Shape)>) -> Result<Vec<(String, Shape)>> {
        let mut united: Vec<(String, Shape)> = Vec::new();
        let mut seen = HashMap::new();
        for (name, shape) in shapes {
            let (index, first) = *seen.entry(column_key(name)).or_insert((united.len(), name));
            if index == united.len() {
                self.notes.extend(renaming_note(name));
                united.push((column_name(name), shape.clone()));
            } else if Field::fold(first.trim()) == Field::fold(name.trim()) {
                united[index].1.merge(shape.clone());
            } else {
                return Err(collision(first, name));
            }
        }
        Ok(united)
    }

    /// A known column, with the subfields that the input adds to it.
    fn extend(&mut self, known: &Field, shape: &Shape) -> Result<(Field, Guess)> {
        let shape = if known.mode == Mode::Repeated { shape.elements.as_deref() } else { Some(shape) };
        let (Type::Struct(given), Some(members)) = (&known.ty, shape.and_then(|shape| shape.members.as_ref())) else {
            return Ok((known.clone(), Guess::default()));
        };
        let lookup = Lookup::new(given);
        let mut children: Vec<_> = given.iter().map(|field| (field.clone(), Guess::default())).collect();
        for (name, shape) in self.unite(members.shapes.iter())? {
            match lookup.find(&name) {
                Some(index) => children[index] = self.extend(&given[index], &shape)?,
                None => children.push(infer(&name, &shape)),
            }
        }
        let (fields, guesses) = children.into_iter().unzip();
        Ok((Field { ty: Type::Struct(fields), ..known.clone() }, Guess { evidence: None, fields: guesses }))
    }
}

fn infer(name: &str, shape: &Shape) -> (Field, Guess) {
    let json = || (Field::new(name, Type::Json), Guess::default());
    match (shape.scalars.is_empty(), &shape.members, &shape.elements) {
        _ if shape.irregular => json(),
        (_, None, None) => {
            (Field::new(name, shape.scalars.ty()), Guess { evidence: Some(shape.scalars), fields: Vec::new() })
        }
        (true, Some(members), None) if can_be_record(members) => {
            let (fields, guesses) = members.shapes.iter().map(|(name, shape)| infer(name, shape)).unzip();
            (Field::new(name, Type::Struct(fields)), Guess { evidence: Some(Evidence::default()), fields: guesses })
        }
        (true, None, Some(elements)) => match infer(name, elements) {
            (field, _) if field.ty == Type::Json => json(),
            (field, guess) => (field.with_mode(Mode::Repeated), guess),
        },
        _ => json(),
    }
}

fn can_be_record(members: &Members) -> bool {
    let mut seen = std::collections::HashSet::new();
    let nameable = |name: &String| column_name(name) == *name && seen.insert(Field::fold(name));
    !members.shapes.is_empty() && members.shapes.iter().map(|(name, _)| name).all(nameable)
}
