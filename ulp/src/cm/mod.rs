//! The cm layer.
