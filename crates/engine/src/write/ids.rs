//! Names for jobs, staging and records. A rerun finds its predecessor's work by them, so their form is frozen.

pub use bqferry_client::unique as random;
use xxhash_rust::xxh3::xxh3_128;

/// 32 hex digits that stand for these texts.
pub fn digest(parts: &[&str]) -> String {
    format!("{:032x}", xxh3_128(parts.join("\0").as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_never_change() {
        assert_eq!(digest(&["nightly", "bq://p/d/t"]), "559dafe9f69199ec038c56b11a0cbccd");
    }
}
