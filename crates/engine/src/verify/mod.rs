//! Do two places hold the same rows? Order does not count; repeats do.

mod ledger;
mod side;

use std::fmt;

use arrow::array::{ArrayRef, AsArray};
use bqferry_formats::encode::cell_text;
use bqferry_model::{Chunk, Error, Field, Mode, Result, Schema, Type};

pub use self::ledger::Match;
use self::side::Side;
use crate::{Context, Demand, Place, Rows, Source, SourceOptions, Step, digest, pool};

/// How two sets of rows differ, in sentences.
#[derive(Debug)]
pub struct Difference(Vec<String>);

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

pub struct Comparison {
    pub rows: [u64; 2],
    pub difference: Option<Difference>,
}

/// Compares any two places. Text is read as the types of the other side, where that has types of its own.
pub async fn compare(context: &Context, places: [Place; 2], options: &SourceOptions) -> Result<Comparison> {
    if options.read.rows.limit.is_some() {
        return Err(Error::invalid("--limit would compare two arbitrary subsets").remedy("narrow tables with --where"));
    }
    // A filter can only be run by BigQuery, so beside a table it speaks of the table alone.
    let has_table = places.iter().any(|place| matches!(place, Place::Table(_)));
    let for_files = SourceOptions { read: options.read.without_table_options(), ..options.clone() };
    let mut sources = Vec::new();
    for place in &places {
        let options = if has_table && !matches!(place, Place::Table(_)) { &for_files } else { options };
        let source = Source::find(context, std::slice::from_ref(place), options).await?.repeatable().await?;
        sources.push((place, source));
    }
    let swapped = sources[1].1.typed_rank() > sources[0].1.typed_rank();
    let [(lead_place, lead), (other_place, other)] =
        if swapped { [&sources[1], &sources[0]] } else { [&sources[0], &sources[1]] };

    let lead_rows = open(context, lead, options, None).await?;
    let lead_schema = lead_rows.schema().clone();
    let other_rows = open(context, other, options, Some(&lead_schema)).await;
    let other_rows = match other_rows {
        Ok(rows) => rows,
        Err(error) => {
            lead_rows.close().await;
            return Err(error);
        }
    };
    let (schema, mut findings) = common_columns([(lead_place, &lead_schema), (other_place, other_rows.schema())]);
    let (lead_side, other_side) =
        tokio::join!(Side::read(lead_rows, &schema, &[]), Side::read(other_rows, &schema, &[]));
    let sides = [lead_side?, other_side?];

    let mut rows = [sides[0].rows, sides[1].rows];
    if rows == [0, 0] && sides.iter().all(|side| side.unreadable.is_empty()) {
        // A text file without rows may have no columns either.
        findings.clear();
    }
    if rows[0] != rows[1] {
        findings.push(format!("{lead_place} has {} rows and {other_place} has {}", rows[0], rows[1]));
    }
    findings
        .extend(sides.iter().flat_map(|side| &side.unreadable).map(|reject| format!("cannot equal any row: {reject}")));
    if !sides[0].same_as(&sides[1]) {
        findings.extend(Side::differing_columns(&sides, &schema));
        let surplus = Side::surplus(context, sides, Match::Exactly).await?;
        for ((place, source), surplus) in [(lead_place, lead), (other_place, other)].into_iter().zip(surplus) {
            if surplus.rows > 0 {
                findings.push(format!("rows that are only in {place} ({}):", surplus.rows));
                let rows = open(context, source, options, Some(&lead_schema)).await?;
                findings.extend(show(rows, &schema, surplus.examples).await?);
            }
        }
    }
    if swapped {
        rows.reverse();
    }
    Ok(Comparison { rows, difference: (!findings.is_empty()).then_some(Difference(findings)) })
}

async fn open(context: &Context, source: &Source, options: &SourceOptions, known: Option<&Schema>) -> Result<Rows> {
    source.clone().open(context, options, Demand { known, ..Demand::default() }).await
}

/// The columns that both have, with the first one's types, and a sentence for each that only one has.
fn common_columns(sides: [(&Place, &Schema); 2]) -> (Schema, Vec<String>) {
    let has = |side: usize, field: &Field| Field::position(&sides[side].1.fields, &field.name).is_some();
    let mut findings = Vec::new();
    for (side, (place, schema)) in sides.iter().enumerate() {
        // JSON lines have no key for a JSON column that is NULL throughout; the rows then tell whether it was.
        let lone = schema.fields.iter().filter(|field| !has(1 - side, field) && (side, &field.ty) != (0, &Type::Json));
        findings.extend(lone.map(|field| format!("column `{}` is only in {place}", field.name)));
    }
    let common = sides[0].1.fields.iter().filter(|field| has(1, field) || field.ty == Type::Json);
    let relaxed =
        |field: &Field| field.clone().with_mode(if field.mode == Mode::Required { Mode::Nullable } else { field.mode });
    (Schema::new(common.map(relaxed).collect()), findings)
}

