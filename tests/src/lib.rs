//! What the whole-stack suites share.
