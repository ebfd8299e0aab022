//! What became of one copy.

use std::{sync::Arc, time::Duration};

use bqferry_engine::{Meter, copy::Preview};
use bqferry_model::Error;

pub struct Outcome {
    pub name: String,
    /// Its place in the file.
    pub at: String,
    /// `None` if its source could not be looked up.
    pub destination: Option<String>,
    pub status: Status,
    pub meter: Arc<Meter>,
    pub took: Duration,
}

pub enum Status {
    Done {
        verified: bool,
    },
    /// By an attempt at this run that was interrupted, or in which other copies failed.
    DoneEarlier,
    /// Its rows have landed, and `verify` has found this.
    Different(String),
    Failed(Error),
    /// The job was asked to stop first.
    Interrupted,
    Planned(Preview),
}

impl Outcome {
    pub(crate) fn unstarted(name: String, at: String, error: Error) -> Self {
        Self { name, at, destination: None, status: Status::Failed(error), meter: Arc::default(), took: Duration::ZERO }
    }
}

impl Status {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Done { .. } => "done",
            Self::DoneEarlier => "done-earlier",
            Self::Different(_) => "different",
            Self::Failed(_) => "failed",
            Self::Interrupted => "interrupted",
            Self::Planned(_) => "planned",
        }
    }
}
