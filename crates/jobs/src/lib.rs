//! Job files of many copies, and exported Data Fusion pipelines.
