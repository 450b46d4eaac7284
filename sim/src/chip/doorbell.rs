//! The doorbell pages.

use rustc_hash::FxHashMap;
use tavor_hca::hw::control::pci::Bar;
use tavor_hca::hw::control::{EqNumber, UarPage};
use tavor_hca::hw::queue::{Doorbell, Link, WqeSize};
use tavor_ib::{Qpn, SrqNumber};

use super::checker::Log;
use super::transport::Qp;
use super::{Chip, Health, Object, Rule};

/// The first halves of doorbells from 32-bit hosts, with their offsets, by page.
pub(super) type Latches = FxHashMap<UarPage, (usize, [u8; 4])>;

impl Log {
    /// Passes on `found` if it exists and `owner` says that the page that was `rung` is its own.
    #[inline(always)]
    pub(super) fn addressed<'a, T>(
        &mut self,
        object: Object,
        found: Option<&'a mut T>,
        rung: UarPage,
        owner: impl FnOnce(&T) -> UarPage,
    ) -> Option<&'a mut T> {
        match found.as_deref().map(owner) {
            Some(owner) if owner == rung => return found,
            Some(owner) => self.violate(object, Rule::WrongPage { rung, owner }),
            None => self.violate(object, Rule::NoSuchObject),
        }
        None
    }
}

impl Chip {
    /// Takes a write of one word or two.
    #[inline]
    pub(super) fn write_doorbell(&mut self, address: u64, from: &[u8]) {
        if self.health != Health::Working {
            return;
        }
        let shift = 12 + self.engine.layout.uar_page_shift;
        let page = UarPage((address >> shift) as u32);
        let offset = address as usize & ((1 << shift) - 1);
        let doorbell = match *from {
            [a, b, c, d] if offset.is_multiple_of(8) => {
                self.latches.insert(page, (offset, [a, b, c, d]));
                return;
            }
            [e, f, g, h] => match self.latches.remove(&page) {
                Some((first, [a, b, c, d])) if first + 4 == offset => {
                    Doorbell::decode(first, [a, b, c, d, e, f, g, h])
                }
                _ => None,
            },
            _ => (from.try_into().ok()).and_then(|both| Doorbell::decode(offset, both)),
        };
        match doorbell {
            Some(doorbell) => self.ring(page, doorbell),
            None => {
                let register = Object::Register(Bar::Doorbells, address);
                self.engine.log.violate(register, Rule::NoSuchRegister);
            }
        }
    }

    #[inline]
    fn ring(&mut self, page: UarPage, doorbell: Doorbell) {
        self.counts.doorbells += 1;
        let engine = &mut self.engine;
        engine.log.trace(|| describe(page, doorbell));
        let qps = &mut self.qps;
        let qp = |log: &mut Log, number| {
            let qps = qps;
            log.addressed(
                Object::Qp(Qpn::new(number)),
                qps.get(number),
                page,
                Qp::page,
            )
        };
        match doorbell {
            Doorbell::Send {
                queue,
                address,
                opcode,
                size,
                fence,
            } => {
                let first = Link {
                    address,
                    opcode,
                    size,
                    fence,
                    doorbell: true,
                };
                if let Some(qp) = qp(&mut engine.log, queue) {
                    qp.post_sends(engine, first);
                }
            }
            Doorbell::Receive {
                queue,
                address,
                size: WqeSize::NONE,
                count,
            } => engine.ring_srq(page, SrqNumber::new(queue), address, count),
            Doorbell::Receive {
                queue,
                address,
                size,
                count,
            } => {
                if let Some(qp) = qp(&mut engine.log, queue) {
                    qp.post_receives(engine, address, size, count);
                }
            }
            Doorbell::Cq(cq, command) => engine.ring_cq(page, cq, command),
            Doorbell::Eq(eq, command) => engine.ring_eq(EqNumber(eq), command),
        }
    }
}

#[cold]
fn describe(page: UarPage, doorbell: Doorbell) -> String {
    let what = match doorbell {
        Doorbell::Send { queue, address, .. } => {
            format!("QP {queue:#08x} has sends from WQE {:#x}", address.get())
        }
        Doorbell::Receive {
            queue,
            address,
            size,
            count,
        } => {
            let kind = if size == WqeSize::NONE { "SRQ" } else { "QP" };
            let first = address.get();
            format!("{kind} {queue:#08x} has {count} receives from WQE {first:#x}")
        }
        Doorbell::Cq(cq, command) => format!("CQ {cq} {command:?}"),
        Doorbell::Eq(eq, command) => format!("EQ {eq} {command:?}"),
    };
    format!("doorbell on page {}: {what}", page.0)
}
