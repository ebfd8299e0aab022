//! CREATE, DROP, ALTER and TRUNCATE. Each is read into the resource that the REST API would be sent.

use datafusion::sql::sqlparser::ast::{Expr as Ast, ObjectName, SqlOption};
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use serde_json::{Value as Json, json};

use super::Outcome;
use super::binder::{Binder, Scope, Session};
use super::expr::implicit_name;
use super::functions::arguments;
use super::lexer::offset;
use super::subquery::items;
use super::syntax::{array_of, field_of, name_parts, parser};
use crate::warehouse::edit::Edit;
use crate::{Catalog, Error, Field, Result, Scan, Schema, Table, TableId, TableKind, Type, Value, Write};

/// What a statement names, by its keywords, with the statement types of creating and of dropping one.
const OBJECTS: [(&[K], Option<TableKind>, &str, &str); 6] = [
    (&[K::TABLE], Some(TableKind::Table), "CREATE_TABLE", "DROP_TABLE"),
    (&[K::VIEW], Some(TableKind::View), "CREATE_VIEW", "DROP_VIEW"),
    (
        &[K::MATERIALIZED, K::VIEW],
        Some(TableKind::MaterializedView),
        "CREATE_MATERIALIZED_VIEW",
        "DROP_MATERIALIZED_VIEW",
    ),
    (&[K::SNAPSHOT, K::TABLE], Some(TableKind::Snapshot), "CREATE_SNAPSHOT_TABLE", "DROP_SNAPSHOT_TABLE"),
    (&[K::EXTERNAL, K::TABLE], Some(TableKind::External), "CREATE_EXTERNAL_TABLE", "DROP_EXTERNAL_TABLE"),
    (&[K::SCHEMA], None, "CREATE_SCHEMA", "DROP_SCHEMA"),
];
/// The one option that is no part of the REST resource.
const CHANGE_HISTORY: &str = "enable_change_history";

pub fn run(
    tokens: Vec<TokenWithSpan>,
    text: &str,
    catalog: &mut Catalog,
    session: &Session,
    outcome: &mut Outcome,
) -> Result<()> {
    let before = catalog.clone();
    let mut ddl = Ddl { parser: parser(tokens), text, binder: Binder::new(&before, session), catalog, outcome };
    let verb = ddl.parser.expect_one_of_keywords(&[K::CREATE, K::DROP, K::ALTER, K::TRUNCATE])?;
    let replace = verb == K::CREATE && ddl.parser.parse_keywords(&[K::OR, K::REPLACE]);
    let object = OBJECTS.into_iter().find(|(words, ..)| ddl.parser.parse_keywords(words));
    let (_, kind, creation, removal) =
        object.ok_or_else(|| Error::unsupported(format!("{verb:?} {}", ddl.parser.peek_token())))?;
    if session.in_transaction && verb != K::TRUNCATE {
        return Err(Error::invalid_query("DDL statements on permanent entities are not supported in a transaction"));
    }
    let optional =
        ddl.parser.parse_keywords(if verb == K::CREATE { &[K::IF, K::NOT, K::EXISTS] } else { &[K::IF, K::EXISTS] });
    let name = ddl.parser.parse_object_name(true)?;
    let statement_type = match (verb, kind) {
        (K::CREATE, _) if replace && optional => {
            return Err(Error::invalid_query("OR REPLACE cannot be used with IF NOT EXISTS"));
        }
        (K::CREATE, Some(kind)) => ddl.create(&name, kind, replace, optional)?.unwrap_or(creation),
        (K::DROP, Some(kind)) => ddl.drop(&name, kind, optional).map(|()| removal)?,
        (K::CREATE, None) => ddl.dataset(&name, verb, optional).map(|()| creation)?,
        (K::DROP, None) => ddl.dataset(&name, verb, optional).map(|()| removal)?,
        (K::ALTER, Some(TableKind::Table)) => ddl.alter(&name, optional).map(|()| "ALTER_TABLE")?,
        (K::TRUNCATE, Some(TableKind::Table)) => {
            let edit = Edit::truncate(ddl.binder.writable_table(&name)?, before.now());
            ddl.outcome.apply(edit, ddl.catalog, session).map(|()| "TRUNCATE_TABLE")?
        }
        _ => return Err(Error::unsupported(format!("{verb:?} of anything but a table"))),
    };
    ddl.parser.expect_token(&Token::EOF)?;
    ddl.outcome.statement_type = statement_type;
    ddl.outcome.charge(&ddl.binder);
    Ok(())
}

