//! `bqferry singer` under the name that Meltano runs.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    bqferry::run(["bqferry".into(), "singer".into()].into_iter().chain(std::env::args_os().skip(1)).collect()).into()
}
