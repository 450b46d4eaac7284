//! A card in a host that is only memory, with one queue of each kind.

use std::sync::{Arc, Mutex, MutexGuard};

use tavor_hca::hw::control::{CommandWord, EQE_BYTES, Eqe, Hcr, Opcode, Status, register};
use tavor_hca::hw::queue::*;
use tavor_ib::verbs::{self, RemoteMemory};
use tavor_ib::{CqNumber, Duration, LocalKey, Qpn, RemoteKey};
use tavor_sim::chip::{Bar, Bus, BusFault, Chip, Object, Rule};
use tavor_sim::fabric::{NodeId, SharedFabric};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) const QP: Qpn = Qpn::new(0x70_0400);
pub(crate) const CQ: CqNumber = CqNumber::new(0x30_0080);
pub(crate) const EQ: u8 = 1;
pub(crate) const PAGE: u64 = 2;
/// Covers every bus address, with every right.
pub(crate) const KEY: u32 = 0x5500_0010;
/// In every queue.
pub(crate) const ENTRIES: u64 = 64;

pub(crate) const MAILBOX: u64 = 0x0000;
pub(crate) const EQ_AT: u64 = 0x2000;
pub(crate) const CQ_AT: u64 = 0x3000;
pub(crate) const SENDS_AT: u64 = 0x4000;
pub(crate) const RECEIVES_AT: u64 = 0x6000;
pub(crate) const DATA: u64 = 0x1_0000;
pub(crate) const RAM: u64 = 0x10_0000;

#[derive(Default)]
pub(crate) struct Host {
    pub ram: Vec<u8>,
    pub line: bool,
    pub messages: Vec<(u64, u32)>,
}

pub(crate) struct Slot(pub Arc<Mutex<Host>>);

impl Host {
    fn range(&mut self, address: u64, length: usize) -> Result<&mut [u8], BusFault> {
        let rest = self
            .ram
            .get_mut(usize::try_from(address).or(Err(BusFault))?..);
        rest.and_then(|rest| rest.get_mut(..length)).ok_or(BusFault)
    }
}

impl Bus for Slot {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), BusFault> {
        into.copy_from_slice(self.0.lock().unwrap().range(address, into.len())?);
        Ok(())
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), BusFault> {
        self.0
            .lock()
            .unwrap()
            .range(address, from.len())?
            .copy_from_slice(from);
        Ok(())
    }

    fn message(&mut self, address: u64, data: u32) {
        self.0.lock().unwrap().messages.push((address, data));
    }

    fn set_line(&mut self, raised: bool) {
        self.0.lock().unwrap().line = raised;
    }
}

/// A signalled send WQE: its opcode, and what follows its header.
pub(crate) struct Work(pub SendOpcode, pub Vec<u8>);

pub(crate) fn data(address: u64, length: u32) -> DataSegment {
    DataSegment::new(length, LocalKey(KEY), address)
}

pub(crate) fn remote(key: u32, address: u64) -> RemoteMemory {
    RemoteMemory {
        address,
        key: RemoteKey(key),
    }
}

impl Work {
    pub(crate) fn send(from: u64, length: u32) -> Self {
        Self(SendOpcode::Send, data(from, length).as_bytes().into())
    }

    pub(crate) fn rdma(opcode: SendOpcode, local: DataSegment, target: RemoteMemory) -> Self {
        Self(
            opcode,
            [RemoteSegment::new(target).as_bytes(), local.as_bytes()].concat(),
        )
    }

    /// Writes the bytes at `address` to the same place at the peer.
    pub(crate) fn write(address: u64, length: u32) -> Self {
        Self::rdma(
            SendOpcode::Write,
            data(address, length),
            remote(KEY, address),
        )
    }

    /// Reads the bytes at `address` from the same place at the peer.
    pub(crate) fn read(address: u64, length: u32) -> Self {
        Self::rdma(
            SendOpcode::Read,
            data(address, length),
            remote(KEY, address),
        )
    }

    pub(crate) fn add(address: u64, amount: u64) -> Self {
        let target = RemoteSegment::new(remote(KEY, address));
        let operands = AtomicSegment {
            swap_or_add: amount.into(),
            compare: 0.into(),
        };
        let body = [
            target.as_bytes(),
            operands.as_bytes(),
            data(address, 8).as_bytes(),
        ]
        .concat();
        Self(SendOpcode::FetchAdd, body)
    }
}

