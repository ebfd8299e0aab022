//! The fault campaign; see `docs/faults.md`. A seed picks a scenario and what goes wrong in each attempt at it.

mod airbyte;
mod increments;
mod jobs;
mod kafka;
mod mended;
mod process;
mod singer;
mod to_files;
mod to_table;
mod trial;
mod trouble;
mod world;

use std::{
    collections::BTreeMap,
    env,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
};

use trial::Trial;

const QUICK_SEEDS: Range<u64> = 0..200;
/// Schedules spend most of their time waiting.
const AT_ONCE: usize = 8;

type Scenario = (&'static str, u32, fn(&mut Trial));

/// Each with its share of the seeds.
const SCENARIOS: [Scenario; 7] = [
    ("copy to a table", 30, to_table::play),
    ("copy to files", 26, to_files::play),
    ("incremental copy", 12, increments::play),
    ("Airbyte", 10, airbyte::play),
    ("Singer", 10, singer::play),
    ("job file or pipeline", 10, jobs::play),
    ("Kafka", 2, kafka::play),
];

#[test]
fn the_destination_equals_the_source_after_every_schedule() {
    let only = env::var("BQFERRY_FAULT_SCENARIO").unwrap_or_default();
    let (seeds, tally, failed) = (Mutex::new(seeds()), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(seed) = { seeds.lock().unwrap().next() } {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (name, _, play) = pick(&mut rng);
            if !name.contains(&only) {
                continue;
            }
            let mut trial = Trial::new(rng);
            if catch_unwind(AssertUnwindSafe(|| play(&mut trial))).is_err() {
                eprintln!("FAILED seed {seed}, {name}:\n{}\n", trial.story.join("\n"));
                failed.lock().unwrap().push(seed);
            }
            let mut tally = tally.lock().unwrap();
            for event in trial.events.into_iter().chain(["schedules".into(), format!("schedules: {name}")]) {
                *tally.entry(event).or_insert(0) += 1;
            }
        }
    };
    thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    let (tally, failed) = (tally.into_inner().unwrap(), failed.into_inner().unwrap());
    tally.iter().for_each(|(event, count)| eprintln!("{count:>7} {event}"));
    assert!(!tally.is_empty(), "no schedule was selected");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}; repeat one with BQFERRY_FAULT_SEEDS={}", failed[0]);
}

/// `BQFERRY_FAULT_SEEDS` is one seed, or a range such as `0..10000`.
fn seeds() -> Range<u64> {
    let Ok(text) = env::var("BQFERRY_FAULT_SEEDS") else { return QUICK_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("BQFERRY_FAULT_SEEDS is a seed, or a range such as 0..10000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

fn pick(rng: &mut fastrand::Rng) -> Scenario {
    let shares: Vec<_> = SCENARIOS.iter().flat_map(|scenario| (0..scenario.1).map(move |_| *scenario)).collect();
    shares[rng.usize(..shares.len())]
}
