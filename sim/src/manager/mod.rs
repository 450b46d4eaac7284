//! The manager layer.
