//! One call from Python. The work runs on the engine's threads, while the caller's thread waits without the GIL
//! and comes back ten times a second for signals and notices.

use std::{
    future::pending,
    process,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use bqferry::Connection;
use bqferry_engine::{Context, pool};
use bqferry_model::{Error, Result};
use pyo3::{prelude::*, types::PyDict};
use tokio::{runtime::Runtime, task::JoinHandle, time::timeout};

use crate::{errors::OrRaise, frames::Frames};

const TICK: Duration = Duration::from_millis(100);
/// How long an interrupted call waits for its work to clean up.
const GRACE: Duration = Duration::from_secs(5);

pub fn runtime() -> Result<&'static Runtime> {
    static STARTED: OnceLock<(u32, Result<Runtime>)> = OnceLock::new();
    match STARTED.get_or_init(|| (process::id(), bqferry::runtime())) {
        (pid, runtime) if *pid == process::id() => runtime.as_ref().map_err(Error::clone),
        _ => {
            Err(Error::invalid("this process was forked after bqferry had started threads, which a fork leaves behind")
                .remedy("start it with multiprocessing's method `spawn` or `forkserver`"))
        }
    }
}

/// Gives `work` a thread, as a command has its main one, so that it may block a little and need not be `Send`.
pub fn spawn<F>(work: impl FnOnce() -> F + Send + 'static) -> Result<JoinHandle<F::Output>>
where
    F: Future<Output: Send + 'static>,
{
    let runtime = runtime()?;
    Ok(runtime.spawn_blocking(|| runtime.handle().block_on(work())))
}

/// Waits for `work`, but not for long. It must be safe to begin again.
pub fn briefly<T>(work: impl Future<Output = T>) -> Result<Option<T>> {
    Ok(runtime()?.block_on(async { timeout(TICK, work).await.ok() }))
}

pub struct Call {
    pub context: Context,
    notices: Arc<Mutex<Vec<String>>>,
}

impl Call {
    pub fn new(py: Python<'_>, connection: &Connection) -> PyResult<Self> {
        let notices = Arc::<Mutex<Vec<String>>>::default();
        let queue = notices.clone();
        let on_notice = move |text: &str| queue.lock().unwrap_or_else(PoisonError::into_inner).push(text.into());
        let context = py.detach(|| {
            let _inside = runtime()?.enter();
            connection.context(Arc::new(on_notice))
        });
        Ok(Self { context: context.or_raise(py)?, notices })
    }

    pub fn run<T, F>(&self, py: Python<'_>, work: impl FnOnce(Context) -> F + Send + 'static) -> PyResult<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>>,
    {
        self.run_with(py, None, work)
    }

    /// Also takes batches from `frames` whenever the work asks for one.
    pub fn run_with<T, F>(
        &self,
        py: Python<'_>,
        mut frames: Option<Frames>,
        work: impl FnOnce(Context) -> F + Send + 'static,
    ) -> PyResult<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>>,
    {
        let context = self.context.clone();
        let mut task = spawn(|| work(context)).or_raise(py)?;
        let raised = loop {
            let event = async {
                let wanted =
                    async { if let Some(frames) = &mut frames { frames.wanted().await } else { pending().await } };
                tokio::select! {
                    ended = &mut task => Some(ended),
                    () = wanted => None,
                }
            };
            if let Some(Some(ended)) = py.detach(|| briefly(event)).or_raise(py)? {
                self.log(py)?;
                return pool::joined(ended).or_raise(py);
            }
            let served = frames.as_mut().map_or(Ok(()), |frames| frames.serve(py));
            if let Err(raised) = served.and_then(|()| self.attend(py)) {
                break raised;
            }
        };
        self.context.stop.cancel();
        drop(frames);
        self.wind_down(py, &mut task)?;
        let written = self.context.meter.rows_written.get();
        if written > 0 {
            self.context.notice(format_args!("{written} rows had been written before the interruption"));
        }
        self.log(py)?;
        Err(raised)
    }

    /// Asks the work to stop, and gives it time to clean up. A second Ctrl-C ends the wait.
    pub fn wind_down<T: Send>(&self, py: Python<'_>, task: &mut JoinHandle<T>) -> PyResult<()> {
        self.context.stop.cancel();
        let deadline = Instant::now() + GRACE;
        while py.detach(|| briefly(&mut *task)).or_raise(py)?.is_none() {
            if Instant::now() > deadline {
                self.context.notice("BigQuery has not answered; a write that was being published may still land");
                break;
            }
            self.attend(py)?;
        }
        self.log(py)
    }

    /// Logs the notices, and runs Python's signal handlers.
    pub fn attend(&self, py: Python<'_>) -> PyResult<()> {
        self.log(py)?;
        py.check_signals()
    }

    fn log(&self, py: Python<'_>) -> PyResult<()> {
        let notices = std::mem::take(&mut *self.notices.lock().unwrap_or_else(PoisonError::into_inner));
        for notice in notices {
            py.import("logging")?.call_method1("getLogger", ("bqferry",))?.call_method1("warning", ("%s", notice))?;
        }
        Ok(())
    }

    /// The fields of `bqferry.Summary` that every call has.
    pub fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (meter, counts) = (&self.context.meter, PyDict::new(py));
        for (name, counter) in [
            ("rows_read", &meter.rows_read),
            ("rows_written", &meter.rows_written),
            ("rows_rejected", &meter.rows_rejected),
            ("rows_filtered", &meter.rows_filtered),
            ("rows_superseded", &meter.rows_superseded),
            ("rows_changed", &meter.rows_changed),
            ("bytes_billed", &meter.bytes_billed),
        ] {
            counts.set_item(name, counter.get())?;
        }
        Ok(counts)
    }
}
