//! Fills and reads tables, files and buckets without the binary, and without SQL, which is slow.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
};

use fastrand::Rng;
use serde_json::{Value, json};

use super::trial::Trial;
use crate::bed::{Bed, sorted};

const TABLES: &str = "/bigquery/v2/projects/p/datasets/d/tables";
/// A row of this width makes a few dozen of them more than a pipe holds.
pub const WIDE: usize = 4000;
/// And of this one, more than one chunk of an upload.
pub const HUGE: usize = 200_000;

/// Its id and its note.
pub type Row = (i64, String);

pub fn rows(rng: &mut Rng, ids: impl IntoIterator<Item = i64>, width: usize) -> Vec<Row> {
    let mut noise = || (0..=width / 16).map(|_| format!("{:016x}", rng.u64(..))).collect::<String>();
    ids.into_iter().map(|id| (id, format!("n{}", noise()))).collect()
}

pub fn ordered(rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort();
    rows
}

pub fn distinct(rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let mut rows = ordered(rows);
    rows.dedup();
    rows
}

/// The rows that are left when each replaces the earlier ones with its id.
pub fn upserted(rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    rows.into_iter().collect::<std::collections::BTreeMap<_, _>>().into_iter().collect()
}

#[track_caller]
pub fn assert_one_of(found: &[Row], allowed: &[&[Row]]) {
    let short = |rows: &[Row]| rows.iter().map(|(id, note)| format!("{id}:{note:.4}")).collect::<Vec<_>>().join(" ");
    let listed: Vec<_> = allowed.iter().map(|rows| short(rows)).collect();
    assert!(allowed.contains(&found), "found [{}], and not one of {listed:#?}", short(found));
}

pub fn to_json((id, note): &Row) -> Value {
    json!({"id": id, "note": note})
}

pub fn from_json(row: &Value) -> Row {
    (row["id"].as_i64().unwrap(), row["note"].as_str().unwrap().into())
}

pub fn jsonl(rows: &[Row]) -> String {
    rows.iter().map(|row| format!("{}\n", to_json(row))).collect()
}

/// The lines of JSON that reached their end.
pub fn whole_lines(text: &str) -> Vec<Value> {
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.len() > 1);
    lines.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

/// A table with the key `id`, in partitions of ten ids.
pub fn create_table(bed: &Bed, name: &str, rows: &[Row]) {
    let table = json!({
        "tableReference": {"projectId": "p", "datasetId": "d", "tableId": name},
        "schema": {"fields": [{"name": "id", "type": "INTEGER"}, {"name": "note", "type": "STRING"}]},
        "rangePartitioning": {"field": "id", "range": {"start": "0", "end": "1000", "interval": "10"}},
        "tableConstraints": {"primaryKey": {"columns": ["id"]}},
    });
    bed.post(TABLES, table);
    insert(bed, name, rows);
    // Until then no statement may change streamed rows.
    bed.advance_hours(2);
}

pub fn insert(bed: &Bed, name: &str, rows: &[Row]) {
    if !rows.is_empty() {
        let rows: Vec<_> = rows.iter().map(|row| json!({"json": to_json(row)})).collect();
        assert!(
            bed.call("POST", &format!("{TABLES}/{name}/insertAll"), json!({"rows": rows}))["insertErrors"].is_null()
        );
    }
}

fn all_pages(bed: &Bed, path: &str, key: &str) -> Vec<Value> {
    let (mut items, mut page) = (Vec::new(), bed.get(path));
    loop {
        items.extend(page[key].as_array().into_iter().flatten().cloned());
        let Some(token) = page["nextPageToken"].as_str().or(page["pageToken"].as_str()) else { return items };
        page = bed.get(&format!("{path}&pageToken={}", escape(token)));
    }
}

