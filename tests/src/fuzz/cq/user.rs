//! The driver's user: three queue pairs and a shared receive queue, on one completion queue.

use tavor_hca::hw::queue::CqCommand;
use tavor_hca::{Buffer, Cq, Error, Post, Qp, Resize, Srq};
use tavor_ib::verbs::{
    AddressVector, Destination, Notify, Operation, Part, QpAttributes, QpCapacity, QpConfig,
    RemoteMemory, Service, SrqConfig, Tag,
};
use tavor_ib::{Lid, PortNumber, QKey, Qpn, RemoteKey};

use super::card::Card;
use super::ledger::{Ledger, Queue, Request};
use crate::fuzz::input::{Input, bit};
use crate::fuzz::platform::Group;

const BUFFER: u32 = 64;
const PATH: AddressVector = AddressVector::new(PortNumber::ONE, Lid(1));
/// The service of each queue pair, and whether it uses the shared queue.
const KINDS: [(Service, bool); 3] = [
    (Service::Rc, false),
    (Service::Rc, true),
    (Service::Ud, false),
];

pub(super) struct User {
    pub card: Card,
    pub ledger: Ledger,
    group: Group,
    cq: Cq,
    srq: Srq,
    qps: Vec<(Qp, Qpn)>,
    depth: u32,
    last_tag: u64,
    /// A resize that has been prepared, and whether the card has switched rings.
    resize: Option<(Resize, bool)>,
}

impl User {
    pub(super) fn new(mut group: Group, mut card: Card, input: &mut Input<'_>) -> Self {
        let (depth, entries) = (1 + input.below(6) as u32, 1 + input.below(20) as u32);
        let config = SrqConfig {
            receives: depth,
            scatter: 2,
        };
        let mut user = Self {
            ledger: Ledger::new(group.create_pool(&mut card, BUFFER as usize, 80).unwrap()),
            cq: group.create_cq(&mut card, entries).unwrap(),
            srq: group.create_srq(&mut card, &config).unwrap(),
            card,
            group,
            qps: Vec::new(),
            depth,
            last_tag: 0,
            resize: None,
        };
        assert!(user.group.capacity(user.cq).unwrap() >= entries);
        user.qps = (0..KINDS.len()).map(|index| user.create(index)).collect();
        user
    }

    fn create(&mut self, index: usize) -> (Qp, Qpn) {
        let (service, shares) = KINDS[index];
        let capacity = QpCapacity {
            gather: 2,
            scatter: 2,
            ..QpCapacity::new(self.depth, self.depth)
        };
        let config = QpConfig {
            srq: shares.then_some(self.srq),
            ..QpConfig::new(service, self.cq, capacity)
        };
        let (qp, qpn) = self.group.create_qp(&mut self.card, &config).unwrap();
        self.make_ready(qp);
        (qp, qpn)
    }

    fn make_ready(&mut self, qp: Qp) {
        let (path, remote_qpn, qkey) = (Some(PATH), Some(Qpn::new(2)), Some(QKey(0)));
        let attributes = QpAttributes {
            path,
            remote_qpn,
            qkey,
            ..QpAttributes::default()
        };
        self.group
            .make_ready(&mut self.card, qp, &attributes)
            .unwrap();
    }

    /// Any work queue, and the queue pair that reports its completions.
    pub(super) fn queue(&self, input: &mut Input<'_>) -> (Queue, Qpn) {
        let choice = input.below(2 * KINDS.len());
        let qpn = self.qps[choice / 2].1;
        match (choice % 2, KINDS[choice / 2].1) {
            (0, _) => (Queue::Sends(qpn), qpn),
            (_, false) => (Queue::Receives(qpn), qpn),
            (_, true) => (Queue::Shared, qpn),
        }
    }

