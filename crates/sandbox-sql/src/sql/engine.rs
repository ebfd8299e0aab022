//! The seam with DataFusion: running plans, evaluating expressions, and calling our functions from them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema};
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionConfig;

use crate::conform::new_batch;
use crate::{Error, Reason, Result, Type};

/// Plans arrive fully typed, so there is no analyzer; the rules that remain move work but never rewrite arithmetic.
static STATE: LazyLock<SessionState> = LazyLock::new(|| {
    let mut config = SessionConfig::new().with_target_partitions(1);
    config.options_mut().execution.skip_physical_aggregate_schema_check = true;
    config.options_mut().optimizer.enable_dynamic_filter_pushdown = false;
    SessionStateBuilder::new()
        .with_config(config)
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(vec![
            Arc::new(DecorrelatePredicateSubquery::new()),
            Arc::new(ScalarSubqueryToJoin::new()),
            Arc::new(ExtractEquijoinPredicate::new()),
            Arc::new(PushDownFilter::new()),
            Arc::new(OptimizeProjections::new()),
        ])
        .build()
});

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        causes
            .find_map(|cause| cause.downcast_ref::<Self>())
            .cloned()
            .unwrap_or_else(|| Self::unsupported(error.find_root()))
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// Plans the scans, which tells what they will read, and then returns the rows if `proceed` says so.
pub fn execute(plan: &LogicalPlan, proceed: impl FnOnce() -> Result<bool>) -> Result<Vec<RecordBatch>> {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.map_err(|error| Error::new(Reason::InternalError, error.to_string()))?.block_on(async {
        let physical = STATE.create_physical_plan(plan).await?;
        Ok(if proceed()? { collect(physical, STATE.task_ctx()).await? } else { Vec::new() })
    })
}

pub fn evaluate(expr: &Expr, batch: &RecordBatch) -> Result<ArrayRef> {
    let schema = DFSchema::try_from(batch.schema())?;
    let physical = create_physical_expr(expr, &schema, &ExecutionProps::new(), &Default::default())?;
    Ok(physical.evaluate(batch)?.into_array(batch.num_rows())?)
}

/// Where `predicate` is TRUE; NULL counts as FALSE.
pub fn holds(predicate: &Expr, batch: &RecordBatch) -> Result<BooleanArray> {
    Ok(evaluate(&predicate.clone().is_true(), batch)?.as_boolean().clone())
}

pub fn batch_of(columns: impl IntoIterator<Item = (String, ArrayRef)>, rows: usize) -> Result<RecordBatch> {
    let described =
        |(name, column): (String, ArrayRef)| (ArrowField::new(name, column.data_type().clone(), true), column);
    let (fields, columns): (Vec<_>, _) = columns.into_iter().map(described).unzip();
    new_batch(Arc::new(ArrowSchema::new(fields)), columns, rows)
}

type Body = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

/// Calls `body` with whole columns and their length. Calls are equal when their names and arguments are,
/// so `name` must tell apart whatever `body` captures.
pub fn call(
    name: String,
    volatility: Volatility,
    args: Vec<Expr>,
    result: &Type,
    body: impl Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    let signature = Signature::any(args.len(), volatility);
    let signature = if args.is_empty() { Signature::nullary(volatility) } else { signature };
    ScalarUDF::new_from_impl(Function { name, signature, result: result.arrow(), body: Box::new(body) }).call(args)
}

struct Function {
    name: String,
    signature: Signature,
    result: DataType,
    body: Box<Body>,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        let rows = call.number_rows;
        let args = call.args.into_iter().map(|arg| arg.into_array(rows)).collect::<Result<Vec<_>, _>>()?;
        Ok(ColumnarValue::Array((self.body)(&args, rows)?))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.result == other.result
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
