//! Options by name, in layers. The command line's own parser reads them, so a file takes exactly what `copy` takes.

use std::{error::Error as _, marker::PhantomData};

use bqferry_engine::copy::CopyOptions;
use bqferry_model::{Error, Result};
use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches,
    builder::Resettable,
    error::{ContextKind, ContextValue, ErrorKind},
    parser::ValueSource,
};

use crate::yaml::{self, Node, Pair, Value};

const MOST_LISTED: usize = 20;
pub const COMMAND_LINE: &str = "the command line";

/// An option as it was given. With no values, it takes back what a lower layer says.
#[derive(Clone)]
pub struct Given {
    pub key: String,
    pub at: String,
    /// Each with its own place.
    pub values: Vec<(String, String)>,
}

#[derive(Clone, Default)]
pub struct Layer(Vec<Given>);

/// How an option is written in a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Flag,
    /// `true`, `false` or a value.
    FlagOrValue,
    Value,
    List,
    /// A map from columns to what happens to them.
    Rules,
}

/// The declaration of a struct of options.
pub struct Declared<T>(Command, PhantomData<T>);

/// The options of `copy` that a command line gives for every copy of a job.
#[derive(Clone, Default)]
pub struct Overrides(pub(crate) Layer);

impl Shape {
    pub fn of(arg: &Arg) -> Self {
        let is_rule = arg.get_value_names().is_some_and(|names| names[0].starts_with("COLUMN="));
        match arg.get_action() {
            ArgAction::SetTrue => Self::Flag,
            ArgAction::Append if is_rule => Self::Rules,
            ArgAction::Append => Self::List,
            _ if arg.get_num_args().is_some_and(|count| count.min_values() == 0) => Self::FlagOrValue,
            _ => Self::Value,
        }
    }
}

impl Layer {
    pub fn get(&self, key: &str) -> Option<&Given> {
        self.0.iter().find(|given| given.key == key && !given.values.is_empty())
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).map(|given| given.values[0].0.as_str())
    }

    pub fn set(&mut self, key: &str, values: impl IntoIterator<Item = impl Into<String>>, at: &str) {
        self.unset(key);
        let values = values.into_iter().map(|value| (value.into(), at.into())).collect();
        self.0.push(Given { key: key.into(), at: at.into(), values });
    }

    pub fn unset(&mut self, key: &str) {
        self.0.retain(|given| given.key != key);
    }

    /// Rules add up by column, so that a copy's own mask does not lift the shared ones. All else is replaced.
    #[must_use]
    pub fn under(mut self, upper: &Self) -> Self {
        let column =
            |(rule, _): &(String, String)| rule.split(['=', '?']).next().map(|name| name.trim().to_lowercase());
        for mut given in upper.0.iter().cloned() {
            let is_rules = ["rename", "cast"].contains(&given.key.as_str()) && !given.values.is_empty();
            // A mask whose last rule is commented out must not lift the shared ones either.
            let adds_up = is_rules || given.key == "mask";
            if let Some(lower) = self.get(&given.key).filter(|_| adds_up) {
                let own: Vec<_> = given.values.iter().map(column).collect();
                given.values.extend(lower.values.iter().filter(|rule| !own.contains(&column(rule))).cloned());
            }
            self.unset(&given.key);
            self.0.push(given);
        }
        self
    }
}

impl<T: Args> Declared<T> {
    pub fn new() -> Self {
        let mut command = T::augment_args(Command::new("job").no_binary_name(true).disable_help_flag(true));
        command.build();
        Self(command, PhantomData)
    }

