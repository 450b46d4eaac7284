//! The chip model, driven through its registers with no driver in between.

mod bursts;
mod card;
mod checker;
mod commands;
mod duplicates;
mod faults;
mod footprint;
mod hostile;
mod memory;
mod notification;
mod refusals;
mod responses;
mod retries;
mod setup;
