use super::*;

fn csv(text: &str) -> Table {
    read("t.csv", text, "", None).unwrap()
}

fn doubt(text: &str) -> String {
    read("t.csv", text, "", None).unwrap_err().to_string()
}

#[test]
fn empty_is_not_null() {
    let table = csv("id,note,code\n1,\"\",x\n2,,x\n3,\"NULL\",x\n4,\"two\nlines\",x\n5,\"a \"\"b\"\"\",5\" nail\n");
    assert_eq!(table.rows(), ["1||x", "2|-|x", "3|NULL|x", "4|two\nlines|x", "5|a \"b\"|5\" nail"]);
    assert_eq!(table.lines, [2, 3, 4, 5, 7]);
    assert_eq!(csv("note\n\"\"\n\nNULL\n\n").rows(), ["", "-", "NULL", "-"]);
    assert_eq!(csv("tags\na;b\nc;d\n").rows(), ["a;b", "c;d"]);
}

#[test]
fn inference_never_alters_a_value() {
    for (values, ty) in [
        ("1 -2 NA", "INT64"),
        ("1 007", "STRING"),
        ("1 +1", "STRING"),
        ("1 (1)", "STRING"),
        ("1 12e5", "STRING"),
        ("1 \"\"", "STRING"),
        ("1 9223372036854775808", "NUMERIC"),
        ("1 90071992547409.93 1.5e-3", "NUMERIC"),
        ("1 0.123456789012345678", "BIGNUMERIC"),
        ("0.1 1e-300 NaN", "FLOAT64"),
        ("0.12345678901234567891 1e-300", "STRING"),
        ("NA NaN", "STRING"),
        ("true FALSE", "BOOL"),
        ("2024-02-29 N/A", "DATE"),
        ("2024-02-29 2023-02-29", "STRING"),
        ("23:59:59.5", "TIME"),
        ("2024-01-01T10:00:00", "DATETIME"),
        ("2024-01-01T10:00:00Z 2024-01-01T10:00:00+05:30", "TIMESTAMP"),
        ("2024-01-01T10:00:00Z 2024-01-01T10:00:00", "STRING"),
        ("2024-01-01T10:00:00.123456789Z", "STRING"),
        ("192.168.100.200", "STRING"),
        ("2024.1.5", "STRING"),
    ] {
        let table = csv(&format!("v\n{}\n", values.replace(' ', "\n")));
        assert_eq!((table.columns(), table.refused()), (format!("v {ty}"), vec![]), "{values}");
    }
    assert_eq!(csv("a,b\n1, 2\n3,4\n").rows(), ["1| 2", "3|4"]);
    assert_eq!(csv("n\n#DIV/0!\n1\n2\n3\n").notes, ["`n` is STRING because of values such as \"#DIV/0!\""]);
}

#[test]
fn markers_are_null_only_among_numbers_and_dates_and_are_counted() {
    let table = csv("country,n\nNA,NA\nDE,2\nFR,n/a\n");
    assert_eq!(table.rows(), ["NA|-", "DE|2", "FR|-"]);
    assert_eq!(table.notes, ["markers such as NA were read as NULL: 2 in `n`"]);
    assert_eq!(read("t.csv", "a,b\nNA,1\n\"NA\",2\n", "--null-text NA", None).unwrap().rows(), ["-|1", "NA|2"]);
}

#[test]
fn a_late_value_widens_the_guess() {
    let rows: String = (0..11_000).map(|id| format!("{id},{id},1.5,,\"{}\n\"\r\n", "x".repeat(200))).collect();
    let table = csv(&format!("id,code,price,late,pad\r\n{rows}11000,007,0.0000000001,2024-01-31,\r\n"));
    assert!(table.widened);
    assert_eq!(table.columns(), "id INT64, code STRING, price BIGNUMERIC, late DATE, pad STRING");
    assert_eq!(table.rows()[11_000], "11000|007|0.0000000001|2024-01-31|-");
    assert!(table.lines.iter().copied().eq((0..=11_000).map(|row| 2 + 2 * row)));
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let clean = "name,day,amount\nAnn,2024-01-31,1234.5\nBo,2024-02-01,-7\n";
    let known = csv(clean).schema;
    for text in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(',', ";"),
        clean.replace(',', "\t"),
        clean.replace(',', "|"),
        clean.replace(',', ", "),
        clean.replace('\n', ",\n"),
        clean.replace('\n', "\n\n \n"),
        clean.trim_end().into(),
        format!("\u{feff}{clean}"),
        format!("sep=;\n{}", clean.replace(',', ";")),
        format!("Sales report,,\n,,\n{clean}"),
        format!("Sales report\n{}", clean.replace(',', ";")),
        format!("# Exported: 1 May, 2024\n# Source: shop\n{clean}"),
        "\"name\",\"day\",\"amount\"\n\"Ann\",\"2024-01-31\",\"1234.5\"\n\"Bo\",\"2024-02-01\",\"-7\"\n".into(),
        " name ,day ,amount \nAnn,31/01/2024,\"1,234.5\"\nBo,01/02/2024,\u{2212}7\n".into(),
        "name,day,amount\nAnn,1/31/2024,1.2345e3\nBo,2/1/2024,(7.0)\n".into(),
        "name,day,amount\nAnn,2024/01/31,1234.50\nBo,2024/2/1,7.00-\n".into(),
        "name;day;amount\nAnn;31.01.2024;1.234,5\nBo;01.02.2024;-7\n".into(),
        "name;day;amount\nAnn;31 Jan 2024;1\u{a0}234,5\nBo;\"Feb 1, 2024\";-7\n".into(),
    ] {
        for known in [None, Some(&known)] {
            let table = read("t.csv", &text, "", known).unwrap_or_else(|error| panic!("{text:?}: {error}"));
            assert_eq!(table.columns(), "name STRING, day DATE, amount NUMERIC", "{text:?}");
            assert_eq!(table.rows(), ["Ann|2024-01-31|1234.5", "Bo|2024-02-01|-7"], "{text:?}");
            assert_eq!(table.rejects, [], "{text:?}");
        }
    }
    assert_eq!(
        csv("at\n1/31/2024 1:05 PM\n1/2/2024 12:00:01 am\n").rows(),
        ["2024-01-31T13:05:00", "2024-01-02T00:00:01"]
    );
}

