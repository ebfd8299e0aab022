//! Tokens to syntax trees, with the forms that sqlparser lacks respelled as ones it has.

use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, DataType, ExactNumberInfo, ObjectName};
use datafusion::sql::sqlparser::dialect::BigQueryDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use super::lexer::{offset, tokenize};
use crate::{Error, Field, Result, Type};

type Tokens = Vec<TokenWithSpan>;

pub enum Statement<'a> {
    Parsed(Box<ast::Statement>),
    /// sqlparser knows too little of BigQuery's DDL, so the `ddl` module reads it. `text` is the script up to its end.
    Ddl {
        tokens: Tokens,
        text: &'a str,
    },
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::RecursionLimitExceeded => Self::invalid_query("The query is nested too deeply"),
            ParserError::TokenizerError(why) | ParserError::ParserError(why) => {
                Self::invalid_query(format!("Syntax error: {why}"))
            }
        }
    }
}

pub fn parser(tokens: Tokens) -> Parser<'static> {
    Parser::new(&BigQueryDialect).with_recursion_limit(200).with_tokens_with_locations(tokens)
}

fn parse_all<T>(tokens: Tokens, parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
    let mut parser = parser(respell(tokens)?);
    let parsed = parse(&mut parser)?;
    parser.expect_token(&Token::EOF)?;
    Ok(parsed)
}

pub fn parse_script(sql: &str) -> Result<Vec<Statement<'_>>> {
    let mut statements = Vec::new();
    for tokens in tokenize(sql)?.split_inclusive(|token| token.token == Token::SemiColon) {
        let (tokens, end) = match tokens {
            [body @ .., last] if last.token == Token::SemiColon => (body, offset(sql, last.span.start)),
            body => (body, sql.len()),
        };
        let starts_with = |words: &[&str]| words.iter().any(|word| is_word(tokens, 0, word));
        if starts_with(&["IF", "LOOP", "WHILE", "FOR", "CALL", "EXECUTE", "EXPORT", "LOAD", "RAISE", "GRANT"])
            || (starts_with(&["BEGIN"]) && tokens.len() > 1 && !is_word(tokens, 1, "TRANSACTION"))
        {
            return Err(Error::unsupported(format!("a statement that starts with {}", tokens[0])));
        }
        statements.push(if starts_with(&["CREATE", "DROP", "ALTER", "TRUNCATE"]) {
            Statement::Ddl { tokens: respell(tokens.to_vec())?, text: &sql[..end] }
        } else {
            Statement::Parsed(Box::new(parse_all(tokens.to_vec(), Parser::parse_statement)?))
        });
    }
    if statements.is_empty() {
        Err(Error::invalid_query("Syntax error: Unexpected end of script"))
    } else {
        Ok(statements)
    }
}

pub fn parse_query(sql: &str) -> Result<Box<ast::Query>> {
    let mut tokens = tokenize(sql)?;
    tokens.pop_if(|last| last.token == Token::SemiColon);
    parse_all(tokens, Parser::parse_query)
}

pub fn parse_expr(sql: &str) -> Result<ast::Expr> {
    parse_all(tokenize(sql)?, Parser::parse_expr)
}

pub fn parse_restriction(sql: &str) -> Result<ast::Expr> {
    let tokens = tokenize(sql)?;
    if (0..tokens.len()).any(|at| is_word(&tokens, at, "SELECT")) {
        return Err(Error::invalid("Subqueries are not supported in a row restriction"));
    }
    parse_all(tokens, Parser::parse_expr)
}

fn is_word(tokens: &[TokenWithSpan], at: usize, word: &str) -> bool {
    matches!(tokens.get(at).map(|t| &t.token), Some(Token::Word(w)) if w.quote_style.is_none() && w.value.eq_ignore_ascii_case(word))
}

fn is(tokens: &[TokenWithSpan], at: usize, token: &Token) -> bool {
    tokens.get(at).is_some_and(|found| found.token == *token)
}

