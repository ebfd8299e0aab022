//! `bqferry airbyte` under the name that Airbyte runs.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    bqferry::run(["bqferry".into(), "airbyte".into()].into_iter().chain(std::env::args_os().skip(1)).collect()).into()
}
