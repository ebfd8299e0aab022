use super::*;
use crate::Parameter;

const SHOP: &str = "
    CREATE TABLE items (id INT64, Kind STRING, price FLOAT64, tags ARRAY<STRING>);
    INSERT items VALUES (1, 'a', 1.5, ['x', 'y']), (2, 'a', NULL, []), (3, NULL, CAST('nan' AS FLOAT64), ['z']), (4, 'b', -0.0, NULL);
    CREATE TABLE sales (item INT64, qty INT64);
    INSERT sales VALUES (1, 5), (1, 7), (4, 1), (NULL, 9)";

#[test]
fn names_resolve_as_in_bigquery() {
    let warehouse = warehouse(SHOP);
    check(
        &warehouse,
        &[
            ("SELECT KIND FROM `p.d.items` WHERE ID = 1", "a"),
            ("SELECT T.`id` FROM `p`.`d`.`items` AS t WHERE t.id = 1;", "1"),
            ("SELECT id FROM d.Items", "!Not found: Table p:d.Items"),
            ("SELECT 1 FROM my-project-1.d.t WHERE TRUE", "!Not found: Dataset my-project-1:d"),
            ("SELECT 1 FROM `example.com:p`.d.t", "!Not found: Dataset example.com:p:d"),
            ("SELECT nope FROM items", "!Unrecognized name: nope"),
            ("SELECT id FROM items a, items b", "!ambiguous"),
            ("SELECT * EXCEPT (tags, price) REPLACE (id * 2 AS id) FROM items WHERE id = 1", "2|a"),
            ("CREATE TABLE same (same INT64); INSERT same VALUES (1); SELECT same FROM same", "(1)"),
            (r"CREATE TABLE `a b` (`it\'s #1` INT64); INSERT `a b` VALUES (1); SELECT `it's #1` FROM `a b`", "1"),
            ("SELECT * FROM d.INFORMATION_SCHEMA.TABLES", "!Unsupported"),
        ],
    );
    let schema = run(&warehouse, "SELECT 1, id, id, JSON '1', Kind AS k FROM items").unwrap().rows.unwrap().schema;
    let described: Vec<_> = schema.fields.iter().map(|field| format!("{} {}", field.name, field.ty)).collect();
    assert_eq!(described, ["f0_ INT64", "id INT64", "id_1 INT64", "f1_ JSON", "k STRING"]);
}

#[test]
fn ordering_grouping_and_windows() {
    check(
        &warehouse(SHOP),
        &[
            ("SELECT id FROM items ORDER BY price", "2; 3; 4; 1"),
            ("SELECT id FROM items ORDER BY Kind DESC, 1 DESC LIMIT 3 OFFSET 1", "2; 1; 3"),
            ("SELECT id FROM items ORDER BY tags", "!ORDER BY does not support"),
            (
                "SELECT COUNT(*), COUNT(price), COUNT(DISTINCT Kind), COUNTIF(id > 1), SUM(id), MIN(Kind), MAX(price), AVG(id) FROM items",
                "4|3|2|3|10|a|nan|2.5",
            ),
            ("SELECT COUNT(*), SUM(id), MAX(id), APPROX_QUANTILES(id, 2) FROM items WHERE FALSE", "0|NULL|NULL|[]"),
            ("SELECT Kind k, COUNT(*) n FROM items GROUP BY k HAVING n < 3 ORDER BY n DESC, k", "a|2; NULL|1; b|1"),
            (
                "SELECT MOD(id, 2), ARRAY_AGG(id ORDER BY id DESC LIMIT 1) FROM items GROUP BY MOD(id, 2) ORDER BY 1",
                "0|[4]; 1|[3]",
            ),
            ("SELECT x, COUNT(*) FROM UNNEST([0.0, -0.0, 1]) x GROUP BY x ORDER BY x", "0|2; 1|1"),
            ("SELECT id, COUNT(*) FROM items GROUP BY Kind", "!neither grouped nor aggregated"),
            ("SELECT DISTINCT Kind FROM items ORDER BY Kind", "NULL; a; b"),
            ("SELECT SUM(x) FROM UNNEST([9223372036854775807, 1]) x", "!overflow"),
            ("SELECT APPROX_QUANTILES(x, 4) FROM UNNEST(GENERATE_ARRAY(1, 100)) x", "[1, 25, 50, 75, 100]"),
            ("SELECT APPROX_QUANTILES(Kind, 1)[OFFSET(1)] FROM items", "b"),
            (
                "SELECT q FROM UNNEST((SELECT APPROX_QUANTILES(id, 2) FROM items)) q WITH OFFSET o ORDER BY o DESC",
                "4; 2; 1",
            ),
            (
                "SELECT qty FROM sales QUALIFY ROW_NUMBER() OVER (PARTITION BY item ORDER BY qty DESC) = 1 ORDER BY qty",
                "1; 7; 9",
            ),
            (
                "SELECT SUM(qty) OVER (ORDER BY qty), COUNT(*) OVER (), RANK() OVER (ORDER BY item) FROM sales ORDER BY qty",
                "1|4|4; 6|4|2; 13|4|2; 22|4|1",
            ),
            (
                "SELECT ROW_NUMBER() OVER (PARTITION BY price) FROM items",
                "!Partitioning by expressions of type FLOAT64",
            ),
            ("SELECT id FROM items WHERE COUNT(*) > 1", "!not allowed"),
        ],
    );
}

