//! Running the statements of a script in turn, with its variables and transactions.

use datafusion::sql::sqlparser::ast::{self, DeclareAssignment, Statement as Sql};

use super::binder::{Binder, Relation, Scope, Session};
use super::syntax::{Statement, name_parts, parse_script, type_of};
use super::typed::Typed;
use super::{Outcome, Query, ddl};
use crate::warehouse::edit::Edit;
use crate::{Catalog, Error, Field, Result, Rows, Schema, Type, Value, Warehouse};

pub fn run(warehouse: &Warehouse, query: &Query) -> Result<Outcome> {
    let statements = parse_script(&query.sql)?;
    let mut script = Script { session: Session::new(query), rest: statements.iter(), outcome: Outcome::default() };
    // A dry run works on one copy, so that its statements see each other's tables.
    let mut scratch = query.dry_run.then(|| warehouse.catalog());
    while let Some(statement) = script.rest.next() {
        match (&mut scratch, parsed(statement)) {
            (Some(catalog), _) => script.step(statement, catalog),
            (None, Some(Sql::Query(_))) => script.step(statement, &mut warehouse.catalog()),
            (None, _) => warehouse.change(|catalog| script.step(statement, catalog)),
        }?;
    }
    let mut outcome = script.outcome;
    if statements.len() > 1 {
        (outcome.statement_type, outcome.dml) = ("SCRIPT", None);
    }
    for tables in [&mut outcome.referenced_tables, &mut outcome.changed_tables] {
        tables.sort();
        tables.dedup();
    }
    Ok(outcome)
}

fn parsed<'a>(statement: &'a Statement) -> Option<&'a Sql> {
    if let Statement::Parsed(sql) = statement { Some(sql) } else { None }
}

struct Script<'a> {
    session: Session<'a>,
    rest: std::slice::Iter<'a, Statement<'a>>,
    outcome: Outcome,
}

impl Outcome {
    pub(super) fn charge(&mut self, binder: &Binder) {
        let usage = binder.usage();
        self.bytes_processed += usage.bytes_processed();
        self.bytes_billed += if binder.session.query.dry_run { 0 } else { usage.bytes_billed() };
        self.referenced_tables.extend(usage.tables().cloned());
    }

    pub(super) fn apply(&mut self, edit: Edit, catalog: &mut Catalog, session: &Session) -> Result<()> {
        self.changed_tables.push(edit.table.clone());
        if !session.query.dry_run {
            self.dml = Some(catalog.edit(edit, session.in_transaction)?);
        }
        Ok(())
    }
}

