use super::*;

#[test]
fn loaded_text_becomes_rest_cells() {
    let min = "-578960446186580977117854925043439539266.34992332820282019728792003956564819968";
    let cases = [
        (Type::Bool, "Y", "true"),
        (Type::Int64, "1.0", "!Could not parse '1.0' as INT64"),
        (Type::Float64, "+inf", "Infinity"),
        (Type::Float64, "1e10", "1.0E10"),
        (Type::Numeric, "-0.0000000005", "-0.000000001"),
        (Type::Numeric, "1e29", "!Could not parse"),
        (Type::Numeric, "1e-2000000000", "0"),
        (Type::BigNumeric, min, min),
        (Type::BigNumeric, &min[1..], "!Could not parse"),
        (Type::Bytes, "not base64", "!Could not parse"),
        (Type::Date, "2025-1-2", "2025-01-02"),
        (Type::Date, "0000-12-31", "!Could not parse"),
        (Type::Time, "01:02:03.5", "01:02:03.500000"),
        (Type::Time, "01:02:03.1234567", "!Could not parse"),
        (Type::Datetime, "2025-01-02 03:04:05", "2025-01-02T03:04:05"),
        (Type::Datetime, "2025-01-02T03:04:05Z", "!Could not parse"),
        (Type::Timestamp, "1970/01/01 01:00 +01:00", "0"),
        (Type::Timestamp, "-0.000001", "-1"),
        (Type::Timestamp, "9999-12-31T23:59:59-01", "!Could not parse"),
        (Type::Json, r#" {"b": 1, "a": 18446744073709551615, "b": 2} "#, r#"{"a":18446744073709551615,"b":1}"#),
        (Type::Json, "{a: 1}", "!syntax error"),
        (Type::Geography, r#"{"type":"LineString","coordinates":[[1,2],[3.5,4]]}"#, "LINESTRING(1 2, 3.5 4)"),
        (Type::Geography, "0101000000000000000000f03f0000000000000040", "POINT(1 2)"),
        (Type::Geography, "MULTIPOINT ((1 2), (3 4))", "MULTIPOINT(1 2, 3 4)"),
        (Type::Geography, "POINT(1 91)", "!Could not parse"),
        (Type::Geography, "POLYGON((0 0, 1 0, 1 1, 0 1))", "!Could not parse"),
        (Type::Interval, "P1Y-2M3DT-4H5M6.25S", "0-10 3 -3:54:53.750"),
        (Type::Interval, "0-0 0 87840000:0:0.000001", "!Could not parse"),
        (Type::Range(Box::new(Type::Date)), "[NULL, 2025-01-01)", "[UNBOUNDED, 2025-01-01)"),
        (Type::Range(Box::new(Type::Date)), "[2025-01-01, 2025-01-01)", "!Could not parse"),
    ];
    let through_arrow = |text, ty| {
        let column = crate::parse_column(&vec![text].into(), &crate::Field::new("c", Type::clone(ty)))?;
        Ok(Value::at(&column, 0, ty).rest_text(true))
    };
    compare(cases.iter().map(|(ty, text, expected)| (*text, *expected, through_arrow(*text, ty))));
}

#[test]
fn json_may_nest_500_levels() {
    let nested = |levels| Value::parse(&format!("{}{}", "[".repeat(levels), "]".repeat(levels)), &Type::Json);
    assert!(nested(500).is_ok() && nested(501).is_err());
}

#[test]
fn rest_rows_nest_and_default_to_float_seconds() {
    let rows =
        run(&warehouse(""), "SELECT [STRUCT(NULL AS a)], TIMESTAMP '2001-09-09 01:46:40.5'").unwrap().rows.unwrap();
    let expected = json!({ "f": [{ "v": [{ "v": { "f": [{ "v": null }] } }] }, { "v": "1.0000000005E9" }] });
    assert_eq!(rows.to_rest(0, false).collect::<Vec<_>>(), [expected]);
}
