//! The values that many records have in one place.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, ListArray, StructArray},
    buffer::{BooleanBuffer, NullBuffer, OffsetBuffer},
    datatypes::Field,
    error::ArrowError,
};
use jiter::{Jiter, JiterError, Peek};

use super::{Attempt, Builder, Node, Refusal, Ty, refuse_rows, schema::SCHEMALESS};

/// Objects that use their keys as data would otherwise take memory by the square of their number.
const MOST_CELLS: usize = 1 << 20;
const FEW_KEYS: usize = 64;

/// Where a struct is NULL, so are its fields.
#[derive(Clone)]
pub struct Column {
    pub node: Node,
    pub array: ArrayRef,
}

pub type Member = (Arc<str>, Column);
pub type Members = Vec<Member>;

pub fn record<'a>(
    fields: impl Iterator<Item = (&'a str, ArrayRef)>,
    nulls: Option<NullBuffer>,
    len: usize,
) -> Result<ArrayRef, ArrowError> {
    let (fields, arrays): (Vec<_>, _) =
        fields.map(|(name, array)| (Field::new(name, array.data_type().clone(), true), array)).unzip();
    Ok(Arc::new(StructArray::try_new_with_length(fields.into(), arrays, nulls, len)?))
}

pub fn list(offsets: OffsetBuffer<i32>, items: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef, ArrowError> {
    let item = Field::new_list_field(items.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(item.into(), offsets, items, nulls)?))
}

impl Column {
    /// What a tombstone has for a value.
    pub fn absent(len: usize) -> Self {
        Self { node: Node::optional(Ty::Loose), array: Arc::new(BinaryArray::new_null(len)) }
    }

    /// A struct that is never NULL.
    pub fn of(members: Members, len: usize) -> Attempt<Self> {
        let array = record(members.iter().map(|(name, column)| (&**name, column.array.clone())), None, len)?;
        Ok(Self { node: Node::record(members.into_iter().map(|(name, column)| (name, column.node))), array })
    }

    /// This struct with other fields.
    pub fn with_members(&self, members: Members) -> Attempt<Self> {
        let Self { node, array } = Self::of(members, self.len())?;
        let name = if self.node.is_schemaless() { Some(SCHEMALESS.into()) } else { self.node.name.clone() };
        Ok(Self { node: Node { name, doc: self.node.doc.clone(), ..node }, array })
    }

    pub fn len(&self) -> usize {
        self.array.len()
    }

    pub fn is_loose(&self) -> bool {
        matches!(self.node.ty, Ty::Loose)
    }

    pub fn is_absent(&self) -> bool {
        self.array.null_count() == self.len()
    }

    /// The rows that are not NULL.
    pub fn present(&self) -> BooleanBuffer {
        self.array.nulls().map_or_else(|| BooleanBuffer::new_set(self.len()), |nulls| nulls.inner().clone())
    }

    #[must_use]
    pub fn or_null(self, optional: bool) -> Self {
        Self { node: self.node.or_null(optional), ..self }
    }

    /// The fields of a struct or of schemaless objects.
    pub fn members(&self) -> Attempt<Members> {
        const NO_STRUCT: &str = "it is not a struct or a JSON object; the transform HoistField puts it in one";
        match &self.node.ty {
            Ty::Struct(fields) => {
                let member = |((name, node), array): (&(Arc<str>, Node), &ArrayRef)| {
                    (name.clone(), Self { node: node.clone(), array: array.clone() })
                };
                Ok(fields.iter().zip(self.array.as_struct().columns()).map(member).collect())
            }
            Ty::Loose => {
                let (members, others) = self.take_apart()?;
                refuse_rows(others.present().set_indices(), NO_STRUCT)?;
                Ok(members)
            }
            _ => Err(NO_STRUCT.into()),
        }
    }

    /// Of schemaless values: a column for each key of the objects, and one of the values that are no objects.
    pub fn take_apart(&self) -> Attempt<(Members, Self)> {
        let (mut keys, mut others, mut flaws) = (Keys::default(), Builder::new(&self.node), Vec::new());
        for (row, text) in self.array.as_binary::<i32>().iter().enumerate() {
            match text {
                Some(object) if object.starts_with(b"{") => {
                    flaws.extend(keys.read(object, row).err().map(|cause| (row, format!("not valid JSON: {cause}"))));
                    others.push_null();
                }
                Some(other) => others.push_bytes(other),
                None => others.push_null(),
            }
            if keys.columns.len() > FEW_KEYS && self.len() > 1 && keys.columns.len() * self.len() > MOST_CELLS {
                return Err(Refusal::halves(self.len()));
            }
        }
        if !flaws.is_empty() {
            return Err(Refusal::Rows(flaws));
        }
        let finish = |(name, mut values): (Arc<str>, Builder)| {
            (values.len()..self.len()).for_each(|_| values.push_null());
            Ok((name, values.finish()?))
        };
        Ok((keys.columns.into_iter().map(finish).collect::<Attempt<_>>()?, others.finish()?))
    }
}

#[derive(Default)]
struct Keys {
    columns: Vec<(Arc<str>, Builder)>,
    places: HashMap<Arc<str>, usize>,
}

impl Keys {
    fn read(&mut self, object: &[u8], row: usize) -> Result<(), JiterError> {
        let mut jiter = Jiter::new(object).with_allow_inf_nan();
        let (mut next, mut expected) = (jiter.next_object()?, 0);
        while let Some(key) = next {
            let place = self.place(key, expected);
            let (peek, values) = (jiter.peek()?, &mut self.columns[place].1);
            let start = jiter.current_index();
            jiter.known_skip(peek)?;
            // As in Connect, the last of two equal keys counts.
            values.truncate(row);
            if peek != Peek::Null {
                (values.len()..row).for_each(|_| values.push_null());
                values.push_bytes(jiter.slice_to_current(start));
            }
            (next, expected) = (jiter.next_key()?, place + 1);
        }
        Ok(())
    }

    fn place(&mut self, key: &str, expected: usize) -> usize {
        if self.columns.get(expected).is_some_and(|(name, _)| **name == *key) {
            return expected;
        }
        self.places.get(key).copied().unwrap_or_else(|| {
            self.places.insert(key.into(), self.columns.len());
            self.columns.push((key.into(), Builder::new(&Node::optional(Ty::Loose))));
            self.columns.len() - 1
        })
    }
}
