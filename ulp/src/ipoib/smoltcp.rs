//! A [`Link`] as a smoltcp device.

use core::fmt;
use core::num::{NonZeroU16, NonZeroUsize};

use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium, PacketMeta};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, HardwareAddress};
use tavor_ib::verbs::Control;

use super::engine::Engine;
use super::{Checksums, Interface, Link, Mac};
use crate::Context;

impl From<Mac> for HardwareAddress {
    fn from(mac: Mac) -> Self {
        EthernetAddress(mac.0).into()
    }
}

impl<'s, D: Control> phy::Device for Link<'_, 's, D> {
    type RxToken<'t>
        = RxToken<'t>
    where
        Self: 't;
    type TxToken<'t>
        = TxToken<'t, 's, D>
    where
        Self: 't;

    #[inline]
    fn receive(&mut self, _: Instant) -> Option<(RxToken<'_>, TxToken<'_, 's, D>)> {
        let Interface { engine, lent, .. } = &mut *self.interface;
        *lent = engine.call(&mut self.cx, |engine, cx| {
            lent.take().into_iter().for_each(|it| engine.release(it));
            engine.receive_with_room(cx)
        });
        Some((RxToken(lent.as_ref()?), TxToken::new(engine, &mut self.cx)))
    }

    #[inline]
    fn transmit(&mut self, _: Instant) -> Option<TxToken<'_, 's, D>> {
        (self.can_send()).then(|| TxToken::new(&mut self.interface.engine, &mut self.cx))
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let (engine, config) = (&self.interface.engine, self.config());
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = engine.longest_frame(false);
        let choices = [Checksum::None, Checksum::Rx, Checksum::Tx, Checksum::Both];
        let checksums = &mut capabilities.checksum;
        (checksums.tcp, checksums.udp) = config.left_to_stack(choices);
        checksums.ipv4 = checksums.tcp;
        if config.large_send && config.send_checksums != Checksums::Stack {
            capabilities.segmentation.tcpv4 = NonZeroUsize::new(engine.longest_frame(true));
        }
        capabilities
    }
}

/// A frame that smoltcp reads where it arrived.
#[derive(Debug)]
pub struct RxToken<'t>(&'t [u8]);

impl phy::RxToken for RxToken<'_> {
    #[inline]
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

/// Leave for smoltcp to build one frame in registered memory.
pub struct TxToken<'t, 's, D: Control> {
    engine: &'t mut Engine<'s, D>,
    cx: Context<'t, 's, D>,
    segment_size: Option<NonZeroU16>,
}

impl<'t, 's, D: Control> TxToken<'t, 's, D> {
    #[inline]
    fn new(engine: &'t mut Engine<'s, D>, cx: &'t mut Context<'_, 's, D>) -> Self {
        Self {
            engine,
            cx: cx.reborrow(),
            segment_size: None,
        }
    }
}

impl<D: Control> phy::TxToken for TxToken<'_, '_, D> {
    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(mut self, length: usize, fill: F) -> R {
        (self.engine).send_promised(&mut self.cx, length, self.segment_size, fill)
    }

    #[inline]
    fn set_meta(&mut self, meta: PacketMeta) {
        self.segment_size = meta.segmentation_offload_size;
    }
}

impl<D: Control> fmt::Debug for TxToken<'_, '_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TxToken").finish_non_exhaustive()
    }
}
