//! Opening ports, and reaching their agents.

use tavor_ib::{Lid, PortNumber, Qpn, ServiceLevel};
use zerocopy::big_endian::{U16, U32, U64};

use super::field::{Low24, layout, word};

layout! {
    /// The input of INIT_IB.
    InitPort[0x100] {
        /// The link's abilities, and which GUIDs to use.
        0x00 flags: InitPortFlags,
        _04 = 2,
        /// Entries in the GID table.
        0x06 gids: U16,
        _08 = 2,
        /// Entries in the partition table.
        0x0a pkeys: U16,
        _0c = 4,
        /// The port's GUID.
        0x10 port_guid: U64,
        /// The node's GUID.
        0x18 node_guid: U64,
        /// The system image GUID.
        0x20 system_guid: U64,
        _28 = 0xd8,
    }

    /// The input of SET_IB.
    SetPort[0x40] {
        /// What else to do.
        0x00 flags: SetPortFlags,
        /// The whole capability mask that PortInfo is to report.
        0x04 capabilities: U32,
        /// The system image GUID.
        0x08 system_guid: U64,
        _10 = 0x30,
    }

    /// The input of MAD_IFC. Its output is the 256 bytes of the reply.
    MadMailbox[0x200] {
        /// The request.
        0x000 mad: [u8; 256],
        /// Read only under [`op::WITH_ARRIVAL`](super::op::WITH_ARRIVAL).
        0x100 arrival: MadArrival,
        _168 = 0x98,
    }

    /// How a MAD arrived.
    MadArrival[0x68] {
        /// The queue pair that received it.
        0x00 local_qpn: Low24<Qpn>,
        _04 = 4,
        /// The one that sent it.
        0x08 source_qpn: Low24<Qpn>,
        /// The sender's address.
        0x0c source: MadSource,
        _10 = 2,
        /// The slot of its partition.
        0x12 pkey_index: U16,
        _14 = 0x2c,
        /// Its global route header, if it had one.
        0x40 grh: [u8; 40],
    }
}

word! {
    /// The first word of [`InitPort`].
    InitPortFlags {
        _ = 13,
        /// Use the system image GUID given.
        use_system_guid: bool = 1,
        /// Use the node GUID given.
        use_node_guid: bool = 1,
        /// Use the port GUID given.
        use_port_guid: bool = 1,
        /// The code of the largest MTU.
        mtu: u8 = 4,
        /// Link widths: 1 is 1x, 3 is 1x and 4x.
        widths: u8 = 4,
        /// Data lanes.
        lanes: u8 = 4,
        _ = 4,
    }

    /// The first word of [`SetPort`].
    SetPortFlags {
        _ = 13,
        /// Use the system image GUID given.
        use_system_guid: bool = 1,
        _ = 17,
        /// Zero the count of Q_Key violations.
        reset_qkey_violations: bool = 1,
    }

    /// The modifier of MAD_IFC.
    MadModifier {
        /// Where the MAD came from.
        source: Lid = 16,
        _ = 8,
        /// The port that it arrived on.
        port: PortNumber = 8,
    }

    /// The address that a MAD came from.
    MadSource {
        /// Its class of service.
        service_level: ServiceLevel = 4,
        _ = 4,
        /// It had a global route header.
        global: bool = 1,
        /// Which of the port's LIDs it was sent to.
        path_bits: u8 = 7,
        /// The sender.
        lid: Lid = 16,
    }
}
