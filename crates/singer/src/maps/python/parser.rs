//! Tokens to a tree, by Python's precedence.

use super::{
    Outcome, Value,
    lexer::{Part, Token, tokens},
};

/// Bounds the depth of a tree, and so the stack that evaluates it.
const DEEPEST: usize = 60;
/// From the loosest to the tightest.
const BINARY: [&[&str]; 6] = [&["|"], &["^"], &["&"], &["<<", ">>"], &["+", "-"], &["*", "/", "//", "%"]];
const KEYWORDS: [&str; 9] = ["and", "or", "not", "in", "is", "if", "else", "for", "lambda"];

pub enum Node {
    Constant(Value),
    Name(String),
    /// Strings to join.
    Text(Vec<Node>),
    Formatted {
        value: Box<Node>,
        spec: String,
    },
    /// For a dict, each item is a tuple of key and value.
    Collection(Kind, Vec<Node>),
    Comprehension(Kind, Box<Node>, Vec<Loop>),
    Unary(&'static str, Box<Node>),
    /// Operators of one precedence, from left to right.
    Chain(Box<Node>, Vec<(&'static str, Node)>),
    Comparison(Box<Node>, Vec<(&'static str, Node)>),
    /// `and` goes on while its operands are true, and `or` while they are false.
    Logic {
        goes_on_if: bool,
        operands: Vec<Node>,
    },
    /// The condition, and the two values.
    Conditional(Box<[Node; 3]>),
    Attribute(Box<Node>, String),
    Index(Box<[Node; 2]>),
    /// The value, with start, stop and step.
    Slice(Box<[Node; 4]>),
    Call(Box<Node>, Vec<(Option<String>, Node)>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    List,
    Tuple,
    Set,
    Dict,
}

pub struct Loop {
    /// A name, or a tuple of targets.
    pub target: Node,
    pub items: Node,
    pub conditions: Vec<Node>,
}

struct Parser {
    tokens: Vec<Token>,
    at: usize,
    depth: usize,
}

pub fn parse(text: &str, depth: usize) -> Outcome<Node> {
    let mut parser = Parser { tokens: tokens(text)?, at: 0, depth };
    let node = parser.several(Parser::expression, "")?;
    if parser.at < parser.tokens.len() { Err(parser.unexpected()) } else { Ok(node) }
}

impl Parser {
    fn word(&self, ahead: usize) -> &str {
        match self.tokens.get(self.at + ahead) {
            Some(Token::Word(word)) => word,
            Some(_) => "a literal",
            None => "",
        }
    }

    /// Takes the first of these that comes next. One may be several words.
    fn take(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        let comes = |choice: &&&str| choice.split(' ').enumerate().all(|(ahead, word)| self.word(ahead) == word);
        let found = *choices.iter().find(comes)?;
        self.at += found.split(' ').count();
        Some(found)
    }

    fn skip(&mut self, word: &'static str) -> bool {
        self.take(&[word]).is_some()
    }

    fn expect(&mut self, word: &'static str) -> Outcome<()> {
        if self.skip(word) { Ok(()) } else { Err(format!("{}, where `{word}` should be", self.unexpected())) }
    }

    fn unexpected(&self) -> String {
        if self.word(0).is_empty() {
            "it ends too soon".into()
        } else {
            format!("it has `{}` out of place", self.word(0))
        }
    }

    fn deeper(&mut self) -> Outcome<()> {
        self.depth += 1;
        if self.depth > DEEPEST { Err("it is nested too deeply".into()) } else { Ok(()) }
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Outcome<Node>) -> Outcome<Node> {
        let depth = self.depth;
        self.deeper()?;
        let node = read(self);
        self.depth = depth;
        node
    }

    /// One item, or a tuple of them without parentheses.
    fn several(&mut self, item: fn(&mut Self) -> Outcome<Node>, end: &str) -> Outcome<Node> {
        let first = item(self)?;
        if self.word(0) != "," {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.skip(",") && self.word(0) != end {
            items.push(item(self)?);
        }
        Ok(Node::Collection(Kind::Tuple, items))
    }

    fn expression(&mut self) -> Outcome<Node> {
        let value = self.logic(false)?;
        if !self.skip("if") {
            return Ok(value);
        }
        let condition = self.logic(false)?;
        self.expect("else")?;
        Ok(Node::Conditional(Box::new([condition, value, self.nested(Self::expression)?])))
    }

    fn logic(&mut self, is_and: bool) -> Outcome<Node> {
        let mut operands = Vec::new();
        while operands.is_empty() || self.skip(if is_and { "and" } else { "or" }) {
            operands.push(if is_and { self.comparison()? } else { self.logic(true)? });
        }
        Ok(if operands.len() == 1 { operands.remove(0) } else { Node::Logic { goes_on_if: is_and, operands } })
    }

    fn comparison(&mut self) -> Outcome<Node> {
        if self.skip("not") {
            return Ok(Node::Unary("not", self.nested(Self::comparison)?.into()));
        }
        let (first, mut rest) = (self.binary(0)?, Vec::new());
        while let Some(operator) = self.take(&["==", "!=", "<", "<=", ">", ">=", "in", "not in", "is not", "is"]) {
            rest.push((operator, self.binary(0)?));
        }
        Ok(if rest.is_empty() { first } else { Node::Comparison(first.into(), rest) })
    }

    fn binary(&mut self, level: usize) -> Outcome<Node> {
        let Some(operators) = BINARY.get(level) else { return self.nested(Self::unary) };
        let (first, mut rest) = (self.binary(level + 1)?, Vec::new());
        while let Some(operator) = self.take(operators) {
            rest.push((operator, self.binary(level + 1)?));
        }
        Ok(if rest.is_empty() { first } else { Node::Chain(first.into(), rest) })
    }

    fn unary(&mut self) -> Outcome<Node> {
        if let Some(operator) = self.take(&["-", "+", "~"]) {
            return Ok(Node::Unary(operator, self.nested(Self::unary)?.into()));
        }
        let mut node = self.atom()?;
        while let Some(opening) = self.take(&[".", "[", "("]) {
            self.deeper()?;
            node = match opening {
                "." => Node::Attribute(node.into(), self.attribute()?),
                "[" => self.subscript(node)?,
                _ => Node::Call(node.into(), self.arguments()?),
            };
        }
        Ok(if self.skip("**") { Node::Chain(node.into(), vec![("**", self.nested(Self::unary)?)]) } else { node })
    }

    fn name(&mut self) -> Outcome<String> {
        let is_name = |word: &&String| {
            word.starts_with(|c: char| c.is_alphabetic() || c == '_') && !KEYWORDS.contains(&word.as_str())
        };
        let word = if let Some(Token::Word(word)) = self.tokens.get(self.at) { Some(word) } else { None };
        let name = word.filter(is_name).cloned().ok_or_else(|| self.unexpected())?;
        self.at += 1;
        Ok(name)
    }

    fn attribute(&mut self) -> Outcome<String> {
        let name = self.name()?;
        if name.starts_with('_') || name == "format" { Err(format!("`.{name}` is not allowed")) } else { Ok(name) }
    }

    fn subscript(&mut self, value: Node) -> Outcome<Node> {
        let bound = |parser: &mut Self| match parser.word(0) {
            ":" | "]" => Ok(Node::Constant(Value::None)),
            _ => parser.expression(),
        };
        let start = if self.word(0) == ":" { bound(self)? } else { self.expression()? };
        let node = if self.skip(":") {
            let stop = bound(self)?;
            self.skip(":");
            Node::Slice(Box::new([value, start, stop, bound(self)?]))
        } else {
            Node::Index(Box::new([value, start]))
        };
        self.expect("]").map(|()| node)
    }

    fn arguments(&mut self) -> Outcome<Vec<(Option<String>, Node)>> {
        let mut arguments = Vec::new();
        while self.word(0) != ")" {
            let keyword = if self.word(1) == "=" { Some(self.name()?) } else { None };
            self.at += usize::from(keyword.is_some());
            let value = self.expression()?;
            arguments
                .push((keyword, if self.word(0) == "for" { self.comprehension(Kind::List, value)? } else { value }));
            if !self.skip(",") {
                break;
            }
        }
        self.expect(")").map(|()| arguments)
    }

    fn atom(&mut self) -> Outcome<Node> {
        match self.take(&["(", "[", "{", "None", "True", "False"]) {
            Some("(") => return self.collection(Kind::Tuple, ")"),
            Some("[") => return self.collection(Kind::List, "]"),
            Some("{") => return self.collection(Kind::Set, "}"),
            Some("None") => return Ok(Node::Constant(Value::None)),
            Some(truth) => return Ok(Node::Constant(Value::Bool(truth == "True"))),
            None => {}
        }
        if let Some(Token::Number(number)) = self.tokens.get(self.at).cloned() {
            self.at += 1;
            return Ok(Node::Constant(number));
        }
        let mut parts = Vec::new();
        while let Some(Token::Text(more)) = self.tokens.get(self.at) {
            parts.extend(more.clone());
            self.at += 1;
        }
        let part = |part| match part {
            Part::Plain(text) => Ok(Node::Constant(Value::from(text))),
            Part::Field { code, spec } => {
                Outcome::Ok(Node::Formatted { value: parse(&code, self.depth)?.into(), spec })
            }
        };
        let mut parts: Vec<Node> = parts.into_iter().map(part).collect::<Outcome<_>>()?;
        Ok(match parts.len() {
            0 => Node::Name(self.name()?),
            1 => parts.remove(0),
            _ => Node::Text(parts),
        })
    }

    fn collection(&mut self, mut kind: Kind, end: &'static str) -> Outcome<Node> {
        let mut items = Vec::new();
        while self.word(0) != end {
            let mut item = self.expression()?;
            if kind == Kind::Dict || (kind == Kind::Set && items.is_empty() && self.word(0) == ":") {
                self.expect(":")?;
                (kind, item) = (Kind::Dict, Node::Collection(Kind::Tuple, vec![item, self.expression()?]));
            }
            if items.is_empty() && self.word(0) == "for" {
                let node = self.comprehension(if kind == Kind::Tuple { Kind::List } else { kind }, item)?;
                return self.expect(end).map(|()| node);
            }
            if items.is_empty() && kind == Kind::Tuple && self.skip(end) {
                return Ok(item);
            }
            items.push(item);
            if !self.skip(",") {
                break;
            }
        }
        self.expect(end)?;
        Ok(Node::Collection(if kind == Kind::Set && items.is_empty() { Kind::Dict } else { kind }, items))
    }

    fn comprehension(&mut self, kind: Kind, item: Node) -> Outcome<Node> {
        let mut loops = Vec::new();
        while self.skip("for") {
            self.deeper()?;
            let target = self.several(|parser| parser.nested(Self::atom), "in")?;
            self.expect("in")?;
            let (items, mut conditions) = (self.logic(false)?, Vec::new());
            while self.skip("if") {
                conditions.push(self.logic(false)?);
            }
            loops.push(Loop { target, items, conditions });
        }
        Ok(Node::Comprehension(kind, item.into(), loops))
    }
}
