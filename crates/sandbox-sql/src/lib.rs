//! The sandbox's tables and SQL.
