//! A seeded mutation fuzzer, for the tests of each crate's parsers. `docs/faults.md` says how to run it for longer.

mod mutate;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
};

use fastrand::Rng;

use self::mutate::Mutator;

/// As much as the threads of Tokio and of the pool have.
const STACK_BYTES: usize = 2 << 20;
const MOST_FAILURES: usize = 5;

/// Gives `check` the samples, and then `cases` mutants of them. It returns whether the parser took the input, and
/// panics if the outcome is wrong. Every sample must be taken, and so must some mutants, or they test too little.
pub fn bytes(cases: u64, samples: &[impl AsRef<[u8]>], check: impl Fn(&[u8]) -> bool + Sync) {
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    for sample in &samples {
        assert!(check(sample), "a sample is refused: {}", shown(sample));
    }
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a whole number"));
    let (cases, seed) = (cases * setting("BQFERRY_FUZZ").unwrap_or(1), setting("BQFERRY_FUZZ_SEED").unwrap_or(0));
    let (traces, current) = (setting("BQFERRY_FUZZ_TRACE").is_some(), Mutex::new((0, Vec::new())));
    let work = || {
        let (mut mutator, mut taken, mut failures) = (Mutator::new(&samples, Rng::with_seed(seed)), 0, Vec::new());
        for case in 0..cases {
            let input = mutator.mutant();
            *current.lock().expect("no holder panics") = (case, input.clone());
            if traces {
                eprintln!("case {case}: {}", shown(&input));
            }
            match catch_unwind(AssertUnwindSafe(|| check(&input))) {
                Ok(is_taken) => taken += u64::from(is_taken),
                Err(_) => failures.push(format!("case {case}: {}", shown(&input))),
            }
            if failures.len() == MOST_FAILURES {
                break;
            }
        }
        (taken, failures)
    };
    let name = thread::current().name().unwrap_or_default().to_owned();
    let (taken, failures) = thread::scope(|scope| {
        let worker = thread::Builder::new().name(name.clone()).stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let worker = worker.expect("a thread starts");
        watch::until(|| worker.is_finished(), &current);
        worker.join().expect("the checks' panics are caught")
    });
    assert!(failures.is_empty(), "these inputs fail:\n{}", failures.join("\n"));
    assert!(taken * 100 >= cases, "only {taken} of {cases} mutants were taken");
    println!("{name}: {cases} cases, {taken} taken");
}

/// As [`bytes`], for a parser of strings.
pub fn text(cases: u64, samples: &[impl AsRef<[u8]>], check: impl Fn(&str) -> bool + Sync) {
    bytes(cases, samples, |input| check(&String::from_utf8_lossy(input)));
}

fn shown(input: &[u8]) -> String {
    const MOST: usize = 2000;
    let more = if input.len() > MOST { format!(" ({} bytes in all)", input.len()) } else { String::new() };
    format!("{}{more}", input[..input.len().min(MOST)].escape_ascii())
}
