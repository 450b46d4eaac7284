//! Frames that the IP stack has in several pieces.

use core::num::NonZeroU16;
use core::ops::{Deref, DerefMut};
use core::{fmt, mem};

use heapless::{Vec, VecView};
use tavor_ib::verbs::{Buffer, Control, Part, SendOptions, Tag};

use super::buffers::GATHERED;
use super::engine::Engine;
use super::filter::{Heading, is_special};
use super::transmit::SEND_FRAME;
use super::wire::ip::Layout;
use super::wire::{ETHERNET_HEADER, EthernetHeader, IPOIB_HEADER, IpoibHeader, read, write};
use super::{Checksums, Config, Loss};
use crate::Context;

/// How much of a frame holds the headers that decide whether it can go as it is.
const HEADERS: usize = 128;

/// A piece of an outgoing frame, in registered memory. It comes from
/// [`Link::fragment`](super::Link::fragment).
#[must_use = "its buffer is lost unless it is sent or goes back through `Link::discard`"]
pub struct Fragment<B>(pub(super) Part<B>);

impl<B: Buffer> Deref for Fragment<B> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        (self.0.buffer.get(self.0.range.clone())).unwrap_or_default()
    }
}

impl<B: Buffer> DerefMut for Fragment<B> {
    fn deref_mut(&mut self) -> &mut [u8] {
        (self.0.buffer.get_mut(self.0.range.clone())).unwrap_or_default()
    }
}

impl<B> fmt::Debug for Fragment<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fragment({} bytes)", self.0.range.len())
    }
}

/// Copies as much of a frame as fits.
fn flatten<B: Buffer>(fragments: &[Fragment<B>], mut into: &mut [u8]) {
    for fragment in fragments {
        let fitting = fragment.get(..into.len()).unwrap_or(fragment);
        let end = write(into, 0, fitting).unwrap_or(0);
        into = into.get_mut(end..).unwrap_or_default();
    }
}

impl<D: Control> Engine<'_, D> {
    /// Sends a frame's fragments as they are if it can, and else a copy. Leaves `fragments` empty.
    pub(super) fn send_gathered(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        fragments: &mut VecView<Fragment<D::Buffer>>,
        segment_size: Option<NonZeroU16>,
    ) -> Result<(), Loss> {
        let lengths = fragments.iter().map(|fragment| fragment.len());
        let length = lengths.fold(0, usize::saturating_add);
        if segment_size.is_none() && self.post_gathered(cx, fragments, length).is_some() {
            return Ok(());
        }
        let mut scratch = self.frame_buffer(length, segment_size.is_some());
        if let Ok(scratch) = &mut scratch {
            flatten(fragments, scratch.get_mut(SEND_FRAME..).unwrap_or_default());
            self.counters.copied = self.counters.copied.wrapping_add(1);
        }
        while let Some(Fragment(part)) = fragments.pop() {
            self.queues.pools.put(part.buffer);
        }
        self.send_frame(cx, scratch?, length, segment_size)
    }

    /// Posts a frame that needs no change and need not wait. Otherwise changes nothing.
    fn post_gathered(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        fragments: &mut VecView<Fragment<D::Buffer>>,
        length: usize,
    ) -> Option<()> {
        let header = read::<EthernetHeader>(fragments.first()?, 0)?;
        let mut headers = [0; HEADERS];
        flatten(fragments, &mut headers);
        let packet = headers.get(ETHERNET_HEADER..)?;
        let length = length.checked_sub(ETHERNET_HEADER)?;
        let ip = Layout::parse(header.kind, packet, length)?;
        let mut heading = Heading::new(header.kind, length);
        heading.datagram_only = false;
        self.steer(header.destination, packet, &ip, &mut heading)
            .ok()?;
        let way = &self.way(cx, &heading).ok()?;
        let as_it_is = self.pending.ahead(&heading.next_hop, 1) == 0
            && fragments.len() <= self.config.gather.into()
            && fragments.iter().all(|fragment| !fragment.is_empty())
            && ip.length == length
            && length <= way.mtu.min(self.config.mtu())
            && !heading.is_opening
            && !is_special(packet, &ip)
            && self.config.send_checksums != Checksums::Interface;
        let aim = as_it_is.then(|| self.aim(way))??;

        // The IPoIB header takes the place of the end of the Ethernet header.
        let skipped = ETHERNET_HEADER - IPOIB_HEADER;
        let first = fragments.first_mut()?;
        write(first, skipped, &IpoibHeader::from(header.kind))?;
        first.0.range.start += skipped;
        let mut parts = Vec::<_, { Config::MOST_GATHERED }>::new();
        move_all(fragments, &mut parts, |fragment| fragment.0);
        let (options, tag) = (SendOptions::default(), Tag(aim.tag.0 | GATHERED));
        if (cx
            .device
            .send_gathered(aim.qp, aim.to, &mut parts, options, tag))
        .is_ok()
        {
            self.posted(way);
            return Some(());
        }
        move_all(&mut parts, fragments, Fragment);
        let first = fragments.first_mut()?;
        first.0.range.start -= skipped;
        write(first, 0, &header);
        None
    }
}

/// Moves every item, in order, to a list that has room for them.
fn move_all<T, U>(from: &mut VecView<T>, to: &mut VecView<U>, convert: fn(T) -> U) {
    // This is `reverse`, which in a small image keeps a panic.
    let mut items = from.iter_mut();
    while let (Some(front), Some(back)) = (items.next(), items.next_back()) {
        mem::swap(front, back);
    }
    while !to.is_full()
        && let Some(item) = from.pop()
    {
        let _ = to.push(convert(item));
    }
}
