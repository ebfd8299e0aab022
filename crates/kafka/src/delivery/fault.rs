//! Why an owner stops working on its partitions. Whatever the cause, it goes on only by taking them over again.

use bqferry_client::ApiError;
use bqferry_model::{Error, ErrorKind, TableRef};

use crate::batch::Partition;

#[derive(Clone, Debug)]
pub enum Fault {
    /// The partitions are no longer ours, or are about to be revoked.
    Rebalancing,
    /// A commit may still be under way.
    Rejoin {
        cause: String,
        was_slow: bool,
    },
    /// BigQuery refused these records' rows, with the whole of their request.
    Refused(Vec<(Partition, i64, String)>),
    /// Another owner has fenced our write.
    Fenced,
    /// This topic was deleted, or made again, so the offsets that we hold for it mean nothing.
    Remade(String),
    /// A write failed. The table may have been dropped or altered.
    Write(Box<TableRef>, Error),
    /// A record, or a write whose outcome nobody can tell, needs the user.
    Halt(Error),
    Error(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        Self::Error(error.into())
    }
}

/// Whether waiting can help. The outcome of a write that was announced is learnt by taking over.
pub fn may_pass(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Transient | ErrorKind::UnknownOutcome)
}
