//! From a saved state, ours or that of Airbyte's connector, to what is left to read. Where a state leaves a doubt,
//! rows come again.

use bqferry_engine::read::{Bound, Mark, Pass, Plan};
use bqferry_model::{Error, Field, Result, Schema, Type};
use serde_json::Value;

use crate::{
    state::{Position, Saved},
    stream::Request,
};

/// `None` if the state says that this full refresh is done.
pub async fn from_state(request: &Request, state: &Value) -> Result<Option<(Plan, Position)>> {
    if let Some(saved) = Saved::of(state, &request.table.schema)? {
        let position = own_position(request, saved);
        return Ok(Some((request.plan_from(&position), position)));
    }
    let is_empty = |key: &str| state[key].as_object().is_some_and(|keys| keys.is_empty());
    // The platform never clears the state of an incremental stream, so there "done" would be for ever.
    if !request.incremental
        && is_empty("primary_key")
        && is_empty("cursors")
        && state["bigquery_read_session"].is_null()
    {
        return Ok(None);
    }
    match take_over(request, state).await {
        Err(error) if error.needs_user() || !state["bigquery_read_session"].is_null() => {
            request
                .context
                .notice(format_args!("reading it all again, as its state cannot be used: {}", error.message));
            Ok(Some(afresh(request)))
        }
        outcome => outcome.map(Some),
    }
}

fn afresh(request: &Request) -> (Plan, Position) {
    (request.plan_from(&Position::default()), Position::default())
}

fn own_position(request: &Request, Saved { scope, position, .. }: Saved) -> Position {
    let (notice, now) = (|text: &str| request.context.notice(text), &request.scope);
    if scope == *now {
        position
    } else if (&scope.follows, &scope.filter) != (&now.follows, &now.filter) || position.backlog {
        notice("reading it all again, as its cursor, its filter or its columns have changed");
        Position::default()
    } else {
        if position.pass.is_some() {
            notice("the interrupted read starts again, as the columns or the lookback have changed");
        }
        Position { pass: None, ..position }
    }
}

async fn take_over(request: &Request, state: &Value) -> Result<(Plan, Position)> {
    let (context, plan, table) = (&request.context, &request.plan, &request.table.schema);
    let only_entry =
        |key: &str| match state[key].as_object().map(|entries| entries.iter().collect::<Vec<_>>()).as_deref() {
            Some([(column, value)]) => bound(table, column, value).map(Some),
            Some([_, _, ..]) => Err(Error::invalid(format!("`{key}` names several columns"))),
            _ => Ok(None),
        };
    let named = |column: &Value, value: &Value| {
        column.as_str().filter(|_| !value.is_null()).map(|name| bound(table, name, value)).transpose()
    };
    // An incremental read can go on only along the cursor that the state was written for.
    let ours = |cursor: Option<Bound>| match (cursor, &request.increment.cursor) {
        _ if !request.increment.is_on() => Ok(None),
        (Some(cursor), Some(name)) if Field::fold(&cursor.column) == Field::fold(name) => Ok(Some(cursor)),
        _ => Err(Error::invalid("it does not follow this stream's cursor")),
    };
    let mark = async |cursor: Option<Bound>, ties: Option<u64>| -> Result<Option<Mark>> {
        let Some(cursor) = cursor else { return Ok(None) };
        plan.mark_at(context, &cursor, ties).await.map(Some)
    };

    if !state["bigquery_read_session"].is_null() {
        let upper = &state["bigquery_read_cursor_upper_bound"];
        let mark = mark(ours(named(&upper["cursor"], &upper["value"])?)?, None).await?;
        if request.scope.filter.is_some() {
            return Err(Error::invalid("its read session knows nothing of the row filter"));
        }
        let pass = Pass::of_streams(context, plan, unread_streams(state, request.on_sockets)?).await?;
        return Ok((plan.clone(), Position { backlog: mark.is_some(), mark, pass: Some(pass) }));
    }
    if let Some(key) = only_entry("primary_key")? {
        let rest = request.plan_from(&Position::default()).past_key(&key, ours(only_entry("cursors")?)?.as_ref())?;
        return Ok((rest, Position::default()));
    }
    let (cursor, ties) = match only_entry("cursors")? {
        Some(cursor) => (Some(cursor), None),
        None => (named(&state["cursor_field"][0], &state["cursor"])?, whole_number(&state["cursor_record_count"])),
    };
    if cursor.is_none() || !request.increment.is_on() {
        return Ok(afresh(request));
    }
    Ok((plan.clone(), Position { mark: mark(ours(cursor)?, ties).await?, ..Position::default() }))
}

