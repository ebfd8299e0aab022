//! The options that settle an ambiguous text file.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct TextOptions {
    /// The character between CSV fields, or `tab` [default: found from the file]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub delimiter: Option<char>,
    /// The line that holds the column names [default: found from the file]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub header_line: Option<u64>,
    /// CSV has no header: its fields are the columns of the table or of --schema, in order
    #[arg(long, conflicts_with = "header_line")]
    pub no_header: bool,
    /// The line on which the CSV data starts [default: the one after the header]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub data_line: Option<u64>,
    /// Quotation marks in CSV are ordinary characters
    #[arg(long)]
    pub no_quotes: bool,
    /// Whether CSV numbers are written 1,234.5 or 1.234,5 [default: found from the values]
    #[arg(long, value_name = "MARK")]
    pub decimal_mark: Option<DecimalMark>,
    /// Whether 01/02/2024 in CSV starts with the day or the month [default: found from the values]
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// Unquoted CSV text that means NULL in every column; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub null_text: Vec<String>,
    /// What to do with a last CSV row that looks like totals [default: stop and ask]
    #[arg(long, value_name = "ACTION")]
    pub totals_row: Option<RowAction>,
    /// What to do with CSV rows that hold only delimiters [default: keep, but ask about several that end the file]
    #[arg(long, value_name = "ACTION")]
    pub empty_rows: Option<RowAction>,
    /// The encoding of text files without a byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
    /// The known columns only give types to whichever of them the input has, and say nothing of its layout.
    #[arg(skip)]
    #[serde(skip)]
    pub known_are_hints: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DecimalMark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RowAction {
    Keep,
    Drop,
}

fn parse_delimiter(text: &str) -> Result<char, &'static str> {
    if matches!(text, "tab" | "\\t") { Ok('\t') } else { text.parse().map_err(|_| "write one character, or `tab`") }
}
