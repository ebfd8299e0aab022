//! The column that says where a row came from.

use std::{borrow::Cow, sync::Arc};

use arrow::array::Int64Array;

use crate::{
    batch::{Batch, Record},
    records::{
        data::{Attempt, Column, Group, Node, Scalar, Ty, schema::PROTOBUF_TIMESTAMP},
        settings::Settings,
    },
};

/// One attempt at a batch's rows.
pub struct Stamp {
    micros: i64,
    ulid: String,
}

impl Stamp {
    pub fn now() -> Self {
        const DIGITS: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
        let micros = chrono::Utc::now().timestamp_micros();
        let bits = (micros as u128 / 1000) << 80 | fastrand::u128(..1 << 80);
        let ulid = (0..26).rev().map(|place| char::from(DIGITS[(bits >> (5 * place)) as usize & 31])).collect();
        Self { micros, ulid }
    }

    pub fn column(&self, settings: &Settings, group: &Group, batch: &Batch) -> Attempt<Column> {
        let records = || group.indexes.iter().map(|&index| batch.get(index as usize));
        let integers = |of: fn(Record) -> i64| Column {
            node: Node::optional(Ty::Int),
            array: Arc::new(Int64Array::from_iter_values(records().map(of))),
        };
        let constant = |node, value| Column::constant(node, &value, group.len());
        let text = |text| constant(Node::optional(Ty::String), Scalar::Text(Cow::Borrowed(text)));
        let topic =
            if settings.original_topic { &batch.get(group.indexes[0] as usize).partition.topic } else { &group.topic };
        let mut members = vec![
            ("topic".into(), text(topic)?),
            ("partition".into(), integers(|record| record.partition.number.into())),
            ("offset".into(), integers(|record| record.offset)),
            (
                "insertTime".into(),
                constant(Node::optional(Ty::Int).named(PROTOBUF_TIMESTAMP), Scalar::Int(self.micros))?,
            ),
        ];
        if settings.track_attempts {
            members.push(("putAttemptId".into(), text(&self.ulid)?));
        }
        Column::of(members, group.len())
    }
}
