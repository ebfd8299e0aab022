//! One byte budget for everything whose size follows the data.

use std::{fmt, str::FromStr, sync::Arc};

use bqferry_model::{Error, Share, Spelled};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

/// `--memory`, divided among its users. What is left over covers the program itself and the allocator's slack.
///
/// Sources reserve a share for each chunk and wait when there is none. Destinations never wait for one, so
/// they can always give memory back.
#[derive(Clone, Debug)]
pub struct Budget {
    total: usize,
    free_kib: Arc<Semaphore>,
}

impl Budget {
    pub const DEFAULT: ByteSize = ByteSize(256 << 20);
    const LEAST: usize = 16 << 20;

    pub fn new(memory: ByteSize) -> Self {
        let total = usize::try_from(memory.0).unwrap_or(usize::MAX).clamp(Self::LEAST, 1 << 40);
        Self { total, free_kib: Arc::new(Semaphore::new(total / 4 / 1024)) }
    }

    /// One of `parts` equal budgets, for work that must not starve the rest when it is stuck.
    #[must_use]
    pub fn part(&self, parts: usize) -> Self {
        Self::new(ByteSize((self.total / parts.max(1)) as u64))
    }

    /// For chunks on their way from a source to a destination.
    pub fn for_chunks(&self) -> usize {
        self.total / 4
    }

    /// For a source's buffers: HTTP/2 windows and replies not yet decoded.
    pub fn for_source(&self) -> usize {
        self.total / 4
    }

    /// For a destination's buffers: row groups, uploads and appends not yet acknowledged.
    pub fn for_destination(&self) -> usize {
        self.total / 4
    }

    /// Waits for room. A request larger than the whole budget passes, alone.
    pub async fn reserve(&self, bytes: usize) -> Share {
        let kib = bytes.div_ceil(1024).min(self.for_chunks() / 1024) as u32;
        let permit = self.free_kib.clone().acquire_many_owned(kib).await.expect("the semaphore is never closed");
        Some(Arc::new(permit))
    }
}

/// A number of bytes, written like `512MiB`, `10GB` or `1000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Spelled<u64>")]
pub struct ByteSize(pub u64);

const PREFIXES: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let upper = text.trim().to_ascii_uppercase();
        let (number, unit) = upper.split_at(upper.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(upper.len()));
        let power = PREFIXES.iter().position(|&prefix| unit.starts_with(prefix)).map_or(0, |index| index + 1);
        let base = match &unit[power.min(1)..] {
            "B" => Some(1000_f64),
            "" => Some(1024.0),
            "IB" if power > 0 => Some(1024.0),
            _ => None,
        };
        match (number.trim().parse::<f64>(), base) {
            (Ok(number), Some(base)) if number >= 0.0 => Ok(Self((number * base.powi(power as i32)) as u64)),
            _ => Err(Error::invalid(format!("`{text}` is not a size")).remedy("write it like 512MiB or 10GB")),
        }
    }
}

impl TryFrom<Spelled<u64>> for ByteSize {
    type Error = Error;

    fn try_from(spelled: Spelled<u64>) -> Result<Self, Error> {
        spelled.read(Self)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.max(1).ilog2() as usize / 10).min(PREFIXES.len()) {
            0 => write!(f, "{} B", self.0),
            power => write!(f, "{:.1} {}iB", self.0 as f64 / 1024_f64.powi(power as i32), PREFIXES[power - 1]),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        for (text, bytes) in [("1000", 1000), ("1.5 KiB", 1536), ("2m", 2 << 20), ("10GB", 10_000_000_000), ("7B", 7)] {
            assert_eq!(text.parse::<ByteSize>().unwrap().0, bytes);
        }
        for text in ["", "-1", "1XB", "MiB", "1iB"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
        assert_eq!(ByteSize(3 << 29).to_string(), "1.5 GiB");
    }

    #[tokio::test]
    async fn an_oversized_request_passes_alone() {
        let budget = Budget::new(Budget::DEFAULT);
        let huge = budget.reserve(usize::MAX).await;
        assert!(budget.reserve(1).now_or_never().is_none());
        drop(huge);
        assert!(budget.reserve(1).now_or_never().is_some());
    }
}
