//! Job files of many copies, and exported Data Fusion pipelines.
//!
//! Either kind of file becomes entries, whose options the command line's own parser reads. An entry becomes a task for
//! each table that it names, and the tasks share one memory budget and one journal.

mod conflicts;
mod connection;
mod entry;
mod expand;
mod file;
mod fusion;
#[cfg(test)]
mod fuzz;
mod job;
mod journal;
mod options;
mod outcome;
mod run;
mod schema;
mod secrets;
mod turns;
mod variables;
mod yaml;

pub use fusion::cdap_schema;
pub use job::{Job, Request};
pub use options::Overrides;
pub use outcome::{Outcome, Status};
pub use run::Ended;
pub use schema::json_schema;
