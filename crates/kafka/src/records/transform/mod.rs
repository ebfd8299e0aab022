//! Connect's single message transforms and predicates, applied to groups of records a column at a time.

mod cast;
mod date_format;
mod fields;
mod route;
mod time;
mod unwrap;

use arrow::buffer::BooleanBuffer;
use bqferry_model::Result;
use regex::Regex;

use self::{
    cast::{Cast, Mask},
    fields::{Extract, Flatten, Hoist, Insert, Replace, ValueToKey},
    route::{RegexRouter, TimestampRouter},
    time::TimestampConverter,
    unwrap::Unwrap,
};
use super::{
    Failure, Stage,
    data::{Attempt, Column, Group, Part, settle, uniform},
    settings::{NULL_DEFAULTS, PREDICATES, TRANSFORMS, choice, switch, whole_match},
};
use crate::{batch::Batch, config::Properties};

const PACKAGE: &str = "org.apache.kafka.connect.transforms.";

pub struct Chain(Vec<Step>);

struct Step {
    name: String,
    class: String,
    /// With the answer for which the transform applies.
    predicate: Option<(Predicate, bool)>,
    transform: Transform,
}

enum Predicate {
    TopicNameMatches(Regex),
    HasHeaderKey(String),
    RecordIsTombstone,
}

enum Transform {
    Filter,
    RegexRouter(RegexRouter),
    TimestampRouter(TimestampRouter),
    ValueToKey(ValueToKey),
    Unwrap(Unwrap),
    Edit(Part, Box<dyn Edit>),
}

/// A transform of the key or of the value. Either all rows of the column are null, or none.
trait Edit: Send + Sync {
    fn apply(&self, column: &Column, group: &Group, batch: &Batch) -> Attempt<Column>;

    /// Most leave a null as it is.
    fn takes_nulls(&self) -> bool {
        false
    }
}

impl Chain {
    pub fn new(config: &Properties) -> Result<Self> {
        let step = |name: &str| {
            let options = config.under(&format!("{}.{name}.", TRANSFORMS.name));
            let class = options.require("type")?;
            let predicate = options.get("predicate").map(|name| Predicate::new(config, name)).transpose()?;
            let applies_if = !switch(&options, "negate")?.unwrap_or(false);
            let predicate = predicate.map(|predicate| (predicate, applies_if));
            Ok(Step { name: name.into(), class: class.into(), predicate, transform: Transform::new(class, &options)? })
        };
        let steps: Vec<_> = config.list(TRANSFORMS.name).into_iter().map(step).collect::<Result<_>>()?;
        let asks_headers = |step: &Step| matches!(step.predicate, Some((Predicate::HasHeaderKey(_), _)));
        for (at, step) in steps.iter().enumerate() {
            let key = format!("{}.{}.add.headers", TRANSFORMS.name, step.name);
            if config.get(&key).is_some() && steps[at + 1..].iter().any(asks_headers) {
                return Err(config
                    .error(&key, "HasHeaderKey sees only the record's own headers")
                    .remedy("use add.fields"));
            }
        }
        Ok(Self(steps))
    }

    /// Whether no record keeps its own key.
    pub fn replaces_keys(&self) -> bool {
        self.0.iter().any(|step| matches!(step.transform, Transform::ValueToKey(_)) && step.predicate.is_none())
    }

    pub fn reads_values(&self) -> bool {
        let reads = |step: &Step| {
            matches!(step.transform, Transform::ValueToKey(_) | Transform::Unwrap(_) | Transform::Edit(Part::Value, _))
        };
        self.0.iter().any(reads)
    }

    pub fn apply(&self, mut groups: Vec<Group>, batch: &Batch, failures: &mut Vec<Failure>) -> Vec<Group> {
        for step in &self.0 {
            let mut fail = |index, message| {
                let message = format!("transform `{}`: {message}", step.name);
                failures.push(Failure { index, stage: Stage::Transformation, class: step.class.clone(), message });
            };
            for group in std::mem::take(&mut groups) {
                settle(group, |group| step.apply(group, batch).map(|result| groups.extend(result)), &mut fail);
            }
        }
        groups
    }

    /// The name that a topic's records end up with, or the rest of a sentence on why there is no one name.
    pub fn route(&self, topic: &str) -> Result<String, String> {
        let mut topic = topic.to_string();
        for Step { name, predicate, transform, .. } in &self.0 {
            let always = match predicate {
                Some((Predicate::TopicNameMatches(pattern), wanted)) if pattern.is_match(&topic) != *wanted => continue,
                Some((Predicate::TopicNameMatches(_), _)) | None => true,
                Some(_) => false,
            };
            match transform {
                Transform::Filter if always => return Err(format!("is dropped by transform `{name}`")),
                Transform::RegexRouter(router) if always => topic = router.route(&topic),
                Transform::Unwrap(unwrap) if !unwrap.routes() => {}
                Transform::RegexRouter(_) | Transform::TimestampRouter(_) | Transform::Unwrap(_) => {
                    return Err(format!("goes to tables that transform `{name}` chooses for each record"));
                }
                _ => {}
            }
        }
        Ok(topic)
    }
}

