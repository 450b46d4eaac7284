//! The management agents and the built-in subnet manager and administrator, in process.

mod agents;
mod bring_up;
mod changes;
mod groups;
mod inspect;
mod partitions;
mod probe;
mod queries;
mod registrations;
