//! From the names of streams and properties to those of tables and columns.

use std::borrow::Cow;

use bqferry_formats::decode::column_name;

/// The names that versions of the original gave a stream's table. A new table takes the first.
pub fn table_names(stream: &str) -> Vec<String> {
    let keeping = |keeps: fn(char) -> bool| -> String {
        stream.to_lowercase().chars().map(|c| if keeps(c) { c } else { '_' }).collect()
    };
    let mut names = vec![
        keeping(char::is_alphanumeric),
        keeping(|c| c.is_ascii_alphanumeric()),
        keeping(|c| c.is_alphanumeric() || c == ' '),
    ];
    let first = names[0].clone();
    names.retain(|name| *name != first);
    names.insert(0, first);
    names
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Transforms {
    pub snake_case: bool,
    pub lower: bool,
    pub underscore_before_digit: bool,
}

impl Transforms {
    /// A character that BigQuery bars, such as a period, always becomes `_`.
    pub fn apply(self, name: &str) -> String {
        let mut name = if self.snake_case { with_word_breaks(name) } else { name.into() };
        if self.snake_case || self.lower {
            name = name.to_lowercase();
        }
        if self.underscore_before_digit && name.starts_with(|c: char| c.is_ascii_digit()) {
            name.insert(0, '_');
        }
        column_name(&name)
    }
}

fn with_word_breaks(name: &str) -> String {
    let chars: Vec<char> = name.chars().collect();
    let mut broken = String::new();
    for (at, &c) in chars.iter().enumerate() {
        if let Some(before) = at.checked_sub(1).map(|at| chars[at]).filter(|_| c.is_ascii_uppercase()) {
            let starts_word = before != '_' && chars.get(at + 1).is_some_and(char::is_ascii_lowercase);
            broken.extend((starts_word || before.is_ascii_lowercase() || before.is_ascii_digit()).then_some('_'));
        }
        broken.push(c);
    }
    broken
}

#[derive(Clone, Debug, PartialEq)]
pub struct Flattening {
    pub depth: usize,
    pub separator: String,
    pub longest: usize,
}

impl Flattening {
    /// Joins the keys, abbreviating them from the left while the name is too long.
    pub fn name<'a>(&self, path: &'a [impl AsRef<str>]) -> Cow<'a, str> {
        if let [key] = path
            && key.as_ref().len() < self.longest
        {
            return key.as_ref().into();
        }
        let mut parts: Vec<String> = path.iter().map(|part| part.as_ref().into()).collect();
        for at in 0..parts.len() {
            if parts.join(&self.separator).chars().count() < self.longest {
                break;
            }
            parts[at] = abbreviated(&parts[at]);
        }
        parts.join(&self.separator).into()
    }
}

/// The key in CamelCase without its lower-case letters, or else its first three characters.
fn abbreviated(key: &str) -> String {
    let mut chars = key.chars();
    let mut short: String = chars.next().into_iter().flat_map(char::to_uppercase).collect();
    while let Some(c) = chars.next() {
        match if c == '_' { chars.next() } else { None } {
            Some(initial) => short.extend(initial.to_uppercase()),
            None => short.push(c),
        }
    }
    short.retain(|c| !c.is_ascii_lowercase());
    if short.chars().count() > 1 { short } else { key.chars().take(3).collect() }.to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snake_case_is_the_originals() {
        let snake = Transforms { snake_case: true, ..Transforms::default() };
        for (name, column) in [
            ("userId", "user_id"),
            ("UserID", "user_id"),
            ("HTTPResponseCode", "http_response_code"),
            ("ABC", "abc"),
            ("a1B", "a1_b"),
            ("Account_Name", "account_name"),
            ("address__ZipCode", "address__zip_code"),
            ("Total Amount", "total _amount"),
            ("my-Col", "my-_col"),
            ("2ndLine", "2nd_line"),
            ("a.b", "a_b"),
        ] {
            assert_eq!(snake.apply(name), column);
        }
        assert_eq!(Transforms { underscore_before_digit: true, ..snake }.apply("2ndLine"), "_2nd_line");
    }

    #[test]
    fn a_table_has_one_name_unless_the_originals_differ() {
        assert_eq!(table_names("public-Users"), ["public_users"]);
        assert_eq!(table_names("Größe 1"), ["größe_1", "gr__e_1", "größe 1"]);
    }

    #[test]
    fn long_names_are_shortened_from_the_left() {
        let flattening = Flattening { depth: 9, separator: "__".into(), longest: 20 };
        assert_eq!(flattening.name(&["billing_address", "street", "number"]), "ba__street__number");
        assert_eq!(flattening.name(&["customer", "street", "number"]), "cus__street__number");
    }
}