impl Step {
    /// `None` if the records are dropped.
    fn apply(&self, group: &Group, batch: &Batch) -> Attempt<Option<Group>> {
        if let Some((predicate, applies_if)) = &self.predicate
            && predicate.test(group, batch)? != *applies_if
        {
            return Ok(Some(group.clone()));
        }
        Ok(Some(match &self.transform {
            Transform::Filter => return Ok(None),
            Transform::RegexRouter(router) => Group { topic: router.route(&group.topic).into(), ..group.clone() },
            Transform::TimestampRouter(router) => Group { topic: router.route(group, batch)?.into(), ..group.clone() },
            Transform::ValueToKey(transform) => group.with(Part::Key, transform.key_of(&group.value)?),
            Transform::Unwrap(unwrap) => return unwrap.apply(group),
            Transform::Edit(part, edit) => match uniform(group.part(*part).present())? || edit.takes_nulls() {
                true => group.with(*part, edit.apply(group.part(*part), group, batch)?),
                false => group.clone(),
            },
        }))
    }
}

impl Predicate {
    fn new(config: &Properties, name: &str) -> Result<Self> {
        if !config.list(PREDICATES.name).contains(&name) {
            return Err(config.error(PREDICATES.name, format_args!("it lacks `{name}`, which a transform refers to")));
        }
        let options = config.under(&format!("{}.{name}.", PREDICATES.name));
        let class = options.require("type")?;
        Ok(match class.trim_start_matches(PACKAGE).trim_start_matches("predicates.") {
            "TopicNameMatches" => {
                Self::TopicNameMatches(whole_match(&options, "pattern", options.require("pattern")?)?)
            }
            "HasHeaderKey" => Self::HasHeaderKey(options.require("name")?.into()),
            "RecordIsTombstone" => Self::RecordIsTombstone,
            _ => {
                return Err(options
                    .error("type", format_args!("{class} is not supported"))
                    .remedy("use TopicNameMatches, HasHeaderKey or RecordIsTombstone"));
            }
        })
    }

    fn test(&self, group: &Group, batch: &Batch) -> Attempt<bool> {
        match self {
            Self::TopicNameMatches(pattern) => Ok(pattern.is_match(&group.topic)),
            Self::HasHeaderKey(name) => uniform(BooleanBuffer::collect_bool(group.len(), |row| {
                batch.get(group.indexes[row] as usize).headers.iter().any(|header| header.0 == *name)
            })),
            Self::RecordIsTombstone => uniform(!&group.value.present()),
        }
    }
}

impl Transform {
    fn new(class: &str, options: &Properties) -> Result<Self> {
        let name = class.trim_start_matches(PACKAGE);
        let (name, part) = match name.split_once('$') {
            Some((name, "Key")) => (name, Some(Part::Key)),
            Some((name, "Value")) => (name, Some(Part::Value)),
            _ => (name, None),
        };
        fn edit(part: Part, edit: impl Edit + 'static) -> Transform {
            Transform::Edit(part, Box::new(edit))
        }
        let (transform, known): (_, &[&str]) = match (name, part) {
            ("Filter", None) => (Self::Filter, &[]),
            ("RegexRouter", None) => (Self::RegexRouter(RegexRouter::new(options)?), RegexRouter::OPTIONS),
            ("TimestampRouter", None) => {
                (Self::TimestampRouter(TimestampRouter::new(options)?), TimestampRouter::OPTIONS)
            }
            ("ValueToKey", None) => (Self::ValueToKey(ValueToKey::new(options)?), &["fields"]),
            ("io.debezium.transforms.ExtractNewRecordState", None) => {
                (Self::Unwrap(Unwrap::new(options)?), Unwrap::OPTIONS)
            }
            ("ExtractField", Some(part)) => (edit(part, Extract::new(options)?), Extract::OPTIONS),
            ("HoistField", Some(part)) => (edit(part, Hoist(options.require("field")?.into())), &["field"]),
            ("ReplaceField", Some(part)) => (edit(part, Replace::new(options)?), Replace::OPTIONS),
            ("InsertField", Some(part)) => (edit(part, Insert::new(options)?), Insert::OPTIONS),
            ("Flatten", Some(part)) => (edit(part, Flatten::new(options)), &["delimiter"]),
            ("Cast", Some(part)) => (edit(part, Cast::new(options)?), &["spec"]),
            ("MaskField", Some(part)) => (edit(part, Mask::new(options)?), Mask::OPTIONS),
            ("TimestampConverter", Some(part)) => {
                (edit(part, TimestampConverter::new(options)?), TimestampConverter::OPTIONS)
            }
            _ => {
                return Err(options.error("type", format_args!("{class} is not supported")).remedy(
                    "use Filter, RegexRouter, TimestampRouter, ValueToKey, Debezium's ExtractNewRecordState, or with \
                     $Key or $Value: ExtractField, HoistField, ReplaceField, InsertField, Flatten, Cast, MaskField, \
                     TimestampConverter",
                ));
            }
        };
        choice(options, NULL_DEFAULTS, &[("false", ())])?;
        let is_known =
            |name: &&str| ["type", "predicate", "negate", NULL_DEFAULTS].contains(name) || known.contains(name);
        match options.iter().map(|(name, _)| name).find(|name| !is_known(name) && options.get(name).is_some()) {
            Some(name) => Err(options.error(name, "this option is not supported").remedy("leave it out")),
            None => Ok(transform),
        }
    }
}
