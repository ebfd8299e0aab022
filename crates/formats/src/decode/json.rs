//! The one JSON decoder, for files and for messages.

use std::sync::Arc;

use bqferry_model::{Chunk, Result, Schema, Type, Unit};
use jiter::{Jiter, JiterError, Peek};

use super::{
    checks::{append_json, json_value, number, skip_value},
    column::{Column, Record, Values},
    fault::{Cause, Checked, Fault, NULL_ELEMENT},
    infer::{Evidence, Kind},
    keys::unescape,
    plain::Span,
    rows::{Pushed, Rows},
};

/// What a key that the schema lacks does to its row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UnknownKeys {
    #[default]
    Reject,
    Ignore,
    /// The row is [`Pushed::Misfit`], so that the caller can widen the schema and push it again.
    Misfit,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct JsonRules {
    pub unknown_keys: UnknownKeys,
    /// Whether `null` in a JSON column is JSON's null, as in a load job, rather than SQL's. An absent key is always SQL's.
    pub json_null: bool,
}

/// Decodes one object at a time. Keys match columns in any letter case.
pub struct JsonDecoder {
    pub(super) rows: Rows,
    pub(super) rules: JsonRules,
}

impl JsonDecoder {
    pub fn new(schema: &Schema, rules: JsonRules) -> Self {
        Self { rows: Rows::new(schema, &[]), rules }
    }

    /// `number` is the row's place in its source.
    pub fn push(&mut self, object: &[u8], number: u64) -> Pushed {
        self.rows.push_json(Span::within(object, object), number, self.rules.unknown_keys, self.rules)
    }

    /// Takes the object that starts the text as a row, and returns its length. It is the quick way into a message.
    pub fn push_prefix(&mut self, text: &[u8], number: u64) -> Result<(Pushed, usize), JiterError> {
        let row = self.rows.len();
        if let Some(rest) = self.rows.record.read_quickly(row, text, self.rules.unknown_keys, self.rules) {
            return Ok((self.rows.end_row(Ok(()), number, text), text.len() - rest.len()));
        }
        self.rows.record.truncate(row);
        let mut jiter = parser(text);
        Ok((self.push_from(&mut jiter, number)?, jiter.current_index()))
    }

    /// Takes the parser's next value as a row, and leaves the parser after it unless the JSON itself is broken.
    pub fn push_from(&mut self, jiter: &mut Jiter, number: u64) -> Result<Pushed, JiterError> {
        jiter.peek()?;
        let (start, row) = (jiter.clone(), self.rows.len());
        let from = start.current_index();
        let outcome = self.rows.record.read_row(row, jiter, self.rules.unknown_keys, self.rules);
        if outcome.is_err() {
            self.rows.record.truncate(row);
            *jiter = start;
            jiter.next_skip()?;
        }
        Ok(self.rows.end_row(outcome, number, jiter.slice_to_current(from)))
    }

    /// The good rows since the last flush.
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// The paths of the keys that have been met and that the schema lacks.
    pub fn ignored_keys(&self) -> Vec<String> {
        self.rows.record.ignored_keys()
    }

    pub fn flush(&mut self, source: &Arc<str>, unit: Unit) -> Result<Chunk> {
        self.rows.flush(source, unit)
    }
}

/// Python writes NaN and Infinity bare.
pub fn parser(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text).with_allow_inf_nan()
}

impl Rows {
    /// `outer_keys` takes the place of the rule for unknown keys at the top level.
    pub fn push_json(&mut self, span: Span, number: u64, outer_keys: UnknownKeys, rules: JsonRules) -> Pushed {
        let (object, row) = (span.text(), self.len());
        let rest = self.record.read_quickly(row, span.rest, outer_keys, rules);
        if rest.is_some_and(|rest| span.rest.len() - rest.len() == object.trim_ascii_end().len()) {
            return self.end_row(Ok(()), number, object);
        }
        self.record.truncate(self.len());
        let mut jiter = parser(object);
        let outcome =
            self.record.read_row(self.len(), &mut jiter, outer_keys, rules).and_then(|()| Ok(jiter.finish()?));
        self.end_row(outcome, number, object)
    }
}

impl Record {
    fn ignored_keys(&self) -> Vec<String> {
        let mut paths: Vec<String> = self.keys.meaningless().collect();
        for column in &self.columns {
            let values = if let Values::List(_, items) = &column.values { &items.values } else { &column.values };
            if let Values::Record(record) = values {
                paths.extend(record.ignored_keys().iter().map(|path| format!("{}.{path}", column.name)));
            }
        }
        paths
    }

    fn read_row(&mut self, row: usize, jiter: &mut Jiter, unknown: UnknownKeys, rules: JsonRules) -> Checked {
        if jiter.peek()? != Peek::Object {
            return Err(Fault::new("not a JSON object"));
        }
        self.read(row, jiter, unknown, rules)
    }