/// The position after the `close` that matches the `open` at `at`.
fn after_group(tokens: &[TokenWithSpan], at: usize, open: &Token, close: &Token) -> usize {
    let mut depth = 0;
    let closes = |token: &TokenWithSpan| {
        depth += i32::from(token.token == *open) - i32::from(token.token == *close);
        depth == 0
    };
    tokens[at..].iter().position(closes).map_or(tokens.len(), |length| at + length + 1)
}

fn respell(mut tokens: Tokens) -> Result<Tokens> {
    // From the end, so that a change never moves what is still to be looked at.
    let mut at = tokens.len();
    while at > 0 {
        at -= 1;
        let Some(Token::Word(word)) = tokens.get(at).map(|found| &found.token) else { continue };
        match word.keyword {
            Keyword::RANGE if is(&tokens, at + 1, &Token::Lt) && is(&tokens, at + 3, &Token::Gt) => {
                let name = format!("RANGE<{}>", tokens[at + 2]);
                tokens.splice(at..at + 4, [TokenWithSpan::wrap(Token::make_word(&name, None))]);
                if matches!(tokens.get(at + 1).map(|next| &next.token), Some(Token::SingleQuotedString(_))) {
                    typed_literal_to_cast(&mut tokens, at, at + 1, at + 2);
                }
            }
            Keyword::ARRAY if is(&tokens, at + 1, &Token::Lt) => {
                let items = after_group(&tokens, at + 1, &Token::Lt, &Token::Gt);
                if is(&tokens, items, &Token::LBracket) {
                    let end = after_group(&tokens, items, &Token::LBracket, &Token::RBracket);
                    typed_literal_to_cast(&mut tokens, at, items, end);
                }
            }
            // `APPENDS(TABLE t, ...)` becomes `APPENDS(TABLE => t, ...)`.
            Keyword::TABLE if at > 0 && is(&tokens, at - 1, &Token::LParen) => {
                tokens.splice(at..=at, [Token::make_word("TABLE", Some('`')), Token::RArrow].map(TokenWithSpan::wrap));
            }
            Keyword::FOR if is_word(&tokens, at + 1, "SYSTEM_TIME") => at -= alias_after_time(&mut tokens, at)?,
            _ => {}
        }
    }
    // sqlparser wants a space after the digits that end a name such as `my-project-1`.
    let mut spaced = Vec::with_capacity(tokens.len());
    for token in tokens {
        let after_digits = |last: &TokenWithSpan| matches!(&last.token, Token::Number(n, _) if !n.ends_with('.'));
        if matches!(token.token, Token::Word(_)) && spaced.last().is_some_and(after_digits) {
            spaced.push(TokenWithSpan::wrap(Token::Whitespace(Whitespace::Space)));
        }
        spaced.push(token);
    }
    Ok(spaced)
}

/// `T value` becomes `CAST(value AS T)`.
fn typed_literal_to_cast(tokens: &mut Tokens, start: usize, value: usize, end: usize) {
    let wrap = |tokens: &[Token]| tokens.iter().cloned().map(TokenWithSpan::wrap).collect::<Vec<_>>();
    let (open, link) = (wrap(&[Token::make_keyword("CAST"), Token::LParen]), wrap(&[Token::make_keyword("AS")]));
    let cast = [&open, &tokens[value..end], &link, &tokens[start..value], &wrap(&[Token::RParen])].concat();
    tokens.splice(start..end, cast);
}

