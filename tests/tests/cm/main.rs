//! The connection manager, the subnet administrator's client, the stack and subcontexts, on the
//! real driver and the model.

mod administration;
mod closing;
mod failing;
mod node;
mod opening;
mod rig;
mod scale;
mod scripted;
mod stack;
mod subcontexts;
