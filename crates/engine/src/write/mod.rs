//! The one writer. `docs/writing.md` describes its behaviour.
//!
//! A [`Target`] is the table with the user's options. A [`Writer`] takes chunks through a *screen*, hands them to a
//! *method*, which stages them, and *publishes* them as the mode says. The *route* decides whether they need a
//! *staging* table on the way. Every publication takes one job ID of a *series*, by which a [`Run`] or a
//! [`CursorStore`] later learns whether it landed.

mod cursor;
mod cycle;
pub mod evolution;
mod ids;
mod log_merge;
mod methods;
mod options;
mod partitions;
mod publish;
mod record;
mod route;
mod run;
mod screen;
mod series;
mod shipment;
mod spread;
mod staging;
mod tables;
mod target;
mod verdict;
mod writer;

pub use self::{
    cursor::CursorStore,
    ids::digest,
    log_merge::MergeRule,
    methods::{INSERT_ID, wait_until_known},
    options::{Extras, NewColumns, StreamType, WriteMode, WriteOptions, WriteVia},
    publish::{Prepared, Published},
    run::{Fingerprint, Identity, Run, Session},
    shipment::{PendingJob, Receipt, ShipOptions, ShipVia, Shipment, Shipped, outside_stream_window},
    spread::{Part, Spread},
    target::{Target, can_cluster},
    writer::Writer,
};
