//! What one statement is bound with: its catalog, the names in scope, and the relations it builds.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, out_ref_col};
use datafusion::sql::sqlparser::ast;

use super::aggregate::Calls;
use super::source::Usage;
use super::typed::Typed;
use super::{Query, engine};
use crate::schema::same_name;
use crate::{Catalog, Error, Field, Reason, Result, Schema, TableId, Type};

const MAX_NESTING: usize = 1000;

/// What lasts from one statement of a script to the next.
pub struct Session<'a> {
    pub query: &'a Query,
    /// By lower-case name.
    pub variables: HashMap<String, Typed>,
    pub in_transaction: bool,
}

impl<'a> Session<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self { query, variables: HashMap::new(), in_transaction: false }
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: Option<String>,
    /// The alias of the table it came from.
    pub table: Option<String>,
    /// Left out of `*`.
    pub hidden: bool,
    pub value: Typed,
}

impl Column {
    pub fn new(name: Option<&str>, value: Typed) -> Self {
        Self { name: name.map(String::from), table: None, hidden: false, value }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_deref().is_some_and(|own| same_name(own, name))
    }

    pub fn is_from(&self, table: &str) -> bool {
        self.table.as_deref().is_some_and(|own| same_name(own, table))
    }
}

/// Rows, and the columns that SQL sees in them. The plan's own columns have generated names that never clash.
#[derive(Clone)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
}

impl Relation {
    pub fn then(
        self,
        step: impl FnOnce(LogicalPlanBuilder) -> datafusion::common::Result<LogicalPlanBuilder>,
    ) -> Result<Self> {
        Ok(Self { plan: step(self.plan.into())?.build()?, ..self })
    }

    pub fn filter(self, predicate: Expr) -> Result<Self> {
        self.then(|plan| plan.filter(predicate))
    }

    /// Adds computed columns to the plan, out of SQL's sight.
    pub fn extend(self, aliased: Vec<Expr>) -> Result<Self> {
        let present = self.plan.schema().columns().into_iter().map(Expr::Column);
        self.then(|plan| plan.project(present.chain(aliased)))
    }

    /// The schema of a table or view that holds these columns, all of which need names.
    pub fn table_schema(&self) -> Result<Schema> {
        let field = |(at, column): (usize, &Column)| match &column.name {
            Some(name) => Ok(Field::new(name, column.value.ty.clone())),
            None => {
                Err(Error::invalid_query(format!("CREATE columns must be named, but column {} has no name", at + 1)))
            }
        };
        Ok(Schema { fields: self.columns.iter().enumerate().map(field).collect::<Result<_>>()? })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub columns: &'a [Column],
    /// The SELECT list, for the clauses that can refer to it.
    pub aliases: &'a [Column],
    pub outer: Option<&'a Scope<'a>>,
    /// Whether the columns of `outer` are in the same rows as these, as in a subquery over an array.
    pub shares_rows: bool,
    /// Collects aggregate and analytic calls, where they are allowed.
    pub calls: Option<&'a RefCell<Calls>>,
    pub ctes: &'a [&'a ast::Cte],
    /// Inside a view, its project: the job's defaults and parameters do not reach there.
    pub view_project: Option<&'a str>,
}

impl<'a> Scope<'a> {
    pub fn over(self, columns: &'a [Column]) -> Self {
        Self { columns, aliases: &[], calls: None, ..self }
    }

    /// The scope of a subquery within this one.
    pub fn inner(&'a self) -> Self {
        Self { outer: Some(self), shares_rows: false, ..self.over(&[]) }
    }
}