impl Script<'_> {
    /// Runs one statement, or the whole transaction that it begins. One that is not committed leaves no trace.
    fn step(&mut self, statement: &Statement, catalog: &mut Catalog) -> Result<()> {
        if !matches!(parsed(statement), Some(Sql::StartTransaction { .. })) {
            return self.statement(statement, catalog);
        }
        let mut draft = catalog.clone();
        self.session.in_transaction = true;
        while let Some(statement) = self.rest.next() {
            match parsed(statement) {
                Some(Sql::Commit { end: false, .. }) => *catalog = draft,
                Some(Sql::Rollback { savepoint: None, .. }) => {}
                _ => {
                    self.statement(statement, &mut draft)?;
                    continue;
                }
            }
            break;
        }
        self.session.in_transaction = false;
        Ok(())
    }

    fn statement(&mut self, statement: &Statement, catalog: &mut Catalog) -> Result<()> {
        let sql = match statement {
            Statement::Parsed(sql) => &**sql,
            Statement::Ddl { tokens, text } => {
                self.outcome.rows = None;
                return ddl::run(tokens.clone(), text, catalog, &self.session, &mut self.outcome);
            }
        };
        let binder = Binder::new(catalog, &self.session);
        let (mut rows, mut edit, mut variables) = (None, None, Vec::new());
        let mut dml = |kind, result: Result<Edit>| result.map(|done| edit = Some(done)).map(|()| kind);
        self.outcome.statement_type = match sql {
            Sql::Query(query) => {
                rows = Some(binder.result(binder.query_as_table(query, Scope::default())?)?);
                "SELECT"
            }
            Sql::Insert(insert) => dml("INSERT", binder.insert(insert))?,
            Sql::Update(update) => dml("UPDATE", binder.update(update))?,
            Sql::Delete(delete) => dml("DELETE", binder.delete(delete))?,
            Sql::Merge(merge) => dml("MERGE", binder.merge(merge))?,
            Sql::Assert { condition, message } => {
                binder.assert(condition, message.as_ref())?;
                "ASSERT"
            }
            Sql::Declare { stmts } => {
                for declaration in stmts {
                    let value = binder.declared_value(declaration)?;
                    variables.extend(declaration.names.iter().map(|name| (name.value.to_lowercase(), value.clone())));
                }
                "SCRIPT"
            }
            Sql::Set(ast::Set::SingleAssignment { variable, values, .. }) if values.len() == 1 => {
                let ty = binder.path(&name_parts(variable), Scope::default())?.ty;
                let value = Typed::constant(binder.constant(&values[0], &ty, Scope::default())?, ty);
                variables.push((name_parts(variable).concat().to_lowercase(), value));
                "SCRIPT"
            }
            Sql::StartTransaction { .. } => return Err(Error::invalid_query("Nested transactions are not supported")),
            Sql::Commit { .. } | Sql::Rollback { .. } => {
                return Err(Error::invalid_query(format!("{sql} needs an active transaction")));
            }
            other => return Err(Error::unsupported(format!("the statement {other}"))),
        };
        self.outcome.charge(&binder);
        self.outcome.rows = rows;
        self.session.variables.extend(variables);
        edit.map_or(Ok(()), |edit| self.outcome.apply(edit, catalog, &self.session))
    }
}

impl Binder<'_> {
    /// A query's rows as its anonymous table holds them: nameless columns are `f0_`, `f1_`, and repeats `a_1`, `a_2`.
    fn result(&self, relation: Relation) -> Result<Rows> {
        let (mut schema, mut nameless) = (Schema::default(), 0..);
        for column in &relation.columns {
            let base = column.name.clone().unwrap_or_else(|| format!("f{}_", nameless.next().unwrap_or(0)));
            let mut names = [base.clone()].into_iter().chain((1..).map(|n| format!("{base}_{n}")));
            let name = names.find(|name| schema.field(name).is_none()).unwrap_or_default();
            schema.fields.push(Field::new(name, column.value.ty.clone()));
        }
        schema.validate_result()?;
        let batches = self.fetch(relation, &schema)?;
        let batches = batches
            .iter()
            .filter(|batch| batch.num_rows() > 0)
            .map(|batch| schema.store(batch))
            .collect::<Result<_>>()?;
        Ok(Rows { schema, batches })
    }

    fn assert(&self, condition: &ast::Expr, message: Option<&ast::Expr>) -> Result<()> {
        let message = message.map(|text| self.constant(text, &Type::String, Scope::default())).transpose()?;
        let test = self.expr(condition, Scope::default())?.coerce(&Type::Bool)?;
        if self.session.query.dry_run || test.evaluate()? == Value::Bool(true) {
            return Ok(());
        }
        Err(Error::invalid_query(
            message.map_or_else(|| format!("Assertion failed: {condition}"), |text| text.to_string()),
        ))
    }

    fn declared_value(&self, declaration: &ast::Declare) -> Result<Typed> {
        let value = match &declaration.assignment {
            Some(DeclareAssignment::Default(expr) | DeclareAssignment::Expr(expr)) => {
                self.expr(expr, Scope::default())?
            }
            _ => Typed::null(),
        };
        let ty = declaration.data_type.as_ref().map_or(Ok(value.ty.clone()), type_of)?;
        Ok(Typed::constant(value.coerce(&ty)?.evaluate()?, ty))
    }
}
