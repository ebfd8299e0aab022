//! Chooses types for the columns of text files. A type is chosen only if it holds every value unchanged.

mod evidence;
mod resolve;
mod shape;
mod spelling;

pub use self::{
    evidence::{Evidence, Kind, is_missing_marker, temporal_form},
    resolve::{Guess, Inferred, Resolver},
    shape::{Members, Scope, Shape},
    spelling::{Cells, Family, Locale, Reading, Spelling},
};
