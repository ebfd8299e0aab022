//! Parquet files. The `parquet` crate writes the schema, page headers and footer; the pages are ours, because its
//! column writers serve every Arrow array and are less than half as quick.

mod chunk;
mod dictionary;
mod footer;
mod levels;
mod packing;
mod store;

use std::{io, io::Write, slice, sync::Arc};

use arrow::{array::RecordBatch, datatypes::i256};
use bqferry_model::{Error, Field, Result, Schema, Type, arrow_form};
use parquet::{
    arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata},
    basic::Type as Physical,
    errors::{ParquetError, Result as ParquetResult},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::types::ColumnDescPtr,
};
use rayon::prelude::*;

use self::{
    chunk::{AnyChunkWriter, ChunkWriter, PageRules},
    footer::Output,
    levels::Levels,
    store::{ByteArrays, FixedValues},
};
use super::{
    column::{Column, Values},
    file::cannot_write,
};

const GROUP_ROWS: usize = 1 << 20;
/// The values of a page, where memory allows. The first page also decides for or against a dictionary.
const PAGE_VALUES: usize = 16 << 10;

pub struct ParquetWriter<W: Write + Send> {
    file: SerializedFileWriter<Output<W>>,
    fields: Vec<Field>,
    nodes: Vec<Node>,
    memory: usize,
    page_values: usize,
    group_rows: usize,
}

/// The writers of a field, in the shape of its type.
enum Node {
    Bool(ChunkWriter<FixedValues<bool>>),
    Int(ChunkWriter<FixedValues<i64>>),
    Float(ChunkWriter<FixedValues<f64>>),
    Numeric(ChunkWriter<FixedValues<i128>>),
    BigNumeric(ChunkWriter<FixedValues<i256>>),
    Bytes(ChunkWriter<ByteArrays>),
    Group(Vec<Node>),
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(schema: &Schema, out: W, memory: usize, classic: bool) -> Result<Self> {
        let arrow_schema = arrow_form::schema(schema);
        // Coercion gives the items of lists the standard's name, `element`.
        let descriptor = ArrowSchemaConverter::new().with_coerce_types(true).convert(&arrow_schema).map_err(error)?;
        let mut properties = WriterProperties::builder().set_offset_index_disabled(true).build();
        add_encoded_arrow_schema_to_metadata(&arrow_schema, &mut properties);
        let file = SerializedFileWriter::new(Output::new(out), descriptor.root_schema_ptr(), Arc::new(properties))
            .map_err(error)?;
        // Open pages get about a quarter of the memory.
        let page_values = (memory / 32 / descriptor.num_columns().max(1)).clamp(PAGE_VALUES / 16, PAGE_VALUES);
        let nodes = nodes(
            &schema.fields,
            &mut file.schema_descr().columns().iter(),
            PageRules { values: page_values, classic },
        );
        Ok(Self { file, fields: schema.fields.clone(), nodes, memory, page_values, group_rows: 0 })
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = Column::all(&self.fields, batch.columns());
        for start in (0..batch.num_rows()).step_by(self.page_values) {
            let rows = start..batch.num_rows().min(start + self.page_values);
            self.group_rows += rows.len();
            write_all(&mut self.nodes, &columns, &Levels::top(rows)).map_err(error)?;
            if self.group_rows >= GROUP_ROWS || sum(&self.nodes, &|leaf| leaf.memory()) >= self.memory {
                self.end_group().map_err(error)?;
            }
        }
        Ok(())
    }

    pub fn bytes_written(&self) -> u64 {
        (self.file.bytes_written() + sum(&self.nodes, &|leaf| leaf.finished_bytes())) as u64
    }

    pub fn finish(&mut self) -> Result<&mut W> {
        if self.group_rows > 0 {
            self.end_group().map_err(error)?;
        }
        footer::finish(&mut self.file).map_err(error)
    }

    fn end_group(&mut self) -> ParquetResult<()> {
        let mut leaves = Vec::new();
        collect_leaves(&mut self.nodes, &mut leaves);
        let chunks: Vec<_> = leaves.into_par_iter().map(|leaf| leaf.close()).collect();
        let rows = std::mem::take(&mut self.group_rows);
        let mut group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk?.append_to(&mut group, rows))?;
        group.close().map(drop)
    }
}

