//! The statements that move staged rows into a table. Each is one statement, so it lands whole or not at all.

use bqferry_model::{Field, Mode, TableRef, Type, text};

use super::{all, literal, name, string, table};

/// A staged row's place in source order.
pub const ORDINAL: &str = "_bqferry_row";
/// True where a staged row deletes its key.
pub const DELETES: &str = "_bqferry_delete";
/// A staged row. In QUALIFY, a column of the same name would hide it.
pub(super) const ROW: &str = "_bqferry_in";

/// The rows of a staging table.
pub struct Staged<'a> {
    pub table: &'a TableRef,
    /// The columns to write, as the target has them.
    pub columns: &'a [Field],
    /// How many were staged. A statement that finds another number fails.
    pub rows: u64,
    /// Whether the method may have delivered a row twice.
    pub may_repeat: bool,
    /// The staging table's own columns.
    pub held: &'a [Field],
    /// The column that decides, before source order does, which row of a key is the last.
    pub newest_by: Option<&'a str>,
}

pub struct Key<'a> {
    pub field: &'a Field,
    /// Whether a staged row has NULL here. Matching NULLs makes the join slower, so it is done only then.
    pub has_null: bool,
}

pub fn insert(target: &TableRef, staged: &Staged) -> String {
    format!("INSERT INTO {} ({})\n{}", table(target), staged.names(""), staged.select(&[]))
}

/// Replaces the target's rows that pass `filter`, or all of them.
pub fn swap(target: &TableRef, staged: &Staged, filter: Option<String>) -> String {
    format!(
        "MERGE INTO {} AS T\nUSING (\n{}\n) AS S\nON FALSE\nWHEN NOT MATCHED BY SOURCE{} THEN DELETE\n\
         WHEN NOT MATCHED THEN {}",
        table(target),
        staged.select(&[]),
        filter.map(|filter| format!(" AND ({filter})")).unwrap_or_default(),
        staged.insert_clause(),
    )
}

/// Applies the last staged row of each key. `filter` must hold for every target row that could match.
pub fn upsert(target: &TableRef, staged: &Staged, keys: &[Key], filter: Option<String>) -> String {
    let matches = keys.iter().map(|key| {
        let (ours, theirs) = (in_target(&key.field.name), format!("S.{}", name(&key.field.name)));
        match key.field.ty {
            Type::Float64 => format!("{ours} IS NOT DISTINCT FROM {theirs}"),
            _ if key.has_null => format!("{ours} = {theirs} OR ({ours} IS NULL AND {theirs} IS NULL)"),
            _ => format!("{ours} = {theirs}"),
        }
    });
    format!(
        "MERGE INTO {} AS T\nUSING (\n{}\n) AS S\nON {}\nWHEN MATCHED AND S.{DELETES} THEN DELETE\n\
         WHEN MATCHED THEN UPDATE SET {}\nWHEN NOT MATCHED AND NOT S.{DELETES} THEN {}",
        table(target),
        staged.select(keys),
        all(matches.chain(filter)).expect("an upsert has a key"),
        assignments(staged.columns),
        staged.insert_clause(),
    )
}

/// What follows UPDATE SET, to give these columns of the target the source's values.
pub(super) fn assignments(columns: &[Field]) -> String {
    let assignment = |Field { name: column, .. }: &Field| {
        // Alone, a column that is named like the target's alias would mean the whole row.
        let assigned = if column.eq_ignore_ascii_case("T") { in_target(column) } else { name(column) };
        format!("{assigned} = S.{}", name(column))
    };
    columns.iter().map(assignment).collect::<Vec<_>>().join(", ")
}

/// A column of the target, for a filter.
pub fn in_target(column: &str) -> String {
    format!("T.{}", name(column))
}

/// A filter that keeps the runs of a partitioning column, each given by its first and last value as an integer or
/// in microseconds. It compares the bare column with constants, so that BigQuery prunes.
pub fn within(column: &Field, runs: &[(i64, i64)], with_null: bool) -> String {
    let constant = |value: i64| {
        let micros = value.clamp(*text::MICROS_RANGE.start(), *text::MICROS_RANGE.end());
        let text = match column.ty {
            Type::Date => text::to_string(micros.div_euclid(text::MICROS_PER_DAY) as i32, text::print_date),
            Type::DateTime => text::to_string(micros, text::print_datetime),
            Type::Timestamp => text::to_string(micros, text::print_timestamp),
            _ => value.to_string(),
        };
        literal(&column.ty, &text)
    };
    let column = in_target(&column.name);
    let runs = runs.iter().map(|&(first, last)| format!("{column} BETWEEN {} AND {}", constant(first), constant(last)));
    either(&runs.chain(with_null.then(|| format!("{column} IS NULL"))).collect::<Vec<_>>())
}

/// Joins in halves, because a chain of thousands would nest deeper than a parser goes.
fn either(conditions: &[String]) -> String {
    match conditions {
        [] => "FALSE".into(),
        [only] => only.clone(),
        _ => {
            let (left, right) = conditions.split_at(conditions.len() / 2);
            format!("({}) OR ({})", either(left), either(right))
        }
    }
}

