//! BigQuery's names, schemas and types, with their text and Arrow forms.
