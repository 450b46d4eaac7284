//! A fabric on the wall clock that virtual machines join and leave.
//!
//! A [`Server`] runs the fabric and every machine's HCA on one thread. Once it listens on a socket,
//! other processes can [`join`] a machine to it, and [`ask`] about it or change it.

mod alarm;
mod caller;
mod client;
mod control;
mod error;
mod event;
mod listener;
mod listing;
mod machines;
mod request;
mod server;
mod session;
mod signals;
mod spinner;
mod thread;

pub use client::{ask, is_managed, join};
pub use error::Error;
pub use event::Event;
pub use listener::Listener;
pub use request::Request;
pub use server::Server;
pub use session::{Session, SessionOptions};
pub use signals::Signals;
pub use thread::ServerThread;
