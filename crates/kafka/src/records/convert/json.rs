//! Reads JSON that has a Connect schema. Its maps, defaults, unions and encoded decimals are beyond the decoder for
//! schemaless JSON.

use bqferry_model::{Digits, text};
use jiter::{Jiter, JiterError, Peek};

use crate::records::data::{Builder, Node, Read, Ty, schema::ONE_OF};

#[derive(Clone, Copy)]
pub struct Rules {
    /// Whether an explicit null takes an optional field's default.
    replaces_nulls: bool,
    /// Whether a key that the schema lacks is an error, as it is while the branch of a union is sought.
    strict: bool,
}

fn parser(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text).with_allow_inf_nan()
}

#[cold]
fn broken(error: JiterError) -> String {
    format!("not valid JSON: {} at byte {}", error.error_type, error.index + 1)
}

pub fn check(text: &[u8]) -> Read {
    let mut jiter = parser(text);
    jiter.next_skip().and_then(|()| jiter.finish()).map_err(broken)?;
    str::from_utf8(text).map(drop).map_err(|_| "not valid JSON: it is not UTF-8".into())
}

impl Rules {
    pub fn new(replaces_nulls: bool) -> Self {
        Self { replaces_nulls, strict: false }
    }

    pub fn read_document(self, node: &Node, text: &[u8], out: &mut Builder) -> Read {
        let mut jiter = parser(text);
        self.read_next(node, &mut jiter, out)?;
        jiter.finish().map_err(broken)
    }

    #[inline]
    fn read_next(self, node: &Node, jiter: &mut Jiter, out: &mut Builder) -> Read {
        let peek = jiter.peek().map_err(broken)?;
        self.read(node, jiter, peek, out)
    }

    fn read(self, node: &Node, jiter: &mut Jiter, peek: Peek, out: &mut Builder) -> Read {
        match (&node.ty, peek) {
            (_, Peek::Null) => {
                jiter.known_null().map_err(broken)?;
                self.fill(node, self.replaces_nulls || !node.optional, out)?;
            }
            (Ty::String, Peek::String) => out.push_bytes(jiter.known_str().map_err(broken)?.as_bytes()),
            (Ty::Bool, Peek::True | Peek::False) => out.push_int(jiter.known_bool(peek).map_err(broken)?.into()),
            (Ty::Int | Ty::Float32 | Ty::Float64 | Ty::Number | Ty::Decimal { .. }, _) if peek.is_num() => {
                push_number(&node.ty, jiter.known_number_bytes(peek).map_err(broken)?, out)?;
            }
            (Ty::Float32 | Ty::Float64 | Ty::Number, Peek::String) => match jiter.known_bytes().map_err(broken)? {
                name @ (b"NaN" | b"Infinity" | b"-Infinity") => push_number(&node.ty, name, out)?,
                _ => return Err("a string where the schema has a number".into()),
            },
            (Ty::Bytes | Ty::Decimal { .. }, Peek::String) => {
                let encoded = jiter.known_str().map_err(broken)?;
                out.push_with(|bytes| text::parse_bytes(encoded.as_bytes(), bytes))?;
            }
            (Ty::Json, _) => {
                let start = jiter.current_index();
                jiter.known_skip(peek).map_err(broken)?;
                out.push_text(jiter.slice_to_current(start))?;
            }
            (Ty::Struct(_), _) if node.is(ONE_OF) => self.read_union(node, jiter, peek, out)?,
            (Ty::Struct(_), Peek::Object) => self.read_struct(node, jiter, out)?,
            (Ty::Array(item) | Ty::Map(item), Peek::Array) => {
                let mut next = jiter.known_array().map_err(broken)?;
                while let Some(peek) = next {
                    match (&node.ty, peek) {
                        (Ty::Map(_), Peek::Array) => self.read_pair(item, jiter, &mut out.children[0])?,
                        _ => self.read(item, jiter, peek, &mut out.children[0])?,
                    }
                    next = jiter.array_step().map_err(broken)?;
                }
                out.end_list();
            }
            (Ty::Map(entry), Peek::Object) if matches!(entry.fields()[0].1.ty, Ty::String) => {
                let (mut next, entries) = (jiter.known_object().map_err(broken)?, &mut out.children[0]);
                while let Some(key) = next {
                    entries.children[0].push_bytes(key.as_bytes());
                    self.read_next(&entry.fields()[1].1, jiter, &mut entries.children[1])?;
                    entries.end_struct();
                    next = jiter.next_key().map_err(broken)?;
                }
                out.end_list();
            }
            _ => {
                jiter.known_skip(peek).map_err(broken)?;
                return Err("a value of another type than the schema's".into());
            }
        }
        Ok(())
    }

