//! The fabric layer.
