//! Tables as DataFusion scans them: partition pruning, required filters, and the bytes that a statement reads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field as ArrowField, Schema as ArrowSchema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlanBuilder, Operator, TableProviderFilterPushDown, TableType, ident,
};
use datafusion::physical_plan::ExecutionPlan;

use super::binder::{Binder, Column, Relation};
use super::cast::cast;
use super::engine::{batch_of, holds};
use super::typed::Typed;
use crate::conform::adapt;
use crate::warehouse::scan::logical_bytes;
use crate::warehouse::storage::Block;
use crate::{Catalog, Error, Field, Partitioning, Result, Table, TableId, Type};

const MEGABYTE: u64 = 1 << 20;

/// What one statement reads.
#[derive(Debug, Default)]
pub struct Usage {
    /// The bytes of each column of each table. A column that is scanned twice is paid for once.
    bytes: BTreeMap<TableId, HashMap<String, u64>>,
    times: HashMap<TableId, i64>,
}

impl Usage {
    pub fn read_at(&mut self, table: &TableId, time: i64) -> Result<()> {
        match self.times.insert(table.clone(), time) {
            Some(other) if other != time => Err(Error::invalid_query(format!(
                "If a 'FOR SYSTEM_TIME AS OF' expression is used, all references of table '{table}' should use the same TIMESTAMP value."
            ))),
            _ => Ok(()),
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableId> {
        self.bytes.keys()
    }

    pub fn bytes_processed(&self) -> u64 {
        self.bytes.values().flat_map(HashMap::values).sum()
    }

    /// In whole megabytes, and at least ten for each table, unless nothing is read.
    pub fn bytes_billed(&self) -> u64 {
        match self.bytes_processed() {
            0 => 0,
            bytes => bytes.div_ceil(MEGABYTE).max(10 * self.bytes.len() as u64) * MEGABYTE,
        }
    }
}

/// Rows to scan. After its fields come two more columns: `_PARTITIONTIME`, and the number of the row.
#[derive(Debug, Default)]
pub struct Source {
    pub id: TableId,
    pub fields: Vec<Field>,
    pub blocks: Vec<Block>,
    pub partitioning: Option<Partitioning>,
    /// What to fail with if no filter prunes partitions.
    pub unfiltered: Option<Error>,
    /// UPDATE and DELETE pay for whole rows.
    pub bills_all_columns: bool,
    pub usage: Arc<Mutex<Usage>>,
}

pub struct Scanned {
    pub relation: Relation,
    /// Counts through the blocks from 0.
    pub row_number: Expr,
}

impl Binder<'_> {
    pub fn scan(&self, source: Source) -> Result<Scanned> {
        let by_ingestion = source.partitioning.clone().filter(|partitioning| partitioning.column().is_none());
        let types = source.types();
        let (exprs, mut values): (Vec<_>, Vec<_>) =
            types.iter().enumerate().map(|(at, ty)| self.named(ident(column_name(at)), ty)).unzip();
        let [partition_time, row_number]: [Typed; 2] =
            values.split_off(source.fields.len()).try_into().expect("two follow the fields");
        let mut columns: Vec<_> =
            source.fields.iter().zip(values).map(|(field, value)| Column::new(Some(&field.name), value)).collect();
        let mut hide = |name, value| columns.push(Column { hidden: true, ..Column::new(Some(name), value) });
        if by_ingestion == Some(Partitioning::Ingestion(crate::Period::Day)) {
            hide("_PARTITIONDATE", cast(partition_time.clone(), &Type::Date)?);
        }
        if by_ingestion.is_some() {
            hide("_PARTITIONTIME", partition_time);
        }
        let provider = provider_as_source(Arc::new(Source { usage: self.usage.clone(), ..source }));
        let plan = LogicalPlanBuilder::scan("source", provider, None)?.project(exprs)?.build()?;
        Ok(Scanned { relation: Relation { plan, columns }, row_number: row_number.expr })
    }
}

fn column_name(at: usize) -> String {
    format!("s{at}")
}

impl Source {
    pub fn table(catalog: &Catalog, table: &Table, time: i64) -> Result<Self> {
        let as_seen = |block: &Block| Block {
            partition_time: block.partition_time.filter(|_| !block.is_buffered(catalog)),
            ..block.clone()
        };
        Ok(Self {
            id: table.id.clone(),
            fields: table.schema_at(time, catalog.now())?.fields.iter().map(Field::plain).collect(),
            blocks: table.storage.blocks_at(time).map(as_seen).collect(),
            partitioning: table.partitioning.clone(),
            unfiltered: table.requires_partition_filter().then(|| table.missing_partition_filter()),
            ..Self::default()
        })
    }

