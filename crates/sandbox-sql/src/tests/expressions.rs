use super::*;

fn check_each(cases: &[(&str, &str)]) {
    let warehouse = warehouse("");
    let value = |expr| run(&warehouse, &format!("SELECT {expr}")).map(|outcome| text(&outcome.rows.unwrap()));
    compare(cases.iter().map(|&(expr, expected)| (expr, expected, value(expr))));
}

#[test]
fn literals_follow_the_lexical_rules() {
    check_each(&[
        (r#""a", 'it\'s', '\x41\u00e9\101', r'\n', '''a'b''', b'\xffé'"#, r"a|it's|AéA|\n|a'b|/8Op"),
        ("'a -- b' -- c\n, 1 /* ' */, 2 # `", "a -- b|1|2"),
        ("'a''b'", "!separated by whitespace"),
        ("'a\nb'", "!Unclosed string literal at [1:8]"),
        (r"'\q'", "!Illegal escape"),
        ("-9223372036854775808, 0x1F, 1e3, .5", "-9223372036854775808|31|1000|0.5"),
        ("9223372036854775808", "!Invalid INT64 literal"),
        ("DATE '2025-02-30'", "!Invalid DATE literal"),
        ("TIMESTAMP '2025-01-01 00:00:00 America/Los_Angeles'", "2025-01-01 08:00:00+00"),
        ("INTERVAL 25 HOUR, INTERVAL -14 MONTH", "0-0 0 25:0:0|-1-2 0 0:0:0"),
        ("ARRAY<DATE>['2025-01-01'], ARRAY<STRING>[], STRUCT<a INT64>(NULL)", "[2025-01-01]|[]|(NULL)"),
        ("CAST(NULL AS ARRAY<STRUCT<r RANGE<DATE>>>), CAST(NULL AS GEOGRAPHY)", "[]|NULL"),
        ("[1, NULL]", "!null element"),
        ("1 == 1", "!Syntax error"),
    ]);
}

#[test]
fn arithmetic_is_exact_or_fails() {
    check_each(&[
        ("7 / 2, DIV(7, 2), MOD(-7, 2)", "3.5|3|-1"),
        ("9223372036854775807 + 1", "!overflow"),
        ("1 / 0", "!division by zero"),
        ("1e308 * 10", "!overflow"),
        ("BIGNUMERIC '2' * 3, NUMERIC '2' / 3, NUMERIC '0.1' + 0.2", "6|0.666666667|0.3"),
        ("NUMERIC '99999999999999999999999999999' + 1", "!out of range"),
        ("ROUND(NUMERIC '-2.5'), FLOOR(BIGNUMERIC '-1.5'), CEIL(NUMERIC '1.1')", "-3|-2|2"),
        ("IF(TRUE, 1, 1 / 0), IFNULL(NULL, 'x'), COALESCE(NULL, NULL, 3), NULLIF(1, 1)", "1|x|3|NULL"),
        ("IF(1 = 1, 'fine', ERROR('no'))", "fine"),
        ("IF(1 = 2, 'fine', ERROR(CONCAT('n', 'o', '!')))", "!no!"),
        ("[10, 20][1], [10, 20][ORDINAL(1)], [10][SAFE_OFFSET(1)]", "20|10|NULL"),
        ("[10][OFFSET(1)]", "!out of bounds"),
        ("FARM_FINGERPRINT('a')", "!Unsupported in the sandbox"),
    ]);
}

#[test]
fn comparisons_respect_types() {
    check_each(&[
        ("CAST('nan' AS FLOAT64) = CAST('nan' AS FLOAT64), CAST('nan' AS FLOAT64) > 1, -0.0 = 0.0", "false|false|true"),
        ("INTERVAL 30 DAY = INTERVAL 1 MONTH, INTERVAL 9 DAY < INTERVAL 10 DAY", "true|true"),
        ("DATE '2025-01-01' < '2025-01-02', (1, 'a') = (1, 'a'), 1 IS DISTINCT FROM NULL", "true|true|true"),
        (
            "1 IN (2, NULL), 1 NOT IN (2, 3), 1.5 IN (1.5), 2 IN UNNEST([1, 2]), 2 BETWEEN 1 AND 2",
            "NULL|true|true|true|true",
        ),
        ("'a_c' LIKE 'a\\\\_%', 'abc' LIKE 'A%'", "true|false"),
        ("1 = '1'", "!No matching signature"),
        ("DATE '2025-01-01' = TIMESTAMP '2025-01-01'", "!No matching signature"),
        ("JSON '1' = JSON '1'", "!Equality is not defined"),
        ("[1] = [1]", "!Equality is not defined"),
        ("ST_GEOGPOINT(1, 2) = ST_GEOGPOINT(1, 2)", "!Equality is not defined"),
    ]);
}

#[test]
fn casts() {
    check_each(&[
        ("CAST(2.5 AS INT64), CAST(NUMERIC '-2.5' AS INT64), CAST(TRUE AS INT64)", "3|-3|1"),
        ("CAST('1.5' AS INT64)", "!Could not cast"),
        ("SAFE_CAST('1.5' AS INT64), SAFE_CAST(1e30 AS INT64), SAFE_CAST(b'\\xff' AS STRING)", "NULL|NULL|NULL"),
        ("CAST(12345678901234567890.123456789 AS NUMERIC)", "12345678901234567890.123456789"),
        ("CAST(INTERVAL '-1-2 3 -4:5:6.5' YEAR TO SECOND AS STRING)", "-1-2 3 -4:5:6.500"),
        ("CAST(TIMESTAMP '1969-12-31 23:59:59.5' AS DATE), CAST(1e20 AS STRING)", "1969-12-31|1e+20"),
        ("CAST(JSON '1' AS STRING)", "!Invalid cast"),
        ("CAST(1 AS NUMERIC(5, 2))", "!Parameterized"),
        ("CAST(1 AS FLOAT)", "!Type not found"),
    ]);
}

#[test]
fn time_functions() {
    check_each(&[
        ("CURRENT_DATE(), TIMESTAMP_TRUNC(CURRENT_TIMESTAMP(), HOUR)", "2025-06-15|2025-06-15 12:00:00+00"),
        ("TIMESTAMP_SUB(TIMESTAMP '2025-01-01', INTERVAL 5 MINUTE)", "2024-12-31 23:55:00+00"),
        ("TIMESTAMP_ADD(TIMESTAMP '2025-01-01', INTERVAL 1 MONTH)", "!MONTH date part"),
        ("DATE_ADD(DATE '2024-01-31', INTERVAL 1 MONTH), DATE_TRUNC(DATE '2025-06-18', WEEK)", "2024-02-29|2025-06-15"),
        ("DATE_ADD(DATE '9999-12-31', INTERVAL 1 DAY)", "!out of range"),
        ("DATETIME_TRUNC(DATETIME '2025-06-18 01:02:03', QUARTER)", "2025-04-01 00:00:00"),
        (
            "DATE(TIMESTAMP '2025-01-01 03:00:00', 'America/New_York'), TIMESTAMP(DATE '2025-01-01')",
            "2024-12-31|2025-01-01 00:00:00+00",
        ),
        ("DATE_DIFF(DATE '2025-01-01', DATE '2024-12-31', YEAR), EXTRACT(MONTH FROM DATE '2025-03-01')", "1|3"),
    ]);
}

#[test]
fn json_functions() {
    check_each(&[
        (r#"JSON_VALUE(JSON '{"a":{"b c":[1,"x"]}}', '$.a."b c"[1]'), JSON_VALUE(JSON '[1]')"#, "x|NULL"),
        (
            r#"JSON_QUERY(JSON '{"a":null}', '$.a'), JSON_QUERY_ARRAY(JSON '[1,{}]'), (JSON '{"a":[7]}').a[0]"#,
            "null|[1, {}]|7",
        ),
        ("PARSE_JSON('123456789012345678901234567890')", "!round-trip"),
        ("SAFE.PARSE_JSON('{'), PARSE_JSON('0.10000000000000000001', wide_number_mode => 'round')", "NULL|0.1"),
        (
            "TO_JSON_STRING(STRUCT(9007199254740993 AS n, ['a'] AS s, NULL AS z))",
            r#"{"n":"9007199254740993","s":["a"],"z":null}"#,
        ),
    ]);
}