    fn read(&mut self, row: usize, jiter: &mut Jiter, unknown: UnknownKeys, rules: JsonRules) -> Checked {
        self.keys.start_object();
        let mut next = jiter.next_object_bytes()?;
        while let Some(key) = next {
            match self.keys.find(key, |name| self.lookup.find(name))? {
                Some(index) => {
                    let column = &mut self.columns[index];
                    if column.len > row {
                        return Err(column.blame(repeated_key(key, &column.name)));
                    }
                    let peek = jiter.peek()?;
                    column.read(row, jiter, peek, rules).map_err(|fault| column.blame(fault))?;
                }
                None if unknown == UnknownKeys::Ignore => {
                    let peek = jiter.peek()?;
                    skip_value(jiter, peek)?;
                }
                None => {
                    let cause = if unknown == UnknownKeys::Misfit { Cause::Misfit } else { Cause::Value };
                    return Err(Fault::new("the schema has no such column").caused_by(cause).within(&unescape(key)?));
                }
            }
            next = jiter.next_key_bytes()?;
        }
        self.check_required(row..row + 1)
    }
}

#[cold]
fn repeated_key(key: &[u8], column: &str) -> Box<Fault> {
    let key = String::from_utf8_lossy(key);
    Fault::new(format!("the key `{key}` gives `{column}` a second value; BigQuery ignores letter case in names"))
}

impl Column {
    #[inline(always)]
    pub fn read(&mut self, row: usize, jiter: &mut Jiter, peek: Peek, rules: JsonRules) -> Checked {
        let is_json = matches!(self.values, Values::Json(_));
        let (kind, text): (_, &[u8]) = match peek {
            Peek::Null if !(is_json && rules.json_null) => return Ok(jiter.known_null()?),
            _ if is_json => return self.read_nested(row, jiter, peek, rules),
            Peek::String => (Kind::String, jiter.known_str()?.as_bytes()),
            Peek::Array | Peek::Object => return self.read_nested(row, jiter, peek, rules),
            Peek::True | Peek::False => (Kind::Bool, if jiter.known_bool(peek)? { &b"true"[..] } else { b"false" }),
            _ => (Kind::Number, number(jiter, peek)?),
        };
        if self.guess.is_none_or(|guess| guess.saw(kind))
            && self.push_plain(row, Span { rest: text, len: text.len() }) == 1
        {
            return Ok(());
        }
        self.push_unusual(row, kind, text)
    }

    #[inline(never)]
    fn push_unusual(&mut self, row: usize, kind: Kind, text: &[u8]) -> Checked {
        let suits = match (&self.values, &self.ty) {
            (Values::List(..), _) | (_, Type::Struct(_)) => false,
            (_, Type::Bytes(_) | Type::Range(_)) => kind == Kind::String,
            _ => self.guess.is_none_or(|guess| guess.admits(Evidence::of_json(kind, text))),
        };
        if suits { self.push_text(row, text) } else { Err(self.wrong_shape(text)) }
    }

    #[inline(never)]
    fn read_nested(&mut self, row: usize, jiter: &mut Jiter, peek: Peek, rules: JsonRules) -> Checked {
        self.reach(row);
        match &mut self.values {
            Values::Json(strings) => {
                append_json(json_value(jiter, peek)?, &mut strings.bytes);
                strings.end_value();
            }
            Values::Record(record) if peek == Peek::Object => {
                let start = jiter.current_index();
                if matches!(self.ty, Type::Range(_)) {
                    record.read(row, jiter, UnknownKeys::Reject, rules)?;
                    record.check_range(row).map_err(|reason| Fault::of(jiter.slice_to_current(start), reason))?;
                } else {
                    record.read(row, jiter, rules.unknown_keys, rules)?;
                }
            }
            Values::List(offsets, items) if peek == Peek::Array => {
                let mut next = jiter.known_array()?;
                while let Some(peek) = next {
                    let index = items.len;
                    // An array cannot hold SQL's NULL, but an array of JSON can hold JSON's.
                    let json_null = rules.json_null || matches!(items.values, Values::Json(_));
                    items.read(index, jiter, peek, JsonRules { json_null, ..rules })?;
                    if items.len == index {
                        return Err(Fault::new(NULL_ELEMENT));
                    }
                    next = jiter.array_step()?;
                }
                offsets.push(items.len as i32);
            }
            Values::Text(_) | Values::Checked(_)
                if self.guess.is_none() && matches!(self.ty, Type::String(_) | Type::Geography) =>
            {
                let mut text = Vec::new();
                append_json(skip_value(jiter, peek)?, &mut text);
                return self.push_text(row, &text);
            }
            _ => return Err(self.wrong_shape(skip_value(jiter, peek)?)),
        }
        self.len += 1;
        Ok(())
    }

    /// Takes a JSON document as this column's value.
    pub fn push_json_text(&mut self, row: usize, text: &[u8]) -> Checked {
        let mut jiter = parser(text);
        let mut read = || -> Checked {
            let peek = jiter.peek()?;
            self.read(row, &mut jiter, peek, JsonRules { unknown_keys: UnknownKeys::Reject, json_null: true })?;
            Ok(jiter.finish()?)
        };
        read().map_err(|fault| if fault.cause == Cause::Syntax { Fault::of(text, fault.to_string()) } else { fault })
    }

    #[cold]
    fn wrong_shape(&self, text: &[u8]) -> Box<Fault> {
        match self.values {
            Values::List(..) => Fault::of(text, "not an array"),
            _ => Fault::of(text, format!("not a value of type {}", self.ty)),
        }
    }
}
