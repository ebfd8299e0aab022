//! `bqferry.write` and `bqferry.copy`.

use bqferry_engine::{
    Place,
    copy::{CopyJob, CopyOptions, CopySource},
};
use bqferry_model::{Error, Result};
use pyo3::{
    prelude::*,
    types::{PyDict, PyIterator},
};

use crate::{
    call::Call,
    errors::{self, OrRaise},
    frames::Frames,
    options::{self, Connected, Given},
};

#[pyfunction]
pub fn write<'py>(
    frames: Bound<'py, PyIterator>,
    destination: &str,
    given: Given,
    dry_run: bool,
) -> PyResult<Bound<'py, PyDict>> {
    let py = frames.py();
    // A mistyped option must not cost a generator its first frame.
    options::parse::<Connected<CopyOptions>>(&given).and_then(|_| destination.parse::<Place>()).or_raise(py)?;
    let (frames, batches) = Frames::open(frames)?;
    run(py, job(py, CopySource::Arrow(batches), destination, &given)?, Some(frames), dry_run)
}

#[pyfunction]
pub fn copy<'py>(
    py: Python<'py>,
    sources: Vec<String>,
    destination: &str,
    given: Given,
    dry_run: bool,
) -> PyResult<Bound<'py, PyDict>> {
    let places = sources.iter().map(|source| source.parse()).collect::<Result<_>>().or_raise(py)?;
    run(py, job(py, CopySource::Places(places), destination, &given)?, None, dry_run)
}

pub fn job(py: Python<'_>, source: CopySource, destination: &str, given: &Given) -> PyResult<(CopyJob, Call)> {
    let Connected { options, connection } = options::parse::<Connected<CopyOptions>>(given).or_raise(py)?;
    Ok((CopyJob { source, destination: destination.parse().or_raise(py)?, options }, Call::new(py, &connection)?))
}

fn run(
    py: Python<'_>,
    (job, call): (CopyJob, Call),
    frames: Option<Frames>,
    dry_run: bool,
) -> PyResult<Bound<'_, PyDict>> {
    if dry_run {
        let preview = call.run_with(py, frames, |context| async move { job.preview(&context).await })?;
        let summary = call.counts(py)?;
        summary.set_item("plan", preview.lines.join("\n"))?;
        summary.set_item("bytes_estimated", preview.bytes_billed)?;
        return Ok(summary);
    }
    let (checked, difference) = call.run_with(py, frames, |context| async move {
        let mut copied = job.run(&context).await?;
        let outcome = (copied.checked, copied.difference.take());
        // An interrupted caller never learns that the rows have landed, so a rerun has to.
        if !context.stop.is_cancelled() {
            copied.finish().await?;
        }
        Ok(outcome)
    })?;
    if let Some(difference) = difference {
        return Err(errors::of_class(
            py,
            "VerifyError",
            Error::failed(format!("verify found a difference: {difference}")),
        ));
    }
    let summary = call.counts(py)?;
    summary.set_item("verified", checked)?;
    Ok(summary)
}
