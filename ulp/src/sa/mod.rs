//! The sa layer.