fn nodes(fields: &[Field], leaves: &mut slice::Iter<ColumnDescPtr>, rules: PageRules) -> Vec<Node> {
    let node = |field: &Field| match &field.ty {
        Type::Struct(children) => Node::Group(nodes(children, leaves, rules)),
        Type::Range(of) => Node::Group(nodes(&arrow_form::range_bounds(*of), leaves, rules)),
        ty => {
            let column = leaves.next().expect("each scalar field is a leaf").clone();
            match column.physical_type() {
                Physical::BOOLEAN => Node::Bool(ChunkWriter::new(column, rules)),
                Physical::INT32 | Physical::INT64 => Node::Int(ChunkWriter::new(column, rules)),
                Physical::DOUBLE => Node::Float(ChunkWriter::new(column, rules)),
                Physical::BYTE_ARRAY => Node::Bytes(ChunkWriter::new(column, rules)),
                _ if matches!(ty, Type::Numeric(_)) => Node::Numeric(ChunkWriter::new(column, rules)),
                _ => Node::BigNumeric(ChunkWriter::new(column, rules)),
            }
        }
    };
    fields.iter().map(node).collect()
}

fn write_all(nodes: &mut [Node], columns: &[Column], parent: &Levels) -> ParquetResult<()> {
    nodes.par_iter_mut().zip(columns).try_for_each(|(node, column)| match &column.values {
        Values::List(offsets, items) => node.write(&items.values, &parent.repeated(*offsets)),
        values if column.nullable => node.write(values, &parent.optional(column.nulls)),
        values => node.write(values, parent),
    })
}

impl Node {
    fn write(&mut self, values: &Values, levels: &Levels) -> ParquetResult<()> {
        use Values::*;
        match (self, values) {
            (Self::Bool(chunk), Bool(bits)) => chunk.write(levels, |rows| rows.map(|row| bits.value(row))),
            (Self::Int(chunk), Int(all) | Time(all) | DateTime(all) | Timestamp(all)) => {
                chunk.write(levels, |rows| all[rows].iter().copied())
            }
            (Self::Int(chunk), Date(all)) => chunk.write(levels, |rows| all[rows].iter().map(|&day| day.into())),
            // Decimals of up to 18 digits are stored as integers.
            (Self::Int(chunk), Numeric(all, _)) => chunk.write(levels, |rows| all[rows].iter().map(|&n| n as i64)),
            (Self::Int(chunk), BigNumeric(all, _)) => {
                chunk.write(levels, |rows| all[rows].iter().map(|n| n.as_i128() as i64))
            }
            (Self::Float(chunk), Float(all)) => chunk.write(levels, |rows| all[rows].iter().copied()),
            (Self::Numeric(chunk), Numeric(all, _)) => chunk.write(levels, |rows| all[rows].iter().copied()),
            (Self::BigNumeric(chunk), BigNumeric(all, _)) => chunk.write(levels, |rows| all[rows].iter().copied()),
            (Self::Bytes(chunk), Text(all) | Json(all) | Interval(all) | Bytes(all)) => {
                chunk.write(levels, |rows| rows.map(|row| all.get(row)))
            }
            (Self::Group(nodes), Struct(columns) | Range(columns)) => write_all(nodes, columns, levels),
            _ => unreachable!("nodes and columns come from the same fields"),
        }
    }
}

fn sum(nodes: &[Node], measure: &dyn Fn(&dyn AnyChunkWriter) -> usize) -> usize {
    let of_node = |node: &Node| match node {
        Node::Bool(leaf) => measure(leaf),
        Node::Int(leaf) => measure(leaf),
        Node::Float(leaf) => measure(leaf),
        Node::Numeric(leaf) => measure(leaf),
        Node::BigNumeric(leaf) => measure(leaf),
        Node::Bytes(leaf) => measure(leaf),
        Node::Group(children) => sum(children, measure),
    };
    nodes.iter().map(of_node).sum()
}

fn collect_leaves<'a>(nodes: &'a mut [Node], leaves: &mut Vec<&'a mut dyn AnyChunkWriter>) {
    for node in nodes {
        match node {
            Node::Bool(leaf) => leaves.push(leaf),
            Node::Int(leaf) => leaves.push(leaf),
            Node::Float(leaf) => leaves.push(leaf),
            Node::Numeric(leaf) => leaves.push(leaf),
            Node::BigNumeric(leaf) => leaves.push(leaf),
            Node::Bytes(leaf) => leaves.push(leaf),
            Node::Group(children) => collect_leaves(children, leaves),
        }
    }
}

fn error(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => match cause.downcast::<io::Error>() {
            Ok(cause) => cannot_write(*cause),
            Err(other) => Error::failed(other),
        },
        other => Error::failed(other),
    }
}
