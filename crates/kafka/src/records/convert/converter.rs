//! One converter: its options, and how it tells which schema a payload has.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use bqferry_model::Result;

use super::{
    Codec, Reader, avro_schema, connect_json, json, json_schema, protobuf, protobuf_schema,
    registry::{Registry, SchemaId, Source},
};
use crate::{
    batch::{Batch, Record},
    config::Properties,
    records::{
        Failure, Stage,
        data::{Node, Part, Read, Ty},
        settings::{KEY_CONVERTER, NULL_DEFAULTS, VALUE_CONVERTER, choice, switch},
    },
};

const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";
const CONVERTERS: &str =
    "JsonConverter, AvroConverter, ProtobufConverter, JsonSchemaConverter, StringConverter or ByteArrayConverter";
const NO_ENVELOPE: &str =
    "it is not an object of just `schema` and `payload`; for plain JSON, set schemas.enable to false";
const MOST_CODECS: usize = 1000;

/// Options that would change the rows, each with the one value that we honour.
const FIXED_OPTIONS: [(&str, &str); 8] = [
    ("use.latest.version", "false"),
    ("use.latest.with.metadata", ""),
    ("rule.executors", ""),
    ("generalized.sum.type.support", "false"),
    ("flatten.unions", "false"),
    ("flatten.singleton.unions", "false"),
    ("generate.struct.for.nulls", "false"),
    ("schema.content", ""),
];

/// Codecs by the bytes that name their schemas: an id, or the text in an envelope.
pub type Registered = HashMap<Box<[u8]>, Read<Arc<Codec>>>;

pub struct Converter {
    class: String,
    part: Part,
    framing: Framing,
    json: json::Rules,
    codecs: Mutex<HashMap<Box<[u8]>, Arc<Codec>>>,
}

enum Framing {
    Bare(Arc<Codec>),
    /// With the codec for a payload that has no envelope, if one may.
    Envelope(Option<Arc<Codec>>),
    Registry(Box<Registry>, Format),
}

#[derive(Clone, Copy)]
enum Format {
    /// With whether the branches of unions go by their full names.
    Avro(bool),
    Protobuf(protobuf_schema::Options),
    JsonSchema,
}

fn schemaless(checks: bool) -> Arc<Codec> {
    Arc::new(Codec { node: Node::optional(Ty::Loose), reader: Reader::Loose { checks } })
}

impl Converter {
    /// Without `checks`, schemaless JSON is passed on unread.
    pub fn new(config: &Properties, part: Part, checks: bool) -> Result<Self> {
        let key = if part == Part::Key { KEY_CONVERTER } else { VALUE_CONVERTER };
        let (class, options) = (config.text(key), config.under(&format!("{}.", key.name)));
        for (name, honoured) in FIXED_OPTIONS {
            if let Some(value) = options.get(name).filter(|value| !value.eq_ignore_ascii_case(honoured)) {
                return Err(options
                    .error(name, format_args!("{value:?} is not supported"))
                    .remedy("leave the key out"));
            }
        }
        let bare = |ty, reader| Framing::Bare(Arc::new(Codec { node: Node::optional(ty), reader }));
        let registered = |format| Registry::new(&options, config).map(|found| Framing::Registry(found.into(), format));
        let framing = match class.unwrap_or(JSON_CONVERTER).rsplit('.').next().unwrap_or_default() {
            "JsonConverter" => match switch(&options, "schemas.enable")? {
                Some(false) => Framing::Bare(schemaless(checks)),
                None if class.is_none() => Framing::Envelope(Some(schemaless(checks))),
                _ => Framing::Envelope(None),
            },
            "StringConverter" => {
                choice(&options, "converter.encoding", &[("UTF-8", ()), ("UTF8", ())])?;
                bare(Ty::String, Reader::Text)
            }
            "ByteArrayConverter" => bare(Ty::Bytes, Reader::Bytes),
            "AvroConverter" => {
                registered(Format::Avro(switch(&options, "enhanced.avro.schema.support")?.unwrap_or(false)))?
            }
            "JsonSchemaConverter" => registered(Format::JsonSchema)?,
            "ProtobufConverter" => registered(Format::Protobuf(protobuf_schema::Options::new(&options)?))?,
            _ => {
                let cause = format!("{} is not supported", class.unwrap_or_default());
                return Err(config.error(key.name, cause).remedy(format_args!("use {CONVERTERS}")));
            }
        };
        if matches!(framing, Framing::Registry(_, Format::Avro(_) | Format::Protobuf(_))) {
            choice(&options, NULL_DEFAULTS, &[("false", ())])?;
        }
        let json = json::Rules::new(switch(&options, NULL_DEFAULTS)?.unwrap_or(false));
        Ok(Self { class: class.unwrap_or(JSON_CONVERTER).into(), part, framing, json, codecs: Mutex::default() })
    }

