//! Targets that run the driver on the model, and attack from one side or another.

mod lies;
mod objects;
mod proxy;
mod rig;
mod wire;

pub(super) use lies::{entries, hostile_guest, hostile_guest_seeds, lying_card, lying_card_seeds};
pub(super) use proxy::{proxy, proxy_seeds};
pub(super) use rig::Rig;
pub(super) use wire::{
    burst, management, management_seeds, transport, transport_seeds, verbs_traffic,
};