    /// For a value that is null or left out.
    fn fill(self, node: &Node, takes_default: bool, out: &mut Builder) -> Read {
        match node.default.as_deref().filter(|_| takes_default) {
            Some(default) => self.read_document(node, default.as_bytes(), out),
            None if node.optional => {
                out.push_null();
                Ok(())
            }
            None => Err("no value, and the schema requires one".into()),
        }
    }

    fn read_struct(self, node: &Node, jiter: &mut Jiter, out: &mut Builder) -> Read {
        let (fields, row) = (node.fields(), out.len());
        let (mut next, mut expected) = (jiter.known_object().map_err(broken)?, 0);
        while let Some(key) = next {
            match (expected..fields.len()).chain(0..expected).find(|&at| *fields[at].0 == *key) {
                Some(at) => {
                    // As in Connect, the last of two equal keys counts.
                    if out.children[at].len() > row {
                        out.children[at].truncate(row);
                    }
                    self.read_next(&fields[at].1, jiter, &mut out.children[at]).map_err(|flaw| out.blame(at, flaw))?;
                    expected = at + 1;
                }
                None if self.strict => return Err("a key that the schema lacks".into()),
                None => jiter.next_skip().map_err(broken)?,
            }
            next = jiter.next_key().map_err(broken)?;
        }
        for (at, (_, field)) in fields.iter().enumerate() {
            if out.children[at].len() == row {
                self.fill(field, true, &mut out.children[at]).map_err(|flaw| out.blame(at, flaw))?;
            }
        }
        out.end_struct();
        Ok(())
    }

    /// An entry of a map whose keys are not strings.
    fn read_pair(self, entry: &Node, jiter: &mut Jiter, out: &mut Builder) -> Read {
        const NO_PAIR: &str = "an entry of a map that is not a pair";
        let mut next = jiter.known_array().map_err(broken)?;
        for ((_, node), part) in entry.fields().iter().zip(&mut out.children) {
            self.read(node, jiter, next.ok_or(NO_PAIR)?, part)?;
            next = jiter.array_step().map_err(broken)?;
        }
        next.map_or(Ok(()), |_| Err(NO_PAIR))?;
        out.end_struct();
        Ok(())
    }

    /// The first branch that has a place for all of the value takes it; failing that, the first that it suits.
    fn read_union(self, node: &Node, jiter: &mut Jiter, peek: Peek, out: &mut Builder) -> Read {
        let (start, row) = (jiter.clone(), out.len());
        for &strict in if self.strict { &[true][..] } else { &[true, false] } {
            for (at, (_, branch)) in node.fields().iter().enumerate() {
                if (Self { strict, ..self }).read(branch, jiter, peek, &mut out.children[at]).is_ok() {
                    out.children.iter_mut().filter(|other| other.len() == row).for_each(Builder::push_null);
                    out.end_struct();
                    return Ok(());
                }
                out.truncate(row);
                *jiter = start.clone();
            }
        }
        Err("a value that suits no branch of the union".into())
    }
}

#[inline]
fn push_number(ty: &Ty, number: &[u8], out: &mut Builder) -> Read {
    match *ty {
        Ty::Int => out.push_int(text::parse_int(number)?),
        Ty::Number => out.push_bytes(number),
        Ty::Decimal { scale, .. } => {
            let scale = u8::try_from(scale).ok().filter(|scale| *scale <= Digits::BIGNUMERIC.scale);
            let digits =
                Digits { precision: 76, scale: scale.ok_or("a number for a Decimal whose scale is not 0 to 38")? };
            let bytes = text::parse_bignumeric(number, digits)?.to_be_bytes();
            let repeats_sign = |pair: &&[u8]| matches!(pair, [0, 0..=0x7F] | [0xFF, 0x80..=0xFF]);
            out.push_bytes(&bytes[bytes.windows(2).take_while(repeats_sign).count()..]);
        }
        _ => out.push_float(text::parse_float(number)?),
    }
    Ok(())
}