pub(crate) struct Card {
    pub fabric: SharedFabric,
    pub node: NodeId,
    pub host: Arc<Mutex<Host>>,
    /// How many sends, receives, completions and events have gone by.
    pub counts: [u64; 4],
}

impl Card {
    pub(crate) fn chip<R>(&self, action: impl FnOnce(&mut Chip) -> R) -> R {
        action(self.fabric.lock().node_mut(self.node).unwrap())
    }

    pub(crate) fn host(&self) -> MutexGuard<'_, Host> {
        self.host.lock().unwrap()
    }

    /// Runs the fabric until only timers are left.
    pub(crate) fn step(&self) {
        self.fabric.lock().run_until_idle();
    }

    /// Runs it for longer than any retry takes.
    pub(crate) fn settle(&self) {
        self.fabric.lock().run_for(Duration::from_secs(1));
    }

    pub(crate) fn put(&self, address: u64, value: &(impl IntoBytes + Immutable + ?Sized)) {
        Slot(self.host.clone())
            .write(address, value.as_bytes())
            .unwrap();
    }

    pub(crate) fn get<T: FromBytes>(&self, address: u64) -> T {
        T::read_from_prefix(&self.host().ram[address as usize..])
            .unwrap()
            .0
    }

    pub(crate) fn bytes(&self, address: u64, length: u32) -> Vec<u8> {
        self.host()
            .range(address, length as usize)
            .unwrap()
            .to_vec()
    }

    /// Stores bytes that differ with `seed`, and returns them.
    pub(crate) fn fill(&self, address: u64, length: u32, seed: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        self.put(address, &bytes[..]);
        bytes
    }

    pub(crate) fn register(&self, offset: usize) -> u32 {
        let mut word = [0; 4];
        self.chip(|chip| chip.bar_read(Bar::Registers, offset as u64, &mut word));
        u32::from_be_bytes(word)
    }

    pub(crate) fn set_register(&self, offset: usize, value: u32) {
        self.chip(|chip| chip.bar_write(Bar::Registers, offset as u64, &value.to_be_bytes()));
    }

    /// Writes the command register, without running the fabric.
    pub(crate) fn issue(&self, command: CommandWord, modifier: u32, input: u64) {
        let mut hcr = Hcr::default();
        (hcr.input, hcr.modifier, hcr.output) = (input.into(), modifier.into(), MAILBOX.into());
        hcr.command = command.with_go(true);
        for (index, word) in hcr.as_bytes().as_chunks().0.iter().enumerate() {
            self.set_register(register::HCR + 4 * index, u32::from_be_bytes(*word));
        }
    }

    /// The status of a polled command, once it has ended.
    pub(crate) fn status(&self) -> Option<Status> {
        let word = CommandWord::from_bits(self.register(register::HCR_COMMAND).into());
        (!word.go()).then(|| word.status())
    }

    pub(crate) fn try_command(
        &self,
        (opcode, op): (Opcode, u8),
        modifier: u32,
        input: &(impl IntoBytes + Immutable),
    ) -> Option<Status> {
        self.put(MAILBOX, input);
        self.issue(
            CommandWord::new().with_opcode(opcode).with_op(op),
            modifier,
            MAILBOX,
        );
        self.step();
        self.status()
    }

    #[track_caller]
    pub(crate) fn command(
        &self,
        opcode: Opcode,
        modifier: u32,
        input: &(impl IntoBytes + Immutable),
    ) {
        assert_eq!(
            self.try_command((opcode, 0), modifier, input),
            Some(Status::OK),
            "{opcode}"
        );
    }

    pub(crate) fn ring_on(&self, page: u64, doorbell: Doorbell) {
        let (offset, bytes) = doorbell.encode();
        self.chip(|chip| chip.bar_write(Bar::Doorbells, (page << 12) + offset as u64, &bytes));
    }

    pub(crate) fn ring(&self, doorbell: Doorbell) {
        self.ring_on(PAGE, doorbell);
    }

    /// Writes and links sends, and returns the doorbell that would start them.
    pub(crate) fn write_sends(&mut self, works: &[Work]) -> Doorbell {
        self.write_chain(works, false)
    }

    fn write_chain(&mut self, works: &[Work], fence: bool) -> Doorbell {
        let slot = |count: u64| SENDS_AT + 128 * (count % ENTRIES);
        let mut doorbell = None;
        for Work(opcode, body) in works {
            let (at, before) = (slot(self.counts[0]), slot(self.counts[0] + ENTRIES - 1));
            self.counts[0] += 1;
            let flags = WqeFlags {
                signal: true,
                solicited: false,
            }
            .encode_send();
            self.put(
                at,
                &WqeHeader {
                    flags,
                    ..WqeHeader::default()
                },
            );
            self.put(at + 16, &body[..]);
            let (address, size) = (
                WqeAddress::new(at as u32),
                WqeSize::new(1 + body.len() as u32 / 16),
            );
            let opcode = opcode.code();
            self.put(
                before,
                &Link {
                    address,
                    opcode,
                    size,
                    fence,
                    doorbell: doorbell.is_none(),
                }
                .encode(),
            );
            doorbell.get_or_insert(Doorbell::Send {
                queue: QP.get(),
                address,
                opcode,
                size,
                fence,
            });
        }
        doorbell.unwrap()
    }

    pub(crate) fn post(&mut self, works: &[Work]) {
        let doorbell = self.write_sends(works);
        self.ring(doorbell);
    }

    pub(crate) fn post_fenced(&mut self, work: Work) {
        let doorbell = self.write_chain(&[work], true);
        self.ring(doorbell);
    }

    /// Writes a receive, and returns the doorbell that would post it.
    pub(crate) fn write_receive(&mut self, address: u64, length: u32) -> Doorbell {
        let slot = |count: u64| WqeAddress::new((RECEIVES_AT + 64 * (count % ENTRIES)) as u32);
        let (at, size) = (slot(self.counts[1]), WqeSize::new(2));
        self.counts[1] += 1;
        let link = Link {
            address: slot(self.counts[1]),
            opcode: Link::RECEIVE,
            size,
            fence: false,
            doorbell: true,
        };
        self.put(at.get().into(), &link.encode());
        self.put(u64::from(at.get()) + 16, &data(address, length));
        Doorbell::Receive {
            queue: QP.get(),
            address: at,
            size,
            count: 1,
        }
    }

    pub(crate) fn receive(&mut self, address: u64, length: u32) {
        let doorbell = self.write_receive(address, length);
        self.ring(doorbell);
    }

    /// Takes the next entry of the ring at `start`, which `counts[which]` follows.
    fn take_entry(&mut self, start: u64, which: usize) -> Option<[u8; EQE_BYTES]> {
        let at = start + 32 * (self.counts[which] % ENTRIES);
        let entry = Some(self.get::<[u8; 32]>(at)).filter(|entry| entry[31] != Cqe::CARD_OWNED)?;
        self.put(at + 31, &Cqe::CARD_OWNED);
        self.counts[which] += 1;
        Some(entry)
    }

    /// Takes the completions that are there, and returns their statuses.
    pub(crate) fn poll(&mut self) -> Vec<verbs::Status> {
        let next = || {
            let entry = self.take_entry(CQ_AT, 2)?;
            self.ring(Doorbell::Cq(CQ, CqCommand::Advance(1)));
            Some(match Cqe::decode(&entry).outcome {
                CqeOutcome::Success(_) => verbs::Status::Success,
                CqeOutcome::Failure(failure) => failure.syndrome.status(),
            })
        };
        std::iter::from_fn(next).collect()
    }

    /// Takes the events that are there.
    pub(crate) fn events(&mut self) -> Vec<Eqe> {
        let next = || {
            let entry = self.take_entry(EQ_AT, 3)?;
            self.ring(Doorbell::Eq(EQ, EqCommand::Advance));
            Eqe::decode(&entry)
        };
        std::iter::from_fn(next).collect()
    }

    /// Takes the violations so far, which must be exactly these.
    #[track_caller]
    pub(crate) fn expect_violations(&self, expected: &[(Object, Rule)]) {
        let found = self.chip(Chip::take_violations);
        let found: Vec<_> = found
            .iter()
            .map(|broken| (broken.object, broken.rule))
            .collect();
        assert_eq!(found, expected);
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.expect_violations(&[]);
        }
    }
}
