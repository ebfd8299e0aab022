//! What the target says of itself.

use serde_json::{Map, Value, json};

use super::settings::{Kind, REQUIRED, SETTINGS, Setting};

const NAME: &str = "target-bigquery";
const DESCRIPTION: &str = "Loads Singer streams into Google BigQuery";
const CAPABILITIES: [&str; 6] =
    ["about", "stream-maps", "schema-flattening", "batch", "activate-version", "hard-delete"];

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum AboutFormat {
    Json,
    Markdown,
    /// A plugin definition for `meltano add --from-ref`
    Meltano,
}

pub fn about(format: AboutFormat) -> String {
    match format {
        AboutFormat::Json => format!("{:#}\n", as_json()),
        AboutFormat::Markdown => format!(
            "# `{NAME}`\n\n{DESCRIPTION}. Version {}.\n\n## Capabilities\n\n{}\n\n## Settings\n\n{}",
            env!("CARGO_PKG_VERSION"),
            CAPABILITIES.join(", "),
            settings_table(),
        ),
        AboutFormat::Meltano => plugin_definition(),
    }
}

fn as_json() -> Value {
    let mut properties = Map::new();
    for setting in SETTINGS {
        match setting.name.split_once('.') {
            Some((owner, member)) => {
                let owner = properties.entry(owner).or_insert_with(|| json!({"type": ["object", "null"]}));
                owner["properties"][member] = json_schema(setting);
            }
            None => _ = properties.insert(setting.name.into(), json_schema(setting)),
        }
    }
    json!({
        "name": NAME,
        "description": DESCRIPTION,
        "version": env!("CARGO_PKG_VERSION"),
        "sdk_version": null,
        "supported_python_versions": [],
        "capabilities": CAPABILITIES,
        "settings": {"type": "object", "properties": properties, "required": REQUIRED},
    })
}

fn json_schema(setting: &Setting) -> Value {
    let mut schema = match setting.kind {
        Kind::Text => json!({"type": ["string", "null"]}),
        Kind::Secret => json!({"type": ["string", "null"], "secret": true, "writeOnly": true}),
        Kind::Flag => json!({"type": ["boolean", "null"]}),
        Kind::Whole(least) => json!({"type": ["integer", "null"], "minimum": least}),
        Kind::Choice(choices) => json!({"type": ["string"], "enum": choices}),
        Kind::Selection => json!({"type": ["boolean", "array", "string", "null"], "items": {"type": "string"}}),
        Kind::Names => json!({"type": ["array", "null"], "items": {"type": "string"}}),
        Kind::Object => json!({"type": ["object", "null"]}),
    };
    schema["description"] = setting.description.into();
    setting.default().into_iter().for_each(|default| schema["default"] = default);
    schema
}

fn settings_table() -> String {
    let row = |setting: &Setting| {
        let default = match setting.default() {
            Some(default) => format!("`{}`", default.to_string().trim_matches('"')),
            None if REQUIRED.contains(&setting.name) => "required".into(),
            None => String::new(),
        };
        let choices =
            if let Kind::Choice(choices) = setting.kind { format!(": {}", choices.join(", ")) } else { "".into() };
        format!("| `{}` | {default} | {}{choices} |\n", setting.name, setting.description)
    };
    format!("| Setting | Default | |\n|---|---|---|\n{}", SETTINGS.iter().map(row).collect::<String>())
}

/// YAML, with its values written as JSON.
fn plugin_definition() -> String {
    let mut text = format!(
        "# Made by `{NAME} --about --format meltano`.\nname: {NAME}\nnamespace: target_bigquery\nvariant: bqferry\n\
         label: Google BigQuery\ndescription: {DESCRIPTION}\nexecutable: {NAME}\ncapabilities: {}\n\
         settings_group_validation: {}\nsettings:\n",
        json!(CAPABILITIES),
        json!([REQUIRED]),
    );
    for setting in SETTINGS {
        text += &format!("- name: {}\n  description: {}\n", setting.name, json!(setting.description));
        text += &match setting.kind {
            Kind::Text | Kind::Selection => String::new(),
            Kind::Secret => "  sensitive: true\n".into(),
            Kind::Flag => "  kind: boolean\n".into(),
            Kind::Whole(_) => "  kind: integer\n".into(),
            Kind::Names => "  kind: array\n".into(),
            Kind::Object => "  kind: object\n".into(),
            Kind::Choice(choices) => {
                let options = choices.iter().map(|choice| format!("  - {{label: {choice}, value: {choice}}}\n"));
                format!("  kind: options\n  options:\n{}", options.collect::<String>())
            }
        };
        text.extend(setting.default().map(|default| format!("  value: {default}\n")));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plugin_definition_and_the_docs_are_current() {
        assert_eq!(include_str!("../../target-bigquery.yml"), plugin_definition());
        assert!(include_str!("../../../../docs/singer.md").contains(&settings_table()), "{}", settings_table());
    }
}
