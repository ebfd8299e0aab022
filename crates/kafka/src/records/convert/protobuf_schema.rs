//! A Protobuf schema as Connect's, with the plan that reads it.

use std::collections::HashMap;

use bqferry_model::Result;
use prost_reflect::{FieldDescriptor, Kind as Declared, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::{
    protobuf::{Absence, Field, Kind, Message, message_path},
    registry::Source,
};
use crate::{
    config::Properties,
    records::{
        data::{
            Node, Read, Ty,
            schema::{DATE, Expansion, PROTOBUF_TIME, PROTOBUF_TIMESTAMP},
        },
        settings::switch,
    },
};

const ROOT: &str = "(root).proto";

/// Files that a registry lets schemas import without listing them as references.
const BUILT_IN: [(&str, &str); 6] = [
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    ("google/type/latlng.proto", "package google.type; message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "confluent/meta.proto",
        r#"package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
];

#[derive(Clone, Copy)]
pub struct Options {
    unwraps: bool,
    enums_as_integers: bool,
    numbers_unions: bool,
}

struct Files(HashMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let Some(text) = self.0.get(name) else { return GoogleFileResolver::new().open_file(name) };
        // Options say nothing of the rows, and the registry does not insist that they be declared.
        let mut file = File::from_source(name, text)?.file_descriptor_proto().clone();
        file.options = None;
        let mut messages: Vec<_> = file.message_type.iter_mut().collect();
        while let Some(message) = messages.pop() {
            message.field.iter_mut().for_each(|field| field.options = None);
            messages.extend(&mut message.nested_type);
        }
        Ok(File::from_file_descriptor_proto(file))
    }
}

/// The parser takes stack for each pair of braces.
fn is_too_deep(text: &str) -> bool {
    let mut depth = 0_usize;
    text.bytes().any(|byte| {
        depth = (depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        depth > 100
    })
}

impl Options {
    pub fn new(options: &Properties) -> Result<Self> {
        Ok(Self {
            unwraps: switch(options, "wrapper.for.nullables")?.unwrap_or(false),
            enums_as_integers: switch(options, "int.for.enums")?.unwrap_or(false),
            numbers_unions: switch(options, "generate.index.for.unions")?.unwrap_or(true),
        })
    }

    /// `path` holds the message indexes, as the record has them.
    pub fn compile(self, source: &Source, mut path: &[u8]) -> Read<(Node, Message)> {
        if source.references.iter().map(|(_, text)| text).chain([&source.text]).any(|text| is_too_deep(text)) {
            return Err("the schema is deeper than a table can be".into());
        }
        let built_in = BUILT_IN.iter().map(|(name, text)| (name.to_string(), format!("syntax = \"proto3\"; {text}")));
        let files = built_in.chain(source.references.iter().cloned()).chain([(ROOT.into(), source.text.clone())]);
        let mut compiler = protox::Compiler::with_file_resolver(Files(files.collect()));
        compiler.open_file(ROOT).map_err(|cause| format!("not a Protobuf schema: {cause}"))?;
        let file = compiler.descriptor_pool().get_file_by_name(ROOT).ok_or("not a Protobuf schema")?;

        let (mut choices, mut chosen): (Vec<_>, _) = (file.messages().collect(), None);
        message_path(&mut path, |index| {
            chosen = choices.get(index).cloned();
            // The types that stand behind maps are not in the schema's text, and are not counted.
            choices = chosen.iter().flat_map(|outer| outer.child_messages()).filter(|m| !m.is_map_entry()).collect();
        })?;
        self.message(&chosen.ok_or("it has no message at the record's indexes")?, &mut Expansion::default())
    }

    /// As in Confluent's converter, the `oneof`s come first.
    fn message(self, declared: &MessageDescriptor, expansion: &mut Expansion) -> Read<(Node, Message)> {
        expansion.enter(declared.full_name())?;
        let (mut nodes, mut message) = (Vec::new(), Message::default());
        let is_synthetic = |field: &FieldDescriptor| field.field_descriptor_proto().proto3_optional();
        for (index, union) in
            declared.oneofs().enumerate().filter(|(_, union)| !union.fields().any(|f| is_synthetic(&f)))
        {
            let mut branches = Vec::new();
            for field in union.fields() {
                let (node, kind) = self.kind(&field, expansion)?;
                let place = (nodes.len(), Some(branches.len()));
                message.fields.push(Field { number: field.number(), place, kind, absence: Absence::Null });
                branches.push((field.name().to_string(), node));
            }
            message.unions.push(nodes.len());
            let name = if self.numbers_unions { format!("{}_{index}", union.name()) } else { union.name().into() };
            nodes.push((name, Node::record(branches).or_null(true)));
        }
        let in_order =
            declared.descriptor_proto().field.iter().filter_map(|field| declared.get_field_by_name(field.name()));
        for field in in_order.filter(|field| field.containing_oneof().is_none() || is_synthetic(field)) {
            let (node, kind) = self.kind(&field, expansion)?;
            let is_scalar_entry = declared.is_map_entry() && field.kind().as_message().is_none();
            let (node, absence) = match field.is_list() || field.is_map() {
                true => (Node::optional(Ty::Array(node.into())), Absence::NoItems),
                false if field.supports_presence() && !is_scalar_entry => (node, Absence::Null),
                false => (node, Absence::Zero),
            };
            message.fields.push(Field { number: field.number(), place: (nodes.len(), None), kind, absence });
            nodes.push((field.name().into(), node));
        }
        message.fields.sort_by_key(|field| field.number);
        expansion.leave();
        Ok((Node::record(nodes).named(declared.full_name()), message))
    }

    fn kind(self, field: &FieldDescriptor, expansion: &mut Expansion) -> Read<(Node, Kind)> {
        expansion.count()?;
        let (ty, kind) = match field.kind() {
            _ if field.is_group() => return Err(format!("`{}` is a group, which is not supported", field.name())),
            Declared::Bool => (Ty::Bool, Kind::Bool),
            Declared::Int32 => (Ty::Int, Kind::Int32),
            Declared::Int64 => (Ty::Int, Kind::Int64),
            Declared::Uint32 | Declared::Uint64 => (Ty::Int, Kind::Uint64),
            Declared::Sint32 | Declared::Sint64 => (Ty::Int, Kind::Zigzag),
            Declared::Fixed32 => (Ty::Int, Kind::Fixed32 { signed: false }),
            Declared::Sfixed32 => (Ty::Int, Kind::Fixed32 { signed: true }),
            Declared::Fixed64 => (Ty::Int, Kind::Fixed64 { signed: false }),
            Declared::Sfixed64 => (Ty::Int, Kind::Fixed64 { signed: true }),
            Declared::Float => (Ty::Float32, Kind::Float),
            Declared::Double => (Ty::Float64, Kind::Double),
            Declared::String => (Ty::String, Kind::String),
            Declared::Bytes => (Ty::Bytes, Kind::Bytes),
            Declared::Enum(_) if self.enums_as_integers => (Ty::Int, Kind::Int32),
            Declared::Enum(declared) => {
                // Of several names for a number, the first counts.
                let symbols =
                    declared.enum_descriptor_proto().value.iter().rev().map(|v| (v.number(), v.name().into()));
                (Ty::String, Kind::Enum { name: declared.name().into(), symbols: symbols.collect() })
            }
            Declared::Message(declared) => {
                let time = |name, kind| Ok((Node::optional(Ty::Int).named(name), kind));
                let is_wrapper = declared.parent_file().name() == "google/protobuf/wrappers.proto";
                return match (declared.full_name(), declared.get_field(1)) {
                    (PROTOBUF_TIMESTAMP, _) => time(PROTOBUF_TIMESTAMP, Kind::Timestamp),
                    (PROTOBUF_TIME, _) => time(PROTOBUF_TIME, Kind::TimeOfDay),
                    ("google.type.Date", _) => time(DATE, Kind::Date),
                    (_, Some(value)) if is_wrapper && self.unwraps => {
                        self.kind(&value, expansion).map(|(node, kind)| (node, Kind::Wrapper(kind.into())))
                    }
                    _ => {
                        self.message(&declared, expansion).map(|(node, plan)| (node.or_null(true), Kind::Message(plan)))
                    }
                };
            }
        };
        Ok((Node::optional(ty), kind))
    }
}
