//! What a caller asks of either driver.

use anyhow::Result;
use tavor_ib::verbs::{AddressVector, QpCapacity, RemoteMemory, Service};
use tavor_ib::{QKey, Qpn, RemoteKey};

use crate::card::{Card, Region};

/// The entries in a ring, and the requests in a round.
pub const DEPTH: usize = 256;
/// The requests in a batch.
pub const BATCH: usize = 16;
/// The bytes in a buffer, and in a message.
pub const BYTES: usize = 64;

/// Where RDMA and datagrams go.
#[derive(Clone, Copy)]
pub struct Target {
    pub memory: RemoteMemory,
    pub qpn: Qpn,
    pub qkey: QKey,
}

pub const TARGET: Target = Target {
    memory: RemoteMemory {
        address: 0x0102_0304_0506_0708,
        key: RemoteKey(0x1112_1314),
    },
    qpn: Qpn::new(0x21_2223),
    qkey: QKey(0x3132_3334),
};

/// A queue pair, and what the card knows of it.
#[derive(Clone, Copy)]
pub struct Queues<Q> {
    pub qp: Q,
    pub number: u32,
    pub memory: Region,
}

/// What a caller takes from a successful completion.
pub struct Done<B> {
    pub tag: u64,
    pub length: u32,
    pub buffer: Option<B>,
}

/// One driver with one completion queue, used as its own interface suggests. A method that gives
/// `None` has failed. Every request is signalled, unless a [`Request`] says otherwise.
pub trait Side: Sized {
    type Buffer;
    type Qp: Copy;

    /// Opens a card, whose datagrams will take `path`.
    fn open(path: &AddressVector) -> Result<(Self, Card)>;
    fn create_qp(&mut self, service: Service, capacity: QpCapacity) -> Result<Queues<Self::Qp>>;
    /// Registers neighbouring buffers, and gives them in order.
    fn create_buffers(&mut self, count: usize) -> Result<Vec<Self::Buffer>>;

    fn send(&mut self, qp: Self::Qp, buffer: Self::Buffer, length: usize, tag: u64) -> Option<()>;
    fn send_inline(&mut self, qp: Self::Qp, bytes: &[u8], tag: u64) -> Option<()>;
    fn write(&mut self, qp: Self::Qp, message: Message<'_, Self>, tag: u64) -> Option<()>;
    fn datagram(&mut self, qp: Self::Qp, message: Message<'_, Self>, tag: u64) -> Option<()>;
    fn receive(&mut self, qp: Self::Qp, buffer: Self::Buffer, tag: u64) -> Option<()>;
    /// Posts exactly [`BATCH`] with one doorbell.
    fn send_all(&mut self, qp: Self::Qp, batch: impl Batch<Self>, length: usize) -> Option<()>;
    /// The same.
    fn receive_all(&mut self, qp: Self::Qp, batch: impl Batch<Self>) -> Option<()>;
    /// Takes a completion, if there is one, and says how many.
    fn poll(&mut self, each: impl FnOnce(Done<Self::Buffer>)) -> Option<usize>;
    /// Takes up to [`BATCH`].
    fn poll_all(&mut self, each: impl FnMut(Done<Self::Buffer>)) -> Option<usize>;

    /// Posts any requests to a send queue, with one doorbell.
    fn post(&mut self, qp: Self::Qp, requests: Vec<(Request, Vec<Self::Buffer>)>) -> Option<()>;
    /// Posts one receive into all of `buffers`.
    fn receive_scattered(&mut self, qp: Self::Qp, buffers: Vec<Self::Buffer>) -> Option<()>;
    /// Drops the buffers that no completion returned.
    fn drain(&mut self, qp: Self::Qp);
}

/// The start of a buffer, and where it goes.
pub struct Message<'a, S: Side> {
    pub buffer: S::Buffer,
    pub length: usize,
    pub to: &'a Target,
}

/// Tags and buffers.
pub trait Batch<S: Side>: Iterator<Item = (u64, S::Buffer)> {}
impl<S: Side, I: Iterator<Item = (u64, S::Buffer)>> Batch<S> for I {}

/// A request for a send queue, in full.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub verb: Verb,
    pub payload: Payload,
    pub signal: bool,
    pub solicited: bool,
    pub fence: bool,
    pub immediate: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Send,
    Datagram,
    Write,
    Read,
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum Payload {
    /// The first `length` bytes of each of `count` buffers.
    Buffers {
        count: usize,
        length: usize,
    },
    Inline(&'static [u8]),
}
