use bqferry_model::{RangeOf, Unit};

use super::*;

fn jsonl(text: &str) -> Table {
    read("t.jsonl", text, "", None).unwrap()
}

#[test]
fn inference_keeps_each_shape() {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(16), "}".repeat(16));
    assert!(jsonl(&format!(r#"{{"v":{deep}}}"#)).columns().ends_with(&format!("(a JSON{}", ")".repeat(15))));
    for (values, ty) in [
        ("1 null", "INT64"),
        ("\"1\"", "STRING"),
        ("1 90071992547409.93", "NUMERIC"),
        ("1.5 NaN", "FLOAT64"),
        ("\"2024-01-31\"", "DATE"),
        ("\"2024-01-31T00:00:00Z\"", "TIMESTAMP"),
        ("1 \"a\"", "JSON"),
        ("{} {}", "JSON"),
        ("[1,null]", "JSON"),
        ("[[1]]", "JSON"),
        ("[1] 2", "JSON"),
        (r#"{"a.b":1}"#, "JSON"),
        (r#"{"a":1,"A":2}"#, "JSON"),
        ("[] [1.5]", "ARRAY<NUMERIC>"),
        (r#"[{"a":1},{"b":[true]}]"#, "ARRAY<STRUCT>(a INT64, b ARRAY<BOOL>)"),
    ] {
        let table = jsonl(&values.split(' ').map(|value| format!("{{\"v\":{value}}}\n")).collect::<String>());
        assert_eq!((table.columns(), table.refused()), (format!("v {ty}"), vec![]), "{values}");
    }
}

#[test]
fn arrays_and_indented_objects_read_as_lines_do() {
    for (text, lines) in [
        ("{\"a\":1,\"b\":\"}\\\"\"}\r\n\r\n{\"b\":null,\"\\u0041\":2}", [1, 3]),
        ("[{\"a\":1,\"b\":\"}\\\"\"},{\"a\":2}]", [1, 1]),
        ("[\n {\n  \"a\": 1,\n  \"b\": \"}\\\"\"\n },\n {\"a\": 2}\n]\n", [2, 6]),
        ("{\n  \"a\": 1,\n  \"b\": \"}\\\"\"\n}\n{\n  \"a\": 2\n}\n", [1, 5]),
    ] {
        let table = jsonl(text);
        assert_eq!((table.rows(), table.lines), (vec!["1|}\"".to_owned(), "2|-".into()], lines.into()), "{text}");
    }
    assert!(read("t.json", "[{\"a\":1},", "", None).unwrap_err().message.contains("no closing bracket"));
    assert_eq!(jsonl("[]").rows(), [""; 0]);
    assert_eq!(jsonl("{\"a\":1,\n{\"a\":2}\n").refused(), [(1, "")]);
}

#[test]
fn late_keys_widen_the_schema_and_known_records_gain_fields() {
    let known = schema([("r", Type::Struct(schema([("a", Type::Float64), ("unused", Type::Bool)]).fields))]);
    let row = format!("{{\"r\":{{\"A\":1}},\"pad\":\"{}\"}}", "x".repeat(300));
    let last = r#"{"r":{"b":[2]},"new":1}"#;
    for text in
        [format!("{}{last}", format!("{row}\n").repeat(8000)), format!("[{}{last}]", format!("{row},").repeat(8000))]
    {
        let table = read("t.jsonl", text, "", Some(&known)).unwrap();
        assert!(table.widened);
        assert_eq!(table.columns(), "r STRUCT(a FLOAT64, unused BOOL, b ARRAY<INT64>), pad STRING, new INT64");
        assert_eq!((table.batch.num_rows(), table.refused()), (8001, vec![]));
    }
}

#[test]
fn known_columns_take_bigquerys_own_extracts() {
    let known = schema([
        ("n", Type::Int64),
        ("at", Type::Timestamp),
        ("x", Type::Float64),
        ("doc", Type::Json),
        ("span", Type::Range(RangeOf::Date)),
    ]);
    let text = r#"{"n":"9007199254740993","at":"2020-01-01 00:00:00 UTC","x":"-Infinity","doc":null,"span":{"start":"2020-01-01"}}
{"span":"[UNBOUNDED, 2020-01-02)"}
{"doc":"1"}"#;
    assert_eq!(
        read("t.jsonl", text, "", Some(&known)).unwrap().rows(),
        [
            "9007199254740993|2020-01-01T00:00:00Z|-Infinity|null|[2020-01-01, UNBOUNDED)",
            "-|-|-|-|[UNBOUNDED, 2020-01-02)",
            "-|-|-|\"1\"|-"
        ]
    );
}

#[test]
fn a_refused_row_is_taken_back_at_every_depth() {
    let item = Type::Struct(vec![Field::new("s", Type::STRING), repeated("ns", Type::Int64)]);
    let mut known = schema([("geo", Type::Geography), ("span", Type::Range(RangeOf::Date)), ("doc", Type::Json)]);
    known.fields.insert(0, repeated("items", item));
    let text = r#"{"items":[{"s":"a","ns":[1]}],"geo":"POINT(1 2)"}
{"items":[{"s":"b","ns":[2]},{"s":"c","ns":[3,null]}]}
{"items":[{"s":"d"}],"geo":"Paris"}
{"span":"[2020-01-02, 2020-01-02)"}
{"doc":[12345678901234567890123]}
{"geo":"POINT(1 2)","GEO":"POINT(3 4)"}
{"items":[{"s":"e"}]} trailing
7
{"items":[{"ns":[4]}]}"#;
    let table = read("t.jsonl", text, "", Some(&known)).unwrap();
    assert_eq!(table.rows(), [r#"[{"s":"a","ns":[1]}]|POINT(1 2)|-|-"#, r#"[{"s":null,"ns":[4]}]|-|-|-"#]);
    assert_eq!(table.refused(), [(2, "items.ns"), (3, "geo"), (4, "span"), (5, "doc"), (6, "geo"), (7, ""), (8, "")]);
}

#[test]
fn the_decoder_takes_rows_from_inside_a_message() {
    let known = schema([("id", Type::Int64), ("doc", Type::Json)]);
    for (unknown_keys, outcome) in [
        (UnknownKeys::Reject, Pushed::Rejected),
        (UnknownKeys::Ignore, Pushed::Row),
        (UnknownKeys::Misfit, Pushed::Misfit),
    ] {
        let mut decoder = JsonDecoder::new(&known, JsonRules { unknown_keys, json_null: false });
        let mut jiter = jiter::Jiter::new(br#"{"record": {"id":1,"hue":"teal"}, "after":true}"#);
        jiter.next_object().unwrap();
        assert_eq!(decoder.push_from(&mut jiter, 5).unwrap(), outcome);
        assert_eq!(jiter.next_key().unwrap(), Some("after"));
        assert_eq!(decoder.push_prefix(br#"{"id":2,"doc":null}, "after":1}"#, 6).unwrap(), (Pushed::Row, 19));
        let chunk = decoder.flush(&"tap".into(), Unit::Line).unwrap();
        assert_eq!(rows(&known, &chunk.batch), ["1|-", "2|-"][usize::from(outcome != Pushed::Row)..]);
        let refused: Vec<_> = chunk.rejects.iter().map(|reject| reject.row.as_str()).collect();
        assert_eq!(refused, [r#"{"id":1,"hue":"teal"}"#][..usize::from(outcome == Pushed::Rejected)]);
    }
}

#[test]
fn nesting_past_the_limit_refuses_the_row() {
    let nested = |levels: usize| format!("{{\"v\":{}{}}}\n", "[".repeat(levels), "]".repeat(levels));
    let table = jsonl(&[nested(500), nested(100_000)].concat());
    assert_eq!((table.refused(), &table.lines[..]), (vec![(2, "v")], &[1][..]));
}

#[test]
fn the_shortcut_agrees_with_the_parser() {
    let known = schema([("n", Type::Int64), ("price", Type::NUMERIC), ("s", Type::STRING), ("größe", Type::Date)]);
    let clean = r#"{"n":-120, "price": 17.25,"s":"some words, and more","größe":"2024-01-31","x":[1]}"#;
    let rules = JsonRules { unknown_keys: UnknownKeys::Ignore, json_null: true };
    let (mut quick, mut careful) = (JsonDecoder::new(&known, rules), JsonDecoder::new(&known, rules));
    let mut rng = fastrand::Rng::with_seed(3);
    for number in 0..5000 {
        let mut row = clean.as_bytes().to_vec();
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(1..row.len());
            row.splice(at..at + rng.usize(..2), rng.choice(*b"\"\\,:}{ \t0-.en/\xFF\x7F\0"));
        }
        // A leading tab keeps a row off the shortcut.
        assert_eq!(
            quick.push(&row, number),
            careful.push(&[b"\t", &row[..]].concat(), number),
            "{}",
            row.escape_ascii()
        );
    }
    let [quick, careful] = [quick, careful].map(|mut decoder| decoder.flush(&"t".into(), Unit::Line).unwrap().batch);
    assert!(quick == careful && quick.num_rows() > 1500);
}