    pub fn failure(&self, index: u32, message: String) -> Failure {
        let stage = if self.part == Part::Key { Stage::KeyConverter } else { Stage::ValueConverter };
        Failure { index, stage, class: self.class.clone(), message }
    }

    pub fn reads_plain_json(&self) -> bool {
        matches!(&self.framing, Framing::Bare(codec) | Framing::Envelope(Some(codec)) if matches!(codec.reader, Reader::Loose { .. }))
    }

    fn bytes<'a>(&self, record: &Record<'a>) -> Option<&'a [u8]> {
        if self.part == Part::Key { record.key } else { record.value }
    }

    fn cached(&self, tag: &[u8]) -> Option<Arc<Codec>> {
        self.codecs.lock().expect("no holder panics").get(tag).cloned()
    }

    fn remember(&self, tag: &[u8], codec: Codec) -> Arc<Codec> {
        let mut codecs = self.codecs.lock().expect("no holder panics");
        if codecs.len() == MOST_CODECS {
            codecs.clear();
        }
        codecs.entry(tag.into()).or_insert(codec.into()).clone()
    }

    /// Splits what names the schema, in a header or in front, from the payload.
    #[inline]
    fn unframe<'a>(&self, record: &Record<'a>, bytes: &'a [u8], format: Format) -> Read<(&'a [u8], &'a [u8])> {
        let name = if self.part == Part::Key { "__key_schema_id" } else { "__value_schema_id" };
        let header = record.headers.iter().rfind(|header| header.0 == name).and_then(|header| header.1.as_deref());
        let framed = header.unwrap_or(bytes);
        let mut rest = SchemaId::split(framed).ok_or("it does not start with the id of a registered schema")?.1;
        if let Format::Protobuf(_) = format {
            protobuf::message_path(&mut rest, drop)?;
        }
        Ok((&framed[..framed.len() - rest.len()], if header.is_some() { bytes } else { rest }))
    }

    /// Asks the registry for each schema of the batch that is new. One that it lacks fails only its own records.
    pub async fn fetch_schemas(&self, batch: &Batch) -> Result<Registered> {
        let mut found = Registered::new();
        let Framing::Registry(registry, format) = &self.framing else { return Ok(found) };
        let mut last = &[][..];
        for index in 0..batch.len() {
            let record = batch.get(index);
            let Some(Ok((tag, _))) = self.bytes(&record).map(|bytes| self.unframe(&record, bytes, *format)) else {
                continue;
            };
            if std::mem::replace(&mut last, tag) == tag || found.contains_key(tag) {
                continue;
            }
            let (id, path) = SchemaId::split(tag).expect("the tag starts with an id");
            let codec = match self.cached(tag) {
                Some(codec) => Ok(codec),
                None => (registry.fetch(id).await?.and_then(|source| self.compile(*format, &source, path)))
                    .map(|codec| self.remember(tag, codec))
                    .map_err(|flaw| format!("schema {id}: {flaw}")),
            };
            found.insert(tag.into(), codec);
        }
        Ok(found)
    }

    fn compile(&self, format: Format, source: &Source, path: &[u8]) -> Read<Codec> {
        let (node, reader) = match (format, source.kind.as_str()) {
            (Format::Avro(full_names), "AVRO") => {
                avro_schema::compile(source, full_names).map(|(node, step)| (node, Reader::Avro(step)))?
            }
            (Format::JsonSchema, "JSON") => (json_schema::compile(source)?, Reader::Json(self.json)),
            (Format::Protobuf(options), "PROTOBUF") => {
                options.compile(source, path).map(|(node, message)| (node, Reader::Protobuf(message)))?
            }
            (_, kind) => return Err(format!("it is of type {kind}, which this converter does not read")),
        };
        Ok(Codec { node, reader })
    }

    fn envelope_codec(&self, schema: &[u8]) -> Read<Arc<Codec>> {
        if let Some(codec) = self.cached(schema) {
            return Ok(codec);
        }
        let codec = match connect_json::compile(schema).map_err(|flaw| format!("its schema: {flaw}"))? {
            Some(node) => Codec { node, reader: Reader::Json(self.json) },
            None => Codec { node: Node::optional(Ty::Loose), reader: Reader::Loose { checks: true } },
        };
        Ok(self.remember(schema, codec))
    }
}

