//! What every read and write of one run shares.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bqferry_client::Client;
use bqferry_model::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::{Account, Budget, ByteSize};

#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub budget: Budget,
    pub meter: Arc<Meter>,
    /// The project that runs and pays for jobs and read sessions; by default the one that holds the data.
    pub job_project: Option<String>,
    /// The bucket for extracts and staged loads.
    pub bucket: Option<String>,
    pub max_bytes_billed: Option<u64>,
    /// A further cap, which other runs share.
    pub account: Option<Account>,
    /// Asks the run to clean up and end.
    pub stop: CancellationToken,
    /// Shows the user a sentence about the run.
    pub on_notice: Arc<dyn Fn(&str) + Send + Sync>,
}

/// A run's counts. At its end, read = written + rejected + filtered + superseded.
#[derive(Debug, Default)]
pub struct Meter {
    pub rows_read: Counter,
    pub rows_written: Counter,
    pub rows_rejected: Counter,
    /// Read again by an incremental run, which had delivered them before.
    pub rows_filtered: Counter,
    /// Replaced by a later row with the same key.
    pub rows_superseded: Counter,
    /// By a user's own statement.
    pub rows_changed: Counter,
    pub bytes_billed: Counter,
    /// How many rows the source is thought to hold; 0 when there is no telling.
    pub rows_expected: Counter,
}

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Context {
    pub fn new(client: Client, memory: ByteSize, on_notice: Arc<dyn Fn(&str) + Send + Sync>) -> Self {
        let (budget, meter, stop) = (Budget::new(memory), Arc::default(), CancellationToken::new());
        Self {
            client,
            budget,
            meter,
            stop,
            job_project: None,
            bucket: None,
            max_bytes_billed: None,
            account: None,
            on_notice,
        }
    }

    /// For work that is counted apart, under what is left of the billing cap.
    #[must_use]
    pub fn with_fresh_meter(&self) -> Self {
        Self { meter: Arc::default(), max_bytes_billed: self.billing_allowance(), ..self.clone() }
    }

    pub fn job_project<'a>(&'a self, data_project: &'a str) -> &'a str {
        self.job_project.as_deref().unwrap_or(data_project)
    }

    pub fn notice(&self, message: impl Display) {
        (self.on_notice)(&message.to_string());
    }

    /// Waits for `work`, unless the run is asked to stop first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let stopped = || Error::failed("interrupted").remedy("run the same command again to finish the work");
        self.stop.run_until_cancelled(work).await.ok_or_else(stopped)?
    }

    /// What is left of `--max-bytes-billed`.
    pub fn billing_allowance(&self) -> Option<u64> {
        let own = self.max_bytes_billed.map(|cap| cap.saturating_sub(self.meter.bytes_billed.get()));
        own.into_iter().chain(self.account.as_ref().map(Account::allowance)).min()
    }

    /// Refuses a step that would take the run past `--max-bytes-billed`.
    pub fn check_cost(&self, step: impl Display, bytes: u64) -> Result<()> {
        let short = self.billing_allowance().filter(|&allowance| bytes > allowance);
        match short.or_else(|| self.account.as_ref()?.promise(bytes).err()) {
            Some(allowance) => Err(Error::invalid(format!(
                "{step} would bill {} ({bytes} bytes), and --max-bytes-billed allows {}",
                ByteSize(bytes),
                ByteSize(allowance)
            ))
            .remedy("raise the cap, or read less with --select, --where, --from or --until")),
            None => Ok(()),
        }
    }
}

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// Takes back up to `amount`, and returns how much that was.
    pub fn take(&self, amount: u64) -> u64 {
        self.0.update(Relaxed, Relaxed, |count| count.saturating_sub(amount)).min(amount)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
