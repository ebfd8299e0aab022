//! From blocks of lines to chunks, on the pool.

pub mod batch;
pub mod fixed;
pub mod lines;
pub mod message;
pub mod outlet;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use bqferry_model::{Chunk, Error, Result};
use serde_json::value::RawValue;

use self::{
    lines::Block,
    message::{BatchMessage, Envelope, Head, Malformed, SchemaMessage, StateMessage, parse, parser, raw_value},
    outlet::{Note, Outlet, Rows},
};

/// Where each stream's records go, as the SCHEMA messages so far have it.
#[derive(Default)]
pub struct Plan {
    pub streams: HashMap<String, Stream>,
    /// Decoders that have learned their keys, for the next block.
    spare: Mutex<Vec<HashMap<String, Vec<Rows>>>>,
}

#[derive(Clone)]
pub struct Stream {
    /// Its latest SCHEMA, since some taps repeat that before every record.
    pub declaration: Arc<[u8]>,
    pub outlets: Vec<Arc<Outlet>>,
}

/// Where a block's lines come from.
#[derive(Clone)]
pub enum Origin {
    Messages,
    /// Each line is a bare record.
    Batch {
        stream: String,
        url: String,
        version: Option<i64>,
    },
}

/// A place in a block.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    offset: usize,
    lines: u64,
}

/// A block's lines, up to its end or to one that has to be acted on before the next is read.
#[derive(Default)]
pub struct Piece {
    /// Each with the index of its sink.
    pub chunks: Vec<(usize, Chunk)>,
    pub state: Option<Box<RawValue>>,
    /// Streams, with properties that their SCHEMA lacks.
    pub undeclared: Vec<(String, String)>,
    /// The message that ended the piece, its line, and what follows it.
    pub stop: Option<(Control, u64, Cursor)>,
}

pub enum Control {
    Schema(SchemaMessage, Arc<[u8]>),
    Batch(BatchMessage),
    Activate { stream: String, version: i64 },
    Malformed(Error),
}

struct Reading<'a> {
    plan: &'a Plan,
    block: &'a Block,
    spare: HashMap<String, Vec<Rows>>,
    /// The streams that have had records, with their rows for each outlet.
    open: Vec<(String, Vec<Rows>)>,
    places: HashMap<String, usize>,
    /// The last RECORD's text up to its record, what that said, and its place in `open`.
    last: Option<(&'a [u8], Envelope, usize)>,
    state: Option<Box<RawValue>>,
}

impl Plan {
    pub fn new(streams: HashMap<String, Stream>) -> Self {
        Self { streams, spare: Mutex::default() }
    }

    pub fn stream(&self, name: &str) -> Result<&Stream, Malformed> {
        self.streams.get(name).ok_or_else(|| Malformed(format!("stream `{name}` has had no SCHEMA message yet")))
    }

    pub fn decode(&self, block: &Block, from: Cursor, origin: &Origin) -> Result<Piece> {
        let spare = self.spare.lock().expect("no holder panics").pop().unwrap_or_default();
        let (open, places) = Default::default();
        let mut reading = Reading { plan: self, block, spare, open, places, last: None, state: None };
        let mut piece = Piece { stop: reading.read(from, origin), state: reading.state, ..Piece::default() };
        for (stream, outlets) in &mut reading.open {
            let source = match origin {
                Origin::Messages => format!("stream `{stream}`").into(),
                Origin::Batch { url, .. } => format!("stream `{stream}`, {url}").into(),
            };
            for rows in outlets {
                piece.chunks.push((rows.sink(), rows.flush(block, &source)?));
                piece.undeclared.extend(rows.undeclared().into_iter().map(|path| (stream.clone(), path)));
            }
        }
        // Decoders keep buffers, so those of streams that have gone quiet are let go.
        self.spare.lock().expect("no holder panics").push(reading.open.into_iter().collect());
        Ok(piece)
    }
}

