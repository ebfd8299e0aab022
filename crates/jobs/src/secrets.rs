//! Values that no message may show.

use std::sync::{Arc, Mutex, PoisonError};

use bqferry_model::Error;

/// Anything shorter would also match parts of ordinary words.
const SHORTEST: usize = 4;

/// Each value, with what stands in its place.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Vec<(String, String)>>>);

impl Secrets {
    pub fn add(&self, value: &str, stand_in: &str) {
        let mut secrets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if value.len() >= SHORTEST && secrets.iter().all(|(known, _)| known != value) {
            // Some messages quote with escapes.
            secrets.extend([value.into(), value.escape_debug().to_string()].map(|form| (form, stand_in.into())));
            secrets.sort_by_key(|(value, _)| usize::MAX - value.len());
        }
    }

    pub fn hide(&self, text: &str) -> String {
        let secrets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        secrets.iter().fold(text.into(), |text: String, (value, stand_in)| text.replace(value, stand_in))
    }

    pub fn hide_in(&self, error: Error) -> Error {
        Error { message: self.hide(&error.message), remedy: error.remedy.map(|remedy| self.hide(&remedy)), ..error }
    }
}
