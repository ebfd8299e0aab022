use super::*;
use crate::{Origin, Scan, Write};

#[test]
fn insert_update_and_delete() {
    let setup = "CREATE TABLE t (id INT64 NOT NULL, n NUMERIC(4, 1), s STRING(2) DEFAULT 'd' || 'f', st STRUCT<a INT64, b DATE>)";
    check(
        &warehouse(setup),
        &[
            ("INSERT INTO t (id, n) VALUES (1, 1.25), (2, NULL)", "+2 ~0 -0"),
            ("INSERT t SELECT 3, 7, NULL, (1, '2025-01-01')", "+1 ~0 -0"),
            ("INSERT t (id) VALUES (4), (NULL)", "!Required field id cannot be null"),
            ("INSERT t (id, n) VALUES (4, 999.95)", "!out of range"),
            ("INSERT t (id, s) VALUES (4, 'abc')", "!maximum length 2"),
            ("INSERT t (id) VALUES ('4')", "!cannot be assigned to column id"),
            ("INSERT t VALUES (4)", "!wrong column count"),
            ("UPDATE t x SET x.st.a = id + 1, s = 'u' WHERE id = 3", "+0 ~1 -0"),
            ("UPDATE t SET n = v FROM (SELECT 2 k, 5 v) WHERE id = k", "+0 ~1 -0"),
            ("UPDATE t SET n = v FROM UNNEST([1, 2]) v WHERE id = 1", "!at most one source row"),
            ("UPDATE t SET n = 1", "!must have a WHERE"),
            ("SELECT * FROM t ORDER BY id", "1|1.3|df|NULL; 2|5|df|NULL; 3|7|u|(4, 2025-01-01)"),
            ("DELETE FROM t WHERE EXISTS (SELECT 1 FROM UNNEST([1]) k WHERE k = t.id)", "+0 ~0 -1"),
            ("DELETE t WHERE id IN (SELECT 2)", "+0 ~0 -1"),
            ("TRUNCATE TABLE t", "+0 ~0 -1"),
            ("SELECT COUNT(*) FROM t", "0"),
        ],
    );
}

#[test]
fn merge() {
    let warehouse = warehouse(
        "CREATE TABLE t (k INT64, v STRING); INSERT t VALUES (1, 'old'), (2, 'old'), (3, 'old'), (NULL, 'old');
        CREATE TABLE s (k INT64, v STRING, gone BOOL, n INT64);
        INSERT s VALUES (1, 'a', FALSE, 1), (1, 'b', FALSE, 2), (2, NULL, TRUE, 3), (NULL, 'c', FALSE, 4), (5, 'd', FALSE, 5), (6, NULL, TRUE, 6)",
    );
    check(
        &warehouse,
        &[
            ("MERGE t USING s ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = s.v", "!must match at most one source row"),
            (
                "MERGE INTO `p.d.t` AS T USING (
                SELECT * FROM s WHERE TRUE QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC) = 1
            ) AS S ON (T.k = S.k OR (T.k IS NULL AND S.k IS NULL))
            WHEN MATCHED AND S.gone THEN DELETE
            WHEN MATCHED THEN UPDATE SET v = S.v
            WHEN NOT MATCHED AND NOT S.gone THEN INSERT (k, v) VALUES (k, S.v)
            WHEN NOT MATCHED BY SOURCE AND k > 2 THEN UPDATE SET v = 'kept'",
                "+1 ~3 -1",
            ),
            ("SELECT * FROM t ORDER BY k", "NULL|c; 1|b; 3|kept; 5|d"),
            ("MERGE t USING s ON t.k = s.k WHEN MATCHED THEN DELETE", "+0 ~0 -2"),
            (
                "MERGE t USING (SELECT k, v FROM s) s ON t.k = s.k WHEN NOT MATCHED BY TARGET THEN INSERT ROW",
                "+6 ~0 -0",
            ),
            (
                "MERGE t USING (SELECT 9, 'z') ON FALSE WHEN NOT MATCHED BY SOURCE AND k IS NOT NULL THEN DELETE WHEN NOT MATCHED THEN INSERT ROW",
                "+1 ~0 -6",
            ),
            ("SELECT * FROM t ORDER BY k", "NULL|c; NULL|c; 9|z"),
            ("MERGE t USING s ON FALSE WHEN NOT MATCHED BY SOURCE AND s.gone THEN DELETE", "!Unrecognized name: s"),
        ],
    );
}

