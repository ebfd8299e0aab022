//! `copy` out of a table, by each read path, into a file, a folder or a pipe.

use super::{
    to_table::RESUMABLE,
    trial::Trial,
    trouble::{Exposure, Operations},
    world::{self, HUGE, Row, WIDE, assert_one_of, distinct, file_rows, from_json, ordered, whole_lines},
};

pub const STREAMS: &[&str] = &["CreateReadSession", "ReadRows", "ReadRows", "ReadRows"];
pub const QUERY: &[&str] = &["jobs.*", "job.query"];
pub const EXTRACT: &[&str] =
    &["jobs.*", "job.extract", "buckets.*", "objects.download", "objects.download", "objects.*"];
pub const UPLOAD: &[&str] = &["objects.insert", "objects.insert", "objects.delete", "objects.*"];

pub fn read_path(trial: &mut Trial) -> (&'static str, Operations) {
    match trial.rng.u8(..12) {
        0..6 => ("storage", STREAMS.into()),
        6 => ("query", [QUERY, STREAMS].concat()),
        7 => ("query --range-size 300", [QUERY, STREAMS].concat()),
        8 => {
            trial.bed.deny("bigquery.readsessions.create");
            ("auto", QUERY.into())
        }
        _ => ("extract", EXTRACT.into()),
    }
}

pub fn play(trial: &mut Trial) {
    let (mut path, mut operations) = read_path(trial);
    let place = trial.pick(&["out.jsonl", "gs://lake/out.jsonl", "out/", "out/", "out/", "gs://lake/out/", "-"]);
    let is_large = place == "gs://lake/out.jsonl" && path == "storage" && trial.one_in(6);
    let (count, width) = match place {
        "-" => (40, WIDE),
        _ if is_large => (14, HUGE),
        _ => (trial.rng.i64(1..30), trial.pick(&[0, 100])),
    };
    if width > 0 {
        path = path.trim_end_matches(" --range-size 300");
    }
    let source = world::rows(&mut trial.rng, 1..=count, width);
    world::create_table(&trial.bed, "s", &source);
    let mut line = format!("copy bq://p/d/s {place} --credentials key.json --read-via {path}");
    if path == "extract" && trial.rng.bool() {
        line += " --bucket lake";
    }
    let unfenced = place.starts_with("gs://");
    if is_large {
        line += " --memory 16MiB";
        operations.extend(RESUMABLE);
    } else if unfenced {
        operations.extend(UPLOAD);
    }
    trial.expose(&Exposure { operations, has_consumer: place == "-", unfenced, is_large, is_endless: false });
    match place {
        "-" => to_pipe(trial, &line, &source),
        folder if folder.ends_with('/') => to_folder(trial, line, folder, &source),
        file => to_file(trial, line, file, &source),
    }
    world::assert_nothing_stays(trial);
}

/// Leaves rows of an earlier run in the place.
fn stock(trial: &mut Trial, place: &str) -> Vec<Row> {
    let old = world::rows(&mut trial.rng, [101, 102], 0);
    if place.starts_with("gs://") {
        trial.bed.write("old.jsonl", world::jsonl(&old));
        trial.calmly(&format!("copy old.jsonl {place} --format jsonl --credentials key.json"));
    } else {
        let name = if place.ends_with('/') { "bqferry-1a2d76dfd9e1cb8a-00000.jsonl" } else { "" };
        trial.bed.write(&format!("{place}{name}"), world::jsonl(&old));
    }
    old
}

fn to_pipe(trial: &mut Trial, line: &str, source: &[Row]) {
    let outcome = std::iter::repeat_with(|| trial.attempt(line, "")).find(|outcome| outcome.code == Some(0)).unwrap();
    let rows = whole_lines(&outcome.stdout).iter().map(from_json).collect::<Vec<_>>();
    let may_repeat = outcome.stderr.contains("will be sent again");
    assert_one_of(&if may_repeat { distinct(rows) } else { ordered(rows) }, &[source]);
}

fn to_file(trial: &mut Trial, mut line: String, file: &str, source: &[Row]) {
    let (replaces, mut old) = (trial.rng.bool(), Vec::new());
    if replaces {
        old = stock(trial, file);
        line += " --mode overwrite";
    }
    while trial.attempt(&line, "").code != Some(0) {
        let found = file_rows(&trial.bed, file);
        assert_one_of(&found, &[&old, source]);
        // The file is whole, and a rerun would refuse to replace it.
        if !replaces && found == source {
            return;
        }
    }
    assert_one_of(&file_rows(&trial.bed, file), &[source]);
    assert!(!trial.bed.list("").iter().any(|name| name.starts_with(".out")), "a hidden file stays");
}

fn to_folder(trial: &mut Trial, mut line: String, folder: &str, source: &[Row]) {
    let old = if trial.rng.bool() { stock(trial, folder) } else { Vec::new() };
    let (replaces, is_named) = (trial.one_in(3), trial.one_in(4));
    line += trial.pick(&[" --format jsonl", " --format jsonl --part-size 1", " --format jsonl --part-size 200"]);
    for (is_on, option) in [
        (replaces, " --mode overwrite"),
        (is_named, " --run-id nightly"),
        (source.len() < 12 && trial.rng.bool(), " --partition-by id"),
    ] {
        line += if is_on { option } else { "" };
    }
    let (mut snapshots, state) = (vec![source.to_vec()], format!("{folder}_bqferry_state.json"));
    loop {
        let all = ordered([&old[..], snapshots.last().unwrap()].concat());
        let outcome = trial.attempt(&line, "");
        let found = file_rows(&trial.bed, folder);
        // Parts show as they are finished, but no row twice, and the old ones go last.
        assert_one_of(&found, &[&all.iter().filter(|row| found.contains(row)).cloned().collect::<Vec<_>>()]);
        assert!([&old, source].iter().any(|rows| rows.iter().all(|row| found.contains(row))), "old rows went early");
        // Deleting the state and the note of that ends the run, even if a kill beats the exit.
        let is_forgotten = world::files(&trial.bed, &state).is_empty() && !world::has_run_record(&trial.bed);
        let has_ended = outcome.code.is_none() && outcome.stderr.contains("Copied") && is_forgotten;
        if outcome.code == Some(0) || has_ended {
            let kept = if is_named { "_bqferry_" } else { "_bqferry_partitions.json" };
            let is_litter = |file: &String| world::is_hidden(file) && !file.contains(kept);
            let litter: Vec<_> = world::files(&trial.bed, folder).into_iter().filter(is_litter).collect();
            assert!(outcome.code.is_none() || litter.is_empty(), "{litter:?}");
            let kept = if replaces { &[] } else { &old[..] };
            let wholes: Vec<_> = snapshots.iter().map(|rows| ordered([kept, rows].concat())).collect();
            return assert_one_of(&found, &wholes.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        // Rows at both ends, so that a mix of two snapshots equals neither.
        let added = [-1, 40].map(|end| (end * snapshots.len() as i64, "added".to_owned()));
        world::insert(&trial.bed, "s", &added);
        snapshots.push([&snapshots.last().unwrap()[..], &added].concat());
    }
}
