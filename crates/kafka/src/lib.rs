//! The Kafka sink: the Connect BigQuery sink's config on bqferry's writer. `docs/kafka.md` describes its behaviour.
//!
//! `config` reads the files, `delivery` consumes and commits, and `records` turns what it consumed into rows of tables.

pub mod batch;
pub mod config;
pub mod delivery;
pub mod records;
pub mod status;
