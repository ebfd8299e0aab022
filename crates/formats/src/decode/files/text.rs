//! What CSV and JSON files have in common: they are cut into pieces, and surveyed for their types.

use std::{ops::ControlFlow, sync::Arc};

use bqferry_model::{Error, Result};

use super::{
    TextOptions,
    csv::Layout,
    cutter::{Cutter, Piece},
    framing::Framing,
    input::{Progress, Source},
};
use crate::{
    Format,
    decode::infer::{Locale, Members, Scope},
};

const JSON_HEAD_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub enum Form {
    Csv(Arc<Layout>),
    Json(Framing),
}

pub struct TextReader {
    name: Arc<str>,
    cutter: Cutter,
    pub form: Form,
    options: Arc<TextOptions>,
    /// What was left out of the file.
    pub notes: Vec<String>,
}

impl TextReader {
    /// Finds the form of the file, unless an earlier reading has.
    pub fn open(
        source: &mut Source,
        form: Option<&Form>,
        options: &Arc<TextOptions>,
        scope: &Scope,
        progress: &Progress,
    ) -> Result<Self> {
        let mut cutter = Cutter::open(source, options.encoding.as_deref(), progress)?;
        let name = source.name().clone();
        let (head, _) = cutter.peek(8)?;
        if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(Error::invalid(format!("{name} is {what}, not {}", source.kind()))
                .remedy("convert it, or name its format by the extension or with --format"));
        }
        let form = match (form, source.kind().format) {
            (Some(form), _) => form.clone(),
            (None, Format::Jsonl) => Form::Json(Framing::of(cutter.peek(JSON_HEAD_BYTES)?.0)),
            (None, format) => {
                let usual = if format == Format::Tsv { b'\t' } else { b',' };
                let expected = if options.known_are_hints { &[][..] } else { &scope.known };
                let layout = Layout::find(&mut cutter, usual, options, expected);
                Form::Csv(layout.map_err(|error| error.at(&name))?.into())
            }
        };
        let mut notes = Vec::new();
        if let Form::Csv(layout) = &form {
            cutter.skip(layout.start)?;
            notes.clone_from(&layout.notes);
        }
        Ok(Self { name, cutter, form, options: options.clone(), notes })
    }

    pub fn next(&mut self, size: usize) -> Result<Option<Piece>> {
        match &self.form {
            Form::Csv(layout) => {
                let mut piece = self.cutter.next(size, |text| layout.boundary(text))?;
                if let Some(last) = piece.as_mut().filter(|piece| piece.is_last) {
                    self.notes.extend(layout.trim_tail(last, &self.options).map_err(|error| error.at(&self.name))?);
                }
                Ok(piece)
            }
            Form::Json(framing) => {
                let mut piece = self.cutter.next(size, |text| framing.boundary(text))?;
                piece.iter_mut().try_for_each(|piece| framing.inspect(piece)).map_err(|error| error.at(&self.name))?;
                Ok(piece)
            }
        }
    }
}

const NOT_TEXT: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "a ZIP archive or an Excel workbook"),
    (b"\xD0\xCF\x11\xE0", "an Excel workbook"),
    (b"\x1F\x8B", "compressed with gzip"),
    (b"\x28\xB5\x2F\xFD", "compressed with zstd"),
    (b"PAR1\x15", "Parquet"),
    (b"Obj\x01", "Avro"),
    (b"ARROW1\0", "Arrow"),
];

impl Form {
    pub fn survey(&self, piece: &Piece, options: &TextOptions, scope: &Scope, locale: Locale) -> Members {
        match self {
            Self::Csv(layout) => layout.survey(piece, options, scope, locale),
            Self::Json(framing) => {
                let mut members = Members::default();
                let _ = framing.each_row(piece, |text, _| {
                    members.survey_json(text, scope);
                    if members.is_too_wide() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                });
                members
            }
        }
    }
}
