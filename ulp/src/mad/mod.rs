//! The mad layer.
