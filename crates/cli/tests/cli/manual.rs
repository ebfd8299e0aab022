//! The README and the pages under `docs/`: their commands run, and their links lead somewhere.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use crate::bed::{Bed, Outcome};

/// These never end, or need more than a new sandbox, so only their options are checked here. Other modules run them.
const NOT_RUN: [&str; 8] = ["kafka", "login", "sandbox", "demo", "run", "--follow", "--impersonate", "--as-of"];

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.extension().unwrap() == "md")
        .chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name)));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The tables and files that the examples speak of.
fn furnished() -> Bed {
    let bed = Bed::new();
    bed.sql(
        "CREATE SCHEMA `my-project`.shop; CREATE SCHEMA shop.sales;
         CREATE TABLE p.d.t AS SELECT 1 AS id;
         CREATE TABLE p.d.people AS SELECT 1 AS id, 1234 AS zip, 'a@example.com' AS email;
         CREATE TABLE p.d.events AS SELECT TIMESTAMP '2025-01-01' AS created_at;
         CREATE TABLE p.d.sales (id INT64, total NUMERIC, region STRING, day DATE) PARTITION BY day;
         CREATE TABLE shop.sales.events (id INT64, day DATE) PARTITION BY day",
    );
    bed.write("sales/a.csv", "id,region,total,updated_at\n1,EU,9.5,2025-01-01T00:00:00Z\n");
    bed.write("fixes.jsonl", r#"{"id": 1, "total": 10}"#);
    bed.write("orders.csv", "id\n1\n");
    bed.write("changes.jsonl", r#"{"id": 1, "deleted": true}"#);
    bed.write("key.json", bed.call("POST", "/sandbox/keys", json!({"type": "authorized_user"})).to_string());
    bed.run_with_input("copy - today.parquet", r#"{"id": 1, "day": "2025-08-02"}"#).succeeds();
    bed
}

fn in_a_shell(bed: &Bed, line: &str) -> Outcome {
    let (binary, mut shell) = (bed.command(&[]), Command::new("sh"));
    for (name, value) in binary.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell.args(["-c", &line.replacen("bqferry", "\"$0\"", 1)]).arg(binary.get_program());
    let output = shell.current_dir(bed.path("")).output().unwrap();
    Outcome { code: output.status.code(), stdout: String::new(), stderr: String::from_utf8(output.stderr).unwrap() }
}

#[test]
fn the_examples_work() {
    let mut count = 0;
    for (path, text) in pages() {
        let mut bed = None;
        for line in text.lines().filter(|line| line.starts_with("    bqferry ")) {
            let line = line.split(" #").next().unwrap();
            let runs = !line.split(' ').any(|word| NOT_RUN.contains(&word));
            let outcome = in_a_shell(
                bed.get_or_insert_with(furnished),
                &if runs { line.into() } else { format!("{line} --help") },
            );
            assert_eq!(outcome.code, Some(0), "{}: {line}\n{}", path.display(), outcome.stderr);
            count += usize::from(runs);
        }
    }
    assert!(count >= 15, "only {count} examples were found");
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
        heading.trim_start_matches('#').trim().to_lowercase().chars().filter(kept).collect::<String>().replace(' ', "-")
    };
    for (path, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let target = fs::read_to_string(target).unwrap_or_else(|_| panic!("{}: {link}", path.display()));
            let mut headings = target.lines().filter(|line| line.starts_with('#'));
            assert!(heading.is_empty() || headings.any(|line| anchor(line) == heading), "{}: {link}", path.display());
        }
    }
}