/// Finds the rows with these hashes, and prints each with its place.
async fn show(mut rows: Rows, schema: &Schema, mut hashes: Vec<u64>) -> Result<Vec<String>> {
    const SHOWN_CHARS: usize = 400;
    let mut lines = Vec::new();
    let search = async {
        rows.convert_to(schema.clone())?;
        let columns: Vec<_> = (0..schema.fields.len()).collect();
        while !hashes.is_empty()
            && let Step::Rows(chunk) = rows.next().await?
        {
            for (row, hash) in digest::rows(&schema.fields, &chunk.batch, &columns).into_iter().enumerate() {
                let Some(found) = hashes.iter().position(|wanted| *wanted == hash) else { continue };
                hashes.swap_remove(found);
                let cell = |(field, column): (&Field, &ArrayRef)| match cell_text(field, column, row) {
                    Some(text) if matches!(field.ty, Type::String(_)) => format!("{}={text:?}", field.name),
                    text => format!("{}={}", field.name, text.as_deref().unwrap_or("NULL")),
                };
                let cells = schema.fields.iter().zip(chunk.batch.columns()).map(cell).collect::<Vec<_>>().join(", ");
                lines.push(format!(
                    "  {}: {}",
                    chunk.positions.of(row),
                    cells.chars().take(SHOWN_CHARS).collect::<String>()
                ));
            }
        }
        Result::<()>::Ok(())
    };
    let outcome = search.await;
    rows.close().await;
    outcome.map(|()| lines)
}

/// The rows that a run has written, for `--verify`.
pub struct Written {
    pub schema: Schema,
    /// Where the chunks hold the schema's columns.
    columns: Vec<usize>,
    delete_when: Option<usize>,
    key: Vec<usize>,
    side: Side,
}

impl Written {
    /// `delete_when` names the column that marks deletes, which the destination does not get.
    pub fn new(chunks: &Schema, key: &[String], delete_when: Option<&str>) -> Self {
        let delete_when = delete_when.and_then(|name| Field::position(&chunks.fields, name));
        let columns: Vec<_> = (0..chunks.fields.len()).filter(|&index| Some(index) != delete_when).collect();
        let schema = Schema::new(columns.iter().map(|&index| chunks.fields[index].clone()).collect());
        let key = key.iter().filter_map(|name| Field::position(&schema.fields, name)).collect();
        Self { side: Side::new(&schema), schema, columns, delete_when, key }
    }

    pub async fn add(&mut self, chunk: &Chunk) -> Result<()> {
        let (batch, fields) = (chunk.batch.project(&self.columns)?, self.schema.fields.clone());
        let cells = pool::run(move || side::cells(&fields, &batch)).await;
        let marks = self.delete_when.and_then(|index| chunk.batch.column(index).as_boolean_opt());
        let deletes =
            marks.map(|marks| marks.iter().map(|mark| mark == Some(true)).collect()).or(chunk.deletes.clone());
        self.side.add(&cells, &Chunk { deletes, ..chunk.clone() }, &self.key)
    }

    /// Reads the destination. `refused` rows were added here and then refused by BigQuery.
    pub async fn check(
        self,
        context: &Context,
        destination: Source,
        rule: Match,
        refused: u64,
    ) -> Result<Option<Difference>> {
        let apart = context.with_fresh_meter();
        let found = async {
            let rows = open(&apart, &destination, &SourceOptions::default(), Some(&self.schema)).await?;
            Side::read(rows, &self.schema, &self.key).await
        };
        let sides = [self.side, found.await.map_err(|error| error.at("the rows landed, but --verify failed"))?];
        context.meter.bytes_billed.add(apart.meter.bytes_billed.get());
        let columns = Side::differing_columns(&sides, &self.schema).filter(|_| rule == Match::Exactly);
        let [missing, extra] = Side::surplus(context, sides, rule).await?.map(|surplus| surplus.rows);
        let counts = format!("{missing} of the rows written are not in the destination, and {extra} others are");
        Ok((missing > refused || extra > 0).then(|| Difference([counts].into_iter().chain(columns).collect())))
    }
}
