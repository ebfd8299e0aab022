//! Looks at the inputs, and plans their columns.

use std::sync::Arc;

use bqferry_model::{Error, Field, MAX_COLUMNS, Result, Schema, Type};
use rayon::prelude::*;

use super::{
    DateOrder, DecimalMark, Input, TextOptions,
    csv::Mapping,
    cutter::Piece,
    input::{Progress, Source},
    plan::Plan,
    text::{Form, TextReader},
    typed::{TypedReader, Union},
};
use crate::{
    Format,
    decode::{
        Conformer,
        infer::{Guess, Inferred, Locale, Members, Reading, Resolver, Scope},
        names::{Lookup, column_key},
    },
};

/// How much of the first text file is sampled, and of each one after it.
const SAMPLE_BYTES: [usize; 2] = [2 << 20, 64 << 10];
const SURVEY_BYTES: usize = 1 << 20;
/// With more inputs than this, their temporary copies are not kept open.
const MOST_COPIES: usize = 64;

/// The inputs, and what is settled about them when they are first opened.
pub struct Inputs {
    pub sources: Vec<Source>,
    /// For each text file.
    pub forms: Vec<Option<Form>>,
    options: Arc<TextOptions>,
    /// Its known columns include those of the typed files.
    scope: Scope,
    typed: Union,
    locale: Locale,
    pub bytes_per_row: usize,
}

pub enum Open {
    Text(TextReader, Option<Arc<Mapping>>),
    /// With the number of the next row.
    Typed(TypedReader, u64, Arc<Conformer>),
}

pub struct Survey {
    columns: Members,
    pub is_complete: bool,
}

fn is_text(source: &Source) -> bool {
    matches!(source.kind().format, Format::Csv | Format::Tsv | Format::Jsonl)
}

impl Inputs {
    pub fn open(inputs: Vec<Input>, options: TextOptions, known: Option<&Schema>, select: &[String]) -> Result<Self> {
        let mut sources: Vec<_> = inputs.into_iter().map(Source::new).collect();
        let mut scope = Scope { known: known.map_or(Vec::new(), |known| known.fields.clone()), select: select.into() };
        let (mut typed, many) = (Union::default(), sources.len() > MOST_COPIES);
        for source in sources.iter_mut().filter(|source| !is_text(source)) {
            let reader = TypedReader::open(source, &scope, &Progress::default())?;
            typed.add(&reader, &scope.known).map_err(|error| error.at(source.name()))?;
            if many {
                source.release();
            }
        }
        // Text has no REQUIRED, and an existing table can gain no such column.
        typed.finish(&mut scope.known, (known.is_some() && !options.known_are_hints) || sources.iter().any(is_text));
        let reading = |second: bool| if second { Reading::Second } else { Reading::First };
        let locale = Locale {
            numbers: options.decimal_mark.map(|mark| reading(mark == DecimalMark::Comma)),
            dates: options.date_order.map(|order| reading(order == DateOrder::Mdy)),
            ..Locale::default()
        };
        let forms = vec![None; sources.len()];
        Ok(Self { sources, forms, options: options.into(), scope, typed, locale, bytes_per_row: usize::MAX })
    }

