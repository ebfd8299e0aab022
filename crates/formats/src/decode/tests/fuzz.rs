use bqferry_model::{Unit, fuzz};

use super::*;

const KNOWN: &str = r#"[{"name":"id","type":"INT64","mode":"REQUIRED"},{"name":"price","type":"NUMERIC"},
    {"name":"big","type":"BIGNUMERIC"},{"name":"x","type":"FLOAT64"},{"name":"ok","type":"BOOL"},
    {"name":"s","type":"STRING"},{"name":"code","type":"STRING","maxLength":3},{"name":"raw","type":"BYTES"},
    {"name":"größe","type":"DATE"},{"name":"t","type":"TIME"},{"name":"local","type":"DATETIME"},
    {"name":"at","type":"TIMESTAMP"},{"name":"geo","type":"GEOGRAPHY"},{"name":"doc","type":"JSON"},
    {"name":"lasts","type":"INTERVAL"},{"name":"stay","type":"RANGE","rangeElementType":{"type":"DATE"}},
    {"name":"ns","type":"INT64","mode":"REPEATED"},{"name":"r","type":"RECORD","fields":[{"name":"a","type":"INT64"},
    {"name":"rs","type":"RECORD","mode":"REPEATED","fields":[{"name":"s","type":"STRING"}]}]}]"#;
const OBJECTS: [&str; 5] = [
    r#"{"id":-120, "price": 17.25,"big":0.000000000000000001,"x":1.5e300,"ok":true,"s":"some words, and more"}"#,
    r#"{"id":2,"größe":"2024-01-31","t":"01:02:03.5","local":"2024-01-31T01:02:03","at":"2024-01-31T01:02:03Z"}"#,
    r#"{"id":"3","code":"é\n","raw":"AQI=","geo":"POLYGON((0 0, 1 0, 1 1, 0 0))","lasts":"1-2 3 4:5:6","s":null}"#,
    r#"{"id":4,"doc":{"a":[1,2.5,null,"\u00e9"]},"stay":{"start":"2020-01-01"},"ns":[1,2]}"#,
    r#"{"id":5,"r":{"a":1,"rs":[{"s":"x"},{}]},"geo":{"type":"Point","coordinates":[1,2]},"stay":"[NULL, 2020-01-02)"}"#,
];
const TABLES: [&str; 6] = [
    "id,price,s,größe,ok\n1,17.25,\"a \"\"b\"\",\nc\",2024-01-31,true\n2,,\"\",,false\n3,-1e3,NULL,1999-12-31,\n",
    "\u{feff}id;price;größe\r\n1;1.234,50;31.01.2024\r\n2;0,5;01.02.2024\r\n",
    "Sales report\n\nid\tprice\tat\n1\t1,234.5\t2024-01-31 01:02:03 UTC\n2\tN/A\t2024-01-31T01:02:03+01:00\n",
    "id,doc,ns,r,stay\n1,\"{\"\"a\"\":1}\",\"[1,2]\",\"{\"\"a\"\":1}\",\"[2020-01-01, UNBOUNDED)\"\n",
    "id|größe|x|t\n1|1/31/2024|NaN|01:02:03\n2|2/1/2024|0.1|23:59:59.5\n",
    "id\n1\n2\n",
];

fn known() -> Schema {
    Schema::from_json(KNOWN).unwrap()
}

/// `None` if the file is refused, which must be in words for the user. What is read must survive being written.
fn read_back(name: &str, bytes: &[u8], options: &str, known: Option<&Schema>) -> Option<Table> {
    let table = read(name, bytes, options, known).inspect_err(|error| assert!(error.needs_user(), "{error}")).ok()?;
    if table.batch.num_rows() > 0 && table.batch.num_columns() > 0 {
        let again = read("t.jsonl", write("t.jsonl", &table.schema, &table.batch), "", Some(&table.schema)).unwrap();
        assert_eq!((&again.rejects[..], again.batch.num_rows()), (&[][..], table.batch.num_rows()));
        assert!(again.schema != table.schema || again.rows() == table.rows(), "{:?}", again.rows());
    }
    Some(table)
}

#[test]
fn json_rows() {
    let (schema, source) = (known(), Arc::from("t"));
    fuzz::bytes(1500, &OBJECTS, |input| {
        let unknown_keys = [UnknownKeys::Reject, UnknownKeys::Ignore][input.len() % 2];
        // The first row teaches the shortcut its keys, and the last shows what a refused one left behind.
        let decoded = |lead: &[u8]| {
            let mut decoder = JsonDecoder::new(&schema, JsonRules { unknown_keys, json_null: true });
            let rows = [OBJECTS[0].as_bytes(), input, input, OBJECTS[4].as_bytes()];
            let outcomes = rows.map(|row| decoder.push(&[lead, row].concat(), 1));
            let chunk = decoder.flush(&source, Unit::Line).unwrap();
            assert_eq!((chunk.rows() + chunk.rejects.len(), outcomes[1], outcomes[3]), (4, outcomes[2], Pushed::Row));
            chunk.batch
        };
        // A leading tab keeps a row off the shortcut.
        let (quick, careful) = (decoded(b""), decoded(b"\t"));
        assert_eq!(quick, careful);
        let is_taken = quick.num_rows() == 4;
        let text = String::from_utf8_lossy(input).replace("NaN", "0");
        assert!(!is_taken || serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok());
        is_taken
    });
}