impl Reading<'_> {
    fn read(&mut self, mut cursor: Cursor, origin: &Origin) -> Option<(Control, u64, Cursor)> {
        let text = &self.block.text;
        if self.block.first_line == 1 && cursor.offset == 0 && text.starts_with("\u{feff}".as_bytes()) {
            cursor.offset = 3;
        }
        while cursor.offset < text.len() {
            let (start, number) = (cursor.offset, self.block.first_line + cursor.lines);
            let end = memchr::memchr(b'\n', &text[start..]).map_or(text.len(), |length| start + length);
            cursor = Cursor { offset: end + 1, lines: cursor.lines + 1 };
            let outcome = match origin {
                _ if text[start..end].trim_ascii_start().is_empty() => continue,
                Origin::Messages => self.message(start, end, number),
                Origin::Batch { stream, version, .. } => {
                    let envelope = Envelope { extracted_at: None, version: *version };
                    self.place(stream).and_then(|at| self.record(at, start..end, number, envelope, Tail::Nothing))
                }
            };
            let control = outcome.unwrap_or_else(|Malformed(cause)| {
                let error = Error::invalid(cause);
                let is_cut_off = end == text.len() && raw_value(&mut parser(&text[start..])).is_err();
                Some(Control::Malformed(match is_cut_off {
                    true => error.at("the input ends in mid-line").remedy("see why the tap stopped"),
                    false => error,
                }))
            });
            if let Some(control) = control {
                return Some((control, number, cursor));
            }
        }
        None
    }

    fn message(&mut self, start: usize, end: usize, number: u64) -> Result<Option<Control>, Malformed> {
        let line = &self.block.text[start..end];
        if let Some((head, envelope, at)) = self.last.filter(|(head, ..)| line.starts_with(head)) {
            return self.record(at, start + head.len()..end, number, envelope, Tail::Members);
        }
        let Head { kind, stream, record, envelope, has_tail } = Head::read(line)?;
        let kind = kind.ok_or_else(|| Malformed("the message has no `type`".into()))?;
        let lacks = |key| Malformed(format!("the {kind} message has no `{key}`"));
        let stream = stream.ok_or_else(|| lacks("stream"));
        match kind.as_str() {
            "RECORD" => {
                let (at, offset) = (self.place(&stream?)?, record.ok_or_else(|| lacks("record"))?);
                self.last = has_tail.then_some((&line[..offset], envelope, at));
                self.record(
                    at,
                    start + offset..end,
                    number,
                    envelope,
                    if has_tail { Tail::Members } else { Tail::Read },
                )
            }
            "STATE" => {
                self.state = Some(parse::<StateMessage>(&kind, line)?.value);
                Ok(None)
            }
            "SCHEMA" => match self.plan.streams.get(&stream?) {
                Some(known) if *known.declaration == *line => Ok(None),
                _ => Ok(Some(Control::Schema(parse(&kind, line)?, line.into()))),
            },
            "BATCH" => Ok(Some(Control::Batch(parse(&kind, line)?))),
            "ACTIVATE_VERSION" => Ok(Some(Control::Activate {
                stream: stream?,
                version: envelope.version.ok_or_else(|| lacks("version"))?,
            })),
            _ => Err(Malformed(format!("Singer has no message of type `{kind}`"))),
        }
    }

    fn place(&mut self, stream: &str) -> Result<usize, Malformed> {
        if let Some(&at) = self.places.get(stream) {
            return Ok(at);
        }
        let outlets = &self.plan.stream(stream)?.outlets;
        let rows = self.spare.remove(stream).unwrap_or_else(|| outlets.iter().cloned().map(Rows::new).collect());
        self.places.insert(stream.into(), self.open.len());
        self.open.push((stream.into(), rows));
        Ok(self.open.len() - 1)
    }

    /// `span` reaches from the record to the end of its line.
    #[inline]
    fn record(
        &mut self,
        at: usize,
        span: std::ops::Range<usize>,
        line: u64,
        mut envelope: Envelope,
        tail: Tail,
    ) -> Result<Option<Control>, Malformed> {
        let (text, (stream, outlets)) = (&self.block.text[span.clone()], &mut self.open[at]);
        let mut read = || {
            if let [rows] = &mut outlets[..]
                && rows.is_direct()
            {
                let (length, is_row) = rows.push_direct(text, line)?;
                tail.read(&text[length..], &mut envelope)?;
                if is_row {
                    rows.note(Note { line, envelope, record: span.start..span.start + length });
                }
                return Ok(None);
            }
            let mut jiter = parser(text);
            let record = raw_value(&mut jiter)?;
            tail.read(&text[jiter.current_index()..], &mut envelope)?;
            outlets.iter_mut().for_each(|rows| rows.push(record, line, envelope));
            Ok(None)
        };
        read().map_err(|Malformed(cause)| Malformed(format!("stream `{stream}`: {cause}")))
    }
}

/// What follows a record on its line.
#[derive(Clone, Copy)]
enum Tail {
    Nothing,
    /// The rest of its message.
    Members,
    /// The same, but read already.
    Read,
}

impl Tail {
    fn read(self, text: &[u8], envelope: &mut Envelope) -> Result<(), Malformed> {
        match self {
            Self::Nothing => Ok(parser(text).finish()?),
            Self::Members => envelope.finish(text),
            Self::Read => Ok(()),
        }
    }
}
