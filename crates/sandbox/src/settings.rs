//! What a test can change while the sandbox runs. `docs/sandbox.md` explains each key.

use crate::Options;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub quotas: bool,
    pub discard: bool,
    pub require_auth: bool,
    pub token_lifetime_seconds: u32,
    pub read_streams: usize,
    pub rows_per_reply: usize,
    pub shuffle_streams: bool,
    pub list_page_size: usize,
    pub rows_page_size: usize,
    pub max_response_bytes: u64,
    pub job_ms: u32,
    pub new_column_delay_seconds: u32,
    pub new_table_delay_seconds: u32,
    pub extract_shard_rows: usize,
    pub latency_ms: u32,
    pub link_mbps: f64,
    pub read_stream_mbps: f64,
    pub append_mbps: f64,

    // Google's documentation leaves these open.
    pub omit_empty_lists: bool,
    pub ndjson_range: bool,
    pub parquet_json: bool,
    pub drop_null_elements: bool,
    pub truncate_data_drops_row_policies: bool,
    pub lenient_arrow_appends: bool,
    pub repeat_finalize: bool,
    pub pending_streams_expire: bool,
    pub extract_views: bool,
    pub rowless_files: bool,
    pub parquet_extract_float32: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Settings::from(&Options::default())
    }
}

impl From<&Options> for Settings {
    fn from(options: &Options) -> Self {
        Settings {
            quotas: !options.no_quotas,
            discard: options.discard,
            require_auth: false,
            token_lifetime_seconds: 3600,
            read_streams: 0,
            rows_per_reply: 0,
            shuffle_streams: false,
            list_page_size: 1000,
            rows_page_size: 100_000,
            max_response_bytes: 10 << 30,
            job_ms: 0,
            new_column_delay_seconds: if options.no_quotas { 0 } else { 2 },
            new_table_delay_seconds: 0,
            extract_shard_rows: 1_000_000,
            latency_ms: options.latency_ms,
            link_mbps: options.link_mbps.into(),
            read_stream_mbps: options.read_stream_mbps.into(),
            append_mbps: options.append_mbps.into(),
            omit_empty_lists: true,
            ndjson_range: false,
            parquet_json: false,
            drop_null_elements: false,
            truncate_data_drops_row_policies: false,
            lenient_arrow_appends: false,
            repeat_finalize: true,
            pending_streams_expire: true,
            extract_views: false,
            rowless_files: true,
            parquet_extract_float32: false,
        }
    }
}

impl Settings {
    /// The administrator sets tests up, so nothing that a test arranged for the client applies.
    pub fn for_admin(self) -> Settings {
        Settings {
            quotas: false,
            discard: false,
            list_page_size: usize::MAX,
            rows_page_size: usize::MAX,
            max_response_bytes: u64::MAX,
            job_ms: 0,
            new_column_delay_seconds: 0,
            new_table_delay_seconds: 0,
            ..self
        }
    }
}