/// Finds the codecs of a batch's records, which mostly repeat the last one.
pub struct Finder<'a> {
    converter: &'a Converter,
    registered: &'a Registered,
    last_tag: Option<(&'a [u8], &'a Read<Arc<Codec>>)>,
    /// The latest envelopes, each up to the start of its payload.
    leads: Vec<(&'a [u8], Arc<Codec>)>,
}

impl<'a> Finder<'a> {
    pub fn new(converter: &'a Converter, registered: &'a Registered) -> Self {
        Self { converter, registered, last_tag: None, leads: Vec::new() }
    }

    /// The codec and its payload; `None` for a null.
    #[inline]
    pub fn find(&mut self, record: &Record<'a>) -> Read<Option<(&Arc<Codec>, &'a [u8])>> {
        let Some(bytes) = self.converter.bytes(record) else { return Ok(None) };
        Ok(Some(match &self.converter.framing {
            Framing::Bare(codec) => (codec, bytes),
            Framing::Envelope(bare) => self.open(bytes, bare.as_ref())?,
            Framing::Registry(_, format) => {
                let (tag, payload) = self.converter.unframe(record, bytes, *format)?;
                let last = self.last_tag.filter(|last| last.0 == tag).unwrap_or_else(|| (tag, &self.registered[tag]));
                (self.last_tag.insert(last).1.as_ref()?, payload)
            }
        }))
    }

    fn open(&mut self, bytes: &'a [u8], bare: Option<&'a Arc<Codec>>) -> Read<(&Arc<Codec>, &'a [u8])> {
        const MOST_LEADS: usize = 16;
        // A third key would be left at the payload's end, where its reader refuses it.
        if let Some(inside) = bytes.trim_ascii_end().strip_suffix(b"}")
            && let Some(at) = self.leads.iter().rposition(|(lead, _)| !lead.is_empty() && inside.starts_with(lead))
        {
            return Ok((&self.leads[at].1, &inside[self.leads[at].0.len()..]));
        }
        let envelope = match (connect_json::open(bytes), bare) {
            (Some(envelope), _) => envelope,
            (None, Some(codec)) => return Ok((codec, bytes)),
            (None, None) => return json::check(bytes).and(Err(NO_ENVELOPE.into())),
        };
        let codec = self.converter.envelope_codec(&bytes[envelope.schema.clone()])?;
        let lead = if envelope.schema.start < envelope.payload.start { &bytes[..envelope.payload.start] } else { &[] };
        if self.leads.len() == MOST_LEADS {
            self.leads.remove(0);
        }
        self.leads.push((lead, codec));
        Ok((&self.leads[self.leads.len() - 1].1, &bytes[envelope.payload]))
    }
}
