//! The `_sdc_` columns.

use bqferry_model::{Field, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metadata {
    ExtractedAt,
    ReceivedAt,
    BatchedAt,
    /// The only one that comes from the record.
    DeletedAt,
    Sequence,
    TableVersion,
    /// In the fixed layout it is a key inside `data`.
    SyncStartedAt,
}

impl Metadata {
    /// In the order of a table's columns.
    pub const ALL: [Self; 7] = [
        Self::ExtractedAt,
        Self::ReceivedAt,
        Self::BatchedAt,
        Self::DeletedAt,
        Self::Sequence,
        Self::TableVersion,
        Self::SyncStartedAt,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ExtractedAt => "_sdc_extracted_at",
            Self::ReceivedAt => "_sdc_received_at",
            Self::BatchedAt => "_sdc_batched_at",
            Self::DeletedAt => "_sdc_deleted_at",
            Self::Sequence => "_sdc_sequence",
            Self::TableVersion => "_sdc_table_version",
            Self::SyncStartedAt => "_sdc_sync_started_at",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|column| column.name().eq_ignore_ascii_case(name))
    }

    pub fn field(self) -> Field {
        Field::new(self.name(), if Self::ALL[..4].contains(&self) { Type::Timestamp } else { Type::Int64 })
    }
}
