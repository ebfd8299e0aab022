#![doc = include_str!("../README.md")]

mod commands;
mod grid;
mod report;
mod session;

use std::ffi::OsString;

pub use arrow;
pub use bqferry_client as client;
pub use bqferry_engine as engine;
pub use bqferry_model as model;
use bqferry_model::{Error, ErrorKind, Result};
#[cfg(feature = "sandbox")]
pub use bqferry_sandbox as sandbox;
use clap::Parser;
use tokio::runtime::{Builder, Runtime};

pub use self::session::{Connection, query_project};
use self::{commands::Command, report::Report};

/// Moves data into and out of Google BigQuery: exact, safe to kill, and fast
#[derive(Parser)]
#[command(name = "bqferry", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Every command")]
    connection: Connection,
    /// Print the summary, notices and errors as JSON lines, and listings as JSON
    #[arg(long, global = true)]
    json: bool,
}

/// How a command ended. The values are the exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    NeedsUser = 2,
    Different = 3,
}

/// The runtime that the commands use. Tokio does only I/O, so a few threads serve it; codecs have a pool of their own.
pub fn runtime() -> Result<Runtime> {
    let io_threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
    // A main thread's stack, which a copy needs in an unoptimized build.
    let built = Builder::new_multi_thread().worker_threads(io_threads).thread_stack_size(8 << 20).enable_all().build();
    built.map_err(|cause| Error::io("cannot start", cause))
}

/// The command line: the program's name and its arguments in, an exit code out. It takes over SIGINT and SIGTERM.
// Not generic, or each binary would compile all of the commands again.
pub fn run(args: Vec<OsString>) -> u8 {
    avoid_huge_pages();
    let is_key =
        |arg: &OsString| ["PRIVATE KEY", "\"refresh_token\""].iter().any(|it| arg.to_string_lossy().contains(it));
    let cli = match Cli::try_parse_from(&args) {
        Ok(cli) => cli,
        // The usage error would quote it.
        Err(_) if args.iter().any(is_key) => {
            let error = Error::invalid("the arguments are not valid, and one looks like a key");
            Report::new(false).error(&error.remedy("give the key file's path to --credentials"));
            return Exit::NeedsUser as u8;
        }
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let report = Report::new(cli.json);
    let outcome = runtime().and_then(|runtime| {
        let outcome = runtime.block_on(cli.command.run(&cli.connection, &report));
        // A thread may still be waiting on stdin or on a stalled pipe.
        runtime.shutdown_background();
        outcome
    });
    let exit = match outcome {
        Ok(exit) => exit,
        Err(error) if error.kind == ErrorKind::OutputClosed => Exit::Done,
        Err(error) => {
            report.error(&error);
            if error.needs_user() { Exit::NeedsUser } else { Exit::Failed }
        }
    };
    exit as u8
}

/// A command reuses a few buffers, and half-used huge pages would take it past `--memory`.
fn avoid_huge_pages() {
    mimalloc::option_set_enabled(mimalloc::sys::mi_option_allow_thp, false);
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(true).ok();
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_options_of_all_crates_fit_together() {
        super::Cli::command().debug_assert();
    }
}
