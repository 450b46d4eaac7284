//! The card's side of one completion queue, with no chip behind it, so that a run costs little.

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;
use std::rc::Rc;

use tavor_hca::Error;
use tavor_hca::boundary::{CqRequest, GroupId, Memory, Privileged, Purpose, Verb};
use tavor_hca::hw::queue::{CqCommand, Cqe, Doorbell, Link, WqeAddress, WqeSize};
use tavor_hca::platform::PAGE_SIZE;
use tavor_ib::LocalKey;
use zerocopy::{FromBytes, IntoBytes};

/// What follows every allocation, and must never change.
const GUARD: [u8; 64] = [0xa5; 64];

pub(super) type Doorbells = Rc<RefCell<Vec<Doorbell>>>;
pub(super) type Entry = [u8; Cqe::SIZE];

/// Zeroed memory, followed by a guard.
struct Block(NonNull<u8>, Layout);

impl Block {
    fn new(size: usize, align: usize) -> Self {
        let layout = Layout::from_size_align(size + GUARD.len(), align).expect("it is small");
        // SAFETY: the layout is not empty, and the guard is its last bytes.
        unsafe {
            let start = NonNull::new(alloc::alloc_zeroed(layout)).expect("there is memory");
            start.add(size).cast().write(GUARD);
            Self(start, layout)
        }
    }

    /// The `N` bytes at `offset`.
    fn at<const N: usize>(&self, offset: usize) -> NonNull<[u8; N]> {
        assert!(offset + N <= self.1.size());
        // SAFETY: that was just checked.
        unsafe { self.0.add(offset) }.cast()
    }

    fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: the bytes are this block's, and the driver is not running.
        unsafe { self.at(offset).read() }
    }

    fn write<const N: usize>(&self, offset: usize, bytes: [u8; N]) {
        // SAFETY: as in `read`.
        unsafe { self.at(offset).write(bytes) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let guard = self.read(self.1.size() - GUARD.len());
        // SAFETY: it was allocated so.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) };
        assert!(
            guard == GUARD || std::thread::panicking(),
            "the driver overran its memory"
        );
    }
}

pub(super) struct Card {
    doorbells: Doorbells,
    /// The upper half of every key, which marks it as the group's.
    brand: u32,
    /// The shared and the private part of each allocation, by the lower half of its key.
    blocks: Vec<Option<[Block; 2]>>,
    /// The number of each work queue, and the key of its memory.
    queues: Vec<(u32, u32)>,
    /// The key of the ring, and its size.
    ring: (u32, u32),
    producer: u32,
    /// What the last resize was told of that.
    answer: u32,
    /// How many entries the driver has yet to give back.
    held: u32,
    /// Whether an entry has been written out of turn, after which no count is of use.
    scribbled: bool,
    /// Whether a resize restarts the indices, as old firmware does.
    pub restarts: bool,
    /// The last order to the queue that was not to advance.
    pub armed: Option<CqCommand>,
}

impl Card {
    pub(super) fn new(doorbells: Doorbells, key: LocalKey) -> Self {
        Self {
            doorbells,
            brand: key.0 & 0xffff_0000,
            blocks: Vec::new(),
            queues: Vec::new(),
            ring: (0, 1),
            producer: 0,
            answer: 0,
            held: 0,
            scribbled: false,
            restarts: false,
            armed: None,
        }
    }

    fn memory(&self, key: u32) -> &Block {
        &self.blocks[usize::from(key as u16)]
            .as_ref()
            .expect("the card's memory was freed")[0]
    }

    /// Obeys the doorbells that have been rung, and gives the addresses of the WQEs that they post.
    pub(super) fn listen(&mut self) -> Vec<WqeAddress> {
        let mut posted = Vec::new();
        for doorbell in self.doorbells.take() {
            match doorbell {
                Doorbell::Cq(_, CqCommand::Advance(count)) => {
                    assert!(
                        self.scribbled || count <= self.held,
                        "more was consumed than produced"
                    );
                    self.held = self.held.saturating_sub(count);
                }
                Doorbell::Cq(_, command) => self.armed = Some(command),
                Doorbell::Send { queue, address, .. } => {
                    let goes_on = |link: &Link| link.size != WqeSize::NONE && !link.doorbell;
                    let next = |&at: &_| {
                        Some(self.link(queue, at))
                            .filter(goes_on)
                            .map(|it| it.address)
                    };
                    posted.extend(std::iter::successors(Some(address), next).take(64));
                }
                Doorbell::Receive {
                    queue,
                    address,
                    count,
                    ..
                } => {
                    let next = |&at: &_| Some(self.link(queue, at).address);
                    posted.extend(std::iter::successors(Some(address), next).take(count as usize));
                }
                Doorbell::Eq(..) => panic!("a group has no event queue"),
            }
        }
        posted
    }

