//! Record batches to bytes.