    pub(super) fn send(&mut self, input: &mut Input<'_>) {
        let index = input.below(KINDS.len());
        let (qp, qpn) = self.qps[index];
        let address = &self.group.create_address(&PATH).unwrap();
        let remote = RemoteMemory {
            address: 0,
            key: RemoteKey(0),
        };
        let (queue, ledger, last_tag) = (Queue::Sends(qpn), &mut self.ledger, &mut self.last_tag);
        let posted = if KINDS[index].0 == Service::Ud {
            let mut datagrams = self.group.datagrams(qp).unwrap();
            batch(ledger, last_tag, queue, input, |parts, post, _| {
                datagrams
                    .send(
                        Destination {
                            address,
                            qpn,
                            qkey: QKey(0),
                        },
                        parts,
                        post,
                    )
                    .map_err(|it| it.error)?;
                Ok(Operation::Send)
            })
        } else {
            let mut sends = self.group.sends(qp).unwrap();
            batch(ledger, last_tag, queue, input, |parts, post, reads| {
                match reads {
                    true => sends.read(parts, remote, post).map(|()| Operation::Read),
                    false => sends.send(parts, post).map(|()| Operation::Send),
                }
                .map_err(|it| it.error)
            })
        };
        self.ledger.posted(posted, self.card.listen());
    }

    pub(super) fn receive(&mut self, input: &mut Input<'_>) {
        let index = input.below(KINDS.len());
        let (queue, receives) = match (self.qps[index], KINDS[index].1) {
            ((qp, qpn), false) => (Queue::Receives(qpn), self.group.receives(qp)),
            (_, true) => (Queue::Shared, self.group.shared_receives(self.srq)),
        };
        let mut receives = receives.unwrap();
        let post = move |parts: &mut Parts, post: Post, _| {
            receives
                .post_scattered(parts, post.tag)
                .map(|()| Operation::Receive)
        };
        let posted = batch(&mut self.ledger, &mut self.last_tag, queue, input, post);
        self.ledger.posted(posted, self.card.listen());
    }

    /// Whether the driver can see all that an honest card has written.
    fn sees_all(&self) -> bool {
        self.ledger.honest && !matches!(self.resize, Some((_, true)))
    }

    pub(super) fn poll(&mut self, input: &mut Input<'_>) {
        let (waiting, mut list) = (self.ledger.expected.len(), heapless::Vec::<_, 4>::new());
        let (budget, taken) = match input.below(6) {
            0 | 1 => (
                1,
                self.group
                    .poll(self.cq)
                    .map(|done| list.extend(done))
                    .map(|()| list.len()),
            ),
            2 => (
                4,
                self.group
                    .poll4wc(self.cq, &mut list)
                    .map(|filled| filled.len()),
            ),
            choice => (
                choice - 1,
                self.group
                    .poll_each(self.cq, choice - 1, |done| list.push(done).unwrap()),
            ),
        };
        match taken {
            Ok(count) => assert!(count == list.len() && count <= budget),
            Err(error) => {
                assert!(error == Error::BadCompletion && list.is_empty() && !self.ledger.honest)
            }
        }
        assert!(
            !self.sees_all() || list.len() == waiting.min(budget),
            "a completion is missing"
        );
        list.into_iter().for_each(|done| self.ledger.polled(done));
    }

    pub(super) fn drain(&mut self) {
        for &(qp, _) in &self.qps {
            while let Some((buffer, tag)) = self.group.drain(qp) {
                self.ledger.drained(buffer, tag);
            }
        }
    }

    pub(super) fn count(&mut self, input: &mut Input<'_>) {
        let (count, capacity) = (
            self.group.count(self.cq).unwrap(),
            self.group.capacity(self.cq).unwrap(),
        );
        // Each entry of the largest ring may stand for a whole queue.
        assert!(count <= 64 * self.depth);
        let wanted = 1 + input.below(capacity as usize) as u32;
        assert_eq!(self.group.peek(self.cq, wanted), Ok(count >= wanted));
        assert_eq!(self.group.arm(self.cq, Notify::Next), Ok(count != 0));
        self.group.arm_after(self.cq, wanted).unwrap();
        self.card.listen();
        if self.sees_all() {
            assert_eq!(count as usize, self.ledger.expected.len());
            // The card counts entries, and each new one is at least one completion.
            let entries = if count >= wanted {
                1
            } else {
                self.card.held() + wanted - count
            };
            assert_eq!(self.card.armed, Some(CqCommand::ArmAfter(entries)));
        }
    }

    /// The card has no room, which it may lack only if the queue holds all that it promises to.
    pub(super) fn check_capacity(&mut self) {
        let capacity = self.group.capacity(self.cq).unwrap() as usize;
        assert!(
            !self.sees_all() || self.ledger.expected.len() >= capacity,
            "it would overrun early"
        );
    }

