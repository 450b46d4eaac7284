//! A driver for the Mellanox MT23108.

#![no_std]

mod adapter;
mod bitmap;
pub mod boundary;
mod card;
mod device;
mod entries;
mod error;
mod group;
pub mod hw;
mod memory;
pub mod pci;
pub mod platform;
mod profile;
mod records;

pub use adapter::{Hca, Interrupts, Wake, Wakers};
pub use card::CardInfo;
pub use device::Device;
pub use error::{Error, Refused, Resource};
pub use group::{
    Address, Attribute, Cq, Datagrams, Group, Payload, Post, Qp, QpStatus, Receives, Resize,
    Scatter, Sends, Srq,
};
pub use memory::{Buffer, Pool, Region, Registration, Window};
pub use profile::{GroupProfile, Profile, Signal};