/// BigQuery has a table's alias before `FOR SYSTEM_TIME AS OF ...`, which starts at `at`; sqlparser has it after.
/// Returns the number of tokens moved.
fn alias_after_time(tokens: &mut Tokens, at: usize) -> Result<usize> {
    let mut time = parser(tokens[at + 2..].to_vec());
    time.expect_keywords(&[Keyword::AS, Keyword::OF])?;
    time.parse_expr()?;
    let end = (at + 2 + time.index()).min(tokens.len());
    if is_word(tokens, end, "AS") {
        return Err(Error::invalid_query("Syntax error: Expected end of input but got keyword AS"));
    }
    let before = at.saturating_sub(2);
    let starts_name = ["FROM", "JOIN", "USING", "CLONE"].iter().any(|word| is_word(tokens, before, word));
    let is_bare_alias = matches!(tokens[before].token, Token::Word(_)) && !starts_name;
    let moved = at.min(if is_word(tokens, before, "AS") { 2 } else { usize::from(is_bare_alias) });
    tokens[at - moved..end].rotate_left(moved);
    Ok(moved)
}

pub fn name_parts(name: &ObjectName) -> Vec<&str> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect()
}

/// The name of a struct's field at `index`, which it may lack.
pub fn member_name(name: Option<&str>, index: usize) -> String {
    name.map_or_else(|| format!("_field_{}", index + 1), String::from)
}

/// A nameless field of this type, with its precision or length.
pub fn field_of(data_type: &DataType) -> Result<Field> {
    let plain = |ty| Field::new("", ty);
    let decimal = |ty, digits: &ExactNumberInfo| {
        let narrow = |n: u64| Some(n.min(255) as u8);
        match *digits {
            ExactNumberInfo::None => plain(ty),
            ExactNumberInfo::Precision(p) => Field { precision: narrow(p), ..plain(ty) },
            ExactNumberInfo::PrecisionAndScale(p, s) => {
                Field { precision: narrow(p), scale: narrow(s as u64), ..plain(ty) }
            }
        }
    };
    Ok(match data_type {
        DataType::Numeric(digits) | DataType::Decimal(digits) => decimal(Type::Numeric, digits),
        DataType::BigNumeric(digits) | DataType::BigDecimal(digits) => decimal(Type::BigNumeric, digits),
        DataType::String(length) => Field { max_length: *length, ..plain(Type::String) },
        DataType::Bytes(length) => Field { max_length: *length, ..plain(Type::Bytes) },
        DataType::Int(None) | DataType::BigInt(None) | DataType::SmallInt(None) | DataType::TinyInt(None) => {
            plain(Type::Int64)
        }
        DataType::Array(ArrayElemTypeDef::AngleBracket(element)) => plain(array_of(type_of(element)?)?),
        DataType::Struct(members, _) => plain(struct_of(members)?),
        other => {
            let name = other.to_string().to_ascii_uppercase();
            let bound = name.strip_prefix("RANGE<").and_then(|rest| Type::scalar(rest.trim_end_matches('>')));
            let range = bound.filter(|ty| matches!(ty, Type::Date | Type::Datetime | Type::Timestamp));
            // FLOAT and RECORD are aliases in the REST API only.
            let ty =
                range.map(|bound| Type::Range(Box::new(bound))).or(Type::scalar(&name).filter(|_| name != "FLOAT"));
            plain(ty.ok_or_else(|| Error::invalid_query(format!("Type not found: {other}")))?)
        }
    })
}

pub fn type_of(data_type: &DataType) -> Result<Type> {
    match field_of(data_type)? {
        field if field == field.plain() => Ok(field.ty),
        _ => Err(Error::invalid_query("Parameterized types are not allowed in CAST expressions")),
    }
}

pub fn array_of(element: Type) -> Result<Type> {
    match element {
        Type::Array(_) => Err(Error::invalid_query("Cannot construct array with element type ARRAY")),
        element => Ok(Type::Array(Box::new(element))),
    }
}

pub fn struct_of(members: &[ast::StructField]) -> Result<Type> {
    let field = |(at, member): (usize, &ast::StructField)| {
        let name = member_name(member.field_name.as_ref().map(|name| name.value.as_str()), at);
        Ok(Field::new(name, type_of(&member.field_type)?))
    };
    Ok(Type::Struct(members.iter().enumerate().map(field).collect::<Result<_>>()?))
}