    /// Surveys the start of each text file, or all of it.
    pub fn survey(&mut self, everything: bool) -> Result<Survey> {
        let mut survey = Survey { columns: Members::default(), is_complete: true };
        let files = self.sources.iter_mut().zip(&mut self.forms).filter(|(source, _)| is_text(source));
        let mut waiting = Vec::new();
        let (options, scope) = (&self.options, &self.scope);
        let mut merge = |waiting: &mut Vec<(Form, Piece, Locale)>| {
            let survey_one = |(form, piece, locale): &(Form, _, _)| form.survey(piece, options, scope, *locale);
            let found: Vec<_> = match &waiting[..] {
                [only] => vec![survey_one(only)],
                several => several.par_iter().map(survey_one).collect(),
            };
            waiting.clear();
            found.into_iter().for_each(|members| survey.columns.merge(members));
            if !survey.columns.is_too_wide() {
                return Ok(());
            }
            Err(Error::invalid(format!("the input has more than the {MAX_COLUMNS} columns that BigQuery allows"))
                .remedy("choose fewer with --select"))
        };
        for (index, (source, form)) in files.enumerate() {
            let mut reader = TextReader::open(source, form.as_ref(), options, scope, &Progress::default())?;
            *form = Some(reader.form.clone());
            if let Form::Csv(layout) = &reader.form {
                self.locale.semicolons |= layout.dialect.delimiter == b';';
                self.locale.commas |= layout.dialect.delimiter == b',';
                // A header alone names its columns.
                waiting.push((reader.form.clone(), Piece::default(), self.locale));
            }
            while let Some(piece) = reader.next(if everything { SURVEY_BYTES } else { SAMPLE_BYTES[index.min(1)] })? {
                self.bytes_per_row = self.bytes_per_row.min(piece.text.len().max(1 << 12) / piece.rows.max(1));
                survey.is_complete &= everything || piece.is_last;
                waiting.pop_if(|(_, piece, _)| piece.line == 0);
                waiting.push((reader.form.clone(), piece, self.locale));
                if waiting.len() > 1 && waiting.len() >= 2 * rayon::current_num_threads().min(8) {
                    merge(&mut waiting)?;
                }
                if !everything {
                    break;
                }
            }
        }
        merge(&mut waiting)?;
        Ok(survey)
    }

    pub fn plan(&self, survey: &Survey) -> Result<(Plan, Vec<String>)> {
        let mut resolver = Resolver { scope: &self.scope, locale: self.locale, notes: self.typed.notes.clone() };
        let of_text = resolver.columns(&survey.columns)?;
        let known = Lookup::new(&self.scope.known);
        let typed = self.typed.fields.iter().filter_map(|field| known.find(&field.name));
        let mut columns: Vec<_> = typed
            .map(|index| Inferred { field: self.scope.known[index].clone(), guess: Guess::default(), spelling: None })
            .collect();
        let of_typed = Lookup::new(&self.typed.fields);
        for column in of_text {
            match of_typed.find(&column.field.name) {
                Some(index) => columns[index] = column,
                None => columns.push(column),
            }
        }
        let columns = self.select(columns, survey)?;
        let selects = !self.scope.select.is_empty();
        let plan = Plan::new(columns, survey.is_complete, selects, self.options.clone(), self.locale);
        if !plan.schema.fields.is_empty() {
            plan.schema.check()?;
        }
        Ok((plan, resolver.notes))
    }

    /// Puts the columns in the order of the selection, all of which must be there unless the input is empty.
    fn select(&self, mut columns: Vec<Inferred>, survey: &Survey) -> Result<Vec<Inferred>> {
        let keys: Vec<_> = self.scope.select.iter().map(|name| column_key(name)).collect();
        let found: Vec<_> = columns.iter().map(|column| column_key(&column.field.name)).collect();
        let names = self.typed.all_names.iter().chain(survey.columns.shapes.iter().map(|(name, _)| name));
        if let Some(missing) = keys.iter().position(|key| !found.contains(key)) {
            let offered = names.map(|name| Field::new(name, Type::STRING));
            let offered = Schema::new(offered.collect());
            if !offered.fields.is_empty() {
                offered.index_of(&self.scope.select[missing])?;
            }
        }
        columns.sort_by_cached_key(|column| keys.iter().position(|key| *key == column_key(&column.field.name)));
        Ok(columns)
    }

    pub fn open_one(&mut self, index: usize, plan: &Plan, progress: &Progress) -> Result<Open> {
        let many = self.sources.len() > MOST_COPIES;
        let source = &mut self.sources[index];
        let Some(form) = &self.forms[index] else {
            let reader = TypedReader::open(source, &self.scope, progress)?;
            if many {
                source.release();
            }
            let conformer = Conformer::new(&reader.schema, &plan.schema).map_err(|error| error.at(source.name()))?;
            return Ok(Open::Typed(reader, 1, conformer.into()));
        };
        let mapping = if let Form::Csv(layout) = form { Some(Mapping::new(layout.clone(), plan).into()) } else { None };
        Ok(Open::Text(TextReader::open(source, Some(form), &self.options, &self.scope, progress)?, mapping))
    }
}
