//! What is remembered of the ports, since asking the device may block.

use tavor_ib::verbs::{Control, Error, Event, PortAttributes};
use tavor_ib::{Duration, Instant, PortNumber, PortState};

/// No event marks the steps between Down and Active, so those states are trusted only this long.
const INACTIVE_LIFE: Duration = Duration::from_millis(100);

/// The first two ports, each with when it was read. Any further one is asked every time.
#[derive(Default)]
pub(crate) struct Ports([Option<(PortAttributes, Instant)>; 2]);

impl Ports {
    pub(crate) fn get(
        &mut self,
        device: &mut impl Control,
        now: Instant,
        port: PortNumber,
    ) -> Result<PortAttributes, Error> {
        let Some(entry) = self.entry(port) else {
            return device.query_port(port);
        };
        match *entry {
            Some((known, at)) if known.state == PortState::Active || now < at + INACTIVE_LIFE => {
                Ok(known)
            }
            _ => Ok(entry.insert((device.query_port(port)?, now)).0),
        }
    }

    /// Forgets the port that `event` says has changed, and names it.
    pub(crate) fn note(&mut self, event: Event) -> Option<PortNumber> {
        let (Event::PortActive(port)
        | Event::PortDown(port)
        | Event::LidChanged(port)
        | Event::GidChanged(port)
        | Event::PKeysChanged(port)
        | Event::ManagerChanged(port)
        | Event::Reregister(port)) = event
        else {
            return None;
        };
        if let Some(entry) = self.entry(port) {
            *entry = None;
        }
        Some(port)
    }

    fn entry(&mut self, port: PortNumber) -> Option<&mut Option<(PortAttributes, Instant)>> {
        self.0.get_mut(usize::from(port.0).checked_sub(1)?)
    }
}
