//! Saved connections, of which an export holds only the names.

use std::{collections::HashMap, fs, path::Path};

use bqferry_model::{Error, Result};

use super::Properties;
use crate::yaml::{self, Node, Value};

pub type Saved = HashMap<String, Properties>;

/// A map from names to properties, or the list that Data Fusion's API gives.
pub fn read(path: &Path) -> Result<Saved> {
    let file = path.display().to_string();
    let text = fs::read_to_string(path).map_err(|cause| Error::io(format!("cannot read {file}"), cause))?;
    let root = yaml::parse(&file, &text)?;
    let listed = |item: &Node| {
        let name =
            item.get("name").and_then(Node::text).ok_or_else(|| item.mistake("a connection has no name", "add one"))?;
        Ok((name.to_owned(), properties(item)?))
    };
    match &*root.value {
        Value::List(items) => items.iter().map(listed).collect(),
        _ => {
            root.pairs("the connections")?.iter().map(|pair| Ok((pair.key.clone(), properties(&pair.node)?))).collect()
        }
    }
}

fn properties(connection: &Node) -> Result<Properties> {
    let plugin = connection.get("plugin").unwrap_or(connection);
    let pairs = plugin.get("properties").unwrap_or(plugin).pairs("a connection")?;
    let property = |yaml::Pair { key, node, .. }: &yaml::Pair| match &*node.value {
        Value::Text(text) => Some(Ok((key.clone(), text.clone()))),
        Value::Nothing | Value::Null(_) => None,
        _ => Some(Err(node.mistake(format!("{} must be text", yaml::shown(key)), "quote it"))),
    };
    pairs.iter().filter_map(property).collect()
}
