//! A bound on the memory that posted work can make the model hold.

use std::collections::VecDeque;

/// Over all the queues of one chip: room for millions of WQEs.
const BYTES: usize = 256 << 20;

pub(crate) struct Allowance {
    depth: usize,
    used: usize,
}

impl Allowance {
    pub(crate) fn new(log_depth: u8) -> Self {
        Self {
            depth: 1 << log_depth,
            used: 0,
        }
    }

    /// Appends `record`, unless its queue or the chip is full.
    #[inline(always)]
    pub(crate) fn push<T>(&mut self, queue: &mut VecDeque<T>, record: T) -> Option<()> {
        if queue.len() >= self.depth {
            return None;
        }
        if queue.len() == queue.capacity() {
            self.grow(queue)?;
        }
        queue.push_back(record);
        Some(())
    }

    #[cold]
    fn grow<T>(&mut self, queue: &mut VecDeque<T>) -> Option<()> {
        let old = queue.capacity();
        if self.used + old * size_of::<T>() >= BYTES {
            return None;
        }
        queue.reserve(1);
        self.used += (queue.capacity() - old) * size_of::<T>();
        Some(())
    }

    /// Empties `queue` and takes back what it used.
    pub(crate) fn release<T>(&mut self, queue: &mut VecDeque<T>) {
        self.used -= std::mem::take(queue).capacity() * size_of::<T>();
    }

    pub(crate) fn release_all(&mut self) {
        self.used = 0;
    }
}
