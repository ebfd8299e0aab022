//! Where work that is not async runs: codecs on one pool the size of the machine, blocking I/O on threads apart.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tokio::sync::oneshot;

/// Starts `work` on the pool at once; the future only collects its result.
pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    work: F,
) -> impl Future<Output = T> + Send + use<T, F> {
    let (sender, result) = oneshot::channel();
    rayon::spawn(move || {
        if !sender.is_closed() {
            let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
        }
    });
    async { result.await.expect("the pool runs all of its work").unwrap_or_else(|panic| resume_unwind(panic)) }
}

/// Runs `work`, which may wait on a disk or a pipe, without holding up the pool.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await)
}

/// The result of a task that nobody aborts, with its panic passed on.
pub fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    outcome.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// Keeps the pool to at most this many threads. It has an effect only before the first work.
pub fn limit(threads: usize) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    rayon::ThreadPoolBuilder::new().num_threads(threads.clamp(1, cores)).build_global().ok();
}

/// How many pieces of work to keep in flight so that no core waits.
pub fn depth() -> usize {
    rayon::current_num_threads() + 2
}
