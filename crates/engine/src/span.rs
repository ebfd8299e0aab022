//! A length of time, as options spell it.

use std::{str::FromStr, time::Duration};

use bqferry_model::{Error, Spelled};
use serde::{Deserialize, Serialize};

/// Written like `500ms`, `90s`, `5m`, `2h` or `3d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Spelled<Duration>")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        const UNITS: [(&str, f64); 6] =
            [("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0), ("d", 86_400.0)];
        let read = |(unit, seconds): &(&str, f64)| {
            Duration::try_from_secs_f64(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * seconds).ok()
        };
        UNITS.iter().find_map(read).map(Self).ok_or_else(|| {
            Error::invalid(format!("`{text}` is not a length of time")).remedy("write it like 90s, 5m, 2h or 3d")
        })
    }
}

impl TryFrom<Spelled<Duration>> for Span {
    type Error = Error;

    fn try_from(spelled: Spelled<Duration>) -> Result<Self, Error> {
        spelled.read(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_need_a_unit() {
        for (text, millis) in [("250ms", 250), ("5m", 300_000), ("1.5h", 5_400_000)] {
            assert_eq!(text.parse::<Span>().unwrap().0, Duration::from_millis(millis));
        }
        for text in ["5", "m", "-1s", "1e99d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