#[test]
fn merge_carries_every_type() {
    let sets = ["b", "f", "n", "bn", "s", "y", "d", "t", "dt", "ts", "g", "j", "i", "r", "a", "st"]
        .map(|c| format!("{c} = src.{c}"));
    let upsert = format!(
        "MERGE other dst USING (SELECT * FROM every QUALIFY ROW_NUMBER() OVER (PARTITION BY id, bn, i ORDER BY ts DESC) = 1) src
        ON dst.id = src.id WHEN MATCHED THEN UPDATE SET {} WHEN NOT MATCHED THEN INSERT ROW WHEN NOT MATCHED BY SOURCE THEN DELETE",
        sets.join(", ")
    );
    let both = format!("{EXTREMES_TEXT}; {NULLS_TEXT}");
    check(
        &with_all_types(),
        &[
            ("CREATE TABLE other LIKE every; INSERT other (id) VALUES (1), (7)", "SCRIPT"),
            (&upsert, "+1 ~1 -1"),
            ("SELECT * FROM other ORDER BY id", &both),
            (
                "MERGE other USING every ON FALSE WHEN NOT MATCHED BY SOURCE THEN DELETE WHEN NOT MATCHED THEN INSERT ROW",
                "+2 ~0 -2",
            ),
            ("SELECT * FROM other ORDER BY id", &both),
            ("MERGE other o USING every e ON o.j = e.j WHEN MATCHED THEN DELETE", "!Equality is not defined"),
            (
                "MERGE other o USING every e ON o.f = e.f AND o.i = e.i AND o.r = e.r WHEN MATCHED THEN DELETE",
                "+0 ~0 -1",
            ),
        ],
    );
}

#[test]
fn a_rowless_branch_of_the_source_can_fail_a_merge() {
    let guarded = |table: &str, rows: u32| {
        format!(
            "MERGE t USING (SELECT id, a FROM {table} UNION ALL SELECT NULL, NULL FROM (SELECT COUNT(DISTINCT id) n FROM {table})
                WHERE IF(n = {rows}, FALSE, ERROR('miscounted'))) s ON t.id IS NOT DISTINCT FROM s.id
            WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT ROW"
        )
    };
    check(
        &with_all_types(),
        &[
            ("CREATE TABLE t (id INT64, a ARRAY<INT64>); CREATE TABLE vacant LIKE t", "SCRIPT"),
            (&guarded("vacant", 1), "!miscounted"),
            (&guarded("every", 3), "!miscounted"),
            (&guarded("every", 2), "+2 ~0 -0"),
        ],
    );
}

#[test]
fn scripts_and_transactions() {
    check(
        &warehouse("CREATE TABLE t (id INT64)"),
        &[
            ("INSERT t VALUES (1); ASSERT (SELECT COUNT(*) FROM t) = 2 AS 'too few'; INSERT t VALUES (2)", "!too few"),
            (
                "BEGIN TRANSACTION; DELETE t WHERE TRUE; ASSERT EXISTS (SELECT 1 FROM t); COMMIT TRANSACTION",
                "!Assertion failed",
            ),
            ("BEGIN; INSERT t VALUES (3); ROLLBACK; SELECT * FROM t", "1"),
            (
                "BEGIN TRANSACTION; INSERT t VALUES (4); UPDATE t SET id = id + 1 WHERE TRUE; COMMIT TRANSACTION;",
                "SCRIPT",
            ),
            (
                "DECLARE top INT64 DEFAULT (SELECT MAX(id) FROM t); SET top = top - 3; SELECT id FROM t WHERE id = top",
                "2",
            ),
            ("BEGIN TRANSACTION; DROP TABLE t; COMMIT", "!not supported in a transaction"),
            ("COMMIT", "!active transaction"),
            ("IF TRUE THEN SELECT 1; END IF", "!Unsupported"),
        ],
    );
}

