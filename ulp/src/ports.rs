//! What is remembered of the ports, since asking the device may block.

use tavor_ib::verbs::{Control, Error, Event, PortAttributes};
use tavor_ib::{Duration, Instant, PortNumber, PortState};

use crate::mad::Span;
use crate::tools::NEVER;

/// No event marks the steps between Down and Active, so those states are trusted only this long.
const INACTIVE_LIFE: Span = Span::of(Duration::from_millis(100));

/// What was read of a port, and until when that is trusted.
struct Known {
    port: PortNumber,
    attributes: PortAttributes,
    until: Instant,
}

/// The latest odd and the latest even port that were asked about.
#[derive(Default)]
pub(crate) struct Ports([Option<Known>; 2]);

impl Ports {
    pub(crate) fn get(
        &mut self,
        device: &mut impl Control,
        now: Instant,
        port: PortNumber,
    ) -> Result<&PortAttributes, Error> {
        let entry = self.entry(port);
        entry.take_if(|known| known.port != port || known.until <= now);
        match entry {
            Some(known) => Ok(&known.attributes),
            None => {
                let attributes = device.query_port(port)?;
                let until = if attributes.state == PortState::Active {
                    NEVER
                } else {
                    now + INACTIVE_LIFE
                };
                Ok(&entry
                    .insert(Known {
                        port,
                        attributes,
                        until,
                    })
                    .attributes)
            }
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
        *self.entry(port) = None;
        Some(port)
    }

    fn entry(&mut self, port: PortNumber) -> &mut Option<Known> {
        &mut self.0[usize::from(port.0 & 1)]
    }
}