pub struct Binder<'a> {
    pub catalog: &'a Catalog,
    pub session: &'a Session<'a>,
    pub usage: Arc<Mutex<Usage>>,
    types: RefCell<HashMap<String, Type>>,
    nesting: Cell<usize>,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a Catalog, session: &'a Session<'a>) -> Self {
        Self { catalog, session, usage: Arc::default(), types: RefCell::default(), nesting: Cell::new(0) }
    }

    pub fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new name for a plan's column, and a reference to it.
    pub fn fresh(&self, ty: &Type) -> (String, Typed) {
        let mut types = self.types.borrow_mut();
        let name = format!("c{}", types.len());
        types.insert(name.clone(), ty.clone());
        (name.clone(), Typed::new(ident(name), ty.clone()))
    }

    /// `expr` under a fresh name, and a reference to that.
    pub fn named(&self, expr: Expr, ty: &Type) -> (Expr, Typed) {
        let (name, reference) = self.fresh(ty);
        (expr.alias(name), reference)
    }

    /// Bounds recursion, which a view that refers to itself would make endless.
    pub fn nested<T>(&self, bind: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.nesting.get() == MAX_NESTING {
            return Err(Error::invalid_query("The query is nested too deeply"));
        }
        self.nesting.update(|depth| depth + 1);
        let result = bind();
        self.nesting.update(|depth| depth - 1);
        result
    }

    /// Computes `columns` over the rows of `plan`.
    pub fn project(&self, plan: LogicalPlan, mut columns: Vec<Column>) -> Result<Relation> {
        let mut exprs = Vec::new();
        for Column { value, .. } in &mut columns {
            let (aliased, reference) = self.named(value.expr.clone(), &value.ty);
            exprs.push(aliased);
            // A constant still converts as it was written, as in `INSERT ... SELECT NULL`.
            *value = if value.constant.is_some() { Typed { expr: reference.expr, ..value.clone() } } else { reference };
        }
        Relation { plan, columns }.then(|plan| plan.project(exprs))
    }

    /// Runs a plan, if its scans stay within the limit on bytes billed. A dry run gets no rows.
    pub fn execute(&self, plan: &LogicalPlan) -> Result<Vec<RecordBatch>> {
        engine::execute(plan, || {
            let (query, billed) = (self.session.query, self.usage().bytes_billed());
            match query.maximum_bytes_billed.filter(|&limit| billed > limit && !query.dry_run) {
                Some(limit) => Err(Error::new(
                    Reason::BytesBilledLimitExceeded,
                    format!("Query exceeded limit for bytes billed: {limit}. {billed} or higher required."),
                )),
                None => Ok(!query.dry_run),
            }
        })
    }

    /// The rows of `relation`, with its columns named as those of `schema`.
    pub fn fetch(&self, relation: Relation, schema: &Schema) -> Result<Vec<RecordBatch>> {
        let batches = self.execute(&self.project(relation.plan, relation.columns)?.plan)?;
        let names = || schema.fields.iter().map(|field| field.name.clone());
        batches.iter().map(|batch| engine::batch_of(names().zip(batch.columns().to_vec()), batch.num_rows())).collect()
    }

    /// A project id may hold dots, as in `example.com:project`, so the name is taken apart from its end.
    pub fn table_id(&self, parts: &[&str], scope: Scope) -> Result<TableId> {
        let (path, query) = (parts.join("."), self.session.query);
        if path.contains("INFORMATION_SCHEMA") || path.ends_with("__TABLES__") || path.ends_with('*') {
            return Err(Error::unsupported(format!("the metadata or wildcard table {path}")));
        }
        let default = query.default_dataset.as_ref().filter(|_| scope.view_project.is_none());
        let project = scope.view_project.or(default.map(|(project, _)| project.as_str())).unwrap_or(&query.project);
        match (&path.rsplitn(3, '.').collect::<Vec<_>>()[..], default) {
            ([table, dataset, project], _) => Ok(TableId::new(*project, *dataset, *table)),
            ([table, dataset], _) => Ok(TableId::new(project, *dataset, *table)),
            ([table], Some((_, dataset))) => Ok(TableId::new(project, dataset, *table)),
            _ => {
                Err(Error::invalid(format!("Table \"{path}\" must be qualified with a dataset (e.g. dataset.table).")))
            }
        }
    }

    /// What the start of a dotted name refers to, and how many of its parts that takes.
    pub fn resolve(&self, path: &[&str], scope: Scope) -> Result<(Typed, usize)> {
        let ambiguous = |name: &str| Error::invalid_query(format!("Column name {name} is ambiguous"));
        let only = |columns: &mut dyn Iterator<Item = &Column>, name: &str| {
            let mut named = columns.filter(|column| column.is_named(name));
            match named.next() {
                // The columns of a join's USING hide behind the shared one, which has no table.
                Some(first)
                    if named.any(|other| {
                        other.value.expr != first.value.expr && !(other.hidden && first.table.is_none())
                    }) =>
                {
                    Err(ambiguous(name))
                }
                first => Ok(first.map(|column| column.value.clone())),
            }
        };
        let name = path[0];
        let of_table: Vec<_> = scope.columns.iter().filter(|column| column.is_from(name)).collect();
        if let ([_, column, ..], false) = (path, of_table.is_empty()) {
            let missing = || Error::invalid_query(format!("Name {column} not found inside {name}"));
            return Ok((only(&mut of_table.into_iter(), column)?.ok_or_else(missing)?, 2));
        }
        if let Some(value) = only(&mut scope.aliases.iter(), name)? {
            return Ok((value, 1));
        }
        // A table's name wins over a column's, and stands for the whole row.
        if !of_table.is_empty() {
            let visible = of_table.into_iter().filter(|column| !column.hidden);
            return Ok((
                Typed::record(visible.map(|column| (column.name.clone(), column.value.clone())).collect())?,
                1,
            ));
        }
        if let Some(value) = only(&mut scope.columns.iter(), name)? {
            return Ok((value, 1));
        }
        let Some(outer) = scope.outer else {
            let variable = self.session.variables.get(&name.to_lowercase()).filter(|_| scope.view_project.is_none());
            return Ok((
                variable.cloned().ok_or_else(|| Error::invalid_query(format!("Unrecognized name: {name}")))?,
                1,
            ));
        };
        let (mut value, used) = self.resolve(path, *outer)?;
        if !scope.shares_rows && value.constant.is_none() {
            let correlate = |expr| match expr {
                Expr::Column(column) => {
                    Ok(Transformed::yes(out_ref_col(self.types.borrow()[&column.name].arrow(), column)))
                }
                other => Ok(Transformed::no(other)),
            };
            value = Typed::new(value.expr.transform_up(correlate)?.data, value.ty);
        }
        Ok((value, used))
    }
}
