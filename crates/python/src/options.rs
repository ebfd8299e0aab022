//! Keyword arguments as the options of `copy`, read by the declarations that the command line uses.

use bqferry::Connection;
use bqferry_model::{Error, Result};
use clap::{
    Args, Command,
    error::{ContextKind, ErrorKind},
};

/// Each name as the caller spelled it, with its values as text. A switch is `true` or `false`.
pub type Given = Vec<(String, Vec<String>)>;

pub fn parse<T: Args>(given: &Given) -> Result<T> {
    let mut command = T::augment_args(Command::new("bqferry").no_binary_name(true).disable_help_flag(true));
    command.build();
    let mut words = Vec::new();
    for (name, values) in given {
        let long = name.trim_end_matches('_').replace('_', "-");
        let Some(option) = command.get_arguments().find(|option| option.get_long() == Some(&long)) else {
            return Err(unknown(command, name, &long));
        };
        let is_switch = option.get_num_args().is_some_and(|count| count.min_values() == 0);
        words.extend(values.iter().filter_map(|value| match value.to_ascii_lowercase().as_str() {
            "true" if is_switch => Some(format!("--{long}")),
            "false" if is_switch => None,
            _ => Some(format!("--{long}={value}")),
        }));
    }
    command.try_get_matches_from(words).and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Error::invalid(cause.split_whitespace().collect::<Vec<_>>().join(" "))
    })
}

/// Some options, and those of every command.
#[derive(Args)]
pub struct Connected<T: Args> {
    #[command(flatten)]
    pub options: T,
    #[command(flatten)]
    pub connection: Connection,
}

fn unknown(command: Command, name: &str, long: &str) -> Error {
    let refusal = command.try_get_matches_from([format!("--{long}")]).err();
    let refusal = refusal.filter(|error| error.kind() == ErrorKind::UnknownArgument);
    let remedy = match refusal.as_ref().and_then(|error| error.get(ContextKind::SuggestedArg)) {
        Some(near) => format!("did you mean `{}`?", near.to_string().trim_start_matches('-').replace('-', "_")),
        None => "`bqferry copy --help` lists the options, of which a read takes those about its source".into(),
    };
    Error::invalid(format!("there is no option `{name}` here")).remedy(remedy)
}
