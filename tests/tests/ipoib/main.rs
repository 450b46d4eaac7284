//! IPoIB on our driver and the model.

mod configuration;
mod connected;
mod datagrams;
mod dhcp;
mod embassy;
mod eviction;
mod failures;
mod faulty;
mod multicast;
mod offload;
mod recovery;
mod resolution;
mod smoltcp;
mod sockets;
mod station;