/// Each stream that has not been read to its end, with the rows taken from it.
///
/// In speed mode Airbyte's connector saves the progress of other readers before their rows are safe, so there only
/// the streams that were finished in order count as read.
fn unread_streams(state: &Value, on_sockets: bool) -> Result<Vec<(String, u64)>> {
    let names = state["bigquery_read_session"]["bigquery_read_streams"].as_array();
    let names: Option<Vec<_>> = names.and_then(|names| names.iter().map(Value::as_str).collect());
    let names = names.ok_or_else(|| Error::invalid("its read session lists no streams"))?;
    let through = whole_number(&state["bigquery_read_streams_completed_through"]);
    let complete = state["bigquery_read_streams_complete"].as_array().into_iter().flatten();
    let complete: Vec<_> = complete.filter_map(whole_number).filter(|_| !on_sockets).collect();
    let offset =
        |index: u64| whole_number(&state["bigquery_read_stream_offsets"][index.to_string()]).filter(|_| !on_sockets);
    let unread = (0..).zip(names).filter(|(index, _)| Some(*index) > through && !complete.contains(index));
    Ok(unread.map(|(index, name)| (name.into(), offset(index).unwrap_or(0))).collect())
}

fn whole_number(value: &Value) -> Option<u64> {
    value.as_f64().filter(|number| *number >= 0.0).map(|number| number as u64)
}

/// A saved value as text that is never above the value that was meant.
fn bound(table: &Schema, column: &str, value: &Value) -> Result<Bound> {
    let field = &table.fields[table.index_of(column)?];
    // A double may have rounded the number up. The one below it lies under every number that rounds so.
    let unrounded = |decimals: u8| value.as_f64().map(|number| format!("{:.*}", decimals.into(), number.next_down()));
    let text = match (&field.ty, value) {
        (Type::Int64, Value::Number(_)) => unrounded(0),
        (Type::Numeric(digits) | Type::BigNumeric(digits), Value::Number(_)) => unrounded(digits.scale),
        (Type::Float64, Value::Number(number)) => Some(number.to_string()),
        // Before 1.0 these were written as timestamps.
        (Type::Date, Value::String(text)) => text.split('T').next().map(String::from),
        (Type::DateTime, Value::String(text)) => Some(text.trim_end_matches('Z').into()),
        (_, Value::String(text)) => Some(text.clone()),
        _ => None,
    };
    let value = text.ok_or_else(|| Error::invalid(format!("the saved value {value} is no {}", field.ty)))?;
    Ok(Bound { column: field.name.clone(), value })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_that_a_double_rounded_up_is_stepped_back() {
        let text = |ty, value| bound(&Schema::new(vec![Field::new("c", ty)]), "c", &value).unwrap().value;
        assert_eq!(text(Type::Int64, json!(3.0)), "3");
        assert_eq!(text(Type::NUMERIC, json!(0.3)), "0.300000000");
        // 9007199254740995 lies halfway, and becomes ...996.
        assert_eq!(text(Type::Int64, json!(9_007_199_254_740_995_i64 as f64)), "9007199254740994");
    }

    #[test]
    fn speed_mode_trusts_only_the_streams_that_ended_in_order() {
        let state = json!({
            "bigquery_read_session": {"bigquery_read_streams": ["a", "b", "c", "d"]},
            "bigquery_read_streams_completed_through": 0,
            "bigquery_read_streams_complete": [2.0],
            "bigquery_read_stream_offsets": {"1": 7},
        });
        assert_eq!(unread_streams(&state, false).unwrap(), [("b".into(), 7), ("d".into(), 0)]);
        assert_eq!(unread_streams(&state, true).unwrap(), [("b".into(), 0), ("c".into(), 0), ("d".into(), 0)]);
    }
}
