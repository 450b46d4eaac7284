//! Checks that for the same requests both drivers write the same, wherever the chip reads.
//!
//! Each driver places its rings and buffers, and gets its keys and numbers, in its own way. So an
//! address, key or number is checked against that driver's own, and all else is compared.

use anyhow::{Context, Result, ensure};
use tavor_ib::verbs::{AddressVector, GlobalRoute, QpCapacity, Service};
use tavor_ib::{FlowLabel, Gid, Lid, PortNumber, ServiceLevel};

use crate::card::{Bell, Card, Region, wqe_address};
use crate::ours::Ours;
use crate::peer::Peer;
use crate::side::{BATCH, BYTES, Payload, Queues, Request, Side, Verb};

/// For each service and path. The rings wrap many times, so stale fields show.
const POSTS: usize = 400;
const MOST_PARTS: usize = 4;
const TEXT: &[u8] = b"Sixty-four bytes, all of which may be copied into the WQE itself";
const CAPACITY: QpCapacity = QpCapacity {
    sends: 7,
    receives: BATCH as u32 + 1,
    gather: MOST_PARTS as u8,
    scatter: MOST_PARTS as u8,
    inline: TEXT.len() as u16,
};

/// A field's name and value.
type Field = (&'static str, u64);

#[derive(Debug)]
enum Post {
    Sends(Vec<Request>),
    Receive,
    ReceiveBatch,
    ReceiveScattered(usize),
}

pub fn check() -> Result<()> {
    let local = AddressVector::new(PortNumber::ONE, Lid(2));
    let global = AddressVector {
        service_level: ServiceLevel::new(5),
        path_bits: 3,
        global: Some(GlobalRoute {
            gid: Gid(*b"a whole GID here"),
            source_index: 4,
            flow_label: FlowLabel::new(0xa_bcde),
            traffic_class: 0x9c,
            hop_limit: 6,
        }),
        ..AddressVector::new(PortNumber(2), Lid(0x1234))
    };
    let mut random = fastrand::Rng::with_seed(0);
    use Service::{Rc, Uc, Ud};
    for (service, path) in [(Rc, local), (Uc, local), (Ud, local), (Ud, global)] {
        let mut ours = Reader::<Ours>::new(service, &path)?;
        let mut peer = Reader::<Peer>::new(service, &path)?;
        for _ in 0..POSTS {
            let post = any_post(service, &mut random);
            let about = |driver| format!("{driver}, on {service:?}, for {post:?}");
            let ours = ours.post(&post).with_context(|| about("our driver"))?;
            let peer = peer.post(&post).with_context(|| about("libmthca"))?;
            let difference = ours.iter().zip(&peer).find(|(ours, peer)| ours != peer);
            ensure!(ours == peer, "{}: {difference:x?}", about("they disagree"));
        }
    }
    Ok(())
}

fn any_post(service: Service, random: &mut fastrand::Rng) -> Post {
    match random.u8(..8) {
        0 => Post::Receive,
        1 => Post::ReceiveBatch,
        2 => Post::ReceiveScattered(random.usize(1..=MOST_PARTS)),
        _ => {
            let count = random.usize(1..=3);
            let mut list: Vec<_> = (0..count).map(|_| any_request(service, random)).collect();
            // Its completion frees the queue for the next post.
            list[count - 1].signal = true;
            Post::Sends(list)
        }
    }
}

fn any_request(service: Service, random: &mut fastrand::Rng) -> Request {
    let (compare, swap) = (random.u64(..), random.u64(..));
    let verb = match (service, random.u8(..7)) {
        (Service::Ud, _) => Verb::Datagram,
        (Service::Rc, 0) => Verb::Read,
        (Service::Rc, 1) => Verb::CompareSwap { compare, swap },
        (Service::Rc, 2) => Verb::FetchAdd(swap),
        (_, 3 | 4) => Verb::Write,
        _ => Verb::Send,
    };
    let is_outbound = matches!(verb, Verb::Send | Verb::Datagram | Verb::Write);
    let (count, length) = match verb {
        Verb::CompareSwap { .. } | Verb::FetchAdd(_) => (1, 8),
        _ => (random.usize(..=MOST_PARTS), random.usize(1..=BYTES)),
    };
    Request {
        verb,
        payload: match is_outbound && random.u8(..3) == 0 {
            true => Payload::Inline(&TEXT[..length]),
            false => Payload::Buffers { count, length },
        },
        signal: random.bool(),
        solicited: is_outbound && random.bool(),
        fence: random.bool(),
        immediate: (is_outbound && random.bool()).then(|| random.u32(..)),
    }
}

/// Posts on one driver, and reads the result as the chip would.
struct Reader<S: Side> {
    side: S,
    card: Card,
    service: Service,
    queues: Queues<S::Qp>,
    buffers: std::vec::IntoIter<S::Buffer>,
    pool: Region,
    /// The WQEs last posted to send and to receive.
    last: [Option<u64>; 2],
    fields: Vec<Field>,
}

impl<S: Side> Reader<S> {
    fn new(service: Service, path: &AddressVector) -> Result<Self> {
        let (mut side, card) = S::open(path)?;
        Ok(Self {
            queues: side.create_qp(service, CAPACITY)?,
            buffers: side.create_buffers(POSTS * BATCH)?.into_iter(),
            pool: Region::latest(),
            side,
            card,
            service,
            last: [None; 2],
            fields: Vec::new(),
        })
    }

    fn post(&mut self, post: &Post) -> Result<Vec<Field>> {
        let (side, qp) = (&mut self.side, self.queues.qp);
        let mut take = |count| self.buffers.by_ref().take(count).collect::<Vec<_>>();
        let posted = match post {
            Post::Sends(list) => {
                let supply = |request: &Request| match request.payload {
                    Payload::Buffers { count, .. } => (*request, take(count)),
                    Payload::Inline(_) => (*request, Vec::new()),
                };
                side.post(qp, list.iter().map(supply).collect())
            }
            Post::Receive => side.receive(qp, take(1).remove(0), 0),
            Post::ReceiveBatch => side.receive_all(qp, (0..).zip(take(BATCH))),
            Post::ReceiveScattered(count) => side.receive_scattered(qp, take(*count)),
        };
        posted.context("the post was refused")?;
        match post {
            Post::Sends(_) => self.read_sends()?,
            _ => self.read_receives()?,
        }
        self.side.poll_all(drop).context("the poll failed")?;
        self.side.drain(qp);
        Ok(std::mem::take(&mut self.fields))
    }

    fn word(&self, address: u64) -> u32 {
        self.queues.memory.word(address)
    }

    fn note(&mut self, name: &'static str, value: u32) {
        self.fields.push((name, value.into()));
    }

    fn note_words(&mut self, name: &'static str, start: u64, count: usize) {
        for address in (start..).step_by(4).take(count) {
            self.note(name, self.word(address));
        }
    }

    /// Gives the first WQE's address, and the low bits of the doorbell's words.
    fn read_doorbell(&mut self, bell: Bell) -> Result<(u64, u32, u32)> {
        let [first, second] = self.card.take(bell).context("no doorbell was rung")?;
        ensure!(second >> 8 == self.queues.number, "another QP was rung");
        self.note("first doorbell word", first & 0x3f);
        self.note("second doorbell word", second & 0xff);
        Ok((wqe_address(first).into(), first & 0x3f, second & 0xff))
    }

    /// Reads the link to `wqe` from the one before it, and makes `wqe` the last of its queue.
    fn read_link(&mut self, bell: Bell, wqe: u64) -> Result<()> {
        if let Some(before) = self.last[usize::from(bell == Bell::Receive)].replace(wqe) {
            let target = self.word(before);
            ensure!(wqe == u64::from(wqe_address(target)), "a link goes astray");
            self.note("link opcode", target & 0x3f);
            self.note("link size and flags", self.word(before + 4));
        }
        Ok(())
    }

    fn follow(&self, wqe: u64) -> (u64, u32, u32) {
        let target = self.word(wqe);
        let size = self.word(wqe + 4) & 0x3f;
        (wqe_address(target).into(), target & 0x1f, size)
    }

    fn read_receives(&mut self) -> Result<()> {
        let (mut wqe, mut size, count) = self.read_doorbell(Bell::Receive)?;
        for _ in 0..count {
            self.read_link(Bell::Receive, wqe)?;
            self.note("own link opcode", self.word(wqe) & 0x3f);
            self.note("own link size and flags", self.word(wqe + 4));
            self.note("flags", self.word(wqe + 8));
            self.read_segments(wqe + 16, wqe + u64::from(size) * 16)?;
            (self.card).complete(self.queues.number, Bell::Receive, wqe as u32, 1);
            (wqe, _, size) = self.follow(wqe);
        }
        Ok(())
    }

    fn read_sends(&mut self) -> Result<()> {
        let (mut wqe, mut opcode, mut size) = self.read_doorbell(Bell::Send)?;
        while size != 0 {
            self.read_link(Bell::Send, wqe)?;
            self.note("own link size and flags", self.word(wqe + 4));
            let flags = self.word(wqe + 8);
            self.note("flags", flags);
            if matches!(opcode & 0x1f, 0x09 | 0x0b) {
                self.note("immediate", self.word(wqe + 12));
            }
            let data = self.read_headers(wqe + 16, opcode & 0x1f)?;
            self.read_segments(data, wqe + u64::from(size) * 16)?;
            if flags & 8 != 0 {
                (self.card).complete(self.queues.number, Bell::Send, wqe as u32, 0);
            }
            (wqe, opcode, size) = self.follow(wqe);
        }
        Ok(())
    }

    /// Reads the segments that come before the data, and says where they end.
    fn read_headers(&mut self, at: u64, opcode: u32) -> Result<u64> {
        if self.service == Service::Ud {
            let region = Region::with_key(self.word(at + 4)).context("the vector has no key")?;
            let vector = self.long(at + 8);
            ensure!(vector.is_multiple_of(32), "the vector is misaligned");
            let (first, domain) = (region.word(vector), self.queues.memory.domain);
            let domains = [first & 0xff_ffff, region.domain];
            ensure!(domains == [domain; 2], "the vector is of another domain");
            self.note("port", first >> 24);
            (1..8).for_each(|index| self.note("vector", region.word(vector + 4 * index)));
            self.note_words("remote QP and Q_Key", at + 32, 2);
            return Ok(at + 48);
        }
        if matches!(opcode, 0x0a | 0x0b) {
            return Ok(at);
        }
        self.note_words("remote address and key", at, 3);
        match opcode {
            0x11 => self.note_words("swap and compare", at + 16, 4),
            0x12 => self.note_words("addend", at + 16, 2),
            _ => return Ok(at + 16),
        }
        Ok(at + 32)
    }

    fn read_segments(&mut self, mut at: u64, end: u64) -> Result<()> {
        while at < end {
            let length = self.word(at);
            self.note("segment length", length);
            if length >> 31 == 0 {
                ensure!(self.word(at + 4) == self.pool.key, "a key is wrong");
                let offset = self.long(at + 8).wrapping_sub(self.pool.start);
                self.fields.push(("buffer", offset));
                at += 16;
                continue;
            }
            let bytes = u64::from(length & 0x3ff);
            for index in 0..bytes {
                let word = self.word(at + 4 + (index & !3)).to_be_bytes();
                self.note("inline byte", word[index as usize % 4].into());
            }
            at += (4 + bytes).next_multiple_of(16);
        }
        Ok(())
    }

    fn long(&self, address: u64) -> u64 {
        u64::from(self.word(address)) << 32 | u64::from(self.word(address + 4))
    }
}
