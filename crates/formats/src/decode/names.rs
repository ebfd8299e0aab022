//! From the names in files to the names of columns.

use std::collections::HashMap;

use bqferry_model::{Error, Field, Result, check_column_name};

const LONGEST_NAME: usize = 300;

/// The name itself, less outer spaces, where BigQuery allows it; else the nearest one that it does.
pub fn column_name(name: &str) -> String {
    let name = name.trim();
    if check_column_name(name).is_ok() {
        return name.into();
    }
    let allowed = |c: char| if check_column_name(c.encode_utf8(&mut [0; 4])).is_ok() { c } else { '_' };
    let name: String = name.chars().map(allowed).take(LONGEST_NAME - 1).collect();
    if check_column_name(&name).is_ok() { name } else { format!("f{name}") }
}

/// Names with the same key are the same column.
pub fn column_key(name: &str) -> String {
    Field::fold(&column_name(name))
}

/// Finds columns by any name that stands for them.
pub struct Lookup {
    places: HashMap<String, usize>,
    pub naming: fn(&str) -> String,
}

impl Lookup {
    pub fn new(fields: &[Field]) -> Self {
        let keys = fields.iter().enumerate().map(|(index, field)| (column_key(&field.name), index));
        let exact = fields.iter().enumerate().map(|(index, field)| (field.name.clone(), index));
        Self { places: keys.chain(exact).collect(), naming: column_name }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let by = |naming: fn(&str) -> String| self.places.get(&Field::fold(&naming(name)));
        self.places.get(name).or_else(|| by(column_name)).or_else(|| by(self.naming)).copied()
    }
}

pub fn collision(first: &str, second: &str) -> Error {
    Error::invalid(format!("`{first}` and `{second}` would be the same column in BigQuery"))
        .remedy("rename one of them")
}

pub fn refuse_collisions<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashMap::new();
    names.into_iter().try_for_each(|name| match seen.insert(column_key(name), name) {
        Some(twin) => Err(collision(twin, name)),
        None => Ok(()),
    })
}

/// The line for the summary, if the rule changes more than the spaces around a name.
pub fn renaming_note(name: &str) -> Option<String> {
    let column = column_name(name);
    (column != name.trim()).then(|| format!("`{name}` is column `{column}`, because BigQuery does not allow that name"))
}
