//! The rows in a reply to getQueryResults or tabledata.list.

use arrow::array::{RecordBatch, RecordBatchOptions};
use bqferry_model::{Error, RangeOf, Result, Schema, Type, arrow_form, text};
use jiter::{Jiter, Peek};

use super::{
    column::{Column, Record, Values},
    fault::{Checked, Fault, NULL_ELEMENT},
};

/// The page must have been requested with `useInt64Timestamp`.
pub fn decode_rest_page(body: &[u8], schema: &Schema) -> Result<RecordBatch> {
    let mut record = Record::new(&schema.fields, &[]);
    let mut rows = 0;
    let page = member(&mut Jiter::new(body), "rows", |jiter| {
        elements(jiter, |jiter| {
            rows += 1;
            read_record(&mut record, rows - 1, jiter)
        })
    });
    page.map_err(|fault| Error::failed(format!("cannot read the rows that BigQuery sent: {fault}")))?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(arrow_form::schema(schema), record.finish(rows)?, &options)?)
}

/// Passes over an object, and reads the value of one key unless it is absent or null.
fn member(jiter: &mut Jiter, key: &str, mut read: impl FnMut(&mut Jiter) -> Checked) -> Checked {
    let mut next = jiter.next_object_bytes()?;
    while let Some(found) = next {
        if found == key.as_bytes() && jiter.peek()? != Peek::Null {
            read(jiter)?;
        } else {
            jiter.next_skip()?;
        }
        next = jiter.next_key_bytes()?;
    }
    Ok(())
}

fn elements(jiter: &mut Jiter, mut read: impl FnMut(&mut Jiter) -> Checked) -> Checked {
    let mut next = jiter.next_array()?;
    while next.is_some() {
        read(jiter)?;
        next = jiter.array_step()?;
    }
    Ok(())
}

fn read_record(record: &mut Record, row: usize, jiter: &mut Jiter) -> Checked {
    let mut columns = record.columns.iter_mut();
    member(jiter, "f", |jiter| {
        elements(jiter, |jiter| {
            let column = columns.next().ok_or_else(|| Fault::new("a row has more cells than the schema"))?;
            read_cell(column, row, jiter).map_err(|fault| column.blame(fault))
        })
    })?;
    columns.next().map_or(Ok(()), |_| Err(Fault::new("a row has fewer cells than the schema")))
}

fn read_cell(column: &mut Column, row: usize, jiter: &mut Jiter) -> Checked {
    member(jiter, "v", |jiter| {
        column.reach(row);
        match &mut column.values {
            Values::List(offsets, items) => {
                elements(jiter, |jiter| {
                    let index = items.len;
                    read_cell(items, index, jiter)?;
                    if items.len > index { Ok(()) } else { Err(Fault::new(NULL_ELEMENT)) }
                })?;
                offsets.push(items.len as i32);
            }
            Values::Record(record) if matches!(column.ty, Type::Struct(_)) => read_record(record, row, jiter)?,
            _ => return push_scalar(column, row, jiter.next_str()?.as_bytes()),
        }
        column.len += 1;
        Ok(())
    })
}

fn push_scalar(column: &mut Column, row: usize, cell: &[u8]) -> Checked {
    let micros = |text| match text::parse_int(text) {
        Ok(micros) if !text.contains(&b'.') && text::MICROS_RANGE.contains(&micros) => Ok(micros),
        _ => Err(Fault::of(text, "not a TIMESTAMP in whole microseconds")),
    };
    match (&mut column.values, &column.ty) {
        (Values::Micros(values, _), Type::Timestamp) => values.push(micros(cell)?),
        (Values::Record(bounds), Type::Range(RangeOf::Timestamp)) => {
            let texts = text::split_range(cell).map_err(|reason| Fault::of(cell, reason))?;
            for (column, bound) in bounds.columns.iter_mut().zip(texts) {
                column.reach(row);
                bound.map_or(Ok(()), |bound| push_scalar(column, row, bound))?;
            }
        }
        _ => return column.push_text(row, cell),
    }
    column.len += 1;
    Ok(())
}
