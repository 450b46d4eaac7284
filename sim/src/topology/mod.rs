//! The topology layer.