#[test]
fn ddl() {
    let warehouse = warehouse("");
    check(
        &warehouse,
        &[
            (
                "CREATE TABLE t (id INT64 OPTIONS (description = 'key'), ts TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED)
            PARTITION BY TIMESTAMP_TRUNC(ts, MONTH) CLUSTER BY id OPTIONS (description = 'd', labels = [('a', 'b')])",
                "CREATE_TABLE",
            ),
            ("CREATE TABLE t (x INT64)", "!Already Exists: Table p:d.t"),
            ("CREATE TABLE IF NOT EXISTS t (x INT64)", "CREATE_TABLE"),
            ("CREATE OR REPLACE TABLE t (x INT64)", "!partitioning spec"),
            ("CREATE TABLE u (x INT64, PRIMARY KEY (x))", "!Enforcement"),
            ("CREATE TABLE u (x INT64) PARTITION BY x", "!cannot be of type INT64"),
            ("CREATE TABLE u (x INT64) nonsense", "!Syntax error"),
            (
                "CREATE TABLE u PARTITION BY RANGE_BUCKET(x, GENERATE_ARRAY(0, 100, 10)) AS SELECT 1 x",
                "CREATE_TABLE_AS_SELECT",
            ),
            ("ALTER TABLE u ADD COLUMN y ARRAY<DATE>, ADD COLUMN IF NOT EXISTS x INT64; SELECT * FROM u", "1|[]"),
            ("ALTER TABLE u ADD COLUMN z INT64 NOT NULL", "!Cannot add required"),
            ("CREATE SNAPSHOT TABLE snap CLONE u; DROP TABLE u; SELECT x FROM snap", "1"),
            ("DELETE snap WHERE TRUE", "!not supported over"),
            ("CREATE MATERIALIZED VIEW m AS SELECT COUNT(*) n FROM d.t; SELECT * FROM m", "0"),
            ("DROP TABLE m", "!Cannot drop"),
            ("DROP TABLE IF EXISTS u", "DROP_TABLE"),
            ("CREATE SCHEMA e OPTIONS (location = 'eu'); CREATE TABLE e.t (x INT64); DROP SCHEMA e", "!still in use"),
            ("DROP SCHEMA e CASCADE", "DROP_SCHEMA"),
            ("ALTER TABLE t SET OPTIONS (expiration_timestamp = TIMESTAMP '2025-06-15 13:00:00')", "ALTER_TABLE"),
        ],
    );
    let resource = warehouse.catalog().table_resource(&id("t")).unwrap();
    assert_eq!(resource["timePartitioning"], json!({ "type": "MONTH", "field": "ts" }));
    assert_eq!(resource["tableConstraints"]["primaryKey"]["columns"], resource["clustering"]["fields"]);
    assert_eq!(
        (&resource["labels"], &resource["schema"]["fields"][0]["description"]),
        (&json!({ "a": "b" }), &json!("key"))
    );
    warehouse.clock.advance(HOUR);
    check(&warehouse, &[("SELECT * FROM t", "!Not found")]);
}

#[test]
fn ingestion_time_partitions() {
    check(
        &warehouse("CREATE TABLE t (id INT64) PARTITION BY _PARTITIONDATE"),
        &[
            ("INSERT t VALUES (1)", "!Omitting INSERT target column list"),
            ("INSERT t (id) VALUES (1); INSERT t (_PARTITIONTIME, id) VALUES (TIMESTAMP '2025-01-01', 2)", "SCRIPT"),
            ("UPDATE t SET id = id * 10 WHERE _PARTITIONTIME < '2025-02-01'", "+0 ~1 -0"),
            ("SELECT *, _PARTITIONDATE AS day FROM t ORDER BY id", "1|2025-06-15; 20|2025-01-01"),
            ("SELECT _PARTITIONTIME FROM t", "!Invalid field name"),
        ],
    );
}

