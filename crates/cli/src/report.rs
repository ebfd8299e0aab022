//! Everything on stderr: notices, the progress bar, the closing summary and errors.

use std::{
    collections::VecDeque,
    io::{IsTerminal, Write},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use bqferry_engine::{ByteSize, Meter};
use bqferry_model::Error;
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::{Value, json};

const REMEMBERED_NOTICES: usize = 8;
const TICK: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Report {
    json: bool,
    started: Instant,
    bar: ProgressBar,
    /// Each poll of a long run would say the same things again.
    said: Arc<Mutex<VecDeque<String>>>,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { json, started: Instant::now(), bar: ProgressBar::hidden(), said: Arc::default() }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    pub fn notice(&self, message: &str) {
        let mut said = self.said.lock().unwrap_or_else(PoisonError::into_inner);
        if said.iter().any(|earlier| earlier == message) {
            return;
        }
        said.push_front(message.into());
        said.truncate(REMEMBERED_NOTICES);
        self.line(&if self.json { json!({"notice": message}).to_string() } else { format!("note: {message}") });
    }

    /// Shows the meter on a terminal until the run ends.
    pub fn show_progress(&self, meter: Arc<Meter>) {
        if !std::io::stderr().is_terminal() {
            return;
        }
        let style = |template| {
            let rate = |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
                let _ = write!(out, "{}", HumanCount(state.per_sec() as u64));
            };
            ProgressStyle::with_template(template).expect("the template is ours").with_key("rate", rate)
        };
        let (bar, mut sized) = (self.bar.clone(), Some(style("{bar:30} {human_pos} rows, {rate}/s, {eta} left")));
        bar.set_style(style("{spinner} {human_pos} rows, {rate}/s, {elapsed} so far"));
        tokio::spawn(async move {
            tokio::time::sleep(TICK).await;
            bar.set_draw_target(ProgressDrawTarget::stderr());
            while !bar.is_finished() {
                let (read, expected) = (meter.rows_read.get(), meter.rows_expected.get());
                if expected > 0 && read > 0 {
                    bar.set_length(expected.max(read));
                    sized.take().into_iter().for_each(|style| bar.set_style(style));
                }
                bar.set_position(read);
                bar.tick();
                tokio::time::sleep(TICK).await;
            }
        });
    }

    /// The closing summary: the sentence, or with `--json` the counts and `details`.
    pub fn summary(&self, meter: &Meter, sentence: &str, details: Value) {
        self.bar.finish_and_clear();
        let seconds = self.started.elapsed().as_secs_f64();
        let others = [
            ("rejected", &meter.rows_rejected),
            ("filtered", &meter.rows_filtered),
            ("superseded", &meter.rows_superseded),
            ("changed", &meter.rows_changed),
        ];
        if self.json {
            let mut summary = json!({"rows_read": meter.rows_read.get(), "rows_written": meter.rows_written.get()});
            others.iter().for_each(|(name, counter)| summary[format!("rows_{name}")] = counter.get().into());
            summary["bytes_billed"] = meter.bytes_billed.get().into();
            summary["seconds"] = ((seconds * 1000.0).round() / 1000.0).into();
            details.as_object().into_iter().flatten().for_each(|(key, value)| summary[key] = value.clone());
            return self.line(&summary.to_string());
        }
        let others = others.iter().filter(|(_, counter)| counter.get() > 0);
        let others: String = others.map(|(name, counter)| format!(", {} {name}", HumanCount(counter.get()))).collect();
        self.line(&format!("{sentence} in {seconds:.2} s{others}; {} billed", ByteSize(meter.bytes_billed.get())));
    }

    pub fn error(&self, error: &Error) {
        self.bar.finish_and_clear();
        let remedy = error.remedy.as_ref().map_or(String::new(), |remedy| format!("\n  help: {remedy}"));
        self.line(&match self.json {
            true => json!({"error": error.message, "remedy": error.remedy}).to_string(),
            false => format!("error: {}{remedy}", error.message),
        });
    }

    pub fn line(&self, line: &str) {
        // With stderr closed there is nobody to tell.
        self.bar.suspend(|| drop(std::io::stderr().write_all(format!("{line}\n").as_bytes())));
    }
}

/// Such as "1 row" or "1,200 rows".
pub fn rows(count: u64) -> String {
    format!("{} row{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
