//! `bqferry.sandbox`. It serves from threads of its own, which never need the GIL.

use std::sync::{Arc, Mutex, PoisonError};

use bqferry_model::{Error, Result};
use pyo3::prelude::*;

use crate::{
    call::runtime,
    errors::OrRaise,
    options::{self, Given},
};

#[pyclass(frozen, module = "bqferry._native")]
pub struct Sandbox {
    #[pyo3(get)]
    url: String,
    running: Mutex<Option<Arc<bqferry_sandbox::Sandbox>>>,
}

#[pymethods]
impl Sandbox {
    #[new]
    fn new(py: Python<'_>, given: Given) -> PyResult<Self> {
        let start = || {
            let started = runtime()?.block_on(bqferry_sandbox::Sandbox::start(options::parse(&given)?));
            started.map_err(|cause| Error::io("cannot start the sandbox", cause))
        };
        let running = py.detach(start).or_raise(py)?;
        Ok(Self { url: running.url().into(), running: Some(Arc::new(running)).into() })
    }

    /// Both bodies are JSON.
    fn call(&self, py: Python<'_>, method: &str, path: &str, body: &str) -> PyResult<String> {
        let running = self.running.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let call = || -> Result<String> {
            let running = running.ok_or_else(|| Error::invalid("the sandbox has stopped"))?;
            let body = serde_json::from_str(body).map_err(Error::invalid)?;
            Ok(runtime()?.block_on(running.call(method, path, body)).map_err(Error::invalid)?.to_string())
        };
        py.detach(call).or_raise(py)
    }

    fn stop(&self) {
        self.running.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}
