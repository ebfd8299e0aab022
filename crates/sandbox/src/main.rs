use bqferry_sandbox::Options;
use clap::Parser;
use std::process::ExitCode;

/// An in-memory BigQuery for demos, tests and benchmarks
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    options: Options,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match bqferry_sandbox::serve(Command::parse().options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
