//! What a job found under a publishing ID means for the run. These are pure functions over observed facts.

/// What a job under a publishing ID was submitted to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A load or a statement, which puts the rows in the table.
    Rows,
    /// A no-op that names finalized streams. Whoever finds it commits them.
    Streams,
    /// A no-op that takes the ID so that nothing can publish under it, or after it.
    Fence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Failed,
    /// With the time, in milliseconds.
    Succeeded(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Observed {
    pub role: Role,
    pub state: State,
    /// Whether the job carries the fingerprint of today's input.
    pub same_input: bool,
    /// When the table that now has the name was created, looked up after the job was. `None` if there is none.
    pub table_created: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Await,
    /// Nothing of it is in the table; go on to the next ID.
    Pass,
    /// Nothing has landed, and nothing ever can.
    Fenced,
    /// Its rows are in the table, or will be once its streams are committed.
    Published {
        needs_commit: bool,
        same_input: bool,
    },
}

pub fn judge(job: Observed) -> Verdict {
    match job.state {
        _ if job.role == Role::Fence => Verdict::Fenced,
        State::Running => Verdict::Await,
        State::Failed => Verdict::Pass,
        // The table that got these rows has been dropped since.
        State::Succeeded(ended) if job.table_created.is_none_or(|created| created > ended) => Verdict::Pass,
        State::Succeeded(_) => {
            Verdict::Published { needs_commit: job.role == Role::Streams, same_input: job.same_input }
        }
    }
}

/// What a rerun does about the run before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rerun {
    /// Write the input under the same run ID.
    Resume,
    /// The work is done.
    Skip,
    /// Write today's input as a run of its own.
    StartAnew,
    /// Other input has landed, and adding today's could repeat rows.
    Refuse,
}

#[derive(Clone, Copy, Debug)]
pub struct Earlier {
    pub published: bool,
    pub fenced: bool,
    pub same_input: bool,
    /// The user chose the run ID.
    pub named: bool,
    pub appends: bool,
}

pub fn rerun(earlier: Earlier) -> Rerun {
    match earlier {
        Earlier { published: true, same_input: true, .. } => Rerun::Skip,
        Earlier { published: true, named, appends, .. } if named || appends => Rerun::Refuse,
        Earlier { published: false, fenced: false, .. } => Rerun::Resume,
        Earlier { .. } => Rerun::StartAnew,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_succeeded_into_this_table_has_published() {
        let judged = |role, state, table_created| judge(Observed { role, state, same_input: true, table_created });
        let published = |needs_commit| Verdict::Published { needs_commit, same_input: true };
        assert_eq!(judged(Role::Rows, State::Running, None), Verdict::Await);
        assert_eq!(judged(Role::Rows, State::Failed, Some(1)), Verdict::Pass);
        assert_eq!(judged(Role::Rows, State::Succeeded(5), Some(5)), published(false));
        assert_eq!(judged(Role::Streams, State::Succeeded(5), Some(1)), published(true));
        assert_eq!(judged(Role::Rows, State::Succeeded(5), Some(6)), Verdict::Pass);
        assert_eq!(judged(Role::Rows, State::Succeeded(5), None), Verdict::Pass);
        for state in [State::Running, State::Failed, State::Succeeded(5)] {
            assert_eq!(judged(Role::Fence, state, Some(1)), Verdict::Fenced);
        }
    }

    #[test]
    fn changed_input_is_never_appended_to_what_landed() {
        let landed = Earlier { published: true, fenced: false, same_input: false, named: false, appends: false };
        assert_eq!(rerun(landed), Rerun::StartAnew);
        assert_eq!(rerun(Earlier { appends: true, ..landed }), Rerun::Refuse);
        assert_eq!(rerun(Earlier { named: true, ..landed }), Rerun::Refuse);
        assert_eq!(rerun(Earlier { same_input: true, appends: true, ..landed }), Rerun::Skip);
        assert_eq!(rerun(Earlier { published: false, same_input: true, ..landed }), Rerun::Resume);
        assert_eq!(rerun(Earlier { published: false, fenced: true, appends: true, ..landed }), Rerun::StartAnew);
    }
}