    pub fn args(&self) -> impl Iterator<Item = (&str, &Arg)> {
        self.0.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg)))
    }

    pub fn find(&self, key: &str) -> Option<&Arg> {
        self.args().find(|(name, _)| *name == key).map(|(_, arg)| arg)
    }

    /// Reads one line of a file into the layer. `expand` fills in a value's variables.
    pub fn read(&self, layer: &mut Layer, pair: &Pair, expand: impl Fn(&str) -> Result<String>) -> Result<()> {
        let Pair { key, at, node } = pair;
        let Some(shape) = self.find(key).map(Shape::of) else {
            return Err(unknown(pair, self.args().map(|(name, _)| name)));
        };
        let text = |node: &Node| match node.text() {
            Some(text) => expand(text).map_err(|error| error.at(&node.at)),
            None => Err(node.mistake(format!("`{key}` needs text here"), "quote a value that starts with { or [")),
        };
        let rule = |Pair { key: column, node, .. }: &Pair| Ok((format!("{column}={}", text(node)?), node.at.clone()));
        let mut values: Vec<_> = match (&*node.value, shape) {
            (Value::Map(rules), Shape::Rules) => rules.iter().map(rule).collect::<Result<_>>()?,
            (Value::Null(_), _) if key != "null-text" => Vec::new(),
            (Value::List(_), Shape::Flag | Shape::FlagOrValue | Shape::Value) => {
                return Err(node.mistake(format!("`{key}` takes one value"), "write no list"));
            }
            _ => node.items().iter().map(|item| Ok((text(item)?, item.at.clone()))).collect::<Result<_>>()?,
        };
        // So that `${name:-}` can leave an option out.
        values.retain(|(value, _)| !value.is_empty() || !node.text().is_some_and(|text| text.ends_with(":-}")));
        if let (Shape::Flag | Shape::FlagOrValue, [(value, _)]) = (shape, &mut values[..]) {
            match value.to_lowercase().as_str() {
                "true" | "yes" | "on" => *value = "true".into(),
                "false" | "no" | "off" => values.clear(),
                _ if shape == Shape::Flag => {
                    return Err(node.mistake(format!("`{key}` is a switch"), "write true or false"));
                }
                _ => {}
            }
        }
        layer.0.push(Given { key: key.clone(), at: at.clone(), values });
        Ok(())
    }

    /// `at` is the place of the whole.
    pub fn parse(&self, layer: &Layer, at: &str) -> Result<T> {
        let word = |key: &str, value: &str| match self.find(key).map(Shape::of) {
            Some(Shape::Flag | Shape::FlagOrValue) if value == "true" => format!("--{key}"),
            _ => format!("--{key}={value}"),
        };
        let words = layer.0.iter().flat_map(|given| given.values.iter().map(|(value, _)| word(&given.key, value)));
        let parsed = self.0.clone().try_get_matches_from(words).and_then(|matches| T::from_arg_matches(&matches));
        parsed.map_err(|error| self.explain(&error, layer, at))
    }

    fn explain(&self, error: &clap::Error, layer: &Layer, at: &str) -> Error {
        let texts = |kind| match error.get(kind) {
            Some(ContextValue::String(text)) => vec![text.as_str()],
            Some(ContextValue::Strings(texts)) => texts.iter().map(String::as_str).collect(),
            _ => Vec::new(),
        };
        let name = |kind| {
            let usage = texts(kind).first().copied().unwrap_or_default();
            usage.trim_start_matches('-').split([' ', '=', '[']).next().unwrap_or_default()
        };
        let (key, value) = (name(ContextKind::InvalidArg), texts(ContextKind::InvalidValue).concat());
        let place = |key| match layer.get(key) {
            Some(given) => given.values.iter().find(|(text, _)| *text == value).map_or(given.at.as_str(), |(_, at)| at),
            None => at,
        };
        let explained = match error.kind() {
            ErrorKind::InvalidValue if value.is_empty() => {
                Error::invalid(format!("`{key}` is empty")).remedy("give it a value")
            }
            ErrorKind::InvalidValue => {
                let choices = texts(ContextKind::ValidValue);
                let remedy = suggestion(&value, choices.iter().copied());
                Error::invalid(format!("`{key}` cannot be `{value}`"))
                    .remedy(remedy.unwrap_or_else(|| format!("choose from {}", choices.join(", "))))
            }
            ErrorKind::ValueValidation => match error.source().and_then(|cause| cause.downcast_ref::<Error>()) {
                Some(ours) => ours.clone().at(format!("`{key}`")),
                None => {
                    let cause = error.source().map(ToString::to_string).unwrap_or_default();
                    let help = self.find(key).and_then(Arg::get_help).map(ToString::to_string).unwrap_or_default();
                    Error::invalid(format!("`{key}` cannot be `{value}`: {cause}")).remedy(help)
                }
            },
            ErrorKind::ArgumentConflict => {
                let other = name(ContextKind::PriorArg);
                Error::invalid(format!("`{key}` does not go with `{other}` at {}", place(other))).remedy("keep one")
            }
            ErrorKind::MissingRequiredArgument => {
                let needs_it = |given: &&Given| !given.values.is_empty() && self.requires(given, key);
                let Some(given) = layer.0.iter().find(needs_it) else {
                    return Error::invalid(format!("`{key}` is missing")).at(at);
                };
                return Error::invalid(format!("`{}` needs `{key}`", given.key))
                    .at(&given.at)
                    .remedy("give both, or neither");
            }
            kind => Error::invalid(format!("`{key}`: {kind}")),
        };
        explained.at(place(key))
    }

    /// The parser says what is missing, but not who asks for it.
    fn requires(&self, given: &Given, missing: &str) -> bool {
        let alone = self.0.clone().try_get_matches_from([format!("--{}={}", given.key, given.values[0].0)]);
        alone.is_err_and(|error| {
            let named = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
            error.kind() == ErrorKind::MissingRequiredArgument && named.contains(&format!("--{missing}"))
        })
    }
}

pub fn unknown<'a>(pair: &Pair, known: impl Iterator<Item = &'a str>) -> Error {
    let known: Vec<_> = known.collect();
    let remedy = suggestion(&pair.key, known.iter().copied()).unwrap_or_else(|| match known.len() {
        ..=MOST_LISTED => format!("choose from {}", known.join(", ")),
        _ => "check its indentation; `bqferry copy --help` lists the options".into(),
    });
    Error::invalid(format!("{} is not an option here", yaml::shown(&pair.key))).at(&pair.at).remedy(remedy)
}

pub fn suggestion<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let wrong = wrong.to_lowercase().replace('_', "-");
    let likeness =
        |name: &str| strsim::jaro_winkler(wrong.trim_start_matches('-'), &name.to_lowercase().replace('_', "-"));
    let (likeness, name) = known.map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.8).then(|| format!("did you mean `{name}`?"))
}

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        // What one of them requires may be in the file.
        let declared = CopyOptions::augment_args(Command::new("copy"));
        let loosened = |arg: &Arg| arg.clone().hide(true).requires(Resettable::Reset);
        command.args(declared.get_arguments().map(loosened))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut layer = Layer::default();
        for (key, arg) in Declared::<CopyOptions>::new().args() {
            let id = arg.get_id().as_str();
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                layer.set(
                    key,
                    matches.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()),
                    COMMAND_LINE,
                );
            }
        }
        Ok(Self(layer))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|overrides| *self = overrides)
    }
}