#[test]
fn joins_subqueries_and_views() {
    check(
        &warehouse(SHOP),
        &[
            ("SELECT id, qty FROM items JOIN sales ON id = item ORDER BY qty", "4|1; 1|5; 1|7"),
            ("SELECT COUNT(*), COUNT(one) FROM items FULL JOIN (SELECT *, 1 one FROM sales) ON id = item", "6|4"),
            (
                "SELECT id, qty FROM items LEFT JOIN (SELECT item id, qty FROM sales) USING (id) WHERE id > 2 ORDER BY id",
                "3|NULL; 4|1",
            ),
            ("SELECT id, tag, o FROM items, UNNEST(tags) tag WITH OFFSET o ORDER BY tag", "1|x|0; 1|y|1; 3|z|0"),
            ("SELECT COUNT(*) FROM items LEFT JOIN UNNEST(tags)", "5"),
            ("SELECT a, s.b FROM UNNEST([STRUCT(1 AS a, 'x' AS b), (2, NULL)]) s", "1|x; 2|NULL"),
            (
                "WITH a AS (SELECT 1 x), b AS (SELECT x + 1 x FROM a) SELECT x FROM b UNION ALL SELECT NULL UNION ALL SELECT 0.5 ORDER BY x",
                "NULL; 0.5; 2",
            ),
            ("SELECT 1 UNION DISTINCT SELECT 1", "1"),
            ("SELECT 1 UNION SELECT 1", "!Syntax error"),
            ("SELECT id FROM items WHERE id = (SELECT MAX(item) FROM sales)", "4"),
            ("SELECT (SELECT item FROM sales)", "!more than one element"),
            (
                "SELECT COUNTIF(id IN (SELECT item FROM sales)), COUNTIF(id NOT IN (SELECT item FROM sales)) FROM items",
                "2|0",
            ),
            ("SELECT id FROM items WHERE NOT EXISTS (SELECT 1 FROM sales WHERE item = id) ORDER BY id", "2; 3"),
            ("SELECT (SELECT COUNT(*) FROM sales WHERE item = id) FROM items ORDER BY id", "2; 0; 0; 1"),
            (
                "SELECT ARRAY(SELECT AS STRUCT id, UPPER(t) u FROM UNNEST(tags) t WHERE t != 'x') FROM items ORDER BY id",
                "[(1, Y)]; []; [(3, Z)]; []",
            ),
            ("CREATE VIEW v AS SELECT id, 'é;' AS s FROM d.items WHERE id < 3; SELECT * FROM v WHERE id > 1", "2|é;"),
            ("CREATE VIEW w AS SELECT id FROM items", "!must be qualified"),
            ("CREATE VIEW w AS SELECT 1", "!must be named"),
            ("CREATE VIEW w AS SELECT * FROM d.v; CREATE OR REPLACE VIEW v AS SELECT * FROM d.w", "!Not found"),
            (
                r#"CREATE TABLE raw AS SELECT JSON '{"l":[{"n":"1","m":[2,3]},{"n":"x"}]}' AS data;
            CREATE VIEW typed AS SELECT ARRAY(SELECT AS STRUCT SAFE_CAST(JSON_VALUE(e, '$.n') AS INT64) AS n,
                ARRAY(SELECT INT64(m) FROM UNNEST(JSON_QUERY_ARRAY(e, '$.m')) AS m) AS m
                FROM UNNEST(JSON_QUERY_ARRAY(data, '$.l')) AS e) AS l FROM d.raw;
            SELECT * FROM typed"#,
                "[(1, [2, 3]), (NULL, [])]",
            ),
        ],
    );
}