    fn types(&self) -> Vec<Type> {
        self.fields.iter().map(|field| field.ty.clone()).chain([Type::Timestamp, Type::Int64]).collect()
    }

    fn column(&self, block: &Block, first_row: usize, at: usize) -> Result<ArrayRef> {
        Ok(match self.fields.get(at) {
            Some(field) => {
                let schema = ArrowSchema::new(vec![ArrowField::new(&field.name, field.ty.arrow(), true)]);
                adapt(&block.batch, &Arc::new(schema))?.column(0).clone()
            }
            None if at == self.fields.len() => block.partition_times(),
            None => {
                Arc::new(Int64Array::from_iter_values(first_row as i64..(first_row + block.batch.num_rows()) as i64))
            }
        })
    }

    /// For each block, its rows in the partitions that `filters` leave; `None` if they prune nothing.
    fn prune(&self, filters: &[Expr]) -> Result<Option<Vec<BooleanArray>>> {
        let named = |name| self.fields.iter().position(|field| field.is_named(name));
        let at = self
            .partitioning
            .as_ref()
            .and_then(|partitioning| named(partitioning.column()?))
            .unwrap_or(self.fields.len());
        let name = column_name(at);
        let Some(test) = filters.iter().filter_map(|filter| implied(filter, &name)).reduce(Expr::and) else {
            return Ok(None);
        };
        if test.column_refs().is_empty() {
            let nothing = self.blocks.iter().map(|block| vec![false; block.batch.num_rows()].into());
            return Ok((holds(&test, &batch_of([], 1)?)?.true_count() == 0).then(|| nothing.collect()));
        }
        let Some(partitioning) = &self.partitioning else { return Ok(None) };
        let (mut wanted, mut keys) = (HashSet::new(), Vec::new());
        for block in &self.blocks {
            let passes =
                holds(&test, &batch_of([(name.clone(), self.column(block, 0, at)?)], block.batch.num_rows())?)?;
            let in_block = block.keys(partitioning)?;
            wanted.extend(passes.values().set_indices().map(|row| in_block[row]));
            keys.push(in_block);
        }
        Ok(Some(keys.iter().map(|keys| keys.iter().map(|key| Some(wanted.contains(key))).collect()).collect()))
    }

    fn read(&self, projection: &[usize], filters: &[Expr]) -> Result<Vec<RecordBatch>> {
        let kept = self.prune(filters)?;
        if let (None, Some(error)) = (&kept, &self.unfiltered) {
            return Err(error.clone());
        }
        let billed: Vec<_> =
            (0..self.fields.len()).filter(|at| self.bills_all_columns || projection.contains(at)).collect();
        let (mut batches, mut bytes, mut first_row) = (Vec::new(), vec![0; self.fields.len()], 0);
        for (number, block) in self.blocks.iter().enumerate() {
            let keep = |batch: RecordBatch| {
                kept.as_ref().map_or(Ok(batch.clone()), |kept| filter_record_batch(&batch, &kept[number]))
            };
            let columns = projection.iter().map(|&at| Ok((column_name(at), self.column(block, first_row, at)?)));
            batches.push(keep(batch_of(columns.collect::<Result<Vec<_>>>()?, block.batch.num_rows())?)?);
            let stored = keep(block.batch.clone())?;
            billed.iter().for_each(|&at| bytes[at] += logical_bytes(&self.fields[at..=at], &stored));
            first_row += block.batch.num_rows();
        }
        let mut usage = self.usage.lock().unwrap_or_else(PoisonError::into_inner);
        let columns = usage.bytes.entry(self.id.clone()).or_default();
        for (field, bytes) in self.fields.iter().zip(bytes) {
            let total = columns.entry(field.name.clone()).or_default();
            *total = bytes.max(*total);
        }
        Ok(batches)
    }
}

/// A test of `column` alone that every row passing `filter` passes too.
fn implied(filter: &Expr, column: &str) -> Option<Expr> {
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            implied(left, column).into_iter().chain(implied(right, column)).reduce(Expr::and)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(implied(left, column)?.or(implied(right, column)?))
        }
        _ => filter.column_refs().iter().all(|used| used.name == column).then(|| filter.clone()),
    }
}

#[async_trait]
impl TableProvider for Source {
    fn schema(&self) -> SchemaRef {
        let fields =
            self.types().into_iter().enumerate().map(|(at, ty)| ArrowField::new(column_name(at), ty.arrow(), true));
        Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>()))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.map_or_else(|| (0..self.fields.len() + 2).collect(), <[_]>::to_vec);
        let schema = Arc::new(self.schema().project(&projection)?);
        Ok(MemorySourceConfig::try_new_exec(&[self.read(&projection, filters)?], schema, None)?)
    }
}
