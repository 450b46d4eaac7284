//! The ipoib layer.