fn escape(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn tables(bed: &Bed) -> Vec<String> {
    let tables = all_pages(bed, &format!("{TABLES}?maxResults=1000"), "tables");
    tables.iter().map(|table| table["tableReference"]["tableId"].as_str().unwrap().into()).collect()
}

/// A missing table has no rows.
pub fn table_rows(bed: &Bed, name: &str) -> Vec<Row> {
    if !tables(bed).iter().any(|table| table == name) {
        return Vec::new();
    }
    let row = |row: &Value| {
        let [id, note] = [0, 1].map(|cell| row["f"][cell]["v"].as_str().unwrap_or("NULL"));
        (id.parse().unwrap(), note.into())
    };
    let read =
        || ordered(all_pages(bed, &format!("{TABLES}/{name}/data?selectedFields=id,note"), "rows").iter().map(row));
    let version = || bed.get(&format!("{TABLES}/{name}"));
    // A dead run's request can land between two pages.
    std::iter::repeat_with(|| (version(), read(), version())).find(|(before, _, after)| before == after).unwrap().1
}

fn names(bed: &Bed, path: &str) -> Vec<String> {
    all_pages(bed, path, "items").iter().map(|item| item["name"].as_str().unwrap().into()).collect()
}

/// Every file at or below a local or `gs://lake/` place, hidden ones too.
pub fn files(bed: &Bed, place: &str) -> Vec<String> {
    fn below(path: &Path) -> Vec<String> {
        match fs::read_dir(path) {
            Ok(entries) => entries.flat_map(|entry| below(&entry.unwrap().path())).collect(),
            Err(_) => path.exists().then(|| path.to_str().unwrap().into()).into_iter().collect(),
        }
    }
    sorted(match place.strip_prefix("gs://lake/") {
        Some(prefix) => {
            let objects = names(bed, &format!("/storage/v1/b/lake/o?prefix={}", escape(prefix)));
            objects.iter().map(|name| format!("gs://lake/{name}")).collect()
        }
        None => below(&bed.path(place)),
    })
}

pub fn is_hidden(file: &str) -> bool {
    file.rsplit('/').next().unwrap().starts_with(['.', '_'])
}

pub fn read_file(bed: &Bed, file: &str) -> String {
    let Some(name) = file.strip_prefix("gs://lake/") else { return bed.read(file) };
    let mut socket = TcpStream::connect(bed.url().trim_start_matches("http://")).unwrap();
    let path = format!("/storage/v1/b/lake/o/{}?alt=media", escape(name));
    socket.write_all(format!("GET {path} HTTP/1.0\r\nauthorization: Bearer sandbox-admin\r\n\r\n").as_bytes()).unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    reply.split_once("\r\n\r\n").unwrap().1.into()
}

/// The lines of the JSONL files that a reader of this place sees, each of which must be whole.
pub fn file_lines(bed: &Bed, place: &str) -> Vec<Value> {
    let read = |file: &String| {
        let text = read_file(bed, file);
        assert!(text.is_empty() || text.ends_with('\n'), "{file} ends in mid-line");
        let mut lines = whole_lines(&text);
        // A Hive-style folder holds the id in its name.
        if let Some(id) = file.split('/').find_map(|part| part.strip_prefix("id=")) {
            lines.iter_mut().for_each(|line| line["id"] = id.parse::<i64>().unwrap().into());
        }
        lines
    };
    files(bed, place).iter().filter(|file| !is_hidden(file)).flat_map(read).collect()
}

pub fn file_rows(bed: &Bed, place: &str) -> Vec<Row> {
    ordered(file_lines(bed, place).iter().map(from_json))
}

/// Whether this machine remembers a copy as unfinished.
pub fn has_run_record(bed: &Bed) -> bool {
    bed.list(".state/bqferry").iter().any(|name| name.ends_with(".json") || name.starts_with("closing-"))
}

/// Whatever was staged is gone, expires by itself, or is removed by a later run of its kind.
pub fn assert_nothing_stays(trial: &mut Trial) {
    let holds_position = |table: &str| ["_bqferry_cursor_", "_bqferry_merged_"].iter().any(|it| table.starts_with(it));
    let is_ours = |table: &String| table.starts_with('_') && !holds_position(table);
    for table in tables(&trial.bed).into_iter().filter(is_ours) {
        assert!(trial.bed.get(&format!("{TABLES}/{table}"))["expirationTime"].is_string(), "{table} never expires");
    }
    let staged = |bed: &Bed| [files(bed, "gs://lake/bqferry-"), names(bed, "/storage/v1/b?project=p&prefix=bqferry-")];
    let [objects, buckets] = staged(&trial.bed);
    if objects.is_empty() && buckets.is_empty() {
        return;
    }
    trial.events.push("staged files waited for a later run".into());
    trial.bed.advance_hours(8 * 24);
    create_table(&trial.bed, "later", &[(1, "a".into())]);
    let options = if buckets.is_empty() { "--credentials key.json --bucket lake" } else { "--credentials key.json" };
    trial.calmly(&format!("copy bq://p/d/later later.csv --read-via extract {options}"));
    trial.calmly("copy later.csv bq://p/d/later --write-via gcs --bucket lake --credentials key.json");
    assert_eq!(staged(&trial.bed).concat(), [""; 0], "these would stay for ever");
}
