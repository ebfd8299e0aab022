//! `bqferry._native`: the engine behind the Python package in `python/bqferry`, whose `_native.pyi` describes it.

mod alike;
mod call;
mod capsule;
mod copy;
mod errors;
mod filters;
mod frames;
mod options;
mod read;
mod sandbox;
mod spark;
mod stream;

use std::{ffi::OsString, io::Write, panic::catch_unwind};

use pyo3::prelude::*;

/// It takes huge pages, without which page faults are half of the cost of reading a table into memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The command line, with the exit code of a Rust binary even if it panics.
#[pyfunction]
fn run(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| {
        let code = catch_unwind(|| bqferry::run(arguments)).unwrap_or(101);
        std::io::stdout().flush().ok();
        code
    })
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        copy::{copy, write},
        read::{query, read},
        run,
        sandbox::Sandbox,
        spark::{PartsWrite, SplitRead, read_piece},
        stream::Stream,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
