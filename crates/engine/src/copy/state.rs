//! What a copy into files remembers between runs. This is a stored format; see `docs/stored-formats.md`.

use std::collections::{BTreeMap, BTreeSet};

use bqferry_model::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{
    files::{Attempt, Location, StateFile},
    read::{Mark, Pass},
};

const VERSION: u32 = 1;
const REMEMBERED_RUN_IDS: usize = 1000;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    version: u32,
    /// How far each incremental source has been copied.
    marks: BTreeMap<String, Mark>,
    /// The filter, if any, under which each mark was made.
    scopes: BTreeMap<String, String>,
    /// The marks whose rows an overwrite has replaced.
    stale: BTreeSet<String>,
    /// The latest `--run-id`s that have ended, each with a hash of its input.
    pub finished: Vec<[String; 2]>,
    pub run: Option<OpenRun>,
}

/// A copy into a folder that has begun and not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenRun {
    /// A hash of the options that choose the rows.
    pub command: String,
    /// A hash of the input's fingerprint; a pipe has none.
    #[serde(default)]
    pub content: Option<String>,
    pub attempts: Vec<Attempt>,
    /// The read as it stood when the attempts' parts were whole.
    pub pass: Option<Pass>,
    /// All parts are whole; only tidying is left.
    pub complete: bool,
}

pub struct Position {
    pub name: String,
    pub scope: String,
    pub may_change_scope: bool,
}

/// A state, and the file that holds it for as long as this run has it.
pub struct Saved {
    pub state: State,
    file: StateFile,
    /// The run as the file has it; `None` too after a save whose outcome is unknown.
    pub stored_run: Option<OpenRun>,
}

impl Saved {
    pub async fn open(location: Location) -> Result<Self> {
        let name = location.to_string();
        let (file, bytes) = StateFile::open(location).await?;
        let state = bytes.map_or(Ok(State::default()), |bytes| State::parse(&bytes)).map_err(|error| error.at(name))?;
        Ok(Self { stored_run: state.run.clone(), state, file })
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.file, StateFile::Gcs { .. })
    }

    /// A state with nothing to remember leaves no file.
    pub async fn save(&mut self) -> Result<()> {
        let State { version, marks, finished, run, .. } = &mut self.state;
        *version = VERSION;
        finished.drain(..finished.len().saturating_sub(REMEMBERED_RUN_IDS));
        let outcome = match marks.is_empty() && finished.is_empty() && run.is_none() {
            true => self.file.remove().await,
            false => self.file.save(serde_json::to_vec_pretty(&self.state).map_err(Error::failed)?).await,
        };
        match &outcome {
            Ok(()) => self.stored_run = self.state.run.clone(),
            // A refused save has changed nothing.
            Err(error) if error.needs_user() => {}
            Err(_) => self.stored_run = None,
        }
        outcome
    }
}

impl State {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |cause| {
            Error::invalid(format!("not a state that bqferry wrote: {cause}"))
                .remedy("restore it, or remove it together with the rows that it covers to start afresh")
        };
        match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.version {
            VERSION => serde_json::from_slice(bytes).map_err(damaged),
            other => Err(Error::invalid(format!("the state has format version {other}")).remedy("upgrade bqferry")),
        }
    }

    /// A mark made under one filter says nothing of the older rows that another one matches.
    pub fn mark(&self, position: &Position) -> Result<Option<Mark>> {
        let Some(mark) = self.marks.get(&position.name) else { return Ok(None) };
        if self.stale.contains(&position.name) {
            return Err(Error::invalid(
                "the destination has been overwritten since the last run, so its position would repeat rows",
            )
            .remedy("add --mode overwrite once, which copies everything and sets the position anew"));
        }
        match self.scopes.get(&position.name).map_or("", String::as_str) {
            scope if scope == position.scope || position.may_change_scope => Ok(Some(mark.clone())),
            scope => Err(Error::invalid(format!(
                "earlier runs read {} with {}, so older rows that only this filter matches would be passed over",
                position.name,
                if scope.is_empty() { "no filter" } else { scope },
            ))
            .remedy("give this copy a position of its own with --position NAME, or go on with --position main")),
        }
    }

    pub fn set_mark(&mut self, position: &Position, mark: Mark) {
        self.marks.insert(position.name.clone(), mark);
        self.scopes.insert(position.name.clone(), position.scope.clone());
        self.stale.remove(&position.name);
    }

    pub fn void_marks(&mut self) {
        self.stale = self.marks.keys().cloned().collect();
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a state is plain data")
    }

    /// The state of a table destination, which holds one mark.
    pub fn of_mark(position: &Position, mark: Mark) -> String {
        let mut state = Self { version: VERSION, ..Self::default() };
        state.set_mark(position, mark);
        state.to_text()
    }
}
