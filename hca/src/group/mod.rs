//! The unprivileged half: queues, and everything on the data path.

mod address;
mod attributes;
mod chain;
mod cq;
mod payload;
mod poll;
mod qp;
mod receive;
mod resize;
mod ring;
mod send;
mod slot;
mod srq;
mod table;
mod transition;

use core::mem::ManuallyDrop;

pub use address::Address;
pub use attributes::QpStatus;
pub(crate) use chain::Request;
pub use cq::Cq;
pub use payload::{Payload, Scatter};
pub use qp::Qp;
pub use receive::Receives;
pub use resize::Resize;
pub(crate) use send::ICRC_BYTES;
pub use send::{Datagrams, Post, Sends};
pub use srq::Srq;
use tavor_ib::verbs::Limits;
pub use transition::Attribute;

use self::cq::CqRecord;
use self::qp::QpRecord;
use self::srq::SrqRecord;
use self::table::Table;
use crate::GroupProfile;
use crate::boundary::{Caller, GroupId, Privileged};
use crate::hw::control::Pd;
use crate::hw::queue::Doorbell;
use crate::platform::Mapping;
use crate::records::{Carver, Kept, Records};

/// One doorbell page and protection domain, with its queues and their records.
///
/// It borrows nothing and takes no lock, so give each core its own. Posting and polling never
/// block. Verbs that need the firmware take the [`Privileged`] half, which is normally `&mut` the
/// [`Hca`](crate::Hca) that opened the group; one that fails leaves things as they were. Dropping a
/// group leaks its memory.
#[derive(Debug)]
// Small CPUs reach the first fields with shorter instructions.
#[repr(C)]
pub struct Group<M> {
    page: DoorbellPage<M>,
    id: GroupId,
    /// Beside the tables, and freed with them.
    card: ManuallyDrop<Kept<CardLimits>>,
    qps: Table<QpRecord>,
    cqs: Table<CqRecord>,
    srqs: Table<SrqRecord>,
    /// The number of the card's first completion queue.
    card_first_cq: u32,
}

/// What the privileged half tells a group when it opens it.
pub(crate) struct Charter<'a> {
    pub(crate) id: GroupId,
    /// The numbers of its first queue pair, completion queue and shared receive queue.
    pub(crate) first: [u32; 3],
    /// The number of the card's first completion queue.
    pub(crate) card_first_cq: u32,
    /// Where its handles' stamps start.
    pub(crate) seed: u32,
    pub(crate) card: &'a CardLimits,
}

/// What the card can do, within the profile that it was brought up with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CardLimits {
    pub(crate) limits: Limits,
    pub(crate) gids: u8,
    pub(crate) pkeys: u8,
    pub(crate) wqe_bytes: u16,
}

/// A group's mark on its local keys and addresses: the upper half of a key, in memory order.
///
/// No two open groups of a card share one. Any others rarely do, and then the card itself refuses
/// the foreign buffer: only buffers' keys carry their group's brand, and none covers its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Brand(pub(crate) u16);

impl Brand {
    pub(crate) fn key_tag(self) -> u16 {
        u16::from_be(self.0)
    }

    /// Whether this is the upper half of `key`.
    #[inline(always)]
    pub(crate) fn marks(self, key: [u8; 4]) -> bool {
        let [first, second, ..] = key;
        u16::from_ne_bytes([first, second]) == self.0
    }

    /// The protection domain, which is above any that the firmware keeps.
    #[inline(always)]
    pub(crate) fn domain(self) -> Pd {
        Pd(1 << 16 | u32::from(self.key_tag()))
    }
}

/// A whole doorbell page, which only its holder rings.
#[derive(Debug)]
pub(crate) struct DoorbellPage<M>(M);

impl<M: Mapping> DoorbellPage<M> {
    /// # Safety
    ///
    /// `mapping` is of a whole doorbell page.
    pub(crate) unsafe fn new(mapping: M) -> Self {
        Self(mapping)
    }

    #[inline(always)]
    pub(crate) fn bus(&self) -> &M {
        &self.0
    }

    #[inline(always)]
    pub(crate) fn ring(&self, doorbell: Doorbell) {
        let (offset, bytes) = doorbell.encode();
        self.write(offset, u64::from_be_bytes(bytes));
    }

    #[cfg_attr(target_pointer_width = "64", inline(always))]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    fn write(&self, offset: usize, value: u64) {
        // SAFETY: every doorbell is within the page, and announces only what its holder posted.
        unsafe { self.0.ring(offset, value.to_be_bytes()) };
    }
}

/// The bytes in the tables of a group.
pub(crate) fn table_bytes(profile: &GroupProfile) -> usize {
    Records::<CardLimits>::bytes(1)
        + Records::<QpRecord>::bytes(profile.qps.into())
        + Records::<CqRecord>::bytes(profile.cqs.into())
        + Records::<SrqRecord>::bytes(profile.srqs.into())
}

impl<M: Mapping> Group<M> {
    /// `carver` has [`table_bytes`] to give.
    pub(crate) fn new(
        carver: &mut Carver,
        profile: &GroupProfile,
        page: DoorbellPage<M>,
        charter: Charter<'_>,
    ) -> Self {
        let [qp, cq, srq] = charter.first;
        Self {
            qps: Table::new(carver, profile.qps, qp, charter.seed),
            cqs: Table::new(carver, profile.cqs, cq, charter.seed),
            srqs: Table::new(carver, profile.srqs, srq, charter.seed),
            card: ManuallyDrop::new(carver.copy(charter.card)),
            page,
            id: charter.id,
            card_first_cq: charter.card_first_cq,
        }
    }

    /// How the privileged half knows this group.
    pub fn id(&self) -> GroupId {
        self.id
    }

    /// What the card can do (`ibv_query_device`).
    pub fn limits(&self) -> Limits {
        self.card.limits
    }

    #[inline(always)]
    pub(crate) fn caller<'a>(&self, privileged: &'a mut dyn Privileged) -> Caller<'a> {
        let id = self.id;
        Caller { id, privileged }
    }

    #[inline(always)]
    pub(crate) fn brand(&self) -> Brand {
        self.id.brand
    }

    #[inline(always)]
    pub(crate) fn bus(&self) -> &M {
        self.page.bus()
    }
}
