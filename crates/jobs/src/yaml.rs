//! YAML as a tree of text with line numbers. No scalar is given a type here, so `no`, `007` and `1e3` stay as written.

use std::{collections::HashMap, sync::Arc};

use bqferry_model::{Error, Result};
use saphyr_parser::{Event, Parser, ScalarStyle};

/// Freeing a tree takes stack for each level, and the parser's own limit does not see aliases.
const DEEPEST: usize = 100;

#[derive(Clone, Debug)]
pub struct Node {
    /// Such as `job.yaml:12`.
    pub at: String,
    /// Shared, so that aliases of aliases cannot fill the memory.
    pub value: Arc<Value>,
}

#[derive(Debug)]
pub enum Value {
    /// A key with nothing after it.
    Nothing,
    /// A bare `null` or `~`: nothing as the value of an option, and text in a list or a rule.
    Null(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Pair>),
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: String,
    pub at: String,
    pub node: Node,
}

/// A list or a map that has not ended. A map's keys and values alternate.
struct Open {
    at: String,
    anchor: usize,
    items: Vec<Node>,
    /// The levels below it, also by way of aliases.
    height: usize,
}

pub fn parse(file: &str, text: &str) -> Result<Node> {
    let (mut open, mut anchors, mut root) = (Vec::<Open>::new(), HashMap::<usize, (Node, usize)>::new(), None);
    for event in Parser::new_from_str(text.trim_start_matches('\u{feff}')) {
        let (event, span) = event.map_err(|error| {
            Error::invalid(format!("{file}:{}: not valid YAML: {}", error.marker().line(), error.info())).remedy(
                "indent with spaces, and quote text that holds `: `, starts with * or {, or has ${...} inside [] or {}",
            )
        })?;
        let at = format!("{file}:{}", span.start.line());
        let mut levels = 0;
        let (at, anchor, value) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _) if text.is_empty() => {
                (at, anchor, Value::Nothing.into())
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, _) if ["null", "Null", "NULL", "~"].contains(&&*text) => {
                (at, anchor, Value::Null(text.into()).into())
            }
            Event::Scalar(text, _, anchor, _) => (at, anchor, Value::Text(text.into()).into()),
            Event::Alias(anchor) => match anchors.get(&anchor) {
                Some((node, height)) => {
                    levels = *height;
                    (at, 0, node.value.clone())
                }
                None => return Err(Error::invalid(format!("{at}: an alias stands inside its own anchor"))),
            },
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push(Open { at, anchor, items: Vec::new(), height: 0 });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Open { at, anchor, items, height } = open.pop().expect("the parser pairs its events");
                levels = height + 1;
                (at, anchor, Arc::new(if event == Event::SequenceEnd { Value::List(items) } else { map(&items)? }))
            }
            _ => continue,
        };
        let node = Node { at, value };
        if levels > DEEPEST {
            return Err(node.mistake(format!("it is nested more than {DEEPEST} deep"), "flatten it"));
        }
        anchors.insert(anchor, (node.clone(), levels));
        match open.last_mut() {
            Some(parent) => {
                parent.items.push(node);
                parent.height = parent.height.max(levels);
            }
            None if root.is_none() => root = Some(node),
            None if matches!(*node.value, Value::Nothing) => {}
            None => return Err(node.mistake("a second document starts here", "keep one in each file")),
        }
    }
    Ok(root.unwrap_or_else(|| Node { at: format!("{file}:1"), value: Value::Nothing.into() }))
}

fn map(items: &[Node]) -> Result<Value> {
    let (mut pairs, mut merged) = (Vec::<Pair>::new(), Vec::new());
    for [key, node] in items.as_chunks().0 {
        let Some(name) = key.text() else {
            return Err(key.mistake("a key must be text", "quote a value that starts with { or ["));
        };
        if name == "<<" {
            merged.extend(node.items());
        } else if let Some(first) = pairs.iter().find(|pair| pair.key == name) {
            return Err(key.mistake(format!("{} is already given at {}", shown(name), first.at), "keep one"));
        } else {
            // The parser places an empty value at whatever follows it.
            let at = if matches!(*node.value, Value::Nothing) { &key.at } else { &node.at };
            let node = Node { at: at.clone(), value: node.value.clone() };
            pairs.push(Pair { key: name.into(), at: key.at.clone(), node });
        }
    }
    for node in merged {
        for pair in node.pairs("what << merges")? {
            if pairs.iter().all(|own| own.key != pair.key) {
                pairs.push(pair.clone());
            }
        }
    }
    Ok(Value::Map(pairs))
}

/// A key for a message. One that looks like no option may be part of a secret that has slipped out of its place.
pub fn shown(key: &str) -> String {
    let is_plain = key.len() <= 30 && key.chars().all(|c| c.is_ascii_alphabetic() || "-_ ".contains(c));
    if is_plain { format!("`{key}`") } else { "this key".into() }
}

impl Node {
    pub fn mistake(&self, cause: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Error {
        Error::invalid(cause).at(&self.at).remedy(remedy)
    }

    pub fn pairs(&self, what: &str) -> Result<&[Pair]> {
        match &*self.value {
            Value::Map(pairs) => Ok(pairs),
            Value::Nothing | Value::Null(_) => Ok(&[]),
            _ => Err(self.mistake(format!("{what} must be a map"), "write lines of `key: value`")),
        }
    }

    /// The items of a list. Anything else is a list of one.
    pub fn items(&self) -> &[Self] {
        match &*self.value {
            Value::List(items) => items,
            Value::Nothing => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) | Value::Null(text) = &*self.value { Some(text) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.pairs("").ok()?.iter().find(|pair| pair.key == key).map(|pair| &pair.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_stay_as_written() {
        let root = parse("f", "a: [no, 007, 1e3, null, ~, 1.10, 2025-01-01, '']\nb:\nc: 1").unwrap();
        let texts: Vec<_> = root.get("a").unwrap().items().iter().map(|item| item.text().unwrap()).collect();
        assert_eq!(texts, ["no", "007", "1e3", "null", "~", "1.10", "2025-01-01", ""]);
        assert_eq!((root.get("b").unwrap().text(), root.get("b").unwrap().at.as_str()), (None, "f:2"));
    }

    #[test]
    fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
        let root = parse("f", "x: &x {a: 1, b: 1}\ny: &y {b: 2, c: 2}\nz:\n  <<: [*x, *y]\n  a: 3").unwrap();
        let z = root.get("z").unwrap();
        assert_eq!(["a", "b", "c"].map(|key| z.get(key).unwrap().text().unwrap()), ["3", "1", "2"]);
        assert_eq!(z.get("c").unwrap().at, "f:2");
    }

    #[test]
    fn hostile_text_is_refused_or_stays_small() {
        for text in ["a: 1\na: 2", "a: &a [*a]", "a: 1\n---\nb: 2", "a: [", "{a: 1}: 2", &"[".repeat(100_000)] {
            assert!(parse("f", text).unwrap_err().message.starts_with("f:"));
        }
        let chain: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
        assert!(parse("f", &format!("a0: &a0 x\n{chain}")).unwrap_err().message.contains("more than 100 deep"));
        let doubling: String = (1..60).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        assert_eq!(parse("f", &format!("a0: &a0 x\n{doubling}")).unwrap().pairs("").unwrap().len(), 60);
    }
}
