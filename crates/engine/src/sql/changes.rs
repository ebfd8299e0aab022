//! The transaction that applies a log of keyed changes to a table, and notes how far into the log it has come.

use bqferry_model::{Field, TableRef};

use super::{
    name,
    publish::{DELETES, ORDINAL, ROW, assignments, member},
    string, table,
};

/// The log that a staged change comes from, its offset there, and its time in milliseconds.
pub const LOG: &str = "_bqferry_log";
pub const OFFSET: &str = "_bqferry_offset";
pub const TIME: &str = "_bqferry_time";
const KEY: &str = "_bqferry_key";

pub struct Changes<'a> {
    pub staging: &'a TableRef,
    /// The staging table's own columns, and how many rows were sent to it.
    pub held: &'a [Field],
    pub rows: u64,
    /// The columns to write, as the target has them, and the one that identifies a row.
    pub columns: &'a [Field],
    pub key: &'a Field,
    /// Whether a row replaces the one with its key. Otherwise it is added, and only deletions look at keys.
    pub replaces: bool,
    /// Whether a new row goes to the partition of its change's day.
    pub dated: bool,
    /// For each log, the next offset and the newest time that have been applied.
    pub watermarks: &'a TableRef,
}

/// `filter` must hold for every row of the target.
pub fn apply(target: &TableRef, changes: &Changes, filter: Option<String>) -> String {
    let Changes { staging, rows, watermarks, .. } = *changes;
    let (staging, watermarks) = (table(staging), table(watermarks));
    let miscount = string(&format!("the staging table does not hold the {rows} rows that were sent to it"));
    format!(
        "ASSERT (SELECT COUNT(DISTINCT {ORDINAL}) FROM {staging}) = {rows} AS {miscount};\n\
         BEGIN TRANSACTION;\n\
         {};\n\
         MERGE INTO {watermarks} AS T\n\
         USING (SELECT {LOG} AS log, MAX({OFFSET}) + 1 AS next_offset, MAX({TIME}) AS newest_time \
         FROM {staging} GROUP BY {LOG}) AS S\n\
         ON T.log = S.log\n\
         WHEN MATCHED AND (S.next_offset > T.next_offset OR S.newest_time > T.newest_time) THEN \
         UPDATE SET next_offset = S.next_offset, newest_time = GREATEST(S.newest_time, T.newest_time)\n\
         WHEN NOT MATCHED THEN INSERT (log, next_offset, newest_time) VALUES (S.log, S.next_offset, S.newest_time);\n\
         COMMIT TRANSACTION",
        changes.merge(target, filter),
    )
}

impl Changes<'_> {
    fn merge(&self, target: &TableRef, filter: Option<String>) -> String {
        let mut names: Vec<String> = self.columns.iter().map(|field| name(&field.name)).collect();
        let mut values: Vec<String> = names.iter().map(|name| format!("S.{name}")).collect();
        let mut on = format!("TO_JSON_STRING(T.{}) = S.{KEY}", name(&self.key.name));
        let mut update = String::new();
        if self.replaces {
            update = format!("WHEN MATCHED THEN UPDATE SET {}\n", assignments(self.columns));
        } else {
            on += &format!(" AND S.{DELETES}");
        }
        on.extend(filter.map(|filter| format!(" AND ({filter})")));
        if self.dated {
            names.push("_PARTITIONTIME".into());
            values.push(format!("TIMESTAMP_TRUNC(TIMESTAMP_MILLIS(S.{TIME}), DAY)"));
        }
        format!(
            "MERGE INTO {} AS T\nUSING (\n{}\n) AS S\nON {on}\nWHEN MATCHED AND S.{DELETES} THEN DELETE\n\
             {update}WHEN NOT MATCHED AND NOT S.{DELETES} THEN INSERT ({}) VALUES ({})",
            table(target),
            self.select(),
            names.join(", "),
            values.join(", "),
        )
    }

    /// The staged changes that still count, each once.
    ///
    /// Keys are compared as JSON, which gives equality to NULLs, arrays and NaN. A change below the watermark is a
    /// replay, unless it is newer than all that was applied: then the log has been made anew.
    fn select(&self) -> String {
        let value = |field: &Field| member(ROW, self.held, field, 0);
        let values: Vec<String> =
            self.columns.iter().map(|field| format!("{} AS {}", value(field), name(&field.name))).collect();
        let (key, place) = (format!("TO_JSON_STRING({})", value(self.key)), format!("{ROW}.{ORDINAL}"));
        let counts = match self.replaces {
            true => format!("ROW_NUMBER() OVER (PARTITION BY {key} ORDER BY {place} DESC) = 1"),
            false => format!(
                "ROW_NUMBER() OVER (PARTITION BY {place}) = 1 \
                 AND {place} >= MAX(IF({ROW}.{DELETES}, {place}, 0)) OVER (PARTITION BY {key})"
            ),
        };
        format!(
            "SELECT {}, {key} AS {KEY}, {ROW}.{DELETES} AS {DELETES}, {ROW}.{TIME} AS {TIME}\n\
             FROM {} AS {ROW} LEFT JOIN {} AS _bqferry_mark ON _bqferry_mark.log = {ROW}.{LOG}\n\
             WHERE _bqferry_mark.log IS NULL OR {ROW}.{OFFSET} >= _bqferry_mark.next_offset \
             OR {ROW}.{TIME} > _bqferry_mark.newest_time\n\
             QUALIFY {counts}",
            values.join(", "),
            table(self.staging),
            table(self.watermarks),
        )
    }
}

#[cfg(test)]
mod tests {
    use bqferry_model::Type;

    use super::*;

    #[test]
    fn a_column_named_like_the_alias_is_assigned_through_it() {
        let (columns, other) = (&["id", "t"].map(|name| Field::new(name, Type::Int64)), &"bq://p/d/s".parse().unwrap());
        let (key, held) = (&columns[0], columns);
        let changes =
            Changes { staging: other, held, rows: 1, columns, key, replaces: true, dated: false, watermarks: other };
        assert!(apply(other, &changes, None).contains("UPDATE SET `id` = S.`id`, T.`t` = S.`t`\n"));
    }
}
