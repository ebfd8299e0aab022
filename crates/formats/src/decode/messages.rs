//! JSON that arrives without end, so that its columns are settled a few at a time.

use std::{collections::HashMap, ops::Range};

use bqferry_model::{Field, Mode, Type};

use super::{
    JsonDecoder, Pushed,
    column::{Record, Values},
    infer::{Members, Scope, Shape},
    names::Lookup,
    plain::Span,
};

/// Gives a key the name of its column.
pub type Naming = fn(&str) -> String;

impl JsonDecoder {
    /// Also finds the column of a key by this rule.
    #[must_use]
    pub fn with_naming(mut self, naming: Naming) -> Self {
        set_naming(&mut self.rows.record, naming);
        self
    }

    /// As [`push`](Self::push), and quicker, because it may look past the object's end.
    pub fn push_within(&mut self, text: &[u8], object: Range<usize>, number: u64) -> Pushed {
        let span = Span { rest: &text[object.start..], len: object.len() };
        self.rows.push_json(span, number, self.rules.unknown_keys, self.rules)
    }
}

fn set_naming(record: &mut Record, naming: Naming) {
    record.lookup.naming = naming;
    for column in &mut record.columns {
        let values = match &mut column.values {
            Values::List(_, items) => &mut items.values,
            values => values,
        };
        if let Values::Record(record) = values {
            set_naming(record, naming);
        }
    }
}

/// The known columns, with those that the objects add at any depth. A key that has shown no value yet gets no
/// column, since its type could never be corrected. `fraction` is the type for numbers that NUMERIC would hold.
pub fn grown_columns<'a>(
    known: &[Field],
    objects: impl Iterator<Item = &'a [u8]>,
    naming: Naming,
    fraction: &Type,
) -> Vec<Field> {
    let (mut survey, scope) = (Members::default(), Scope { known: known.to_vec(), select: Vec::new() });
    objects.for_each(|object| survey.survey_json(object, &scope));
    Growth { naming, fraction }.members(known, &survey)
}

struct Growth<'a> {
    naming: Naming,
    fraction: &'a Type,
}

impl Growth<'_> {
    fn members(&self, known: &[Field], survey: &Members) -> Vec<Field> {
        let mut lookup = Lookup::new(known);
        lookup.naming = self.naming;
        let (mut united, mut places) = (Vec::<(String, Shape)>::new(), HashMap::new());
        for (key, shape) in &survey.shapes {
            let name = lookup.find(key).map_or_else(|| (self.naming)(key), |at| known[at].name.clone());
            match *places.entry(Field::fold(&name)).or_insert(united.len()) {
                place if place == united.len() => united.push((name, shape.clone())),
                place => united[place].1.merge(shape.clone()),
            }
        }
        let mut fields = known.to_vec();
        for (name, shape) in &united {
            let Some(at) = Field::position(known, name) else {
                fields.extend(self.column(name, shape));
                continue;
            };
            let shape = if known[at].mode == Mode::Repeated { shape.elements.as_deref() } else { Some(shape) };
            match (&known[at].ty, shape) {
                // It has too many keys to list, and none may be passed over.
                (Type::Struct(_), Some(Shape { irregular: true, .. })) => fields[at].ty = Type::Json,
                (Type::Struct(inner), Some(Shape { members: Some(members), .. })) => {
                    fields[at].ty = Type::Struct(self.members(inner, members));
                }
                _ => {}
            }
        }
        fields
    }

    fn column(&self, name: &str, shape: &Shape) -> Option<Field> {
        let ty = match (shape.scalars.is_empty(), &shape.members, &shape.elements) {
            _ if shape.irregular => Type::Json,
            (true, None, None) => return None,
            (false, None, None) => match shape.scalars.ty() {
                Type::Numeric(_) => self.fraction.clone(),
                Type::BigNumeric(_) if *self.fraction == Type::Float64 => Type::Float64,
                ty => ty,
            },
            (true, Some(members), None) => Type::Struct(Some(self.members(&[], members)).filter(|f| !f.is_empty())?),
            (true, None, Some(elements)) => match self.column(name, elements)? {
                field if field.ty == Type::Json => Type::Json,
                field => return Some(field.with_mode(Mode::Repeated)),
            },
            _ => Type::Json,
        };
        Some(Field::new(name, ty))
    }
}
