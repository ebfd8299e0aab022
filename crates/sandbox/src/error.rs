//! A refusal as Google's REST APIs report it. Unlike the warehouse's errors it can have any status and reason.

use bqferry_sandbox_sql as sql;
use serde_json::{Value, json};
use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error {
    pub status: u16,
    pub reason: String,
    pub message: String,
}

impl Error {
    pub fn new(status: u16, reason: &str, message: impl Display) -> Error {
        Error { status, reason: reason.to_owned(), message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Error {
        Error::new(400, "invalid", message)
    }

    pub fn not_found(message: impl Display) -> Error {
        Error::new(404, "notFound", message)
    }

    /// Something that the real service may well accept.
    pub fn unsupported(what: impl Display) -> Error {
        Error::invalid(sql::Error::unsupported(what))
    }

    /// An entry of an `errors` list, or an `errorResult`.
    pub fn to_json(&self) -> Value {
        json!({"reason": self.reason, "message": self.message})
    }
}

impl From<sql::Error> for Error {
    fn from(error: sql::Error) -> Error {
        Error::new(error.http_status(), error.reason.as_str(), error.message)
    }
}

impl From<sql::RowError> for Error {
    fn from(error: sql::RowError) -> Error {
        sql::Error::from(error).into()
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Error {
        Error::invalid(error)
    }
}
