//! Connector and worker files.

mod properties;

pub use properties::{Key, Properties};

/// A connector's settings, with `--set` applied and config providers resolved.
#[derive(Clone)]
pub struct Connector {
    pub name: String,
    /// The connector's keys. The worker's converter, with its options, stands in for one that it does not name.
    pub properties: Properties,
    /// The worker's keys.
    pub worker: Properties,
}
