//! Tests as tables: each case is SQL and the rows it gives, or `!` and part of its error.

mod expressions;
mod queries;
mod statements;
mod tables;
mod values;

use serde_json::json;

use crate::{Outcome, Query, Result, Rows, TableId, Type, Value, Warehouse};

const HOUR: i64 = 3_600_000_000;

/// A warehouse with the dataset `p.d`, on 2025-06-15 at noon, after `setup`.
fn warehouse(setup: &str) -> Warehouse {
    let warehouse = Warehouse::default();
    warehouse.clock.set(instant("2025-06-15 12:00:00"));
    warehouse.change(|catalog| catalog.create_dataset("p", "d", &json!({})).map(|_| ())).unwrap();
    if !setup.is_empty() {
        run(&warehouse, setup).unwrap();
    }
    warehouse
}

fn instant(text: &str) -> i64 {
    Value::parse(text, &Type::Timestamp).unwrap().ticks().unwrap()
}

fn id(table: &str) -> TableId {
    TableId::new("p", "d", table)
}

fn query(sql: &str) -> Query {
    Query { sql: sql.into(), project: "p".into(), default_dataset: Some(("p".into(), "d".into())), ..Query::default() }
}

fn run(warehouse: &Warehouse, sql: &str) -> Result<Outcome> {
    warehouse.run(&query(sql))
}

/// Cells apart by `|`, and rows by `; `.
fn text(rows: &Rows) -> String {
    let row = |row: Vec<Value>| row.iter().map(Value::to_string).collect::<Vec<_>>().join("|");
    rows.values(0).map(row).collect::<Vec<_>>().join("; ")
}

/// Reports every case whose result is not the expected one.
fn compare<'a>(results: impl Iterator<Item = (&'a str, &'a str, Result<String>)>) {
    let wrong = results.filter_map(|(input, expected, result)| match (result, expected.strip_prefix('!')) {
        (Ok(found), None) if found == expected => None,
        (Err(error), Some(part)) if error.message.contains(part) => None,
        (found, _) => Some(format!("{input}\n  expected {expected}\n  found {found:?}")),
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Runs the cases in order. DML gives its counts as `+inserted ~updated -deleted`.
fn check(warehouse: &Warehouse, cases: &[(&str, &str)]) {
    let show = |outcome: Outcome| match (outcome.rows, outcome.dml) {
        (Some(rows), _) => text(&rows),
        (_, Some(counts)) => format!("+{} ~{} -{}", counts.inserted, counts.updated, counts.deleted),
        _ => outcome.statement_type.into(),
    };
    compare(cases.iter().map(|&(sql, expected)| (sql, expected, run(warehouse, sql).map(show))));
}

const ALL_TYPES: &str =
    "(id INT64 NOT NULL, b BOOL, f FLOAT64, n NUMERIC, bn BIGNUMERIC, s STRING, y BYTES, d DATE, t TIME,
    dt DATETIME, ts TIMESTAMP, g GEOGRAPHY, j JSON, i INTERVAL, r RANGE<DATE>, a ARRAY<INT64>,
    st STRUCT<x NUMERIC(5, 2) NOT NULL, tags ARRAY<STRUCT<k STRING, v JSON, w INTERVAL>>>)";
const EXTREMES: &str = r#"(1, TRUE, CAST('-inf' AS FLOAT64), NUMERIC '-99999999999999999999999999999.999999999',
    BIGNUMERIC '578960446186580977117854925043439539266.34992332820282019728792003956564819967', 'é\'', b'\x00\xff',
    DATE '0001-01-01', TIME '23:59:59.999999', DATETIME '9999-12-31 23:59:59.999999', TIMESTAMP '0001-01-01 00:00:00+00',
    ST_GEOGFROMTEXT('point (1 2)'), JSON '{"b": 1, "a": [null]}', INTERVAL '10000-0 3660000 87840000:0:0' YEAR TO SECOND,
    RANGE<DATE> '[2020-01-01, UNBOUNDED)', [1, 2], STRUCT(1.005, [STRUCT('k', JSON '1', INTERVAL 1 DAY)]))"#;
const EXTREMES_TEXT: &str = "1|true|-inf|-99999999999999999999999999999.999999999|\
    578960446186580977117854925043439539266.34992332820282019728792003956564819967|é'|AP8=|0001-01-01|23:59:59.999999|\
    9999-12-31 23:59:59.999999|0001-01-01 00:00:00+00|POINT(1 2)|{\"a\":[null],\"b\":1}|10000-0 3660000 87840000:0:0|\
    [2020-01-01, UNBOUNDED)|[1, 2]|(1.01, [(k, 1, 0-0 1 0:0:0)])";
const NULLS_TEXT: &str = "2|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|[]|NULL";

/// A table `every` with a row of extremes and a row of NULLs.
fn with_all_types() -> Warehouse {
    warehouse(&format!("CREATE TABLE every {ALL_TYPES}; INSERT every VALUES {EXTREMES}; INSERT every (id) VALUES (2)"))
}
