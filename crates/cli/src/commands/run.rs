//! `bqferry run`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use bqferry_engine::{ByteSize, Counter, Meter};
use bqferry_jobs::{Ended, Job, Outcome, Overrides, Request, Status};
use bqferry_model::{Error, Result};
use serde_json::{Value, json};

use crate::{
    Exit, grid,
    report::{self, Report},
    session::{self, Connection},
};

#[derive(clap::Args)]
#[group(skip)]
#[command(
    after_help = "Every option of `copy` works here too. It applies to all copies, in place of what the file says."
)]
pub struct Args {
    /// A job file in YAML, or the JSON of an exported pipeline
    #[arg(value_name = "JOB", required_unless_present = "json_schema")]
    file: Option<PathBuf>,
    /// Where the rows go. A folder or a dataset gets a subfolder or a table for each of several sources
    #[arg(value_name = "DEST")]
    destination: Option<String>,
    /// The value of ${KEY} in the file; may be repeated
    #[arg(long = "arg", value_name = "KEY=VALUE")]
    args: Vec<String>,
    /// The properties of a pipeline's saved connections, by name
    #[arg(long, value_name = "FILE")]
    connections: Option<PathBuf>,
    /// The most copies that work at a time [default: one for each 32MiB of memory]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    parallel: Option<u32>,
    /// Check everything, print each copy's plan and price, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also repeat the copies that an unfinished run of this job has done
    #[arg(long, conflicts_with = "dry_run")]
    restart: bool,
    /// Print the JSON Schema of job files
    #[arg(long, conflicts_with = "file")]
    json_schema: bool,
    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    pub async fn run(self, connection: &Connection, report: &Report) -> Result<Exit> {
        let Self { file, destination, args, connections, parallel, overrides, .. } = self;
        let Some(file) = file else {
            return grid::print(&format!("{:#}", bqferry_jobs::json_schema())).map(|()| Exit::Done);
        };
        let pair = |arg: &String| arg.split_once('=').map(|(key, value)| (key.into(), value.into()));
        let args = args.iter().map(pair).collect::<Option<_>>();
        let args = args.ok_or_else(|| Error::invalid("an --arg has no =").remedy("write --arg KEY=VALUE"))?;
        let (sign_in, memory) = (connection.sign_in(), connection.memory);
        let request = Request { file, destination, args, connections, overrides, sign_in, memory, parallel };
        let context = connection.open(report)?;
        let job = match Job::load(&request, &context).await {
            Ok(job) => job,
            Err(mistakes) => {
                mistakes.iter().for_each(|mistake| report.error(mistake));
                return Ok(if mistakes.iter().all(Error::needs_user) { Exit::NeedsUser } else { Exit::Failed });
            }
        };
        session::stop_on_signal(&context)?;
        let (meters, total) = (job.meters(), context.meter);
        let on_end = |outcome: &Outcome| show(outcome, report);
        let ended = if self.dry_run {
            job.preview(on_end).await
        } else {
            report.show_progress(total.clone());
            let ended = tokio::select! {
                ended = job.run(self.restart, on_end) => ended?,
                never = keep_adding_up(&total, &meters) => never,
            };
            add_up(&total, &meters);
            ended
        };
        let exit = sum_up(&ended, self.dry_run, &total, report);
        ended.finish().map(|()| exit)
    }
}

async fn keep_adding_up(total: &Meter, meters: &[Arc<Meter>]) -> Ended {
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        add_up(total, meters);
    }
}

fn add_up(total: &Meter, meters: &[Arc<Meter>]) {
    for (index, (_, sum)) in counters(total).iter().enumerate() {
        sum.set(meters.iter().map(|meter| counters(meter)[index].1.get()).sum());
    }
}

