//! The Arrow PyCapsule interface. A capsule that nobody takes releases its contents when it is dropped.

use std::ffi::CStr;

use arrow::{
    array::RecordBatchReader,
    datatypes::Schema,
    ffi::FFI_ArrowSchema,
    ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader},
};
use bqferry_model::Error;
use pyo3::{prelude::*, types::PyCapsule};

use crate::errors::OrRaise;

const STREAM: &CStr = c"arrow_array_stream";

pub fn of_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    let schema = FFI_ArrowSchema::try_from(schema).map_err(Error::from).or_raise(py)?;
    PyCapsule::new_with_value(py, schema, c"arrow_schema")
}

pub fn of_stream(py: Python<'_>, reader: impl RecordBatchReader + Send + 'static) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)
}

/// Takes over the stream of an object that has `__arrow_c_stream__`.
#[allow(unsafe_code)]
pub fn reader_of(data: &Bound<'_, PyAny>) -> PyResult<RecordBatchStreamReader> {
    let capsule = data.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(STREAM))?;
    // SAFETY: by the interface, a capsule of this name points to an ArrowArrayStream, which its consumer may move
    // out. The capsule lives until after the move.
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
    let reader = data.py().detach(|| RecordBatchStreamReader::try_new(stream));
    let refuse = |cause| Error::invalid(format!("the data is no table: {cause}")).remedy("give it named columns");
    reader.map_err(refuse).or_raise(data.py())
}
