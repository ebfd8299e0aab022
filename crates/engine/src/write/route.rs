//! Which way rows take to their table: a method, and whether they pass through a staging table.

use std::fmt;

use bqferry_model::{Field, Schema, Type};

use super::{StreamType, WriteMode, WriteOptions, WriteVia};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Load,
    Gcs,
    Storage(StreamType),
    Insert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub method: Method,
    /// Why the rows need a staging table and a billed statement; `None` if they go straight to the target.
    pub staged_because: Option<&'static str>,
}

/// What a caller asks of a writer, beyond the user's options.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    /// Cycles follow one another for as long as the source lasts.
    pub continuous: bool,
    /// Appended rows and new columns may show before they are published.
    pub eager: bool,
    /// The schema may grow in the middle of a cycle.
    pub growing: bool,
}

/// What is known of the table and the rows when a cycle begins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub table_exists: bool,
    /// The table is missing, or its schema has to change.
    pub alters_table: bool,
    /// A load that truncates could miss the table's freshly streamed rows, or drop its tags and policies.
    pub unsafe_to_truncate: bool,
    /// The partitioning column has dates that streams do not take.
    pub distant_dates: bool,
}

impl Method {
    pub fn is_load(self) -> bool {
        matches!(self, Self::Load | Self::Gcs)
    }

    pub fn may_repeat_rows(self) -> bool {
        matches!(self, Self::Insert | Self::Storage(StreamType::Default))
    }

    /// The stream type is provisional, until the route is known.
    fn choose(options: &WriteOptions, habits: Habits) -> Self {
        let usual_stream = if habits.eager { StreamType::Committed } else { StreamType::Pending };
        match options.write_via {
            WriteVia::Auto if !habits.continuous && options.stream_type.is_none() => Self::Load,
            WriteVia::Auto | WriteVia::Storage => Self::Storage(options.stream_type.unwrap_or(usual_stream)),
            WriteVia::Load => Self::Load,
            WriteVia::Gcs => Self::Gcs,
            WriteVia::Insert => Self::Insert,
        }
    }
}

impl Route {
    pub fn choose(options: &WriteOptions, habits: Habits, columns: &Schema, facts: Facts) -> Self {
        use WriteMode::*;
        let method = Method::choose(options, habits);
        let is_range = |field: &Field| matches!(field.ty, Type::Range(_));
        let staged_because = match options.mode {
            Upsert => Some("an upsert is a MERGE"),
            _ if method.is_load() && columns.any(is_range) => Some("a load job cannot carry a RANGE"),
            Append if habits.eager => None,
            _ if habits.growing || habits.eager => Some("the columns may change on the way"),
            ReplacePartitions if facts.table_exists => Some("partitions are replaced by a MERGE"),
            Overwrite if method.is_load() && facts.unsafe_to_truncate => {
                Some("the table has freshly streamed rows or policy tags, or may have row access policies")
            }
            _ if method.is_load() => None,
            Overwrite | ReplacePartitions => Some("streamed rows cannot replace others"),
            Append if method != Method::Storage(StreamType::Pending) => Some("streamed rows would show one by one"),
            Append if facts.alters_table => {
                Some("a stream cannot create a table or add columns together with its rows")
            }
            Append if facts.distant_dates => Some("streams take only dates from ten years ago to one year ahead"),
            Append => None,
        };
        // Nobody reads a staging table early, so its streams need no commit.
        let method = match (method, staged_because) {
            (Method::Storage(StreamType::Pending), Some(_)) => Method::Storage(StreamType::Committed),
            _ => method,
        };
        Self { method, staged_because }
    }

    pub fn is_staged(self) -> bool {
        self.staged_because.is_some()
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.method {
            Method::Load => "a load job (free)",
            Method::Gcs => "a load job from Cloud Storage (free, but for the storage)",
            Method::Storage(_) => "Storage Write (billed by the byte)",
            Method::Insert => "insertAll (billed by the byte)",
        })?;
        self.staged_because.iter().try_for_each(|reason| {
            write!(f, " into a staging table, and then a statement that is billed as a query, because {reason}")
        })
    }
}

#[cfg(test)]
mod tests {
    use bqferry_model::RangeOf;

    use super::{WriteMode::*, WriteVia::*, *};

    const PLAIN: Facts =
        Facts { table_exists: true, alters_table: false, unsafe_to_truncate: false, distant_dates: false };

    fn route(mode: WriteMode, write_via: WriteVia, habits: Habits, column: Field, facts: Facts) -> Route {
        let options = WriteOptions { mode, write_via, ..WriteOptions::default() };
        Route::choose(&options, habits, &Schema::new(vec![column]), facts)
    }

    fn is_direct(mode: WriteMode, via: WriteVia, habits: Habits, facts: Facts) -> bool {
        !route(mode, via, habits, Field::new("id", Type::Int64), facts).is_staged()
    }

    #[test]
    fn only_what_lands_whole_goes_straight_to_the_table() {
        let pairs =
            [Append, Overwrite, Upsert, ReplacePartitions].map(|m| [Load, Gcs, Storage, Insert].map(|v| (m, v)));
        let direct = |habits, facts| -> Vec<_> {
            pairs.concat().into_iter().filter(|&(mode, via)| is_direct(mode, via, habits, facts)).collect()
        };
        let loads = [(Append, Load), (Append, Gcs), (Overwrite, Load), (Overwrite, Gcs)];
        assert_eq!(direct(Habits::default(), PLAIN), [&loads[..2], &[(Append, Storage)], &loads[2..]].concat());
        assert_eq!(direct(Habits::default(), Facts { alters_table: true, ..PLAIN }), loads);
        let awkward = Facts { unsafe_to_truncate: true, distant_dates: true, ..PLAIN };
        assert_eq!(direct(Habits::default(), awkward), loads[..2]);
        assert_eq!(direct(Habits { growing: true, ..Habits::default() }, PLAIN), []);
        assert_eq!(direct(Habits { eager: true, ..Habits::default() }, awkward), pairs[0]);
    }

    #[test]
    fn a_load_stages_a_range() {
        let range = Field::new("stay", Type::Range(RangeOf::Date));
        assert!(route(Append, Auto, Habits::default(), range, PLAIN).is_staged());
    }
}