#[test]
fn an_ambiguous_file_names_the_option_that_settles_it() {
    for (text, option, rows) in [
        ("day\n01/02/2024\n", "--date-order dmy", &["2024-02-01"][..]),
        ("day\n01/02/2024\n", "--date-order mdy", &["2024-01-02"]),
        ("a;n\nx;1.234\n", "--decimal-mark comma", &["x|1234"]),
        ("a,n\nx,\"1,234\"\n", "--decimal-mark point", &["x|1234"]),
        ("a,n\nx,1\ny,2\nTotal,3\n", "--totals-row drop", &["x|1", "y|2"]),
        ("a,n\nx,1\nTotal,1\n", "--totals-row keep", &["x|1", "Total|1"]),
        ("x,1\ny,2\n", "--no-header", &["x|1", "y|2"]),
        ("Names,\na,b\nx,y\n", "--header-line 2", &["x|y"]),
        ("a,n\n,kg\nx,1\ny,2\n", "--data-line 3", &["x|1", "y|2"]),
    ] {
        assert!(doubt(text).contains(option.split(' ').next().unwrap()), "{text:?}: {}", doubt(text));
        assert_eq!(read("t.csv", text, option, None).unwrap().rows(), rows, "{text:?}");
    }
    assert_eq!(csv("a;b\n1,5;1.234\n").rows(), ["1.5|1234"]);
    assert_eq!(csv("a,ids\nx,\"1,2\"\n").rows(), ["x|1,2"]);
}

#[test]
fn a_row_of_nulls_is_never_dropped_on_a_guess() {
    assert!(doubt("a,b\n1,x\n,\n,\n").contains("--empty-rows"));
    assert_eq!(csv("a,b\n1,x\n,\n2,y\n,\n").rows(), ["1|x", "-|-", "2|y", "-|-"]);
    assert_eq!(read("t.csv", "a,b\n1,x\n,\n,\n", "--empty-rows keep", None).unwrap().rows().len(), 3);
    assert_eq!(read("t.csv", "a,b\n,\n1,x\n", "--empty-rows drop", None).unwrap().rows(), ["1|x"]);
}

#[test]
fn headers_follow_stated_rules() {
    let table = csv(",price ($),a.b\n0,1,2\n");
    assert_eq!(table.columns(), "column_1 INT64, price ___ INT64, a_b INT64");
    assert_eq!(table.notes.len(), 3);
    assert!(doubt("id,ID\n1,2\n").contains("`id` and `ID` would be the same column"));
    assert!(doubt("a.b,a_b\n1,2\n").contains("`a.b` and `a_b`"));
    let known = schema([("order_id", Type::STRING), ("qty", Type::Int64), ("other", Type::Bool)]);
    let table = read("t.csv", "QTY,Order Id,new\n 5 ,007,1\n", "", Some(&known)).unwrap();
    assert_eq!((table.columns().as_str(), &table.rows()[0][..]), ("qty INT64, order_id STRING, new INT64", "5|007|1"));
    assert_eq!(csv("a,b\n").columns(), "a STRING, b STRING");
    assert_eq!(csv("").columns(), "");
}

#[test]
fn bad_rows_are_refused_with_their_place_and_leave_no_trace() {
    let mut known = schema([("s", Type::String(Some(3))), ("n", Type::Int64)]);
    known.fields[1].mode = Mode::Required;
    let text = b"s,n\nok,1\nlong,2\nabc,1.5\nabc,\na\na,1,2\n\"a\"b,1\n\xE9,1\n\xC3\xA4\xC3\xB6\xC3\xBC,9\n\"open,1\n";
    let table = read("t.csv", text, "", Some(&known)).unwrap();
    assert_eq!(table.rows(), ["ok|1", "äöü|9"]);
    assert_eq!(table.refused(), [(3, "s"), (4, "n"), (5, "n"), (6, ""), (7, ""), (8, ""), (9, ""), (11, "")]);
    assert_eq!(table.rejects[1].to_string(), "t.csv, line 4, column `n`, value \"1.5\": not a whole number");
    assert_eq!((table.rejects[1].row.as_str(), table.rejects[6].row.as_str()), ("abc,1.5", "\\xe9,1"));
}

#[test]
fn other_encodings_are_named_or_marked() {
    assert_eq!(read("t.csv", b"a\n\xE9\n", "--encoding latin1", None).unwrap().rows(), ["é"]);
    let utf16: Vec<u8> = "\u{feff}a\tb\né\t1\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read("t.csv", utf16, "", None).unwrap().rows(), ["é|1"]);
}

#[test]
fn input_past_the_limits_is_refused() {
    let header: Vec<_> = (0..10_001).map(|index| format!("c{index}")).collect();
    assert!(doubt(&header.join(",")).contains("BigQuery allows 10000"));
}
