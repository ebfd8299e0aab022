//! Hive-style partitions: columns that live in the names of folders, such as `day=2024-01-31/`.

use std::{
    collections::HashMap,
    io::Cursor,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow::{
    array::{RecordBatch, UInt32Array},
    compute::take_record_batch,
};
use bqferry_formats::{
    Format,
    decode::{Decoded, Files, Input, Opened, TextOptions},
    encode::cell_text,
};
use bqferry_model::{Chunk, Error, Field, Mode, Result, Schema, Type, arrow_form};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// A folder's name does not tell its value's type, so this file at the top does.
pub const TYPES_NAME: &str = "_bqferry_partitions.json";
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Sorts rows into folders.
pub struct Splitter {
    keys: Vec<(usize, Field)>,
    kept: Vec<usize>,
    /// The columns that the files hold.
    pub file_schema: Schema,
}

impl Splitter {
    pub fn new(schema: &Schema, columns: &str) -> Result<Self> {
        let key = |name: &str| {
            let index = schema.index_of(name.trim()).map_err(|error| error.at("--partition-by"))?;
            let field = &schema.fields[index];
            if field.mode == Mode::Repeated || matches!(field.ty, Type::Struct(_) | Type::Json | Type::Geography) {
                return Err(Error::invalid(format!("the {} `{name}` cannot name a folder", field.type_text()))
                    .remedy("give --partition-by a column of plain values"));
            }
            Ok((index, field.clone()))
        };
        let keys: Vec<_> = columns.split(',').map(key).collect::<Result<_>>()?;
        let kept: Vec<_> = (0..schema.fields.len()).filter(|index| keys.iter().all(|(key, _)| key != index)).collect();
        if kept.is_empty() {
            return Err(Error::invalid("--partition-by leaves no column for the files").remedy("select another column"));
        }
        Ok(Self { file_schema: Schema::new(kept.iter().map(|&i| schema.fields[i].clone()).collect()), keys, kept })
    }

    pub fn key_types(&self) -> Vec<u8> {
        let fields: Vec<_> = self.keys.iter().map(|(_, field)| Field::new(&field.name, field.ty.clone())).collect();
        serde_json::to_vec_pretty(&fields).expect("a schema is plain data")
    }

    /// The rows for each folder, by its path.
    pub fn split(&self, batch: &RecordBatch) -> Result<Vec<(String, RecordBatch)>> {
        let mut groups = HashMap::<Vec<Option<String>>, Vec<u32>>::new();
        for row in 0..batch.num_rows() {
            let values = self.keys.iter().map(|(index, field)| cell_text(field, batch.column(*index), row));
            groups.entry(values.collect()).or_default().push(row as u32);
        }
        let kept = batch.project(&self.kept)?;
        let group = |(values, rows): (Vec<Option<String>>, Vec<u32>)| {
            let path =
                self.keys.iter().zip(values).map(|((_, field), value)| folder_name(&field.name, value)).collect();
            Ok((path, take_record_batch(&kept, &UInt32Array::from(rows))?))
        };
        groups.into_iter().map(group).collect()
    }
}

fn folder_name(column: &str, value: Option<String>) -> String {
    let value = match value.as_deref() {
        None => NULL.into(),
        Some(NULL) => NULL.replacen('_', "%5F", 1),
        Some(text) => utf8_percent_encode(text, ESCAPED).to_string(),
    };
    format!("{}={value}/", utf8_percent_encode(column, ESCAPED))
}

/// The columns and values that the folders of a relative path name.
pub fn parse_path(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('='));
    pairs.map(|(column, value)| (decode(column), (value != NULL).then(|| decode(value)))).collect()
}

/// For a file in Hive-style folders: the folder above those, and its path from there.
pub fn split_at_top(file: &Path) -> Option<(PathBuf, String)> {
    let is_partition = |folder: &&Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='));
    let top = file.ancestors().skip(1).take_while(is_partition).last()?.parent()?;
    Some((top.into(), file.strip_prefix(top).ok()?.to_str()?.into()))
}

/// Puts the folders' columns back on the rows of their files.
pub struct Joiner {
    pub fields: Vec<Field>,
    /// One row for each file.
    values: RecordBatch,
    rows: HashMap<Arc<str>, u32>,
}

pub type FileValues = (Arc<str>, Vec<(String, Option<String>)>);

impl Joiner {
    /// The values get their types by the same rules as the cells of a CSV file, by being read as one.
    pub fn new(files: &[FileValues], columns: &[String], known: &Schema, options: &TextOptions) -> Result<Self> {
        let quote = |text: &String| format!("\"{}\"", text.replace('"', "\"\""));
        let mut csv = columns.iter().map(quote).collect::<Vec<_>>().join(",") + "\n";
        for (_, pairs) in files {
            let value = |column| pairs.iter().find(|(name, _)| name == column)?.1.as_ref().map(quote);
            csv +=
                &(columns.iter().map(|column| value(column).unwrap_or_default()).collect::<Vec<_>>().join(",") + "\n");
        }
        let open = Box::new(move || Ok(Opened::Stream(Box::new(Cursor::new(csv.clone())))));
        let input = Input { name: "the folder names".into(), kind: Format::Csv.into(), open, repeatable: true };
        let options = TextOptions {
            date_order: options.date_order,
            decimal_mark: options.decimal_mark,
            ..TextOptions::default()
        };
        let mut table = Files::open(vec![input], options, Some(known), &[])?;
        table.widen()?;
        let mut batches = Vec::new();
        while let Some(block) = table.next_block()? {
            if let Decoded::Rows(chunk) = block.decode()? {
                chunk.rejects.first().map_or(Ok(()), |reject| Err(Error::invalid(reject)))?;
                batches.push(chunk.batch);
            }
        }
        let values = arrow::compute::concat_batches(&arrow_form::schema(table.schema()), &batches)?;
        let rows = files.iter().zip(0..).map(|((name, _), row)| (name.clone(), row)).collect();
        Ok(Self { fields: table.schema().fields.clone(), values, rows })
    }

    pub fn join(&self, mut chunk: Chunk, schema: arrow::datatypes::SchemaRef) -> Result<Chunk> {
        let rows = (chunk.rows() > 0).then(|| vec![self.rows[&chunk.positions.of(0).source]; chunk.rows()]);
        let constants = take_record_batch(&self.values, &UInt32Array::from(rows.unwrap_or_default()))?;
        let column = |name| chunk.batch.column_by_name(name).or_else(|| constants.column_by_name(name)).cloned();
        let columns = schema.fields().iter().filter_map(|field| column(field.name())).collect();
        chunk.batch = RecordBatch::try_new(schema.clone(), columns)?;
        Ok(chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_names_one_folder_and_comes_back() {
        for value in [None, Some(""), Some("../a/b=c %"), Some(NULL)] {
            let folder = folder_name("k", value.map(String::from));
            assert_eq!(folder.matches('/').count(), 1);
            assert_eq!(parse_path(&format!("{folder}part.csv")), [("k".into(), value.map(String::from))]);
        }
    }
}