#[test]
fn json_lines() {
    let schema = known();
    fuzz::bytes(400, &[OBJECTS[..2].join("\n"), OBJECTS[2..].join("\r\n")], |input| {
        let file = [b"{\"id\":1}\n{\"id\":2}\n", input].concat();
        let Some(table) = read_back("t.jsonl", &file, "", (input.len() % 2 == 0).then_some(&schema)) else {
            return false;
        };
        let text = String::from_utf8_lossy(&file).replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\r', '\n'])).filter(|(_, line)| !line.trim_ascii().is_empty());
        let mut accounted = [table.lines.clone(), table.refused().iter().map(|(line, _)| *line).collect()].concat();
        accounted.sort();
        assert_eq!(accounted, lines.map(|(number, _)| number).collect::<Vec<u64>>());
        true
    });
}

#[test]
fn json_documents() {
    let samples =
        [format!("[{},\n{}]", OBJECTS[0], OBJECTS[3]), "{\n  \"a\": [1],\n  \"b\": \"}\\\"\"\n}\n{\n}".into()];
    fuzz::bytes(600, &samples, |input| {
        let Some(table) = read_back("t.json", input, "", None) else { return false };
        if let Ok(items) = serde_json::from_slice::<Vec<serde::de::IgnoredAny>>(input) {
            assert_eq!(table.lines.len() + table.rejects.len(), items.len());
        }
        true
    });
}

#[test]
fn csv_layouts() {
    let schema = known();
    fuzz::bytes(400, &TABLES, |input| {
        let guessed = read_back("t.csv", input, "", None);
        // A type that was found from the values holds them all.
        assert!(guessed.iter().flat_map(|table| &table.rejects).all(|reject| reject.value.is_none()));
        read_back("t.csv", input, "", Some(&schema)).or(guessed).is_some()
    });
}

/// Where the `csv` crate writes back the same bytes, there is no doubt about the cells.
#[test]
fn csv_cells() {
    const OPTIONS: &str = "--delimiter , --header-line 1 --data-line 2 --empty-rows keep --totals-row keep";
    let schema = schema([("a", Type::STRING), ("b", Type::STRING)]);
    fuzz::bytes(1000, &["1,plain words\n\"x,y\",\"say \"\"hi\"\"\"\n", "\"two\nlines\",\n,é\nlast,row\n"], |body| {
        let file = [b"a,b\n", body].concat();
        let table = read("t.csv", &file, OPTIONS, Some(&schema));
        let reader = ::csv::ReaderBuilder::new().has_headers(false).from_reader(&file[..]);
        let Ok(records) = reader.into_records().collect::<Result<Vec<_>, _>>() else { return false };
        let mut writer = ::csv::Writer::from_writer(Vec::new());
        records.iter().for_each(|record| writer.write_record(record).unwrap());
        if writer.into_inner().unwrap() != file || file.contains(&0) {
            return false;
        }
        let cell = |cell| if str::is_empty(cell) { "-" } else { cell };
        let expected = records[1..].iter().map(|record| format!("{}|{}", cell(&record[0]), cell(&record[1])));
        assert_eq!(table.unwrap().rows(), expected.collect::<Vec<_>>());
        true
    });
}

#[test]
fn typed_files() {
    let table = read("t.jsonl", OBJECTS[..2].join("\n"), "", Some(&known())).unwrap();
    for name in ["t.avro", "t.parquet", "t.arrow"] {
        let file = write(name, &table.schema, &table.batch);
        fuzz::bytes(300, &[file], |input| read(name, input, "", None).map(|table| table.rows()).is_ok());
    }
}

#[test]
fn an_arrow_footer_cannot_claim_more_than_the_file_holds() {
    let table = read("t.jsonl", OBJECTS[0], "", Some(&known())).unwrap();
    let mut file = write("t.arrow", &table.schema, &table.batch);
    let end = file.len() - 10;
    let length = arrow::ipc::reader::read_footer_length(file[end..].try_into().unwrap()).unwrap();
    let block = *arrow::ipc::root_as_footer(&file[end - length..end]).unwrap().recordBatches().unwrap().get(0);
    let at = file.windows(block.0.len()).rposition(|bytes| bytes == block.0).unwrap();
    let huge = arrow::ipc::Block::new(block.offset(), block.metaDataLength(), 1 << 31);
    file[at..at + huge.0.len()].copy_from_slice(&huge.0);
    let error = read("t.arrow", file, "", None).map(|table| table.rows()).unwrap_err();
    assert!(error.message.contains("a batch that is longer than the file"), "{error}");
}

#[test]
fn rest_pages() {
    let mut schema = known();
    schema.fields.retain(|field| ["at", "stay", "ns", "r"].contains(&&*field.name));
    let page = r#"{"rows":[{"f":[{"v":"-1"},{"v":"[2020-01-01, UNBOUNDED)"},{"v":[{"v":"1"}]},
        {"v":{"f":[{"v":null},{"v":[{"v":{"f":[{"v":"x"}]}}]}]}}]}]}"#;
    fuzz::bytes(4000, &[page], |input| decode_rest_page(input, &schema).map(|batch| rows(&schema, &batch)).is_ok());
}