struct Ddl<'a> {
    parser: Parser<'static>,
    text: &'a str,
    /// Sees the catalog as it was before the statement.
    binder: Binder<'a>,
    catalog: &'a mut Catalog,
    outcome: &'a mut Outcome,
}

impl Ddl<'_> {
    fn id(&self, name: &ObjectName) -> Result<TableId> {
        self.binder.table_id(&name_parts(name), Scope::default())
    }

    fn dataset(&mut self, name: &ObjectName, verb: K, optional: bool) -> Result<()> {
        let id = self.binder.table_id(&[&name_parts(name).join("."), ""], Scope::default())?;
        let exists = self.catalog.dataset(&id.project, &id.dataset).is_ok();
        let mut resource = json!({});
        self.options(&mut resource)?;
        let cascade = self.parser.parse_one_of_keywords(&[K::CASCADE, K::RESTRICT]) == Some(K::CASCADE);
        match verb {
            _ if optional && exists == (verb == K::CREATE) => Ok(()),
            K::CREATE => self.catalog.create_dataset(&id.project, &id.dataset, &resource).map(|_| ()),
            _ => self.catalog.delete_dataset(&id.project, &id.dataset, cascade),
        }
    }

    fn drop(&mut self, name: &ObjectName, kind: TableKind, optional: bool) -> Result<()> {
        let id = self.id(name)?;
        match self.catalog.table(&id).map(|table| table.kind) {
            Err(_) if optional => return Ok(()),
            Ok(found) if found != kind && (kind, found) != (TableKind::Table, TableKind::External) => {
                return Err(Error::invalid(format!(
                    "Cannot drop {id} which has type {}. A {} was expected.",
                    found.as_str(),
                    kind.as_str()
                )));
            }
            _ => self.catalog.delete_table(&id)?,
        }
        self.outcome.changed_tables.push(id);
        Ok(())
    }

    /// Returns the statement type, if it is not the usual one.
    fn create(
        &mut self,
        name: &ObjectName,
        kind: TableKind,
        replace: bool,
        optional: bool,
    ) -> Result<Option<&'static str>> {
        if kind == TableKind::External {
            return Err(Error::unsupported("CREATE EXTERNAL TABLE; use tables.insert"));
        }
        let (id, mut resource, mut schema) = (self.id(name)?, json!({}), Schema::default());
        let mut batches = Vec::new();
        if let Some(how) = self.parser.parse_one_of_keywords(&[K::LIKE, K::COPY, K::CLONE]) {
            (schema, batches) = self.copy(how, kind, &mut resource)?;
        } else if self.parser.peek_token() == Token::LParen {
            schema = self.columns(&mut resource)?;
        }
        let partition_by =
            self.parser.parse_keywords(&[K::PARTITION, K::BY]).then(|| self.parser.parse_expr()).transpose()?;
        if self.parser.parse_keywords(&[K::CLUSTER, K::BY]) {
            resource["clustering"] = json!({ "fields": self.names()? });
        }
        if let Some(expr) = partition_by {
            self.partitioning(&expr, &mut resource)?;
        }
        self.options(&mut resource)?;
        let is_skipped = optional && self.catalog.table(&id).is_ok();
        let mut statement_type = None;
        if self.parser.parse_keyword(K::AS) {
            let sql = self.text[offset(self.text, self.parser.peek_token().span.start)..].trim();
            let query = self.parser.parse_query()?;
            match kind {
                TableKind::View => resource["view"] = json!({ "query": sql, "useLegacySql": false }),
                TableKind::MaterializedView => resource["materializedView"] = json!({ "query": sql }),
                _ if is_skipped => {}
                _ => (batches, statement_type) = (self.select(&query, &mut schema)?, Some("CREATE_TABLE_AS_SELECT")),
            }
        } else if schema.fields.is_empty() {
            return Err(Error::invalid_query("No column definitions in CREATE TABLE"));
        }
        if is_skipped {
            return Ok(statement_type);
        }
        resource["schema"] = schema.to_json();
        let history = take_change_history(&mut resource);
        let old = self.catalog.table(&id).ok().filter(|_| replace).cloned();
        if old.is_some() {
            self.catalog.delete_table(&id)?;
        }
        let new = self.catalog.create_table(&id, &resource)?;
        if new.kind != kind || old.is_some_and(|old| old.kind != kind || old.partitioning != new.partitioning) {
            return Err(Error::invalid(format!(
                "Cannot replace or create {id} with a different type or partitioning spec"
            )));
        }
        if !batches.is_empty() {
            self.catalog.write(&id, Write { batches, ..Write::default() })?;
        }
        self.finish(id, history).map(|()| statement_type)
    }

    fn select(
        &self,
        query: &datafusion::sql::sqlparser::ast::Query,
        schema: &mut Schema,
    ) -> Result<Vec<arrow::array::RecordBatch>> {
        let mut relation = self.binder.query_as_table(query, Scope::default())?;
        if schema.fields.is_empty() {
            *schema = relation.table_schema()?;
        }
        schema.validate()?;
        if schema.fields.len() != relation.columns.len() {
            return Err(Error::invalid_query(
                "The number of columns in the column definition list does not match the query",
            ));
        }
        for (column, field) in relation.columns.iter_mut().zip(&schema.fields) {
            column.value = column.value.clone().coerce(&field.ty.plain())?;
        }
        self.binder.fetch(relation, schema)?.iter().map(|batch| schema.store(batch)).collect()
    }

    /// Reads what follows LIKE, COPY or CLONE, and returns that table's schema and rows.
    fn copy(
        &mut self,
        how: K,
        kind: TableKind,
        resource: &mut Json,
    ) -> Result<(Schema, Vec<arrow::array::RecordBatch>)> {
        let name = self.parser.parse_object_name(true)?;
        let (table, mut time) = (self.id(&name)?, self.catalog.now());
        if self.parser.parse_keywords(&[K::FOR, K::SYSTEM_TIME, K::AS, K::OF]) {
            time = self.binder.snapshot_time(&self.parser.parse_expr()?, Scope::default())?;
        }
        let settings = self.catalog.table(&table)?.settings();
        for key in [
            "timePartitioning",
            "rangePartitioning",
            "clustering",
            "requirePartitionFilter",
            "tableConstraints",
            "description",
        ] {
            resource[key] = settings[key].clone();
        }
        if kind == TableKind::Snapshot {
            let time = crate::value::time::civil(time).format("%FT%T%.3fZ").to_string();
            resource["snapshotDefinition"] = json!({ "baseTableReference": table.to_json(), "snapshotTime": time });
        }
        let scan =
            Scan { table, snapshot: Some(time), ignore_required_filter: true, settled_only: true, ..Scan::default() };
        let rows = self.catalog.scan(&scan)?.rows;
        Ok((rows.schema, if how == K::LIKE { Vec::new() } else { rows.batches }))
    }

    fn alter(&mut self, name: &ObjectName, optional: bool) -> Result<()> {
        let id = self.id(name)?;
        let table = self.catalog.table(&id).cloned();
        let mut schema = table.as_ref().map(|table| table.schema.clone()).unwrap_or_default();
        let mut patch = json!({});
        loop {
            if self.parser.parse_keywords(&[K::ADD, K::COLUMN]) {
                let optional = self.parser.parse_keywords(&[K::IF, K::NOT, K::EXISTS]);
                let field = self.column(&mut patch)?;
                match schema.field(&field.name) {
                    None => schema.fields.push(field),
                    Some(_) if optional => {}
                    Some(_) => return Err(Error::invalid_query(format!("Column already exists: {}", field.name))),
                }
            } else if self.parser.parse_keyword(K::SET) {
                self.options(&mut patch)?;
            } else if self.parser.parse_keywords(&[K::ADD, K::PRIMARY, K::KEY]) {
                self.primary_key(None, &mut patch)?;
            } else if self.parser.parse_keywords(&[K::DROP, K::PRIMARY, K::KEY]) {
                patch["tableConstraints"] = Json::Null;
            } else {
                return Err(Error::unsupported(format!("ALTER TABLE ... {}", self.parser.peek_token())));
            }
            if !self.parser.consume_token(&Token::Comma) {
                break;
            }
        }
        if table.is_err() && optional {
            return Ok(());
        }
        patch["schema"] = schema.to_json();
        let history = take_change_history(&mut patch);
        self.catalog.patch_table(&id, &patch)?;
        self.finish(id, history)
    }

    fn finish(&mut self, id: TableId, change_history: Option<bool>) -> Result<()> {
        if let Some(enabled) = change_history {
            let mut table = Table::clone(self.catalog.table(&id)?);
            table.change_history_since = table.change_history_since.or(Some(self.catalog.now())).filter(|_| enabled);
            self.catalog.put(table);
        }
        self.outcome.changed_tables.push(id);
        Ok(())
    }

    fn names(&mut self) -> Result<Vec<String>> {
        Ok(self.parser.parse_comma_separated(|parser| Ok(parser.parse_identifier()?.value))?)
    }

    /// Reads what follows PRIMARY KEY: the list of columns, unless it stands on one.
    fn primary_key(&mut self, column: Option<&str>, resource: &mut Json) -> Result<()> {
        let mut columns = Vec::from_iter(column.map(String::from));
        if column.is_none() {
            self.parser.expect_token(&Token::LParen)?;
            columns = self.names()?;
            self.parser.expect_token(&Token::RParen)?;
        }
        if !self.parser.parse_keywords(&[K::NOT, K::ENFORCED]) {
            return Err(Error::invalid_query("Enforcement of primary keys is not supported"));
        }
        resource["tableConstraints"] = json!({ "primaryKey": { "columns": columns } });
        Ok(())
    }

    fn columns(&mut self, resource: &mut Json) -> Result<Schema> {
        let mut schema = Schema::default();
        self.parser.expect_token(&Token::LParen)?;
        while self.parser.peek_token() != Token::RParen {
            if self.parser.parse_keywords(&[K::PRIMARY, K::KEY]) {
                self.primary_key(None, resource)?;
            } else {
                schema.fields.push(self.column(resource)?);
            }
            if !self.parser.consume_token(&Token::Comma) {
                break;
            }
        }
        self.parser.expect_token(&Token::RParen)?;
        Ok(schema)
    }

    fn column(&mut self, resource: &mut Json) -> Result<Field> {
        let name = self.parser.parse_identifier()?.value;
        let mut field = Field { name, ..self.column_type(0)? };
        if self.parser.parse_keywords(&[K::PRIMARY, K::KEY]) {
            self.primary_key(Some(&field.name), resource)?;
        }
        if self.parser.parse_keyword(K::DEFAULT) {
            let start = offset(self.text, self.parser.peek_token().span.start);
            self.binder.constant(&self.parser.parse_expr()?, &field.ty.plain(), Scope::default())?;
            let next = self.parser.peek_token();
            let end = if next == Token::EOF { self.text.len() } else { offset(self.text, next.span.start) };
            field
                .extra
                .insert("defaultValueExpression".into(), self.text.get(start..end).unwrap_or_default().trim().into());
        }
        field = self.attributes(field)?;
        if self.parser.parse_keywords(&[K::PRIMARY, K::KEY]) {
            self.primary_key(Some(&field.name), resource)?;
        }
        Ok(field)
    }

    /// Reads NOT NULL and OPTIONS.
    fn attributes(&mut self, mut field: Field) -> Result<Field> {
        field.required = self.parser.parse_keywords(&[K::NOT, K::NULL]);
        if field.required && field.is_repeated() {
            return Err(Error::invalid_query(format!("NOT NULL cannot be applied to ARRAY field '{}'", field.name)));
        }
        let mut options = json!({});
        self.options(&mut options)?;
        field.extra.extend(options.as_object().cloned().unwrap_or_default());
        Ok(field)
    }

    fn column_type(&mut self, depth: usize) -> Result<Field> {
        let Some(container) = self.parser.parse_one_of_keywords(&[K::ARRAY, K::STRUCT]) else {
            return field_of(&self.parser.parse_data_type()?);
        };
        if depth > 100 {
            return Err(Error::invalid_query("The type is nested too deeply"));
        }
        self.parser.expect_token(&Token::Lt)?;
        let field = if container == K::ARRAY {
            let element = self.column_type(depth + 1)?;
            Field { ty: array_of(element.ty.clone())?, ..element }
        } else {
            let mut members = Vec::new();
            while members.is_empty() || self.parser.consume_token(&Token::Comma) {
                let name = self.parser.parse_identifier()?.value;
                let member = Field { name, ..self.column_type(depth + 1)? };
                members.push(self.attributes(member)?);
            }
            Field::new("", Type::Struct(members))
        };
        self.parser.expect_token(&Token::Gt)?;
        Ok(field)
    }

    fn partitioning(&self, expr: &Ast, resource: &mut Json) -> Result<()> {
        let invalid =
            || Error::invalid_query(format!("PARTITION BY expression is not one of the allowed forms: {expr}"));
        let (function, args) = match expr {
            Ast::Function(call) => (call.name.to_string().to_ascii_uppercase(), arguments(call)?),
            column => (String::new(), vec![column]),
        };
        let column = args.first().and_then(|column| implicit_name(column)).ok_or_else(invalid)?;
        let period = match (function.as_str(), &args[1..]) {
            ("" | "DATE", []) => "DAY".into(),
            ("DATE_TRUNC" | "DATETIME_TRUNC" | "TIMESTAMP_TRUNC", [period]) => period.to_string().to_ascii_uppercase(),
            ("RANGE_BUCKET", [Ast::Function(buckets)]) => {
                let bounds = arguments(buckets)?
                    .into_iter()
                    .map(|arg| self.binder.constant(arg, &Type::Int64, Scope::default()));
                let bounds: Vec<_> = bounds.map(|bound| Ok(bound?.to_string())).collect::<Result<_>>()?;
                let range = json!({ "start": bounds.first(), "end": bounds.get(1), "interval": bounds.get(2).map_or("1", |step| step) });
                resource["rangePartitioning"] = json!({ "field": column, "range": range });
                return Ok(());
            }
            _ => return Err(invalid()),
        };
        let by_ingestion =
            ["_PARTITIONTIME", "_PARTITIONDATE"].iter().any(|pseudo| pseudo.eq_ignore_ascii_case(column));
        resource["timePartitioning"] = json!({ "type": period, "field": (!by_ingestion).then_some(column) });
        Ok(())
    }

    fn options(&mut self, resource: &mut Json) -> Result<()> {
        for option in self.parser.parse_options(K::OPTIONS)? {
            let SqlOption::KeyValue { key, value } = &option else {
                return Err(Error::unsupported(format!("the option {option}")));
            };
            let read = |ty: Type| {
                Ok::<_, Error>(match self.binder.constant(value, &ty, Scope::default())? {
                    Value::Null => Json::Null,
                    Value::Bool(b) => b.into(),
                    Value::Timestamp(micros) => (micros / 1000).to_string().into(),
                    Value::Float64(days) => ((days * 86_400_000.0) as i64).to_string().into(),
                    pairs @ Value::Array(_) => items(&pairs).iter().filter_map(label).collect(),
                    other => other.to_string().into(),
                })
            };
            let pair = || Type::Struct(vec![Field::new("key", Type::String), Field::new("value", Type::String)]);
            match key.value.to_ascii_lowercase().as_str() {
                "description" => resource["description"] = read(Type::String)?,
                "friendly_name" => resource["friendlyName"] = read(Type::String)?,
                "location" => resource["location"] = read(Type::String)?,
                "labels" => resource["labels"] = read(array_of(pair())?)?,
                "expiration_timestamp" => resource["expirationTime"] = read(Type::Timestamp)?,
                "default_table_expiration_days" => resource["defaultTableExpirationMs"] = read(Type::Float64)?,
                "require_partition_filter" => resource["requirePartitionFilter"] = read(Type::Bool)?,
                "max_staleness" => resource["maxStaleness"] = read(Type::Interval)?,
                "kms_key_name" => resource["encryptionConfiguration"] = json!({ "kmsKeyName": read(Type::String)? }),
                CHANGE_HISTORY => resource[CHANGE_HISTORY] = read(Type::Bool)?,
                other => return Err(Error::unsupported(format!("the option {other}"))),
            }
        }
        Ok(())
    }
}

fn label(pair: &Value) -> Option<(String, String)> {
    if let Value::Struct(pair) = pair { Some((pair[0].to_string(), pair[1].to_string())) } else { None }
}

fn take_change_history(resource: &mut Json) -> Option<bool> {
    resource.as_object_mut()?.shift_remove(CHANGE_HISTORY).map(|enabled| enabled == true)
}
