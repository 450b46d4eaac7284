//! Things going wrong on purpose.

mod plan;
mod rule;
mod timeline;

pub use plan::FaultPlan;
pub(super) use rule::Effect;
pub use rule::{Fault, FaultId};
pub(super) use timeline::{Event, Timeline};
