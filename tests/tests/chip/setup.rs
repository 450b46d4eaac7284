//! Bringing two cards up, back to back, and connecting them.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};

use tavor_hca::hw::control::*;
use tavor_hca::hw::queue::Cqe;
use tavor_ib::mad::subnet::{PortInfo, Smp};
use tavor_ib::mad::{Attribute, Method};
use tavor_ib::packet::{Headers, Operation};
use tavor_ib::{Guid, Lid, Mtu, PortNumber, PortState, Psn, RnrTimer, Timeout};
use tavor_sim::chip::{Chip, ChipConfig};
use tavor_sim::fabric::{Fabric, Fault, FaultId, SharedFabric};

use crate::card::*;

pub(crate) const MTU: u32 = 256;
/// Each end's first, which wraps within three packets.
pub(crate) const FIRST_PSN: Psn = Psn::new(0xff_fffe);
pub(crate) const PD: Pd = Pd(7);
pub(crate) const DDR: u64 = 0xe000_0000;
/// Offsets in DDR.
pub(crate) const MPTS: u64 = 0x10_0000;
pub(crate) const MTTS: u64 = 0x20_0000;

pub(crate) fn region(key: u32, start: u64, length: u64) -> Mpt {
    let mut mpt = Mpt::default();
    mpt.flags = MptFlags::new()
        .with_memory_io(true)
        .with_region(true)
        .with_physical(true);
    mpt.flags = mpt
        .flags
        .with_local_read(true)
        .with_local_write(true)
        .with_bind(true);
    mpt.flags = mpt
        .flags
        .with_remote_read(true)
        .with_remote_write(true)
        .with_atomic(true);
    (mpt.key, mpt.pd, mpt.start, mpt.length) = (key.into(), PD.into(), start.into(), length.into());
    mpt
}

pub(crate) fn layout() -> InitHca {
    let mut init = InitHca::default();
    (init.qps, init.cqs) = (Table::new(DDR, 11), Table::new(DDR + 0x8_0000, 8));
    (init.srqs, init.eqs) = (Table::new(DDR + 0x9_0000, 7), Table::new(DDR + 0xa_0000, 2));
    (init.mpts, init.log_mpts, init.mtts) = ((DDR + MPTS).into(), 8, (DDR + MTTS).into());
    (init.multicast, init.log_multicast_entries) = ((DDR + 0xb_0000).into(), 2);
    (init.log_multicast_entry_bytes, init.multicast_buckets) = (6.into(), 1.into());
    init
}

fn shape() -> QueueShape {
    let shape = QueueShape::new().with_log_entries(ENTRIES.ilog2() as u8);
    shape.with_uar(UarPage(PAGE as u32))
}

impl Card {
    /// A card that is powered and may use the bus, and no more.
    pub(crate) fn plugged(fabric: &SharedFabric, guid: u64) -> Self {
        let ram = vec![0; RAM as usize];
        let host = Arc::new(Mutex::new(Host {
            ram,
            ..Host::default()
        }));
        let mut chip = Chip::new(ChipConfig::new(Guid(guid << 8)));
        chip.attach(Box::new(Slot(host.clone())));
        chip.config_write(4, &[6]);
        let node = fabric.lock().add(format!("card {guid}"), chip);
        Self {
            fabric: fabric.clone(),
            node,
            host,
            counts: [0; 4],
        }
    }

    pub(crate) fn open(&mut self) {
        self.open_with(&layout());
    }

    /// Opens the adapter and port 1, with a region, an EQ on the interrupt pin and a CQ.
    pub(crate) fn open_with(&mut self, layout: &InitHca) {
        self.counts = [0; 4];
        self.put(EQ_AT, &[Cqe::CARD_OWNED; 0x2000]);
        self.command(Opcode::SYS_EN, 0, &());
        self.command(Opcode::INIT_HCA, 0, layout);
        self.command(Opcode::SW2HW_MPT, KEY & 0xff, &region(KEY, 0, u64::MAX));

        let mut eq = EqContext::default();
        self.command(Opcode::QUERY_ADAPTER, 0, &());
        eq.interrupt = self.get::<AdapterInfo>(MAILBOX).interrupt_pin;
        eq.flags = EqFlags::new()
            .with_translate(true)
            .with_state(EqState::FIRED);
        (eq.start, eq.shape, eq.pd, eq.key) = (EQ_AT.into(), shape(), PD.into(), KEY.into());
        self.command(Opcode::SW2HW_EQ, EQ.into(), &eq);
        let most = !(EventType::COMMAND.mask() | EventType::PORT_CHANGE.mask());
        self.issue(
            CommandWord::new().with_opcode(Opcode::MAP_EQ),
            EQ.into(),
            most,
        );
        self.step();

        let mut cq = CqContext::default();
        cq.flags.set_translate(true);
        (cq.start, cq.shape, cq.pd, cq.key) = (CQ_AT.into(), shape(), PD.into(), KEY.into());
        [cq.error_eq, cq.completion_eq] = [EqChoice::new().with_eq(EqNumber(EQ)); 2];
        self.command(Opcode::SW2HW_CQ, CQ.get(), &cq);

        let mut port = InitPort::default();
        port.flags.set_mtu(Mtu::Bytes2048.code());
        self.command(Opcode::INIT_IB, 1, &port);
    }

