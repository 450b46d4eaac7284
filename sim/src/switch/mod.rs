//! The switch layer.
