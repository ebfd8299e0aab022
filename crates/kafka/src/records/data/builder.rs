//! Builds a column a value at a time, and can take a half-built row back.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, Float64Array, Int64Array, StringArray},
    buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer},
    error::ArrowError,
};

use super::{Column, Node, Ty};

/// The error says what is wrong with a payload or a schema.
pub type Read<T = ()> = Result<T, String>;

pub struct Builder {
    node: Node,
    len: usize,
    nulls: Vec<usize>,
    /// Booleans, integers and the bits of doubles.
    words: Vec<i64>,
    /// Into `bytes` or a list's items. Empty for the types that have none.
    offsets: Vec<i32>,
    bytes: Vec<u8>,
    /// A struct's fields, or a list's items.
    pub children: Vec<Builder>,
}

impl Builder {
    pub fn new(node: &Node) -> Self {
        let (offsets, children) = match &node.ty {
            Ty::Bool | Ty::Int | Ty::Float32 | Ty::Float64 => (vec![], vec![]),
            Ty::Struct(fields) => (vec![], fields.iter().map(|(_, node)| Self::new(node)).collect()),
            Ty::Array(item) | Ty::Map(item) => (vec![0], vec![Self::new(item)]),
            _ => (vec![0], vec![]),
        };
        Self { node: node.clone(), len: 0, nulls: vec![], words: vec![], offsets, bytes: vec![], children }
    }

    /// Makes room for so many rows, and for so many bytes if the values themselves are text.
    pub fn reserve(&mut self, rows: usize, bytes: usize) {
        match self.node.ty {
            Ty::Struct(_) => self.children.iter_mut().for_each(|child| child.reserve(rows, 0)),
            _ if self.offsets.is_empty() => self.words.reserve(rows),
            _ => {
                self.offsets.reserve(rows);
                self.bytes.reserve(bytes);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn ends_in_null(&self) -> bool {
        self.nulls.last().is_some_and(|null| null + 1 == self.len)
    }

    /// The name of a struct's field in front of what is wrong with it.
    #[cold]
    pub fn blame(&self, field: usize, flaw: String) -> String {
        format!("field `{}`: {flaw}", self.node.fields()[field].0)
    }

    #[inline]
    pub fn push_int(&mut self, value: i64) {
        self.words.push(value);
        self.len += 1;
    }

    #[inline]
    pub fn push_float(&mut self, value: f64) {
        self.push_int(value.to_bits().cast_signed());
    }

    #[inline]
    pub fn push_bytes(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.offsets.push(self.bytes.len() as i32);
        self.len += 1;
    }

    /// Takes the bytes that `write` appends.
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), &'static str>) -> Read {
        write(&mut self.bytes)?;
        self.push_bytes(&[]);
        Ok(())
    }

    #[inline]
    pub fn push_text(&mut self, value: &[u8]) -> Read {
        if !value.is_ascii() && str::from_utf8(value).is_err() {
            return Err("text that is not UTF-8".into());
        }
        self.push_bytes(value);
        Ok(())
    }

    /// After each of a struct's fields has been given a value.
    #[inline]
    pub fn end_struct(&mut self) {
        self.len += 1;
    }

    #[inline]
    pub fn end_list(&mut self) {
        self.offsets.push(self.children[0].len as i32);
        self.len += 1;
    }

    pub fn push_null(&mut self) {
        match (&self.node.ty, self.offsets.last()) {
            (Ty::Struct(_), _) => self.children.iter_mut().for_each(Self::push_null),
            (_, Some(&end)) => self.offsets.push(end),
            (_, None) => self.words.push(0),
        }
        self.nulls.push(self.len);
        self.len += 1;
    }

    /// Takes back the values from `len` on, and any part of one that failed.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        while self.nulls.pop_if(|null| *null >= len).is_some() {}
        self.words.truncate(len);
        self.offsets.truncate(len + 1);
        let end = self.offsets.last().map_or(len, |&end| end as usize);
        self.bytes.truncate(end);
        self.children.iter_mut().for_each(|child| child.truncate(end));
    }

    pub fn finish(self) -> Result<Column, ArrowError> {
        let Self { node, len, nulls, words, offsets, bytes, children } = self;
        let nulls = (!nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(len);
            valid.append_n(len, true);
            nulls.iter().for_each(|&row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        let mut children = children.into_iter().map(Self::finish).collect::<Result<Vec<_>, _>>()?;
        let offsets = move || OffsetBuffer::new(offsets.into());
        let array: ArrayRef = match &node.ty {
            Ty::Bool => Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(len, |row| words[row] != 0), nulls)),
            Ty::Int => Arc::new(Int64Array::new(words.into(), nulls)),
            Ty::Float32 | Ty::Float64 => Arc::new(Float64Array::new(Buffer::from_vec(words).into(), nulls)),
            Ty::String | Ty::Number | Ty::Json => Arc::new(StringArray::try_new(offsets(), bytes.into(), nulls)?),
            Ty::Array(_) | Ty::Map(_) => super::column::list(offsets(), children.remove(0).array, nulls)?,
            Ty::Struct(fields) => {
                let named = fields.iter().zip(children).map(|((name, _), child)| (&**name, child.array));
                super::column::record(named, nulls, len)?
            }
            _ => Arc::new(BinaryArray::try_new(offsets(), bytes.into(), nulls)?),
        };
        Ok(Column { node, array })
    }
}
