//! The performance agent. As on the real devices, only a switch has the extended counters.

use tavor_ib::mad::performance::{
    ALL_PORTS, CAN_SELECT_ALL_PORTS, HAS_EXTENDED_COUNTERS, PerformanceMad, PortCounters,
    PortCountersExtended,
};
use tavor_ib::mad::{Attribute, ClassCapabilities, ClassPortInfo, Method, Status};
use tavor_ib::{PortNumber, Timeout};

use super::{Agent, Counters, Port};

/// About a second: on an HCA the host relays each request.
const RESPONSE_TIME: Timeout = Timeout::new(18);

impl Agent {
    pub(super) fn answer_performance(
        &mut self,
        arrival: PortNumber,
        mad: &mut PerformanceMad,
    ) -> bool {
        let header = mad.header;
        if !matches!(header.method, Method::GET | Method::SET) {
            return false;
        }
        let outcome = match header.attribute.get() {
            _ if !header.has_known_version() => Err(Status::BAD_VERSION),
            ClassPortInfo::ID if header.method == Method::GET => {
                mad.write(&self.class_port_info());
                Ok(())
            }
            PortCounters::ID => self.port_counters(arrival, mad),
            PortCountersExtended::ID if self.is_switch() => self.extended_counters(arrival, mad),
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        };
        mad.header.respond(outcome.err().unwrap_or(Status::OK));
        true
    }

    fn class_port_info(&self) -> ClassPortInfo {
        let extended = if self.is_switch() {
            HAS_EXTENDED_COUNTERS
        } else {
            0
        };
        ClassPortInfo {
            base_version: 1,
            class_version: 1,
            capabilities: ClassCapabilities::new(CAN_SELECT_ALL_PORTS | extended, 0, RESPONSE_TIME),
            ..ClassPortInfo::default()
        }
    }

    fn port_counters(
        &mut self,
        arrival: PortNumber,
        mad: &mut PerformanceMad,
    ) -> Result<(), Status> {
        let PortCounters { port, select, .. } = mad.read();
        let ports = self.selected(arrival, port.get())?;
        let sum = clear_and_sum(ports, mad.header.method, |counters| {
            clear(
                select.get(),
                [
                    (2, &mut counters.link_downed),
                    (3, &mut counters.receive_errors),
                    (5, &mut counters.relay_errors),
                    (6, &mut counters.transmit_discards),
                    (11, &mut counters.management_dropped),
                    (12, &mut counters.transmit.words),
                    (13, &mut counters.receive.words),
                    (14, &mut counters.transmit.packets),
                    (15, &mut counters.receive.packets),
                ],
            );
        });
        let short = |count: u64| u16::try_from(count).unwrap_or(u16::MAX).into();
        let long = |count: u64| u32::try_from(count).unwrap_or(u32::MAX).into();
        mad.write(&PortCounters {
            port,
            select,
            link_downed: u8::try_from(sum.link_downed).unwrap_or(u8::MAX),
            receive_errors: short(sum.receive_errors),
            relay_errors: short(sum.relay_errors),
            transmit_discards: short(sum.transmit_discards),
            management_dropped: short(sum.management_dropped),
            transmit_words: long(sum.transmit.words),
            receive_words: long(sum.receive.words),
            transmit_packets: long(sum.transmit.packets),
            receive_packets: long(sum.receive.packets),
            ..PortCounters::default()
        });
        Ok(())
    }

    fn extended_counters(
        &mut self,
        arrival: PortNumber,
        mad: &mut PerformanceMad,
    ) -> Result<(), Status> {
        let PortCountersExtended { port, select, .. } = mad.read();
        let ports = self.selected(arrival, port.get())?;
        let Counters {
            transmit, receive, ..
        } = clear_and_sum(ports, mad.header.method, |counters| {
            clear(
                select.get(),
                [
                    (0, &mut counters.transmit.words),
                    (1, &mut counters.receive.words),
                    (2, &mut counters.transmit.packets),
                    (3, &mut counters.receive.packets),
                    (4, &mut counters.transmit.unicast),
                    (5, &mut counters.receive.unicast),
                    (6, &mut counters.transmit.multicast),
                    (7, &mut counters.receive.multicast),
                ],
            );
        });
        mad.write(&PortCountersExtended {
            port,
            select,
            transmit_words: transmit.words.into(),
            receive_words: receive.words.into(),
            transmit_packets: transmit.packets.into(),
            receive_packets: receive.packets.into(),
            unicast_transmit_packets: transmit.unicast.into(),
            unicast_receive_packets: receive.unicast.into(),
            multicast_transmit_packets: transmit.multicast.into(),
            multicast_receive_packets: receive.multicast.into(),
            ..PortCountersExtended::default()
        });
        Ok(())
    }

    fn selected(&mut self, arrival: PortNumber, port: PortNumber) -> Result<&mut [Port], Status> {
        if port == ALL_PORTS {
            return Ok(&mut self.ports);
        }
        let port = self.port_mut(self.named(arrival, port));
        port.map(std::slice::from_mut).ok_or(Status::INVALID_FIELD)
    }
}

/// Applies `clear` to each port if the request is a Set, and adds up what is left.
fn clear_and_sum(ports: &mut [Port], method: Method, clear: impl Fn(&mut Counters)) -> Counters {
    ports.iter_mut().fold(Counters::default(), |sum, port| {
        if method == Method::SET {
            clear(&mut port.counters);
        }
        sum + port.counters
    })
}

fn clear<const N: usize>(select: u16, counters: [(u8, &mut u64); N]) {
    for (bit, counter) in counters {
        if select >> bit & 1 == 1 {
            *counter = 0;
        }
    }
}
