//! Cursors and change history, while the source goes on changing between the attempts.

use std::cell::{Cell, RefCell};

use fastrand::Rng;
use serde_json::Value;

use super::{
    to_files::{QUERY, STREAMS, UPLOAD},
    to_table::{STAGED, write_method},
    trial::Trial,
    trouble::Exposure,
    world::{self, Row, assert_one_of, distinct, from_json, ordered, table_rows, whole_lines},
};
use crate::bed::Bed;

/// The table `s`, which grows, and with a change history also loses and alters rows.
pub struct Source {
    /// Each of its states so far.
    history: Vec<Vec<Row>>,
    only_grows: bool,
    width: usize,
    rng: Rng,
}

impl Source {
    pub fn new(trial: &mut Trial, only_grows: bool, width: usize) -> Self {
        let mut rng = trial.rng.fork();
        let count = if width > 0 { 30 } else { rng.i64(3..25) };
        let rows = world::rows(&mut rng, 1..=count, width);
        world::create_table(&trial.bed, "s", &rows);
        if !only_grows {
            trial.bed.sql("ALTER TABLE p.d.s SET OPTIONS(enable_change_history = true)");
        }
        Self { history: vec![Vec::new(), rows], only_grows, width, rng }
    }

    pub fn rows(&self) -> &[Row] {
        self.history.last().unwrap()
    }

    #[track_caller]
    fn assert_was(&self, found: &[Row]) {
        assert_one_of(found, &self.history.iter().map(Vec::as_slice).collect::<Vec<_>>());
    }

    pub fn change(&mut self, bed: &Bed) {
        let (mut rows, step) = (self.rows().to_vec(), self.history.len());
        let last = rows.last().unwrap().0;
        if !self.only_grows && self.rng.bool() && rows[0].0 < 3 {
            bed.sql(&format!("DELETE p.d.s WHERE id = {}", rows.remove(0).0));
            self.history.push(rows.clone());
        } else if !self.only_grows {
            rows[0].1 = format!("v{step}");
            bed.sql(&format!("UPDATE p.d.s SET note = 'v{step}' WHERE id = {}", rows[0].0));
            self.history.push(rows.clone());
        }
        // A row that ties with the cursor is the easiest to lose or to repeat.
        let ids = last + i64::from(!self.only_grows)..=last + self.rng.i64(1..8);
        let added = world::rows(&mut self.rng, ids, self.width);
        world::insert(bed, "s", &added);
        self.history.push(ordered([rows, added].concat()));
    }
}

/// What a consumer of changes holds after these, in order. `is_delete` tells a delete.
pub fn replayed<'a>(changes: impl IntoIterator<Item = &'a Value>, is_delete: fn(&Value) -> bool) -> Vec<Row> {
    let mut rows = Vec::<Row>::new();
    for change in changes {
        rows.retain(|(id, _)| change["id"] != *id);
        rows.extend((!is_delete(change)).then(|| from_json(change)));
    }
    ordered(rows)
}

pub fn play(trial: &mut Trial) {
    let follows = trial.pick(&["--cursor id", "--cursor id --lookback 3", "--changes=appends", "--changes"]);
    let place = trial.pick(&["bq://p/d/t", "bq://p/d/t", "bq://p/d/t", "out/", "out/", "gs://lake/out/", "-"]);
    let (is_table, all_changes) = (place.starts_with("bq://"), follows == "--changes");
    let mut source = Source::new(trial, !all_changes, 0);
    let mut operations = [STREAMS, if follows.contains("--changes") { QUERY } else { &[] }].concat();
    let options = match place {
        _ if is_table => {
            let (method, writes) = write_method(trial);
            operations.extend([&writes[..], &["tables.patch"; 3], if all_changes { STAGED } else { &[] }].concat());
            format!("--write-via {method}")
        }
        "-" => format!("--state {}", trial.pick(&["state.json", "gs://lake/state.json"])),
        _ => format!("--format jsonl {}", trial.pick(&["", "--part-size 1"])),
    };
    let line = format!("copy bq://p/d/s {place} --credentials key.json {follows} {options}");
    let unfenced = line.contains("gs://");
    if unfenced {
        operations.extend(UPLOAD);
    }
    if is_table && trial.one_in(5) {
        let exposure = Exposure { operations, is_endless: true, ..Exposure::default() };
        return follow(trial, &format!("{line} --follow --interval 1s"), source, &exposure);
    }
    let (exposure, mut piped) = (Exposure { operations, unfenced, ..Exposure::default() }, Vec::new());

    for _ in 0..2 {
        trial.expose(&exposure);
        loop {
            let outcome = trial.attempt(&line, "");
            piped.extend(whole_lines(&outcome.stdout));
            if outcome.code == Some(0) {
                break;
            }
            if is_table {
                source.assert_was(&table_rows(&trial.bed, "t"));
            }
            source.change(&trial.bed);
        }
        if place == "-" && all_changes {
            // That run may have finished the snapshot of a failed one.
            piped.extend(whole_lines(&trial.calmly(&line).stdout));
        }
        let found = match place {
            _ if is_table => table_rows(&trial.bed, "t"),
            "-" if all_changes => replayed(&piped, is_delete),
            "-" => distinct(piped.iter().map(from_json)),
            folder if all_changes => {
                let lines = world::file_lines(&trial.bed, folder);
                assert!(lines.iter().enumerate().all(|(at, line)| !lines[..at].contains(line)), "a change came twice");
                replayed(&lines, is_delete)
            }
            folder => world::file_rows(&trial.bed, folder),
        };
        assert_one_of(&found, &[source.rows()]);
        source.change(&trial.bed);
    }
    world::assert_nothing_stays(trial);
}

/// The source changes once the first read has landed, so that the faults meet a poll as well.
fn follow(trial: &mut Trial, line: &str, source: Source, exposure: &Exposure) {
    trial.expose(exposure);
    let (bed, source, has_changed) = (trial.bed.clone(), RefCell::new(source), Cell::new(false));
    let has_caught_up = || {
        let (found, mut source) = (table_rows(&bed, "t"), source.borrow_mut());
        if found == source.rows() && !has_changed.replace(true) {
            source.change(&bed);
        }
        found == source.rows()
    };
    while !has_caught_up() {
        trial.attempt_until(line, &has_caught_up);
        source.borrow().assert_was(&table_rows(&bed, "t"));
    }
    trial.settle();
    trial.calmly(line.split(" --follow").next().unwrap());
    assert_one_of(&table_rows(&bed, "t"), &[source.borrow().rows()]);
    world::assert_nothing_stays(trial);
}

fn is_delete(change: &Value) -> bool {
    change["_CHANGE_TYPE"] == "DELETE"
}
