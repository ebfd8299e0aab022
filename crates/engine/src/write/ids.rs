//! Names for jobs, staging and records. A rerun finds its predecessor's work by them, so their form is frozen.

use std::hash::{BuildHasher, RandomState};

use xxhash_rust::xxh3::xxh3_128;

/// 32 hex digits that stand for these texts.
pub fn digest(parts: &[&str]) -> String {
    format!("{:032x}", xxh3_128(parts.join("\0").as_bytes()))
}

/// 32 hex digits that no other run has. They come from the system's randomness, by way of the hasher's keys:
/// a generator seeded by the clock would give the same digits to machines that start together.
pub fn random() -> String {
    let state = RandomState::new();
    format!("{:016x}{:016x}", state.hash_one(0), state.hash_one(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_never_change() {
        assert_eq!(digest(&["nightly", "bq://p/d/t"]), "559dafe9f69199ec038c56b11a0cbccd");
    }
}