#[test]
fn every_type_survives_a_query_and_orderable_ones_have_quantiles() {
    let warehouse = with_all_types();
    check(
        &warehouse,
        &[("SELECT * FROM (SELECT * FROM every) ORDER BY id", &format!("{EXTREMES_TEXT}; {NULLS_TEXT}"))],
    );
    let columns = ["id", "b", "f", "n", "bn", "s", "y", "d", "t", "dt", "ts", "i", "r"];
    let tests = columns.map(|c| {
        format!("APPROX_QUANTILES({c}, 2)[OFFSET(0)] = MIN({c}) AND MAX({c}) >= MIN({c}) AND COUNT(DISTINCT {c}) > 0")
    });
    check(&warehouse, &[(&format!("SELECT {} FROM every", tests.join(" AND ")), "true")]);
}

#[test]
fn parameters_are_typed() {
    let warehouse = warehouse("");
    let with = |sql, parameters: &[serde_json::Value]| {
        let parameters = parameters.iter().map(|json| Parameter::from_json(json).unwrap()).collect();
        warehouse.run(&Query { parameters, ..query(sql) }).map(|outcome| text(&outcome.rows.unwrap()))
    };
    let scalar = |name, ty, value| json!({ "name": name, "parameterType": { "type": ty }, "parameterValue": { "value": value } });
    let array = json!({
        "name": "ids",
        "parameterType": { "type": "ARRAY", "arrayType": { "type": "INT64" } },
        "parameterValue": { "arrayValues": [{ "value": "1" }, { "value": "2" }] },
    });
    let named = [scalar("day", "STRING", "2025-01-01"), array];
    assert_eq!(with("SELECT DATE '2025-01-01' = @day, 2 IN UNNEST(@ids)", &named).unwrap(), "true|true");
    assert_eq!(
        with("SELECT ?, '?', ? + 1", &[scalar("", "BYTES", "AP8="), scalar("", "NUMERIC", "0.5")]).unwrap(),
        "AP8=|?|1.5"
    );
    assert_eq!(with("SELECT @other", &named).unwrap_err().message, "Query parameter 'other' not found");
}

#[test]
fn time_travel() {
    let warehouse = warehouse("CREATE TABLE t (id INT64); INSERT t VALUES (1)");
    warehouse.clock.advance(HOUR);
    check(
        &warehouse,
        &[
            ("UPDATE t SET id = 2 WHERE TRUE", "+0 ~1 -0"),
            ("SELECT x.id FROM `p.d.t` AS x FOR SYSTEM_TIME AS OF TIMESTAMP '2025-06-15 12:30:00+00' WHERE TRUE", "1"),
            (
                "SELECT x.id FROM d.t x FOR SYSTEM_TIME AS OF TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL 30 MINUTE)",
                "1",
            ),
            ("SELECT id FROM t FOR SYSTEM_TIME AS OF '2025-06-15 05:30:00'", "1"),
            ("SELECT id FROM t FOR SYSTEM_TIME AS OF CURRENT_TIMESTAMP()", "2"),
            ("SELECT id FROM t FOR SYSTEM_TIME AS OF CURRENT_TIMESTAMP() AS x", "!Syntax error"),
            ("SELECT id FROM t FOR SYSTEM_TIME AS OF '2025-06-15 11:00:00+00'", "!Invalid snapshot time"),
            ("SELECT 1 FROM t a, t b FOR SYSTEM_TIME AS OF '2025-06-15 12:30:00+00'", "!same TIMESTAMP"),
        ],
    );
    warehouse.clock.advance(7 * 24 * HOUR);
    check(&warehouse, &[("SELECT id FROM t FOR SYSTEM_TIME AS OF '2025-06-15 12:30:00+00'", "!Invalid snapshot time")]);
}

