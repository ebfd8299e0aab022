//! Runs the `bqferry` binary as a user does, against the sandbox.

mod airbyte;
mod airbyte_bed;
mod airbyte_channels;
mod airbyte_states;
mod bed;
mod campaign;
mod changes;
mod commands;
mod conformance;
mod cursor;
mod files;
mod job_columns;
mod read;
mod resume;
mod service_rules;
mod sign_in;
mod singer_bed;
mod singer_input;
mod singer_state;
mod singer_tables;
mod write_cycles;
mod write_modes;
mod write_once;
mod write_schemas;