impl Staged<'_> {
    fn names(&self, prefix: &str) -> String {
        self.columns.iter().map(|field| format!("{prefix}{}", name(&field.name))).collect::<Vec<_>>().join(", ")
    }

    fn insert_clause(&self) -> String {
        format!("INSERT ({}) VALUES ({})", self.names(""), self.names("S."))
    }

    fn value(&self, field: &Field) -> String {
        member(ROW, self.held, field, 0)
    }

    /// The staged rows, each once; with `keys`, the last of each key and its delete flag.
    ///
    /// The second branch adds no row. It holds the count check, where even an empty table cannot skip it.
    pub fn select(&self, keys: &[Key]) -> String {
        let mut values: Vec<String> =
            self.columns.iter().map(|field| format!("{} AS {}", self.value(field), name(&field.name))).collect();
        values.extend((!keys.is_empty()).then(|| format!("{ROW}.{DELETES} AS {DELETES}")));
        let groups = keys.iter().map(|key| match key.field.ty {
            // A window cannot be partitioned by FLOAT64. Adding zero turns -0 into 0.
            Type::Float64 => format!("CAST({} + 0 AS STRING)", self.value(key.field)),
            _ => self.value(key.field),
        });
        let group = groups.reduce(|left, right| format!("{left}, {right}"));
        let newest = self.newest_by.map(|column| format!("{ROW}.{} DESC, ", name(column))).unwrap_or_default();
        let once = group.or_else(|| self.may_repeat.then(|| format!("{ROW}.{ORDINAL}"))).map(|group| {
            format!("\nQUALIFY ROW_NUMBER() OVER (PARTITION BY {group} ORDER BY {newest}{ROW}.{ORDINAL} DESC) = 1")
        });
        format!(
            "SELECT {} FROM {staging} AS {ROW}{}\nUNION ALL\n\
             SELECT {} FROM (SELECT COUNT(DISTINCT {ORDINAL}) AS found FROM {staging})\n\
             WHERE IF(found = {}, FALSE, ERROR({}))",
            values.join(", "),
            once.unwrap_or_default(),
            vec!["NULL"; values.len()].join(", "),
            self.rows,
            string(&format!("the staging table does not hold the {} rows that were sent to it", self.rows)),
            staging = table(self.table),
        )
    }
}

/// The field `wanted` of a row or record that has the fields `held`, as the type that the target has.
///
/// A RANGE may have been staged as a record of its bounds, and a record's fields may be in another order.
pub(super) fn member(owner: &str, held: &[Field], wanted: &Field, depth: usize) -> String {
    let value = format!("{owner}.{}", name(&wanted.name));
    let Some(held) = Field::position(held, &wanted.name).map(|at| &held[at]).filter(|held| !same_type(held, wanted))
    else {
        return value;
    };
    let rebuilt = |value: &str| match &wanted.ty {
        Type::Range(_) => format!("RANGE({value}.`start`, {value}.`end`)"),
        record => {
            let field = |field: &Field| {
                format!("{} AS {}", member(value, held.ty.fields(), field, depth + 1), name(&field.name))
            };
            format!("STRUCT({})", record.fields().iter().map(field).collect::<Vec<_>>().join(", "))
        }
    };
    if wanted.mode != Mode::Repeated {
        return format!("IF({value} IS NULL, NULL, {})", rebuilt(&value));
    }
    let (item, place) = (format!("_bqferry_item{depth}"), format!("_bqferry_place{depth}"));
    format!("ARRAY(SELECT {} FROM UNNEST({value}) AS {item} WITH OFFSET AS {place} ORDER BY {place})", rebuilt(&item))
}

/// SQL assigns a record's fields by place, and not by name.
fn same_type(one: &Field, other: &Field) -> bool {
    let (ours, theirs) = (one.ty.fields(), other.ty.fields());
    let alike =
        |(one, other): (&Field, &Field)| Field::fold(&one.name) == Field::fold(&other.name) && same_type(one, other);
    one.ty.name() == other.ty.name() && ours.len() == theirs.len() && ours.iter().zip(theirs).all(alike)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upsert_keeps_the_last_row_of_a_key_and_checks_the_count() {
        let columns = [Field::new("id", Type::Int64), Field::new("it's", Type::STRING)];
        let [target, staging] = ["bq://p/d/t", "bq://p/d/s"].map(|address| address.parse().unwrap());
        let staged =
            Staged { table: &staging, columns: &columns, rows: 3, may_repeat: true, held: &columns, newest_by: None };
        let expected = "\
MERGE INTO `p`.`d`.`t` AS T
USING (
SELECT _bqferry_in.`id` AS `id`, _bqferry_in.`it's` AS `it's`, \
_bqferry_in._bqferry_delete AS _bqferry_delete FROM `p`.`d`.`s` AS _bqferry_in
QUALIFY ROW_NUMBER() OVER (PARTITION BY _bqferry_in.`id` ORDER BY _bqferry_in._bqferry_row DESC) = 1
UNION ALL
SELECT NULL, NULL, NULL FROM (SELECT COUNT(DISTINCT _bqferry_row) AS found FROM `p`.`d`.`s`)
WHERE IF(found = 3, FALSE, ERROR('the staging table does not hold the 3 rows that were sent to it'))
) AS S
ON (T.`id` = S.`id` OR (T.`id` IS NULL AND S.`id` IS NULL)) AND (T.`id` BETWEEN 0 AND 9)
WHEN MATCHED AND S._bqferry_delete THEN DELETE
WHEN MATCHED THEN UPDATE SET `id` = S.`id`, `it's` = S.`it's`
WHEN NOT MATCHED AND NOT S._bqferry_delete THEN INSERT (`id`, `it's`) VALUES (S.`id`, S.`it's`)";
        let filter = within(&columns[0], &[(0, 9)], false);
        assert_eq!(upsert(&target, &staged, &[Key { field: &columns[0], has_null: true }], Some(filter)), expected);
    }

    #[test]
    fn a_filter_stays_inside_the_range_of_its_type() {
        assert_eq!(
            within(&Field::new("day", Type::Date), &[(i64::MIN, -1)], true),
            "(T.`day` BETWEEN DATE '0001-01-01' AND DATE '1969-12-31') OR (T.`day` IS NULL)"
        );
    }
}
