//! Arrow to bytes: files, load jobs, Storage Write rows and JSON.
//!
//! Every encoder takes batches in the model's Arrow form, and reads them through one typed view of a column.

mod airbyte;
mod avro;
mod cell;
mod column;
mod compress;
mod csv;
mod file;
mod json;
mod load;
mod parquet;
mod proto;
mod rows;
mod wire;

pub use self::{
    cell::{cell_text, column_text},
    file::{Encoder, FileWriter, Piece},
    json::{JsonDialect, JsonEncoder, JsonRows, write_json_value},
    load::LoadEncoder,
    proto::{ProtoEncoder, ProtoRows},
};

#[cfg(test)]
mod tests;
