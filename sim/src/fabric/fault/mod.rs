//! Things going wrong on purpose.

mod card;
mod plan;
mod rule;
mod timeline;

pub use card::CardFault;
pub use plan::FaultPlan;
pub(super) use rule::Effect;
pub use rule::{Fault, FaultId};
pub(super) use timeline::{Event, Timeline};
