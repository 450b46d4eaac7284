//! Work requests, completions and doorbells.
