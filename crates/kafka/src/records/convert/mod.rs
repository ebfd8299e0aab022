//! Connect's converters: from the bytes of keys and values to groups of records with the same schemas.

mod avro;
mod avro_schema;
mod connect_json;
mod converter;
mod json;
mod json_schema;
mod protobuf;
mod protobuf_schema;
mod registry;

use std::{collections::HashMap, sync::Arc};

use bqferry_model::Result;

use self::converter::{Converter, Finder, Registered};
use super::{
    Failure,
    data::{Builder, Column, Group, Node, Part, Read, Ty},
};
use crate::{batch::Batch, config::Properties};

pub struct Converters {
    /// `None` if nothing needs the keys.
    key: Option<Converter>,
    value: Converter,
}

/// What the registries said of a batch's keys and values.
pub struct Schemas([Registered; 2]);

/// Reads the payloads of one schema.
struct Codec {
    node: Node,
    reader: Reader,
}

enum Reader {
    Text,
    Bytes,
    /// Schemaless JSON, which need not be checked here if the table's decoder is the next to see it.
    Loose {
        checks: bool,
    },
    Json(json::Rules),
    Avro(avro::Step),
    Protobuf(protobuf::Message),
}

/// A group in the making. A part without a codec is null.
struct Pending {
    topic: Arc<str>,
    codecs: [Option<Arc<Codec>>; 2],
    builders: [Builder; 2],
    indexes: Vec<u32>,
}

impl Converters {
    pub fn new(config: &Properties, reads_keys: bool, transforms_read_values: bool) -> Result<Self> {
        let key = reads_keys.then(|| Converter::new(config, Part::Key, true)).transpose()?;
        Ok(Self { key, value: Converter::new(config, Part::Value, transforms_read_values)? })
    }

    pub async fn fetch_schemas(&self, batch: &Batch) -> Result<Schemas> {
        let keys = match &self.key {
            Some(converter) => converter.fetch_schemas(batch).await?,
            None => Registered::new(),
        };
        Ok(Schemas([keys, self.value.fetch_schemas(batch).await?]))
    }

    pub fn decode(&self, batch: &Batch, schemas: &Schemas, failures: &mut Vec<Failure>) -> Result<Vec<Group>> {
        let mut keys = self.key.as_ref().map(|converter| Finder::new(converter, &schemas.0[0]));
        let mut values = Finder::new(&self.value, &schemas.0[1]);
        let (mut groups, mut places, mut last) = (Vec::<Pending>::new(), HashMap::new(), 0);
        for (index, record) in (0..).zip(batch.iter()) {
            let mut decode = || -> Result<(), (Part, String)> {
                let key =
                    keys.as_mut().map_or(Ok(None), |keys| keys.find(&record)).map_err(|flaw| (Part::Key, flaw))?;
                let parts = [key, values.find(&record).map_err(|flaw| (Part::Value, flaw))?];
                let (topic, codecs) = (&record.partition.topic, parts.map(|part| part.map(|(codec, _)| codec)));
                let identity = codecs.map(address);
                let is_same = |group: &Pending| {
                    group.codecs.each_ref().map(|codec| address(codec.as_ref())) == identity && group.topic == *topic
                };
                if !groups.get(last).is_some_and(is_same) {
                    last = *places.entry((topic, identity)).or_insert_with(|| {
                        groups.push(Pending::new(topic, codecs, groups.is_empty().then_some(batch)));
                        groups.len() - 1
                    });
                }
                groups[last].push(index, parts)
            };
            if let Err((part, flaw)) = decode() {
                let converter = self.key.as_ref().filter(|_| part == Part::Key).unwrap_or(&self.value);
                failures.push(converter.failure(index, flaw));
            }
        }
        groups.into_iter().map(Pending::finish).collect()
    }

    /// The failure of a record that was not checked when it was decoded, if it is not even JSON.
    pub fn late_failure(&self, batch: &Batch, index: u32) -> Option<Failure> {
        let flaw = json::check(batch.get(index as usize).value.filter(|_| self.value.reads_plain_json())?).err()?;
        Some(self.value.failure(index, flaw))
    }
}

fn address(codec: Option<&Arc<Codec>>) -> usize {
    codec.map_or(0, |codec| Arc::as_ptr(codec).addr())
}

impl Pending {
    /// `likely` is a batch of which this group probably holds most.
    fn new(topic: &Arc<str>, codecs: [Option<&Arc<Codec>>; 2], likely: Option<&Batch>) -> Self {
        let node = |codec: Option<&Arc<Codec>>| codec.map_or(Node::optional(Ty::Loose), |codec| codec.node.clone());
        let mut builders = codecs.map(|codec| Builder::new(&node(codec)));
        likely.inspect(|batch| builders[1].reserve(batch.len(), batch.size()));
        Self { topic: topic.clone(), codecs: codecs.map(Option::<&_>::cloned), builders, indexes: Vec::new() }
    }

    #[inline]
    fn push(&mut self, index: u32, parts: [Option<(&Arc<Codec>, &[u8])>; 2]) -> Result<(), (Part, String)> {
        for (at, part) in [Part::Key, Part::Value].into_iter().enumerate() {
            let Some((codec, payload)) = parts[at] else { continue };
            if let Err(flaw) = codec.read(payload, &mut self.builders[at]) {
                self.builders.iter_mut().for_each(|builder| builder.truncate(self.indexes.len()));
                return Err((part, flaw));
            }
        }
        self.indexes.push(index);
        Ok(())
    }

    fn finish(self) -> Result<Group> {
        let rows = self.indexes.len();
        let [key, value] = self
            .builders
            .map(|builder| if builder.len() == rows { builder.finish() } else { Ok(Column::absent(rows)) });
        Ok(Group { topic: self.topic, indexes: self.indexes, key: key?, value: value? })
    }
}

impl Codec {
    #[inline]
    fn read(&self, payload: &[u8], out: &mut Builder) -> Read {
        match &self.reader {
            Reader::Text => out.push_text(payload),
            Reader::Bytes => {
                out.push_bytes(payload);
                Ok(())
            }
            Reader::Loose { checks } => {
                match payload.trim_ascii() {
                    b"" | b"null" => out.push_null(),
                    text if *checks => json::check(text).map(|()| out.push_bytes(text))?,
                    text => out.push_bytes(text),
                }
                Ok(())
            }
            Reader::Json(rules) => rules.read_document(&self.node, payload, out),
            Reader::Avro(step) => step.read_datum(payload, out),
            Reader::Protobuf(message) => message.read(payload, out),
        }
    }
}
