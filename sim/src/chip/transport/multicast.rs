//! Finding a group in the multicast table, and copying a datagram to its members.

use tavor_hca::hw::control::{MulticastHeader, MulticastMember};
use tavor_ib::packet::View;
use tavor_ib::{Gid, PortNumber, Qpn};

use super::Kind;
use crate::chip::engine::Engine;
use crate::chip::{Chip, Object, Rule};

impl Engine {
    /// The first entry of the chain for `gid`, if there is a table.
    pub(crate) fn bucket_of(&self, gid: Gid) -> Option<u32> {
        self.group_entry(0)?;
        Some(crc32fast::hash(&gid.0) % self.layout.multicast_buckets.get().min(1 << 16))
    }

    /// The offset in DDR and the size of an entry.
    pub(crate) fn group_entry(&self, index: u32) -> Option<(u64, usize)> {
        let layout = &self.layout;
        if layout.multicast.get() == 0 || index >> layout.log_multicast_entries != 0 {
            return None;
        }
        let bytes = 1 << layout.log_multicast_entry_bytes.get();
        let address = layout.multicast.get() + u64::from(index) * bytes;
        Some((self.memory.ddr.offset_of(address, bytes)?, bytes as usize))
    }

    /// The addresses of the member words of the group `gid`.
    fn find_group(&mut self, gid: Gid) -> Option<impl Iterator<Item = u64> + use<>> {
        let bucket = self.bucket_of(gid)?;
        let mut index = bucket;
        for _ in 0..1u32 << self.layout.log_multicast_entries {
            let Some((offset, bytes)) = self.group_entry(index) else {
                break;
            };
            let address = self.memory.ddr.start + offset;
            let header: &MulticastHeader = self.memory.ddr.peek(address)?;
            if header.gid == gid {
                let members = address + size_of::<MulticastHeader>() as u64..address + bytes as u64;
                return Some(members.step_by(size_of::<MulticastMember>()));
            }
            index = Some(header.link.next()).filter(|&next| next != 0)?;
        }
        self.log
            .violate(Object::Multicast(bucket), Rule::BrokenGroupChain);
        None
    }
}

impl Chip {
    pub(super) fn accept_multicast(&mut self, port: PortNumber, packet: &View<'_>) {
        let gid = packet.grh.map(|grh| grh.destination());
        let gid =
            gid.filter(|gid| gid.is_multicast() && packet.bth.destination() == Qpn::MULTICAST);
        let engine = &mut self.engine;
        for address in gid
            .and_then(|gid| engine.find_group(gid))
            .into_iter()
            .flatten()
        {
            let member = engine.memory.ddr.peek::<MulticastMember>(address);
            let Some(member) = member.filter(|member| member.valid()) else {
                break;
            };
            if let Some(qp) = self.qps.get(member.qpn().get())
                && qp.kind == Kind::Ud
                && qp.listens_to(packet)
            {
                qp.accept_datagram(engine, port, packet);
                qp.settle(engine);
            }
        }
    }
}
