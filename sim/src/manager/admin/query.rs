//! What all queries share: matching by component mask, selectors, and the table of results.

use std::cmp::Ordering;

use tavor_ib::Rate;
use tavor_ib::mad::admin::{SaMad, Selected, Selector};
use tavor_ib::mad::{Attribute, Status};

/// The longest answer, in bytes: every path among 500 ports, or every port of the largest fabric.
const LONGEST_TABLE: usize = 16 << 20;

/// The records of an answer, each padded to a multiple of 8 bytes.
pub(super) struct Table {
    pub(super) bytes: Vec<u8>,
    stride: usize,
}

impl Table {
    pub(super) fn of<A: Attribute>(records: impl IntoIterator<Item = A>) -> Result<Self, Status> {
        let mut bytes = Vec::new();
        for record in records {
            if bytes.len() >= LONGEST_TABLE {
                return Err(Status::NO_RESOURCES);
            }
            bytes.extend_from_slice(record.as_bytes());
            bytes.resize(bytes.len().next_multiple_of(8), 0);
        }
        Ok(Self {
            bytes,
            stride: size_of::<A>().next_multiple_of(8),
        })
    }

    /// Those of `records` that `request` asks for. `widths` are their fields', in bits.
    pub(super) fn matching<A: Attribute>(
        request: &SaMad,
        widths: &[u16],
        records: impl IntoIterator<Item = A>,
    ) -> Result<Self, Status> {
        let pattern = Pattern::new(request, request.components.get(), widths);
        Self::of(records.into_iter().filter(|record| pattern.matches(record)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The table, if it has exactly one record.
    pub(super) fn single(self) -> Result<Self, Status> {
        match self.bytes.len().cmp(&self.stride) {
            Ordering::Less => Err(Status::NO_RECORDS),
            Ordering::Equal => Ok(self),
            Ordering::Greater => Err(Status::TOO_MANY_RECORDS),
        }
    }

    /// Puts the stride, and as much of the table as fits, in `response`.
    pub(super) fn fill(&self, response: &mut SaMad) {
        let length = self.bytes.len().min(SaMad::SEGMENT);
        response.data[..length].copy_from_slice(&self.bytes[..length]);
        response.stride.set(self.stride as u16 / 8);
    }
}

/// The bits of a request's record that its component mask says must match.
pub(super) struct Pattern {
    record: [u8; SaMad::SEGMENT],
    mask: [u8; SaMad::SEGMENT],
}

impl Pattern {
    pub(super) fn new(request: &SaMad, components: u64, widths: &[u16]) -> Self {
        let mut mask = [0; SaMad::SEGMENT];
        let mut start = 0;
        for (component, &width) in widths.iter().enumerate() {
            let field = start..start + usize::from(width);
            start = field.end;
            if components >> component & 1 == 1 {
                field.for_each(|bit| mask[bit / 8] |= 0x80 >> (bit % 8));
            }
        }
        Self {
            record: request.data,
            mask,
        }
    }

    pub(super) fn matches(&self, record: &impl Attribute) -> bool {
        let mut bytes = record.as_bytes().iter().zip(self.record).zip(self.mask);
        bytes.all(|((own, wanted), mask)| (own ^ wanted) & mask == 0)
    }
}

/// A quantity that requests bound with a selector.
#[derive(Clone, Copy)]
pub(super) enum Scale {
    Mtu,
    Rate,
    Lifetime,
}

impl Scale {
    /// A number that orders codes by what they stand for.
    pub(super) fn rank(self, code: u8) -> u32 {
        match self {
            // Codes that came later than these layouts are all faster.
            Self::Rate if code >= 2 => Rate::new(code).megabits().unwrap_or(u32::MAX),
            _ => code.into(),
        }
    }

    pub(super) fn lesser(self, one: u8, other: u8) -> u8 {
        std::cmp::min_by_key(one, other, |&code| self.rank(code))
    }

    pub(super) fn satisfies(self, code: u8, wanted: Option<Selected>) -> bool {
        let Some(wanted) = wanted else { return true };
        let order = self.rank(code).cmp(&self.rank(wanted.code()));
        match wanted.selector() {
            Selector::GreaterThan => order.is_gt(),
            Selector::LessThan => order.is_lt(),
            Selector::Exactly => order.is_eq(),
            Selector::Best => true,
        }
    }

    /// The most that satisfies `wanted` and is no more than `available`.
    pub(super) fn best(self, available: u8, wanted: Option<Selected>) -> Option<Selected> {
        let codes = match self {
            Self::Mtu => 1..=5,
            Self::Rate => 2..=10,
            Self::Lifetime => 0..=31,
        };
        let possible = codes.filter(|&code| self.rank(code) <= self.rank(available));
        let suitable = possible.filter(|&code| self.satisfies(code, wanted));
        suitable
            .max_by_key(|&code| self.rank(code))
            .map(Selected::exactly)
    }
}
