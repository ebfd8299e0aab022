//! Going on from a position that another program saved. Where it leaves a doubt, rows are read again.

use bqferry_model::{Field, Result};

use super::{CursorMark, condition, key, next_chunk, sieve::MOST_HASHES, tally::Tally};
use crate::{
    Context, digest,
    read::{Mark, Plan, reader::Reader},
    sql,
};

/// A value of a column, as text.
#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    pub column: String,
    pub value: String,
}

impl Plan {
    /// The mark of a read that got as far as `cursor`. The rows that tie with it come again, unless there are
    /// still exactly as many as `ties_delivered`.
    pub async fn mark_at(&self, context: &Context, cursor: &Bound, ties_delivered: Option<u64>) -> Result<Mark> {
        let (field, value) = self.typed(cursor)?;
        let mut ties =
            self.clone().narrowed(Some(format!("{} = {}", sql::name(&field.name), sql::literal(&field.ty, &value))));
        if !ties.schema.fields.contains(&field) {
            ties.schema.fields.push(field.clone());
        }
        let hashed = ties.schema.fields.iter().map(|field| field.name.clone()).collect();
        let edge = match ties_delivered {
            Some(count @ 1..=MOST_HASHES) => tally_if_count(context, ties, count).await?,
            _ => None,
        };
        let (high, floor, edge) = (Some(value.clone()), Some(value), edge.unwrap_or_default());
        Ok(Mark::Cursor(CursorMark { column: field.name, high, floor, edge, hashed, snapshot: None }))
    }

    /// What is left after a read in key order that got as far as `key`. If it began when the highest cursor value
    /// was `cursor`, the rows that have changed since are left too.
    pub fn past_key(&self, key: &Bound, cursor: Option<&Bound>) -> Result<Self> {
        let beyond =
            |operator, bound| self.typed(bound).map(|(field, value)| condition(&field, operator, Some(&value)));
        let alternatives = [Some(beyond(">", key)?), cursor.map(|cursor| beyond(">=", cursor)).transpose()?];
        Ok(self.clone().narrowed(Some(alternatives.into_iter().flatten().collect::<Vec<_>>().join(" OR "))))
    }

    fn typed(&self, bound: &Bound) -> Result<(Field, String)> {
        let columns = &self.facts().expect("only tables have positions").columns;
        let field = columns.fields[columns.index_of(&bound.column)?].clone();
        key::check_orderable(&field)?;
        key::canonical(&field, &bound.value).map(|value| (field, value))
    }
}

impl Mark {
    /// The cursor's column and its highest value, once a row has had one.
    pub fn highest(&self) -> Option<Bound> {
        let Self::Cursor(mark) = self else { return None };
        Some(Bound { column: mark.column.clone(), value: mark.high.clone()? })
    }
}

/// The plan's rows, if there are just `count` of them.
async fn tally_if_count(context: &Context, plan: Plan, count: u64) -> Result<Option<Tally>> {
    let fields = plan.schema.fields.clone();
    let (mut reader, mut tally) = (Reader::open(context, plan, None).await?, Tally::default());
    let read = async {
        while tally.count <= count
            && let Some(chunk) = next_chunk(&mut reader).await?
        {
            let hashes = digest::rows(&fields, &chunk.batch, &(0..fields.len()).collect::<Vec<_>>());
            hashes.into_iter().for_each(|hash| tally.add(hash, MOST_HASHES));
        }
        Ok(())
    };
    let outcome = read.await;
    reader.close().await;
    outcome.map(|()| Some(tally).filter(|tally| tally.count == count))
}