    fn link(&self, queue: u32, at: WqeAddress) -> Link {
        let (_, key) = self
            .queues
            .iter()
            .rfind(|it| it.0 == queue)
            .expect("the queue exists");
        Link::decode(zerocopy::transmute!(
            self.memory(*key).read::<8>(at.get() as usize)
        ))
    }

    pub(super) fn held(&self) -> u32 {
        self.held
    }

    pub(super) fn is_full(&self) -> bool {
        self.held + 1 >= self.ring.1
    }

    /// Writes the next entry, for which there must be room.
    pub(super) fn produce(&mut self, mut entry: Entry) {
        let (ring, offset) = (self.memory(self.ring.0), self.producer as usize * Cqe::SIZE);
        let [owner] = ring.read(offset + Cqe::OWNER_OFFSET);
        assert!(
            self.scribbled || owner & Cqe::CARD_OWNED != 0,
            "a free entry was not given back"
        );
        entry[Cqe::OWNER_OFFSET] &= !Cqe::CARD_OWNED;
        ring.write(offset, entry);
        (self.producer, self.held) = ((self.producer + 1) % self.ring.1, self.held + 1);
    }

    /// Writes any entry, whoever owns it.
    pub(super) fn scribble(&mut self, index: u8, entry: Entry) {
        self.scribbled = true;
        let offset = (u32::from(index) % self.ring.1) as usize * Cqe::SIZE;
        self.memory(self.ring.0).write(offset, entry);
    }

    fn resize(&mut self, request: &mut CqRequest) -> Result<(), Error> {
        let size = 1 << request.log_size;
        if request.memory == self.ring.0 && self.ring.1 == size {
            request.producer = self.answer;
            return Ok(());
        } else if self.held >= size {
            return Err(Error::TooManyEntries);
        }
        self.ring = (request.memory, size);
        (self.producer, request.producer) = match self.restarts {
            true => (self.held, self.held),
            false => (self.producer % size, CqRequest::CARRIES_ON),
        };
        self.answer = request.producer;
        Ok(())
    }

    pub(super) fn has_memory(&self) -> bool {
        self.blocks.iter().any(Option::is_some)
    }
}

// SAFETY: it gives sound memory, and each answer is one that a card could cause.
unsafe impl Privileged for Card {
    fn allocate(
        &mut self,
        _: GroupId,
        _: Purpose,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error> {
        let key = LocalKey(self.brand | self.blocks.len() as u32);
        let blocks = [Block::new(shared, PAGE_SIZE), Block::new(records, 64)];
        let memory = Memory {
            key,
            shared: blocks[0].0,
            records: blocks[1].0,
        };
        self.blocks.push(Some(blocks));
        Ok(memory)
    }

    unsafe fn release(&mut self, _: GroupId, memory: Memory) -> Result<(), Error> {
        let freed = self.blocks[usize::from(memory.key.0 as u16)].take();
        assert!(freed.is_some(), "memory was freed twice");
        Ok(())
    }

    unsafe fn call(&mut self, _: GroupId, verb: Verb, private: &mut [u8]) -> Result<(), Error> {
        self.listen();
        match verb {
            Verb::CreateCq | Verb::ResizeCq => {
                let mut request = CqRequest::read_from_bytes(private).expect("it is that verb's");
                self.resize(&mut request)?;
                private.copy_from_slice(request.as_bytes());
            }
            // Both requests begin with the number and the key.
            Verb::CreateQp | Verb::CreateSrq => {
                let ([number, key], _) =
                    <[u32; 2]>::read_from_prefix(private).expect("it has them");
                self.queues.push((number, key));
            }
            _ => {}
        }
        Ok(())
    }
}
