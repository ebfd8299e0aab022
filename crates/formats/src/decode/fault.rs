//! Why a row cannot be taken.

use std::borrow::Cow;

use bqferry_model::{Position, Reject};
use jiter::JiterError;

/// Boxed, so that the results on the hot paths fit a register.
pub type Checked<T = ()> = Result<T, Box<Fault>>;

pub const REQUIRED: &str = "no value, and the column is REQUIRED";
pub const NULL_ELEMENT: &str = "a NULL inside an array, which BigQuery cannot store";
pub const EMPTY_RANGE: &str = "a range whose start is not before its end";

#[derive(Debug)]
pub struct Fault {
    pub cause: Cause,
    column: Option<String>,
    value: Option<String>,
    reason: Cow<'static, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// No schema would take the row.
    Syntax,
    Value,
    /// The schema is at fault: it was guessed, or may still grow.
    Misfit,
}

impl Fault {
    #[cold]
    pub fn new(reason: impl Into<Cow<'static, str>>) -> Box<Self> {
        Box::new(Self { cause: Cause::Value, column: None, value: None, reason: reason.into() })
    }

    #[cold]
    pub fn of(value: &[u8], reason: impl Into<Cow<'static, str>>) -> Box<Self> {
        let mut fault = Self::new(reason);
        fault.value = Some(String::from_utf8_lossy(value).into_owned());
        fault
    }

    pub fn caused_by(mut self: Box<Self>, cause: Cause) -> Box<Self> {
        self.cause = cause;
        self
    }

    /// Puts an enclosing column in front of the path.
    #[cold]
    pub fn within(mut self: Box<Self>, name: &str) -> Box<Self> {
        self.column = Some(self.column.take().map_or_else(|| name.into(), |inner| format!("{name}.{inner}")));
        self
    }

    pub fn reject(self, position: Position, row: String) -> Reject {
        Reject { position, column: self.column, value: self.value, reason: self.reason.into_owned(), row }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.column.iter().try_for_each(|column| write!(f, "column `{column}`: "))?;
        f.write_str(&self.reason)
    }
}

impl From<JiterError> for Box<Fault> {
    #[cold]
    fn from(error: JiterError) -> Self {
        Fault::new(format!("not valid JSON: {} at byte {}", error.error_type, error.index + 1)).caused_by(Cause::Syntax)
    }
}
