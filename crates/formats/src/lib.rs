//! Codecs between bytes and Arrow.