fn counters(meter: &Meter) -> [(&'static str, &Counter); 6] {
    [
        ("rows_read", &meter.rows_read),
        ("rows_written", &meter.rows_written),
        ("rows_rejected", &meter.rows_rejected),
        ("rows_filtered", &meter.rows_filtered),
        ("rows_superseded", &meter.rows_superseded),
        ("bytes_billed", &meter.bytes_billed),
    ]
}

/// A line for a copy that has ended.
fn show(outcome: &Outcome, report: &Report) {
    let Outcome { name, at, destination, status, meter, took } = outcome;
    let copied = || {
        let rejected = Some(meter.rows_rejected.get()).filter(|&count| count > 0);
        let rejected = rejected.map(|count| format!(", {count} rejected")).unwrap_or_default();
        let (rows, destination) = (report::rows(meter.rows_written.get()), destination.as_deref().unwrap_or_default());
        format!("{rows} to {destination} in {:.2} s{rejected}", took.as_secs_f64())
    };
    let line = match status {
        Status::Planned(preview) => {
            // With stdout closed, the summary still gives the price.
            let _ = grid::print(&format!("{name}\n  {}", preview.lines.join("\n").replace('\n', "\n  ")));
            return;
        }
        _ if report.is_json() => describe(outcome).to_string(),
        Status::Done { verified } => format!("done: {name}: {}{}", copied(), if *verified { ", verified" } else { "" }),
        Status::DoneEarlier => format!("done earlier: {name}"),
        Status::Different(difference) => format!("different: {name}: {}, and verify found: {difference}", copied()),
        Status::Failed(Error { message, remedy, .. }) => {
            format!(
                "failed: {name} ({at}): {message}{}",
                remedy.as_ref().map_or(String::new(), |remedy| format!("\n  help: {remedy}"))
            )
        }
        Status::Interrupted => return,
    };
    report.line(&line);
}

fn describe(Outcome { name, at, destination, status, meter, took }: &Outcome) -> Value {
    let mut copy = json!({"copy": name, "at": at, "destination": destination, "status": status.name()});
    if let Status::Planned(preview) = status {
        (copy["bytes_estimated"], copy["dollars_estimated"]) = (preview.bytes_billed.into(), preview.dollars.into());
        return copy;
    }
    counters(meter).iter().for_each(|(key, counter)| copy[key] = counter.get().into());
    copy["seconds"] = (took.as_millis() as f64 / 1000.0).into();
    match status {
        Status::Done { verified: true } => copy["verified"] = true.into(),
        Status::Different(difference) => copy["difference"] = difference.as_str().into(),
        Status::Failed(error) => (copy["error"], copy["remedy"]) = (json!(error.message), json!(error.remedy)),
        _ => {}
    }
    copy
}

fn sum_up(Ended { outcomes, remembers, .. }: &Ended, is_dry: bool, total: &Meter, report: &Report) -> Exit {
    let exit_of = |outcome: &Outcome| match &outcome.status {
        Status::Failed(error) if error.needs_user() => Exit::NeedsUser,
        Status::Failed(_) | Status::Interrupted => Exit::Failed,
        Status::Different(_) => Exit::Different,
        _ => Exit::Done,
    };
    let exits = [Exit::Failed, Exit::NeedsUser, Exit::Different];
    let exit =
        exits.into_iter().find(|&exit| outcomes.iter().any(|outcome| exit_of(outcome) == exit)).unwrap_or(Exit::Done);

    let mut names = BTreeMap::<_, Vec<_>>::new();
    outcomes.iter().for_each(|outcome| names.entry(outcome.status.name()).or_default().push(outcome.name.as_str()));
    let count = |(status, names): (&&str, &Vec<&str>)| match *status {
        "failed" | "different" => format!("{} {status} ({})", names.len(), names.join(", ")),
        _ => format!("{} {}", names.len(), status.replace('-', " ")),
    };
    let counts = names.iter().map(count).collect::<Vec<_>>().join(", ");
    let mut details = json!({"copies": outcomes.iter().map(describe).collect::<Vec<_>>()});
    let sentence = if is_dry {
        let previews = || {
            outcomes
                .iter()
                .filter_map(|outcome| if let Status::Planned(preview) = &outcome.status { Some(preview) } else { None })
        };
        let (bytes, dollars) =
            previews().fold((0, 0.0), |(bytes, dollars), next| (bytes + next.bytes_billed, dollars + next.dollars));
        (details["dry_run"], details["bytes_estimated"], details["dollars_estimated"]) =
            (true.into(), bytes.into(), dollars.into());
        format!("{counts}, to bill {} (${dollars:.2}). Changed nothing", ByteSize(bytes))
    } else {
        format!("{counts}. Copied {}", report::rows(total.rows_written.get()))
    };
    if *remembers && matches!(exit, Exit::Failed | Exit::NeedsUser) {
        report.notice(
            "the same command finishes this run, and does not repeat the appends that are done; --restart does",
        );
    }
    report.summary(total, &sentence, details);
    exit
}
