//! The driver, on the model.

mod completions;
mod datagrams;
mod failures;
mod handles;
mod interrupted;
mod interrupts;
mod layout;
mod liar;
mod lifecycle;
mod node;
mod payloads;
mod portable;
mod ports;
mod posting;
mod proxy;
mod regions;
mod resize;
mod shared;
mod stale;
mod stock;
mod transitions;
