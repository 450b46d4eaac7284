//! The slow path of a packet, taken only once there is a capture, a tap or a fault.

use super::fault::{Effect, Event};
use super::network::InFlight;
use super::recording::Capture;
use super::{Fabric, Fault, Sighting};
use crate::capture::crc;

/// Returns false once nobody is listening.
type Tap = Box<dyn FnMut(&Sighting<'_>) -> bool + Send>;

/// Everything that wants to see packets.
#[derive(Default)]
pub(super) struct Watch {
    pub capture: Option<Capture>,
    pub taps: Vec<Tap>,
    pub faults: Vec<Fault>,
    pub loss: f64,
    pub lost: u64,
}

impl Fabric {
    pub(super) fn watch(&mut self) -> &mut Watch {
        self.watch.get_or_insert_default()
    }

    /// Shows a packet to whatever is watching its link, which is its first if `leaving`. Returns the
    /// packet if it goes on now.
    #[inline(never)]
    pub(super) fn inspect(&mut self, mut flight: InFlight, leaving: bool) -> Option<InFlight> {
        let (time, to) = (self.network.now, flight.to());
        let from = self.network.reachable(to)?;
        let watch = self.watch.as_mut()?;
        let random = &mut self.network.random;

        if leaving && let Some(capture) = &mut watch.capture {
            crc::seal(flight.packet.bytes_mut());
            capture.attempt(|writer| writer.write(time, flight.packet.bytes()));
        }
        let sighting = Sighting {
            time,
            from,
            to,
            packet: &flight.packet,
        };
        if leaving {
            watch.taps.retain_mut(|tap| tap(&sighting));
            if watch.loss > 0.0 && random.f64() < watch.loss {
                watch.lost += 1;
                return None;
            }
        }

        let mut faults = watch.faults.iter_mut();
        let effect = faults.find_map(|fault| fault.strike(&sighting, leaving, random));
        let overtaken = self.timeline.overtaken(to);
        let is_overtaking = overtaken.is_some();
        if let Some(overtaken) = overtaken {
            self.network.resume_next(overtaken);
        }
        match effect {
            None => {}
            Some(Effect::Drop) => return None,
            Some(Effect::Duplicate) => self.network.resume_next(flight.clone()),
            Some(Effect::Reorder) if is_overtaking => {}
            Some(Effect::Reorder) => {
                self.timeline.hold_until_overtaken(time, flight);
                return None;
            }
            Some(Effect::Delay(span)) => {
                self.timeline.hold(time + *span, flight);
                return None;
            }
            Some(Effect::Rewrite(change)) => change(&mut flight.packet),
            Some(Effect::Corrupt) => {
                let bytes = flight.packet.bytes_mut();
                crc::seal(bytes);
                let bit = self.network.random.u32(..bytes.len() as u32 * 8) as usize;
                bytes[bit / 8] ^= 1 << (bit % 8);
                if !crc::check(bytes).is_intact() {
                    self.call(to.node, |node, _| node.receive_damaged(to.port));
                    return None;
                }
            }
        }
        Some(flight)
    }

    /// Releases the held packets and runs the actions whose time has come.
    #[cold]
    pub(super) fn run_timeline(&mut self) {
        for event in self.timeline.take_due(self.network.now) {
            match event {
                Event::Release(flight) => self.network.resume_last(flight),
                Event::Action(action) => action(self),
            }
        }
    }
}
