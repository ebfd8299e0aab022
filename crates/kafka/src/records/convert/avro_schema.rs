//! An Avro schema as Connect's, with the steps that read it.

use std::collections::HashMap;

use serde_json::Value;

use super::{avro::Step, connect_json::decimal_of, registry::Source};
use crate::records::data::{
    Node, Read, Ty,
    schema::{DATE, DECIMAL, Expansion, TIME, TIMESTAMP},
};

pub fn compile(source: &Source, full_names: bool) -> Read<(Node, Step)> {
    let texts = [&source.text].into_iter().chain(source.references.iter().map(|(_, text)| text));
    let documents: Result<Vec<Value>, _> = texts.map(|text| serde_json::from_str(text)).collect();
    let documents = documents.map_err(|cause| format!("not an Avro schema: {cause}"))?;
    let mut compiler = Compiler { named: HashMap::new(), expansion: Expansion::default(), full_names };
    documents.iter().for_each(|document| compiler.collect(document, ""));
    compiler.compile(&documents[0], "")
}

struct Compiler<'a> {
    named: HashMap<String, &'a Value>,
    expansion: Expansion,
    full_names: bool,
}

fn qualified(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

/// Of a record, an enum or a fixed.
fn full_name(schema: &Value, namespace: &str) -> Option<String> {
    let name = schema["name"]
        .as_str()
        .filter(|_| matches!(schema["type"].as_str(), Some("record" | "error" | "enum" | "fixed")));
    Some(qualified(name?, schema["namespace"].as_str().unwrap_or(namespace)))
}

fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |parts| parts.0)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Compiler<'a> {
    fn collect(&mut self, schema: &'a Value, namespace: &str) {
        let name = full_name(schema, namespace);
        self.named.extend(name.clone().map(|name| (name, schema)));
        let nested = ["type", "items", "values"].into_iter().filter_map(|key| schema.get(key));
        let fields = items(&schema["fields"]).iter().map(|field| &field["type"]);
        for inner in nested.chain(fields).chain(items(schema)) {
            self.collect(inner, name.as_deref().map_or(namespace, namespace_of));
        }
    }

    fn compile(&mut self, schema: &'a Value, namespace: &str) -> Read<(Node, Step)> {
        self.expansion.descend()?;
        self.compile_type(schema, namespace).inspect(|_| self.expansion.ascend())
    }

    fn compile_type(&mut self, schema: &'a Value, namespace: &str) -> Read<(Node, Step)> {
        let kind = match schema {
            Value::Array(branches) => return self.union(branches, namespace),
            Value::String(kind) => kind,
            Value::Object(_) if let Value::String(kind) = &schema["type"] => kind,
            Value::Object(_) => return self.compile(&schema["type"], namespace),
            _ => return Err("a type is missing".into()),
        };
        let plain = |ty, step| (Node::required(ty), step);
        let (node, step) = match kind.as_str() {
            // A struct without fields gets no column.
            "null" => (Node::optional(Ty::Struct([].into())), Step::Null),
            "boolean" => plain(Ty::Bool, Step::Bool),
            "int" | "long" => plain(Ty::Int, Step::Long),
            "float" => plain(Ty::Float32, Step::Float),
            "double" => plain(Ty::Float64, Step::Double),
            "bytes" => plain(Ty::Bytes, Step::Bytes),
            "string" => plain(Ty::String, Step::String),
            "fixed" => plain(Ty::Bytes, Step::Fixed(schema["size"].as_u64().ok_or("a fixed has no size")? as usize)),
            "enum" => {
                let symbols = items(&schema["symbols"]).iter().map(|symbol| symbol.as_str().unwrap_or_default().into());
                plain(Ty::String, Step::Enum(symbols.collect()))
            }
            "array" => {
                let (item, step) = self.compile(&schema["items"], namespace)?;
                plain(Ty::Array(item.into()), Step::Blocks(step.into()))
            }
            "map" => {
                let (value, step) = self.compile(&schema["values"], namespace)?;
                let entry = Step::Record(vec![Step::String, step]);
                (Node::map(Node::required(Ty::String), value), Step::Blocks(entry.into()))
            }
            "record" | "error" => self.record(schema, &full_name(schema, namespace).ok_or("a record has no name")?)?,
            name => {
                let found =
                    self.named.get_key_value(&qualified(name, namespace)).or_else(|| self.named.get_key_value(name));
                let (full_name, definition) = found.ok_or_else(|| format!("type `{name}` is not defined"))?;
                let (namespace, definition) = (namespace_of(full_name).to_string(), *definition);
                return self.compile(definition, &namespace);
            }
        };
        Ok((annotated(node, schema)?, step))
    }

    fn record(&mut self, schema: &'a Value, name: &str) -> Read<(Node, Step)> {
        self.expansion.enter(name)?;
        let (mut fields, mut steps) = (Vec::new(), Vec::new());
        for field in items(&schema["fields"]) {
            let (mut node, step) = self.compile(&field["type"], namespace_of(name))?;
            node.doc = node.doc.or_else(|| field["doc"].as_str().map(Into::into));
            fields.push((field["name"].as_str().ok_or("a field has no name")?, node));
            steps.push(step);
        }
        self.expansion.leave();
        Ok((Node::record(fields).named(name), Step::Record(steps)))
    }

    fn union(&mut self, branches: &'a [Value], namespace: &str) -> Read<(Node, Step)> {
        let (mut fields, mut steps) = (Vec::new(), Vec::new());
        for branch in branches {
            steps.push(match self.compile(branch, namespace)? {
                (_, Step::Null) => None,
                (node, step) => {
                    let name = full_name(branch, namespace);
                    let name = name.as_deref().or(branch.as_str()).or(branch["type"].as_str()).unwrap_or_default();
                    let known = Some(qualified(name, namespace)).filter(|full| self.named.contains_key(full));
                    let name = if self.full_names { known.as_deref() } else { name.rsplit('.').next() }.unwrap_or(name);
                    fields.push((name.to_string(), node));
                    Some((fields.len() - 1, step))
                }
            });
        }
        let optional = fields.len() < steps.len();
        if optional && fields.len() == 1 {
            let steps = steps.into_iter().map(|branch| branch.map_or(Step::Null, |(_, step)| step));
            return Ok((fields.remove(0).1.or_null(true), Step::Optional(steps.collect())));
        }
        let fields = fields.into_iter().map(|(name, node)| (name, node.or_null(true)));
        Ok((Node::record(fields).or_null(optional), Step::Union(steps)))
    }
}

