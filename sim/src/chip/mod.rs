//! The chip layer.
