//! Management datagrams.

pub mod cm;
