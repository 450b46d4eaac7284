//! Memory that the card can reach, and who owns it.

mod buffer;
mod pool;
mod region;

pub use buffer::{Buffer, Registration};
pub use pool::Pool;
pub use region::{Region, Window};
