//! Stock Debian in QEMU, on the simulated fabric.
//!
//! A [`Rig`] serves a fabric on the wall clock from a thread of its own. The test's thread is free
//! to run commands in its [`Guest`]s, drive hosts on our stack, and inject faults.
//!
//! ```no_run
//! use tavor_sim::fabric::Fabric;
//! use tavor_tests::linux::{Boot, Rig};
//!
//! let mut rig = Rig::new(Fabric::builder())?;
//! let [server, client] = rig.boot([Boot::default(), Boot::default()])?;
//! rig.fabric().lock().set_loss(0.01)?;
//!
//! let serving = server.spawn("ibv_rc_pingpong")?;
//! server.wait_for_listener(18515)?;
//! client.run(format!("ibv_rc_pingpong {}", server.address()))?;
//! assert!(serving.success()?.contains("1000 iters"));
//!
//! rig.finish([server, client])?;
//! # anyhow::Ok(())
//! ```

mod boot;
mod channel;
mod clock;
mod command;
mod guest;
mod image;
pub(crate) mod packages;
mod program;
mod rig;
mod speed;
mod warnings;

pub use boot::Boot;
pub use channel::Job;
pub use command::{Command, Output, PATIENCE};
pub use guest::Guest;
pub use packages::{Package, require};
pub use program::Program;
pub use rig::Rig;
pub use speed::{Figure, compare_with_soft_roce};
