//! Our errors as the exceptions of `bqferry._errors`.

use bqferry_model::{Error, ErrorKind};
use pyo3::prelude::*;

pub fn exception(py: Python<'_>, error: Error) -> PyErr {
    let class = match error.kind {
        ErrorKind::Invalid => "InvalidError",
        ErrorKind::Denied => "DeniedError",
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::Transient => "TransientError",
        ErrorKind::UnknownOutcome => "UnknownOutcomeError",
        ErrorKind::OutputClosed | ErrorKind::Failed => "Error",
    };
    of_class(py, class, error)
}

pub fn of_class(py: Python<'_>, class: &str, error: Error) -> PyErr {
    let made =
        py.import("bqferry._errors").and_then(|module| module.call_method1(class, (error.message, error.remedy)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, error))
    }
}
