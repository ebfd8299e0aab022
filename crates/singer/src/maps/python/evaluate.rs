//! A tree to its value.

use super::{
    LONGEST, Outcome, Value,
    builtins::{self, Arguments},
    format, operators,
    parser::{Kind, Loop, Node},
    size::Room,
};

pub struct Scope<'a> {
    names: &'a dyn Fn(&str) -> Option<Value>,
    /// The variables of the comprehensions under way.
    locals: Vec<(String, Value)>,
    rounds: usize,
}

impl<'a> Scope<'a> {
    pub fn new(names: &'a dyn Fn(&str) -> Option<Value>) -> Self {
        Self { names, locals: Vec::new(), rounds: 0 }
    }

    pub fn evaluate(&mut self, node: &Node) -> Outcome {
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Name(name) => self.look_up(name),
            Node::Text(parts) => Ok(self.all(parts)?.iter().map(Value::text).collect::<String>().into()),
            Node::Formatted { value, spec } => format::formatted(&self.evaluate(value)?, spec).map(Value::from),
            Node::Collection(kind, items) => Value::collect(*kind, self.all(items)?),
            Node::Comprehension(kind, item, loops) => {
                let mut items = Vec::new();
                self.gather(item, loops, &mut items, &mut Room::default())?;
                Value::collect(*kind, items)
            }
            Node::Unary(operator, operand) => operators::unary(operator, self.evaluate(operand)?),
            Node::Chain(first, rest) => {
                let first = self.evaluate(first)?;
                rest.iter().try_fold(first, |left, (operator, right)| {
                    Room::default().keep(operators::binary(operator, left, self.evaluate(right)?)?)
                })
            }
            Node::Comparison(first, rest) => {
                let mut left = self.evaluate(first)?;
                for (operator, right) in rest {
                    let right = self.evaluate(right)?;
                    if !operators::compare(operator, &left, &right)? {
                        return Ok(Value::Bool(false));
                    }
                    left = right;
                }
                Ok(Value::Bool(true))
            }
            Node::Logic { goes_on_if, operands } => operands.iter().try_fold(Value::Bool(*goes_on_if), |last, next| {
                if last.is_true() == *goes_on_if { self.evaluate(next) } else { Ok(last) }
            }),
            Node::Conditional(parts) => {
                let holds = self.evaluate(&parts[0])?.is_true();
                self.evaluate(&parts[if holds { 1 } else { 2 }])
            }
            Node::Attribute(owner, name) => builtins::attribute(&self.evaluate(owner)?, name),
            Node::Index(parts) => operators::index(&self.evaluate(&parts[0])?, &self.evaluate(&parts[1])?),
            Node::Slice(parts) => {
                let [value, start, stop, step] = parts.each_ref().map(|part| self.evaluate(part));
                operators::slice(&value?, [start?, stop?, step?])
            }
            Node::Call(function, arguments) => self.call(function, arguments),
        }
    }

    fn all(&mut self, nodes: &[Node]) -> Outcome<Vec<Value>> {
        let mut room = Room::default();
        nodes.iter().map(|node| room.keep(self.evaluate(node)?)).collect()
    }

    fn look_up(&self, name: &str) -> Outcome {
        let local = self.locals.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.clone());
        local.or_else(|| (self.names)(name)).ok_or(()).or_else(|()| match name {
            "datetime" | "json" | "str" => Ok(Value::Builtin(name.into())),
            "fake" => Err("Faker is not supported".into()),
            _ => Err(format!("the record has no `{name}`; for one that may be absent, write record.get('{name}')")),
        })
    }

    fn call(&mut self, function: &Node, given: &[(Option<String>, Node)]) -> Outcome {
        let mut room = Room::default();
        let given = given.iter().map(|(keyword, node)| Ok((keyword.clone(), room.keep(self.evaluate(node)?)?)));
        let mut arguments = Arguments::new(given.collect::<Outcome<_>>()?);
        let result = match function {
            // A property does not hide the function of its name.
            Node::Name(name) => builtins::function(name, &mut arguments),
            Node::Attribute(owner, name) => builtins::method(&self.evaluate(owner)?, name, &mut arguments),
            _ => Err("only a function or a method can be called".into()),
        }?;
        arguments.finish().and_then(|()| Room::default().keep(result))
    }

    fn gather(&mut self, item: &Node, loops: &[Loop], items: &mut Vec<Value>, room: &mut Room) -> Outcome<()> {
        let Some((first, inner)) = loops.split_first() else {
            items.push(room.keep(self.evaluate(item)?)?);
            return Ok(());
        };
        let outer_locals = self.locals.len();
        for value in self.evaluate(&first.items)?.items()? {
            self.rounds += 1;
            if self.rounds > LONGEST {
                return Err("a comprehension is too long".into());
            }
            self.bind(&first.target, value)?;
            if first.conditions.iter().try_fold(true, |all, next| Outcome::Ok(all && self.evaluate(next)?.is_true()))? {
                self.gather(item, inner, items, room)?;
            }
            self.locals.truncate(outer_locals);
        }
        Ok(())
    }

    fn bind(&mut self, target: &Node, value: Value) -> Outcome<()> {
        match target {
            Node::Name(name) => self.locals.push((name.clone(), value)),
            Node::Collection(Kind::Tuple | Kind::List, targets) if value.items()?.len() == targets.len() => {
                targets.iter().zip(value.items()?).try_for_each(|(target, value)| self.bind(target, value))?;
            }
            _ => return Err(format!("a loop cannot unpack {}", value.repr())),
        }
        Ok(())
    }
}
