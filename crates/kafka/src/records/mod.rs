//! From consumed records to rows of tables: converters, transforms, table names, creation and evolution.
