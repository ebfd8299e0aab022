//! Records that share a topic and their schemas, so that each step treats them as columns.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use arrow::{array::BooleanArray, buffer::BooleanBuffer, compute::filter, error::ArrowError};
use bqferry_model::Error;

use super::Column;

#[derive(Clone)]
pub struct Group {
    /// As the transforms so far have left it.
    pub topic: Arc<str>,
    /// Each row's record in the batch, ascending.
    pub indexes: Vec<u32>,
    pub key: Column,
    pub value: Column,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

/// Why a step cannot take a group as it is.
pub enum Refusal {
    All(String),
    /// It can try again without these rows.
    Rows(Vec<(usize, String)>),
    /// It has to see the marked rows and the others apart.
    Split(BooleanBuffer),
}

pub type Attempt<T> = Result<T, Refusal>;

impl Group {
    pub fn len(&self) -> usize {
        self.indexes.len()
    }

    pub fn part(&self, part: Part) -> &Column {
        if part == Part::Key { &self.key } else { &self.value }
    }

    #[must_use]
    pub fn with(&self, part: Part, column: Column) -> Self {
        match part {
            Part::Key => Self { key: column, ..self.clone() },
            Part::Value => Self { value: column, ..self.clone() },
        }
    }

    fn filter(&self, keep: BooleanBuffer) -> Self {
        let indexes = keep.set_indices().map(|row| self.indexes[row]).collect();
        let keep = BooleanArray::new(keep, None);
        let [key, value] = [&self.key, &self.value].map(|Column { node, array }| Column {
            node: node.clone(),
            array: filter(array, &keep).expect("there is a mark for each row"),
        });
        Self { topic: self.topic.clone(), indexes, key, value }
    }
}

/// Runs a step until each record has passed it or failed.
pub fn settle(group: Group, mut step: impl FnMut(&Group) -> Attempt<()>, mut fail: impl FnMut(u32, String)) {
    let mut waiting = vec![group];
    while let Some(group) = waiting.pop() {
        match if group.len() == 0 { Ok(()) } else { step(&group) } {
            Ok(()) => {}
            Err(Refusal::All(message)) => group.indexes.iter().for_each(|&index| fail(index, message.clone())),
            Err(Refusal::Rows(flaws)) => {
                let flaws: BTreeMap<_, _> = flaws.into_iter().rev().collect();
                waiting.push(group.filter(BooleanBuffer::collect_bool(group.len(), |row| !flaws.contains_key(&row))));
                flaws.into_iter().for_each(|(row, message)| fail(group.indexes[row], message));
            }
            Err(Refusal::Split(marks)) => waiting.extend([group.filter(!&marks), group.filter(marks)]),
        }
    }
}

/// What all rows answer, or a split of the group if they differ.
pub fn uniform(answers: BooleanBuffer) -> Attempt<bool> {
    match answers.count_set_bits() {
        0 => Ok(false),
        count if count == answers.len() => Ok(true),
        _ => Err(Refusal::Split(answers)),
    }
}

/// Refuses these rows, if there are any.
pub fn refuse_rows(rows: impl Iterator<Item = usize>, message: impl Display) -> Attempt<()> {
    Refusal::of(rows.map(|row| (row, message.to_string())).collect())
}

impl Refusal {
    pub fn of(flaws: Vec<(usize, String)>) -> Attempt<()> {
        if flaws.is_empty() { Ok(()) } else { Err(Self::Rows(flaws)) }
    }

    pub fn halves(rows: usize) -> Self {
        Self::Split(BooleanBuffer::collect_bool(rows, |row| row < rows / 2))
    }

    /// Puts the place in front of each message.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        match self {
            Self::All(message) => Self::All(format!("{place}: {message}")),
            Self::Rows(flaws) => Self::Rows(flaws.into_iter().map(|(row, m)| (row, format!("{place}: {m}"))).collect()),
            split => split,
        }
    }
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self::All(message)
    }
}

impl From<&str> for Refusal {
    fn from(message: &str) -> Self {
        Self::All(message.into())
    }
}

impl From<ArrowError> for Refusal {
    fn from(error: ArrowError) -> Self {
        Self::All(error.to_string())
    }
}

/// The engine's remedies name options of the command line, which a connector does not have.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::All(error.message)
    }
}