#[test]
fn bytes_follow_columns_and_constant_partition_filters() {
    let warehouse = warehouse(
        "CREATE TABLE t (day DATE, id INT64, body STRING) PARTITION BY day;
        INSERT t SELECT DATE '2025-06-01' + MOD(n, 10), n, '12345678' FROM UNNEST(GENERATE_ARRAY(1, 100)) n;
        CREATE VIEW v AS SELECT * FROM d.t",
    );
    let upsert = "WHEN MATCHED THEN UPDATE SET body = 'x' WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)";
    let cases = [
        ("SELECT COUNT(*) FROM t", "0"),
        ("SELECT * FROM t LIMIT 1", "2600"),
        ("SELECT * FROM t LIMIT 0", "0"),
        ("SELECT id FROM v WHERE day = '2025-06-02' AND id = 1", "160"),
        ("SELECT id FROM t WHERE (day = '2025-06-02' AND id = 1) OR day IN ('2025-06-03')", "320"),
        ("SELECT id FROM t WHERE day = '2025-06-02' OR id = 1", "1600"),
        ("SELECT id FROM t WHERE day = (SELECT DATE '2025-06-02')", "1600"),
        ("DELETE t WHERE day = '2025-06-02'", "260"),
        (&format!("MERGE t USING (SELECT 1 id) s ON t.id = s.id {upsert}"), "2600"),
        (&format!("MERGE t USING (SELECT 1 id) s ON t.id = s.id AND t.day = '2025-06-02' {upsert}"), "260"),
        ("MERGE t USING (SELECT 1) ON FALSE WHEN NOT MATCHED BY SOURCE AND day = '2025-06-02' THEN DELETE", "260"),
    ];
    let estimate =
        |sql| warehouse.run(&Query { dry_run: true, ..query(sql) }).map(|outcome| outcome.bytes_processed.to_string());
    compare(cases.iter().map(|&(sql, bytes)| (sql, bytes, estimate(sql))));
    let outcome = run(&warehouse, "SELECT SUM(id) FROM v").unwrap();
    assert_eq!(
        (text(&outcome.rows.unwrap()), outcome.bytes_billed, outcome.referenced_tables),
        ("5050".into(), 10 << 20, vec![id("t")])
    );
    let capped = warehouse.run(&Query { maximum_bytes_billed: Some(1000), ..query("DELETE t WHERE TRUE") });
    assert_eq!(capped.unwrap_err().reason.as_str(), "bytesBilledLimitExceeded");
    check(
        &warehouse,
        &[
            ("ALTER TABLE t SET OPTIONS (require_partition_filter = TRUE)", "ALTER_TABLE"),
            ("SELECT MAX(id) FROM v", "!Cannot query over table 'p.d.t' without a filter over column(s) 'day'"),
            ("SELECT MAX(id) FROM t WHERE day > '2025-06-09' OR id = 1", "!Cannot query over table"),
            ("SELECT MAX(id) FROM v WHERE day > '2025-06-09'", "99"),
            (&format!("MERGE t USING (SELECT 1 id) s ON t.id = s.id {upsert}"), "!Cannot query over table"),
        ],
    );
}

#[test]
fn conditionals_carry_every_type() {
    let columns = ["id", "b", "f", "n", "bn", "s", "y", "d", "t", "dt", "ts", "g", "j", "i", "r", "a", "st"];
    let list = columns.map(|c| format!("IF({c} IS NULL, NULL, COALESCE({c}, NULL))")).join(", ");
    let sql = format!("SELECT {list} FROM every ORDER BY id");
    check(&with_all_types(), &[(&sql, &format!("{EXTREMES_TEXT}; {NULLS_TEXT}"))]);
}

#[test]
fn long_and_deep_statements_run_or_are_refused() {
    let alternatives: Vec<_> = (700..1000).map(|n| format!("id BETWEEN {n} AND {n}")).collect();
    check(
        &warehouse("CREATE TABLE t AS SELECT 999 id"),
        &[
            (&format!("SELECT id FROM t WHERE {}", alternatives.join(" OR ")), "999"),
            (&format!("SELECT 1{}", "+1".repeat(20_000)), "!nested too deeply"),
            (&format!("SELECT {}1", "(".repeat(20_000)), "!nested too deeply"),
            (&format!("SELECT '{}'", "x".repeat(1 << 20)), "!too large"),
        ],
    );
}
