//! Files as sources and destinations, on disk or in Cloud Storage.

mod batches;
mod folder;
pub(crate) mod hive;
mod inputs;
pub(crate) mod local;
mod location;
mod output;
mod source;
mod state;

pub use self::{
    batches::Batches,
    folder::{Attempt, Folder, size_of_rows},
    inputs::Inputs,
    location::Location,
    output::Output,
    source::FileSource,
    state::StateFile,
};
