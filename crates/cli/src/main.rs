//! The `bqferry` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    bqferry::run(std::env::args_os().collect()).into()
}
