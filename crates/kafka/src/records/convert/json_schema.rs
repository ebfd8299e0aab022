//! A JSON Schema as Connect's. It gives values their types, and does not validate them.

use serde_json::Value;

use super::{connect_json::decimal_of, registry::Source};
use crate::records::data::{
    Node, Read, Ty,
    schema::{DECIMAL, Expansion, ONE_OF},
};

pub fn compile(source: &Source) -> Read<Node> {
    let texts = [("", &source.text)].into_iter().chain(source.references.iter().map(|(name, text)| (&**name, text)));
    let documents: Result<Vec<_>, _> =
        texts.map(|(name, text)| serde_json::from_str(text).map(|v| (name, v))).collect();
    let documents = documents.map_err(|cause| format!("not a JSON Schema: {cause}"))?;
    Compiler { documents: &documents, expansion: Expansion::default() }.node(&documents[0].1, 0)
}

struct Compiler<'a> {
    documents: &'a [(&'a str, Value)],
    expansion: Expansion,
}

impl Compiler<'_> {
    /// `document` is the one that the schema stands in.
    fn node(&mut self, schema: &Value, document: usize) -> Read<Node> {
        self.expansion.descend()?;
        let branches = schema["oneOf"].as_array().or(schema["anyOf"].as_array());
        let mut node = match (&schema["type"], branches) {
            _ if let Some(reference) = schema["$ref"].as_str() => self.follow(reference, document)?,
            _ if let Some(parts) = schema["allOf"].as_array() => self.all_of(schema, parts, document)?,
            (Value::Array(kinds), _) => {
                let branch = |kind: &Value| self.typed(schema, kind.as_str().unwrap_or_default(), document);
                union(kinds.iter().map(branch).collect::<Read<_>>()?)
            }
            // Beside properties, the branches only constrain them.
            (_, Some(branches)) if schema.get("properties").is_none() => {
                let branch = |branch: &Value| match branch["type"] == "null" {
                    true => Ok(None),
                    false => self.node(branch, document).map(Some),
                };
                union(branches.iter().map(branch).collect::<Read<_>>()?)
            }
            (kind, _) => {
                union(vec![self.typed(schema, kind.as_str().unwrap_or_else(|| implied_type(schema)), document)?])
            }
        };
        node.doc = schema["description"].as_str().map(Into::into).or(node.doc);
        node.default =
            schema.get("default").filter(|value| !value.is_null()).map(|v| v.to_string().into()).or(node.default);
        self.expansion.ascend();
        Ok(node)
    }

    /// `None` for the type `null`.
    fn typed(&mut self, schema: &Value, kind: &str, document: usize) -> Read<Option<Node>> {
        let (title, connect_type) = (schema["title"].as_str(), schema["connect.type"].as_str());
        let ty = match (kind, connect_type) {
            ("null", _) => return Ok(None),
            ("number" | "string", _) if title == Some(DECIMAL) => decimal_of(&schema["connect.parameters"])?,
            ("boolean", _) => Ty::Bool,
            ("integer", _) | ("number", Some("int8" | "int16" | "int32" | "int64")) => Ty::Int,
            ("number", _) => Ty::Number,
            ("string", Some("bytes")) => Ty::Bytes,
            ("string", _) => Ty::String,
            ("array", _) if schema["items"].is_object() => Ty::Array(self.node(&schema["items"], document)?.into()),
            ("object", Some("map")) => {
                Node::map(Node::required(Ty::String), self.node(&schema["additionalProperties"], document)?).ty
            }
            ("object", _) if let Some(properties) = schema["properties"].as_object().filter(|p| !p.is_empty()) => {
                let mut properties: Vec<_> = properties.iter().collect();
                properties.sort_by_key(|(_, property)| property["connect.index"].as_u64().unwrap_or(u64::MAX));
                let field = |(name, property): (&String, &Value)| {
                    let is_required =
                        schema["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
                    Ok((name.clone(), self.node(property, document)?.or_null(!is_required)))
                };
                Node::record(properties.into_iter().map(field).collect::<Read<Vec<_>>>()?).ty
            }
            _ => return Ok(Some(Node::optional(Ty::Json))),
        };
        // Connect keeps a logical type's name in the title; other titles are for people.
        Ok(Some(Node { name: title.filter(|title| title.contains('.')).map(Into::into), ..Node::required(ty) }))
    }

    fn follow(&mut self, reference: &str, document: usize) -> Read<Node> {
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let is_named = |(known, schema): &(&str, Value)| *known == name || schema["$id"] == name;
        let document = if name.is_empty() { Some(document) } else { self.documents.iter().position(is_named) };
        let found = document.and_then(|document| Some((self.documents[document].1.pointer(pointer)?, document)));
        let (schema, document) = found.ok_or_else(|| format!("`{reference}` is not among the schema's references"))?;
        self.expansion.enter(&format!("{}#{pointer}", self.documents[document].0))?;
        let node = self.node(schema, document);
        self.expansion.leave();
        node
    }

    /// Objects unite their properties. Of other types, the first that says anything counts.
    fn all_of(&mut self, schema: &Value, parts: &[Value], document: usize) -> Read<Node> {
        let mut nodes = parts.iter().map(|part| self.node(part, document)).collect::<Read<Vec<_>>>()?;
        nodes.extend(self.typed(schema, schema["type"].as_str().unwrap_or_else(|| implied_type(schema)), document)?);
        let mut fields = Vec::new();
        for field in nodes.iter().filter(|node| !node.is(ONE_OF)).flat_map(Node::fields) {
            if !fields.iter().any(|(name, _)| *name == field.0) {
                fields.push(field.clone());
            }
        }
        let first = nodes.into_iter().find(|node| !matches!(node.ty, Ty::Json)).unwrap_or(Node::optional(Ty::Json));
        Ok(if fields.is_empty() { first } else { Node::record(fields) })
    }
}

fn implied_type(schema: &Value) -> &'static str {
    let constants = schema["enum"].as_array().map_or(schema.get("const").into_iter().collect(), Vec::from_iter);
    match () {
        () if schema.get("properties").is_some() => "object",
        () if schema.get("items").is_some() => "array",
        () if !constants.is_empty() && constants.iter().all(|value| value.is_string()) => "string",
        () => "",
    }
}

/// `None` stands for the branch `null`.
fn union(branches: Vec<Option<Node>>) -> Node {
    let optional = branches.iter().any(Option::is_none);
    let mut branches: Vec<_> = branches.into_iter().flatten().collect();
    if branches.len() < 2 {
        return branches.pop().unwrap_or(Node::required(Ty::Json)).or_null(optional);
    }
    let field = |(at, node): (usize, Node)| (format!("{ONE_OF}.field.{at}"), node.or_null(true));
    Node::record(branches.into_iter().enumerate().map(field)).named(ONE_OF).or_null(optional)
}