#[test]
fn streamed_rows_resist_dml_for_half_an_hour() {
    for (origin, plain) in [(Origin::InsertAll, "!streaming buffer"), (Origin::StorageWrite, "+0 ~0 -1")] {
        let warehouse = warehouse("CREATE TABLE t (id INT64); INSERT t VALUES (0)");
        let batches = run(&warehouse, "SELECT id FROM UNNEST([1, 2]) id").unwrap().rows.unwrap().batches;
        warehouse.change(|catalog| catalog.write(&id("t"), Write { batches, origin, ..Write::default() })).unwrap();
        let settled = warehouse.catalog().scan(&Scan { table: id("t"), settled_only: true, ..Scan::default() });
        assert_eq!(text(&settled.unwrap().rows), "0");
        check(
            &warehouse,
            &[
                ("DELETE t WHERE id = 0", "+0 ~0 -1"),
                ("BEGIN TRANSACTION; DELETE t WHERE id = 1; COMMIT", "!streaming buffer"),
                ("DELETE t WHERE id = 1", plain),
                ("ALTER TABLE t SET OPTIONS (enable_change_history = TRUE); TRUNCATE TABLE t", "!streaming buffer"),
            ],
        );
        warehouse.clock.advance(HOUR / 2);
        check(&warehouse, &[("DELETE t WHERE id = 2", "+0 ~0 -1")]);
    }
}

#[test]
fn change_history() {
    let warehouse = warehouse(
        "CREATE TABLE t (id INT64, v STRING) OPTIONS (enable_change_history = TRUE); CREATE TABLE plain (id INT64);
        INSERT t VALUES (1, 'a'), (2, 'a')",
    );
    warehouse.clock.advance(HOUR);
    check(&warehouse, &[
        ("DELETE t WHERE id = 2; UPDATE t SET v = 'b' WHERE TRUE; INSERT t VALUES (3, 'c')", "SCRIPT"),
        ("SELECT * EXCEPT (_CHANGE_TIMESTAMP) FROM APPENDS(TABLE t, NULL, NULL) ORDER BY id", "1|a|INSERT; 2|a|INSERT; 3|c|INSERT"),
        ("SELECT COUNT(*) FROM APPENDS(TABLE `p`.`d`.`t`, NULL, TIMESTAMP '2025-06-15 12:30:00')", "2"),
        (
            "SELECT id, v, _CHANGE_TYPE AS kind, _CHANGE_IS_FOR_UPDATE AS pair
            FROM CHANGES(TABLE `p.d.t`, '2025-06-15 12:30:00', CURRENT_TIMESTAMP()) AS c ORDER BY c._CHANGE_TIMESTAMP, kind",
            "2|a|DELETE|false; 1|a|DELETE|true; 1|b|UPDATE|false; 3|c|INSERT|false",
        ),
        (
            "SELECT id, _CHANGE_TYPE AS kind FROM CHANGES(TABLE t, '2025-06-15 12:30:00', NULL) WHERE TRUE
            QUALIFY _CHANGE_TYPE != 'DELETE' OR MAX(_CHANGE_TYPE) OVER (PARTITION BY id, _CHANGE_TIMESTAMP) = 'DELETE'
            ORDER BY id LIMIT 9223372036854775807",
            "1|UPDATE; 2|DELETE; 3|INSERT",
        ),
        ("SELECT * FROM CHANGES(TABLE plain, NULL, NULL)", "!enable_change_history"),
        ("SELECT * FROM APPENDS(TABLE t, NULL, '2026-01-01')", "!future"),
        ("BEGIN; SELECT * FROM APPENDS(TABLE t); COMMIT", "!transaction"),
        ("BEGIN; DELETE t WHERE id = 3; COMMIT; SELECT * FROM CHANGES(TABLE t, NULL, NULL)", "!transaction was committed"),
    ]);
    warehouse.clock.advance(24 * HOUR);
    check(&warehouse, &[("SELECT * FROM CHANGES(TABLE t, NULL, NULL)", "!1 day")]);
    warehouse.clock.advance(7 * 24 * HOUR);
    check(&warehouse, &[("SELECT * FROM APPENDS(TABLE t, NULL, NULL)", "!time travel")]);
}
