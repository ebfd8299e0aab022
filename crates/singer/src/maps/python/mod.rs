//! The part of Python that stream maps are written in: the expressions that the SDK's simpleeval takes.
//!
//! What is not implemented is an error, never another answer.

mod builtins;
mod decimal;
mod evaluate;
mod format;
mod json;
mod lexer;
mod operators;
mod parser;
mod places;
mod size;
mod strings;
#[cfg(test)]
mod tests;
mod time;
mod value;

pub use self::value::Value;

/// The error is a sentence for the user.
type Outcome<T = Value> = Result<T, String>;

/// simpleeval's limit on the length of a string or a list that an operator makes.
const LONGEST: usize = 100_000;

pub struct Expression(parser::Node);

impl Expression {
    pub fn parse(text: &str) -> Outcome<Self> {
        parser::parse(text, 0).map(Self)
    }

    pub fn evaluate(&self, names: &dyn Fn(&str) -> Option<Value>) -> Outcome {
        evaluate::Scope::new(names).evaluate(&self.0)
    }
}
