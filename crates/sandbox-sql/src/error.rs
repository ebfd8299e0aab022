//! Failures, classed and worded as the service reports them.

use std::fmt;

use arrow::error::ArrowError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The `reason` of an error reply or of a job's `errorResult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Invalid,
    InvalidQuery,
    NotFound,
    Duplicate,
    AccessDenied,
    QuotaExceeded,
    RateLimitExceeded,
    ResponseTooLarge,
    ResourceInUse,
    BytesBilledLimitExceeded,
    ConditionNotMet,
    BackendError,
    InternalError,
}

impl Reason {
    fn wire(self) -> (&'static str, u16) {
        match self {
            Self::Invalid => ("invalid", 400),
            Self::InvalidQuery => ("invalidQuery", 400),
            Self::NotFound => ("notFound", 404),
            Self::Duplicate => ("duplicate", 409),
            Self::AccessDenied => ("accessDenied", 403),
            Self::QuotaExceeded => ("quotaExceeded", 403),
            Self::RateLimitExceeded => ("rateLimitExceeded", 403),
            Self::ResponseTooLarge => ("responseTooLarge", 403),
            Self::ResourceInUse => ("resourceInUse", 400),
            Self::BytesBilledLimitExceeded => ("bytesBilledLimitExceeded", 400),
            Self::ConditionNotMet => ("conditionNotMet", 412),
            Self::BackendError => ("backendError", 503),
            Self::InternalError => ("internalError", 500),
        }
    }

    pub fn as_str(self) -> &'static str {
        self.wire().0
    }

    pub fn http_status(self) -> u16 {
        self.wire().1
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub reason: Reason,
    pub message: String,
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::Invalid, message)
    }

    pub fn invalid_query(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidQuery, message)
    }

    /// `what` is the kind and the name, as in `Table p:d.t`.
    pub fn not_found(what: impl fmt::Display) -> Self {
        Self::new(Reason::NotFound, format!("Not found: {what}"))
    }

    pub fn duplicate(what: impl fmt::Display) -> Self {
        Self::new(Reason::Duplicate, format!("Already Exists: {what}"))
    }

    /// Something that the real service may well accept.
    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::invalid_query(format!("Unsupported in the sandbox: {what}"))
    }

    pub fn http_status(&self) -> u16 {
        self.reason.http_status()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::invalid(error.to_string())
    }
}

/// Why a row cannot be stored. `row` counts from 0 within its batch, and `field` is a dotted path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowError {
    pub row: usize,
    pub field: String,
    pub message: String,
}

impl From<RowError> for Error {
    fn from(error: RowError) -> Self {
        Self::invalid(format!("{}; field: {}", error.message, error.field))
    }
}
