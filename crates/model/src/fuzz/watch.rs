//! Ends the process when one case takes too much time or memory, since a thread cannot be stopped.

use std::{io::Write, sync::Mutex, thread, time::Duration};

/// Processor time, so that a busy machine fails no test.
const MOST_SECONDS: u64 = 30;
const MOST_BYTES: u64 = 1 << 30;
const TICKS_PER_SECOND: u64 = 100;
const PAGE_BYTES: u64 = 4096;

/// `current` is the number and the input of the case under way.
pub fn until(is_done: impl Fn() -> bool, current: &Mutex<(u64, Vec<u8>)>) {
    let (mut watched, mut before, first) = (0, usage(), usage());
    while !is_done() {
        thread::sleep(Duration::from_millis(20));
        let (now, (case, input)) = (usage(), &*current.lock().expect("no holder panics"));
        if *case != watched {
            (watched, before) = (*case, now);
        }
        let excess = match (now.seconds - before.seconds, now.bytes.saturating_sub(first.bytes)) {
            (MOST_SECONDS.., _) => "time",
            (_, MOST_BYTES..) => "memory",
            _ => continue,
        };
        // Unlike `eprintln!`, this is not captured, and so outlives the process.
        writeln!(std::io::stderr(), "case {case} takes too much {excess}: {}", super::shown(input)).ok();
        std::process::exit(1);
    }
}

#[derive(Clone, Copy)]
struct Usage {
    seconds: u64,
    bytes: u64,
}

/// Of the whole process. It is nothing where there is no `/proc`.
fn usage() -> Usage {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // The second field is the program's name in parentheses, which may hold spaces.
    let fields: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
    let field = |number: usize| fields.get(number - 3).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
    Usage { seconds: (field(14) + field(15)) / TICKS_PER_SECOND, bytes: field(24) * PAGE_BYTES }
}