    /// Takes the next of the three steps of a resize, or gives it up.
    pub(super) fn resize(&mut self, input: &mut Input<'_>) {
        let choice = input.byte();
        self.resize = match self.resize.take() {
            None => {
                let entries = u32::from(choice % 40) + 1;
                let resize = self.group.prepare_resize(&mut self.card, self.cq, entries);
                let fits = self.ledger.expected.len() <= entries as usize;
                assert!(resize.is_ok() || !fits || !self.ledger.honest, "{resize:?}");
                resize.ok().map(|resize| (resize, false))
            }
            Some((mut resize, false)) if !choice.is_multiple_of(8) => {
                self.card.restarts = bit(choice, 3);
                let switched = resize.call(&mut self.card).is_ok();
                Some((resize, switched))
            }
            Some((resize, _)) => {
                self.group.finish_resize(&mut self.card, resize).unwrap();
                None
            }
        };
    }

    /// Resets or replaces a queue pair.
    pub(super) fn stop(&mut self, input: &mut Input<'_>) {
        let index = input.below(KINDS.len());
        let (qp, qpn) = self.qps[index];
        // Stopping a queue pair finishes a resize that was dropped.
        self.resize = None;
        self.ledger.forget(qpn);
        let reclaim = |buffer, tag| self.ledger.drained(buffer, tag);
        if input.flag() {
            self.group.reset_qp(&mut self.card, qp, reclaim).unwrap();
            self.make_ready(qp);
        } else {
            self.group.destroy_qp(&mut self.card, qp, reclaim).unwrap();
            self.qps[index] = self.create(index);
        }
    }

    /// Polls what is left and destroys everything.
    pub(super) fn finish(mut self) -> Group {
        if let Some((resize, _)) = self.resize.take() {
            self.group.finish_resize(&mut self.card, resize).unwrap();
        }
        let Self {
            mut card,
            mut ledger,
            mut group,
            cq,
            srq,
            qps,
            ..
        } = self;
        // Each poll ends a request or drops an entry.
        let empties = (0..=ledger.open() + 64)
            .any(|_| group.poll_each(cq, 1, |it| ledger.polled(it)) == Ok(0));
        assert!(empties, "the queue never empties");
        assert!(
            !ledger.honest || ledger.expected.is_empty(),
            "a completion is missing"
        );
        let mut reclaim = |buffer, tag| ledger.take_back(buffer, tag);
        for (qp, _) in qps {
            group.destroy_qp(&mut card, qp, &mut reclaim).unwrap();
        }
        group.destroy_srq(&mut card, srq, reclaim).unwrap();
        group.destroy_cq(&mut card, cq).unwrap();
        group
            .destroy_pool(&mut card, ledger.pool)
            .expect("every buffer came back");
        assert!(!card.has_memory(), "memory was leaked");
        group
    }
}

type Parts = heapless::vec::VecView<Part<Buffer>>;

/// Has `post` put a few requests of up to two buffers on `queue`, and gives those that it took.
fn batch(
    ledger: &mut Ledger,
    last_tag: &mut u64,
    queue: Queue,
    input: &mut Input<'_>,
    mut post: impl FnMut(&mut Parts, Post, bool) -> Result<Operation, Error>,
) -> Vec<Request> {
    let mut posted = Vec::new();
    for _ in 0..=input.below(3) {
        *last_tag += 1;
        let (tag, choice) = (Tag(*last_tag), input.byte());
        let signal = !matches!(queue, Queue::Sends(_)) || choice & 3 != 0;
        let buffers = [1, 1, 2, 0][usize::from(choice >> 2 & 3)];
        let mut parts: heapless::Vec<_, 2> = (0..buffers)
            .map(|_| Part::whole(ledger.lend(tag)))
            .collect();
        match post(
            &mut parts,
            Post {
                signal,
                ..tag.into()
            },
            bit(choice, 4),
        ) {
            Ok(operation) => {
                let (length, rang) = (buffers * BUFFER, posted.is_empty());
                posted.push(Request {
                    tag,
                    queue,
                    operation,
                    length,
                    signal,
                    rang,
                });
            }
            Err(error) => assert_eq!(error, Error::QueueFull),
        }
        parts
            .into_iter()
            .for_each(|part| ledger.take_back(part.buffer, tag));
    }
    posted
}