/// Applies the logical type, and what Connect noted when it wrote the schema.
fn annotated(mut node: Node, schema: &Value) -> Read<Node> {
    let (logical, connect_name) = (schema["logicalType"].as_str(), schema["connect.name"].as_str());
    let name = match (&node.ty, logical) {
        (Ty::Bytes, Some("decimal")) => {
            let scale =
                schema["scale"].as_i64().unwrap_or(0).try_into().map_err(|_| "a decimal's scale is too large")?;
            node.ty = Ty::Decimal { precision: schema["precision"].as_u64().and_then(|p| p.try_into().ok()), scale };
            Some(DECIMAL)
        }
        (Ty::Bytes, None) if connect_name == Some(DECIMAL) => {
            node.ty = decimal_of(&schema["connect.parameters"])?;
            connect_name
        }
        (Ty::Int, Some("date")) => Some(DATE),
        (Ty::Int, Some("time-millis")) => Some(TIME),
        (Ty::Int, Some("timestamp-millis")) => Some(TIMESTAMP),
        (Ty::Int, _) => connect_name.or(logical),
        _ => connect_name,
    };
    node.name = name.map(Into::into).or(node.name);
    node.doc = schema["connect.doc"].as_str().or(schema["doc"].as_str()).map(Into::into);
    Ok(node)
}