    /// Does what a subnet manager would.
    pub(crate) fn activate(&self, lid: Lid) {
        for state in [PortState::Armed, PortState::Active] {
            let mut info = self.chip(|chip| *chip.agent().port(PortNumber::ONE).unwrap().info());
            info.lid.set(lid);
            info.status.set_state(Some(state));
            info.status.set_physical(Default::default());
            let mut smp = Smp::new(Method::SET, PortInfo::ID, 0, Default::default());
            smp.write(&info);
            self.command(Opcode::MAD_IFC, 1, smp.bytes());
        }
    }

    /// Takes the queue pair through `transitions`.
    pub(crate) fn transition(&self, context: &QpContext, transitions: &[Opcode]) {
        let mut mailbox = QpMailbox::default();
        mailbox.context = *context;
        transitions
            .iter()
            .for_each(|&opcode| self.command(opcode, QP.get(), &mailbox));
    }

    pub(crate) fn query(&self) -> QpContext {
        self.command(Opcode::QUERY_QP, QP.get(), &());
        self.get::<QpMailbox>(MAILBOX).context
    }

    /// Loses the packets that this card sends and `which` picks, `times` over.
    pub(crate) fn lose(
        &self,
        times: u64,
        which: impl Fn(&Headers) -> bool + Send + 'static,
    ) -> FaultId {
        let fault = Fault::drop().sent_by(self.node).times(times);
        self.fabric
            .lock()
            .inject(fault.when(move |seen| seen.headers().is_some_and(|h| which(&h))))
    }

    /// Watches the packets that are sent to this card, lost ones too.
    pub(crate) fn watch(&self) -> Receiver<Headers> {
        let node = self.node;
        self.fabric
            .lock()
            .tap(move |seen| seen.headers().filter(|_| seen.to.node == node))
    }
}

pub(crate) fn is(operation: Operation) -> impl Fn(&Headers) -> bool {
    move |headers| headers.bth.opcode().operation() == Some(operation)
}

/// Two open cards with active ports, at LIDs 1 and 2.
pub(crate) fn cards(seed: u64) -> [Card; 2] {
    let fabric = SharedFabric::from(Fabric::new(seed));
    let mut cards = [1, 2].map(|guid| Card::plugged(&fabric, guid));
    let [one, other] = [0, 1].map(|side| cards[side].node.port(PortNumber::ONE));
    fabric.lock().connect(one, other).unwrap();
    cards.iter_mut().for_each(Card::open);
    cards
        .iter()
        .zip(1..)
        .for_each(|(card, lid)| card.activate(Lid(lid)));
    cards
}

/// A reliable connection to `peer` that allows everything, and retries three times.
pub(crate) fn context(peer: Lid) -> QpContext {
    let mut qp = QpContext::default();
    qp.flags.set_migration(MigrationCode::MIGRATED);
    qp.sizes = QpSizes::new()
        .with_mtu(Mtu::Bytes256.code())
        .with_log_message_bytes(31);
    (qp.uar, qp.pd, qp.wqe_key) = (UarPage(PAGE as u32).into(), PD.into(), KEY.into());
    (qp.remote_qpn, qp.send_cq, qp.receive_cq) = (QP.into(), CQ.into(), CQ.into());
    qp.primary.local.set_port(PortNumber::ONE);
    qp.primary.link = PathLink::new().with_lid(peer).with_rnr_retries(3);
    qp.primary.limits.set_ack_timeout(Timeout::new(8));
    qp.requester = QpRequester::new().with_retries(3).with_log_reads(1);
    qp.requester = qp
        .requester
        .with_read(true)
        .with_write(true)
        .with_atomic(true);
    qp.responder = QpResponder::new().with_signal_all(true).with_log_reads(1);
    qp.responder = qp
        .responder
        .with_read(true)
        .with_write(true)
        .with_atomic(true);
    qp.expected = QpExpected::new()
        .with_psn(FIRST_PSN)
        .with_rnr_timer(RnrTimer::new(14));
    qp.send_psn = FIRST_PSN.into();
    qp
}

pub(crate) const TO_READY: &[Opcode] = &[Opcode::RST2INIT, Opcode::INIT2RTR, Opcode::RTR2RTS];

/// Two connected cards, each with the context that `change` leaves.
pub(crate) fn pair_with(seed: u64, change: impl Fn(&mut QpContext)) -> [Card; 2] {
    let cards = cards(seed);
    for (card, peer) in cards.iter().zip([2, 1]) {
        let mut context = context(Lid(peer));
        change(&mut context);
        card.transition(&context, TO_READY);
    }
    cards
}

pub(crate) fn pair() -> [Card; 2] {
    pair_with(0, |_| ())
}
