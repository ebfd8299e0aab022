//! GEOGRAPHY input as WKT, GeoJSON or WKB, respelled as the WKT that BigQuery prints.
//!
//! Syntax, coordinate ranges and closed rings are checked. Shapes are not simplified or tested for crossing edges.

use serde_json::Value as Json;

use crate::{Error, Result};

/// In the order of their WKB codes, from 1.
const KINDS: [&str; 7] =
    ["POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"];
const EMPTY: &str = "GEOMETRYCOLLECTION EMPTY";
const MAX_DEPTH: usize = 32;

enum Node {
    Point(f64, f64),
    List(Vec<Node>),
    Shape(String, Vec<Node>),
}

pub fn normalize(text: &str) -> Result<String> {
    let text = text.trim_ascii();
    let node = if text.starts_with('{') {
        serde_json::from_str(text).ok().and_then(|json| read_geojson(&json))
    } else if text.starts_with('0') {
        let bytes = (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok());
        bytes.collect::<Option<Vec<_>>>().and_then(|bytes| read_wkb(&mut &bytes[..], 0))
    } else {
        let spaced = text.to_ascii_uppercase().replace('(', " ( ").replace(')', " ) ").replace(',', " , ");
        let mut tokens = spaced.split_ascii_whitespace();
        read_wkt(&mut tokens, 0).filter(|_| tokens.next().is_none())
    };
    node.as_ref().and_then(shape_text).ok_or_else(|| super::unreadable(text, &crate::Type::Geography))
}

pub fn from_wkb(mut bytes: &[u8]) -> Result<String> {
    read_wkb(&mut bytes, 0).as_ref().and_then(shape_text).ok_or_else(|| Error::invalid("Invalid WKB for GEOGRAPHY"))
}

fn read_wkt<'a>(tokens: &mut impl Iterator<Item = &'a str>, depth: usize) -> Option<Node> {
    match tokens.next().filter(|_| depth < MAX_DEPTH)? {
        "EMPTY" => Some(Node::List(Vec::new())),
        "(" => {
            let mut items = Vec::new();
            loop {
                items.push(read_wkt(tokens, depth + 1)?);
                match tokens.next()? {
                    "," => {}
                    ")" => return Some(Node::List(items)),
                    _ => return None,
                }
            }
        }
        kind if KINDS.contains(&kind) => match read_wkt(tokens, depth + 1)? {
            Node::List(items) => Some(Node::Shape(kind.into(), items)),
            _ => None,
        },
        x => Some(Node::Point(x.parse().ok()?, tokens.next()?.parse().ok()?)),
    }
}

fn read_geojson(json: &Json) -> Option<Node> {
    let all = |items: &Json| items.as_array()?.iter().map(read_geojson).collect::<Option<Vec<_>>>();
    match json {
        Json::Array(pair) if pair.len() == 2 && pair[0].is_number() => {
            Some(Node::Point(pair[0].as_f64()?, pair[1].as_f64()?))
        }
        Json::Array(_) => all(json).map(Node::List),
        _ => {
            let items = match read_geojson(json.get("coordinates").or(json.get("geometries"))?)? {
                Node::List(items) => items,
                point => vec![point],
            };
            Some(Node::Shape(json["type"].as_str()?.to_ascii_uppercase(), items))
        }
    }
}

fn read_wkb(bytes: &mut &[u8], depth: usize) -> Option<Node> {
    fn word<const N: usize>(bytes: &mut &[u8], big_endian: bool) -> Option<[u8; N]> {
        let mut word: [u8; N] = bytes.split_off(..N)?.try_into().ok()?;
        if big_endian {
            word.reverse();
        }
        Some(word)
    }
    let big_endian = *bytes.split_off_first().filter(|_| depth < MAX_DEPTH)? == 0;
    let count = |bytes: &mut &[u8]| word(bytes, big_endian).map(u32::from_le_bytes);
    let number = |bytes: &mut &[u8]| word(bytes, big_endian).map(f64::from_le_bytes);
    let point = |bytes: &mut &[u8]| Some(Node::Point(number(bytes)?, number(bytes)?));
    let line = |bytes: &mut &[u8]| (0..count(bytes)?).map(|_| point(bytes)).collect::<Option<Vec<_>>>();
    let code = count(bytes)?;
    let kind = KINDS.get((code as usize).checked_sub(1)?)?;
    let items = match code {
        1 => vec![point(bytes)?],
        2 => line(bytes)?,
        3 => (0..count(bytes)?).map(|_| line(bytes).map(Node::List)).collect::<Option<_>>()?,
        _ => (0..count(bytes)?).map(|_| read_wkb(bytes, depth + 1)).collect::<Option<_>>()?,
    };
    Some(Node::Shape((*kind).into(), items))
}

fn list(items: &[Node], text: fn(&Node) -> Option<String>) -> Option<String> {
    Some(format!("({})", items.iter().map(text).collect::<Option<Vec<_>>>()?.join(", ")))
}

fn parts(node: &Node, at_least: usize) -> Option<&[Node]> {
    match node {
        Node::List(items) | Node::Shape(_, items) if items.len() >= at_least => Some(items),
        _ => None,
    }
}

fn point_text(node: &Node) -> Option<String> {
    match node {
        Node::Point(x, y) => (x.is_finite() && y.abs() <= 90.0).then(|| format!("{x} {y}")),
        Node::List(items) | Node::Shape(_, items) => point_text(items.first().filter(|_| items.len() == 1)?),
    }
}

fn line_text(node: &Node) -> Option<String> {
    list(parts(node, 2)?, point_text)
}

fn polygon_text(node: &Node) -> Option<String> {
    list(parts(node, 1)?, |ring| {
        let points = parts(ring, 4)?;
        line_text(ring).filter(|_| point_text(&points[0]) == point_text(&points[points.len() - 1]))
    })
}

fn shape_text(node: &Node) -> Option<String> {
    let Node::Shape(kind, items) = node else { return None };
    let body = match kind.as_str() {
        kind if items.is_empty() && KINDS.contains(&kind) => return Some(EMPTY.into()),
        "POINT" => format!("({})", point_text(node)?),
        "LINESTRING" => line_text(node)?,
        "POLYGON" => polygon_text(node)?,
        "MULTIPOINT" => list(items, point_text)?,
        "MULTILINESTRING" => list(items, line_text)?,
        "MULTIPOLYGON" => list(items, polygon_text)?,
        "GEOMETRYCOLLECTION" => list(items, shape_text)?,
        _ => return None,
    };
    Some(format!("{kind}{body}"))
}
