use tavor_ib::mad::subnet::*;
use tavor_ib::mad::{Attribute, Method, Notice, Status, TransactionId};
use tavor_ib::{Duration, Guid, Lid, PortNumber, PortState};
use tavor_sim::agent::{Counters, Datagram, Identity};
use tavor_sim::fabric::{Fabric, Fault, NodeId, Packet};
use tavor_sim::switch::Switch;

use crate::probe::*;

const GROUP: Lid = Lid(0xc000);
/// Directed routes from the first probe.
const NEAR: &[u8] = &[1];
const FAR: &[u8] = &[1, 3];

/// Two switches joined by their ports 3 and 4, each with a probe on ports 1 and 2. The probes have
/// LIDs 1 to 4 and the switches 5 and 6; the first probe acts as the manager.
struct Bench {
    fabric: Fabric,
    switches: [NodeId; 2],
    probes: [NodeId; 4],
}

impl Bench {
    fn cabled() -> Self {
        let mut fabric = Fabric::new(0);
        let switch = |guid| Switch::new(&Identity::switch(Guid(guid), 20, "switch"));
        let switches = [5, 6].map(|guid| fabric.add("switch", switch(guid)));
        let probes = [(0, 1), (0, 2), (1, 1), (1, 2)].map(|(switch, port)| {
            let probe = fabric.add("probe", Probe::default());
            fabric
                .connect(end(probe), switches[switch].port(PortNumber(port)))
                .unwrap();
            probe
        });
        for port in [3, 4].map(PortNumber) {
            fabric
                .connect(switches[0].port(port), switches[1].port(port))
                .unwrap();
        }
        Self {
            fabric,
            switches,
            probes,
        }
    }

    fn configured() -> Self {
        let mut bench = Self::cabled();
        for (path, lid, routes) in [(NEAR, 5, [1, 2, 3, 3, 0, 3]), (FAR, 6, [3, 3, 1, 2, 3, 0])] {
            bench.edit(path, 0, |port: &mut PortInfo| {
                (port.lid, port.manager_lid) = (Lid(lid).into(), Lid(1).into());
            });
            bench.edit(path, 0, |info: &mut SwitchInfo| info.linear_top.set(Lid(6)));
            bench.edit(path, 0, |t: &mut LinearForwardingTable| {
                t.ports[1..7].copy_from_slice(&routes)
            });
            for state in [PortState::Armed, PortState::Active] {
                (1..=4).for_each(|port| bench.set_state(path, port, state));
            }
        }
        bench
    }

    fn set_state(&mut self, path: &[u8], port: u32, state: PortState) {
        self.edit(path, port, |info: &mut PortInfo| {
            info.status.set_state(Some(state));
            info.status.set_physical(PhysicalState::new(0));
        });
    }

    /// Sends a MAD from the first probe, and returns those that reach it.
    fn exchange(&mut self, datagram: &Datagram) -> Vec<Smp> {
        let packet = Packet::with_payload(&datagram.headers(), &datagram.mad);
        assert!(self.fabric.send_from(end(self.probes[0]), packet));
        self.fabric.run_until_idle();
        self.smps()
    }

    fn smps(&mut self) -> Vec<Smp> {
        let inbox = probe(&mut self.fabric, self.probes[0]).inbox.drain(..);
        inbox
            .map(|packet| *Smp::of(packet.parse().unwrap().1.try_into().unwrap()))
            .collect()
    }

    fn directed(&mut self, path: &[u8], mut smp: Smp) -> Option<Smp> {
        smp.direct(&Vec::from_iter(path.iter().copied().map(PortNumber)));
        assert_eq!(
            smp.advance(NodeKind::ADAPTER, None),
            Hop::Send(PortNumber::ONE)
        );
        let mut response = *self.exchange(&Datagram::directed(&smp)).first()?;
        assert_eq!(
            response.advance(NodeKind::ADAPTER, Some(PortNumber::ONE)),
            Hop::Deliver
        );
        Some(response)
    }

    fn get<A: Attribute>(&mut self, path: &[u8], modifier: u32) -> A {
        let response = self
            .directed(path, request::<A>(Method::GET, modifier))
            .unwrap();
        assert_eq!(response.status(), Status::OK);
        response.read()
    }

    fn edit<A: Attribute>(&mut self, path: &[u8], modifier: u32, change: impl FnOnce(&mut A)) {
        let (mut value, mut smp) = (
            self.get(path, modifier),
            request::<A>(Method::SET, modifier),
        );
        change(&mut value);
        smp.write(&value);
        assert_eq!(self.directed(path, smp).unwrap().status(), Status::OK);
    }

    fn join(&mut self, path: &[u8], ports: u16) {
        self.edit(path, 0, |table: &mut MulticastForwardingTable| {
            table.masks[0].set(ports)
        });
    }

    /// Sends data from the first probe, and returns how many copies each probe gets.
    fn spread(&mut self, destination: Lid) -> [usize; 4] {
        assert!(
            self.fabric
                .send_from(end(self.probes[0]), numbered(destination, 0))
        );
        self.fabric.run_until_idle();
        self.probes
            .map(|probe| arrivals(&mut self.fabric, probe).len())
    }

    fn counters(&self, switch: usize, port: u8) -> Counters {
        self.fabric
            .agent(self.switches[switch])
            .unwrap()
            .port(PortNumber(port))
            .unwrap()
            .counters
    }
}

fn request<A: Attribute>(method: Method, modifier: u32) -> Smp {
    Smp::new(method, A::ID, modifier, TransactionId(1))
}

#[test]
fn only_directed_routes_cross_a_new_switch() {
    let mut bench = Bench::cabled();
    let info: NodeInfo = bench.get(&[1, 4], 0);
    assert_eq!(
        (info.node_guid.get(), info.local_port.get()),
        (Guid(6), PortNumber(4))
    );
    assert_eq!(
        bench.get::<NodeInfo>(&[1, 4, 3], 0).node_guid.get(),
        Guid(5)
    );
    for dead_end in [5, 21] {
        assert!(
            bench
                .directed(&[1, dead_end], request::<NodeInfo>(Method::GET, 0))
                .is_none()
        );
    }
    assert_eq!(bench.spread(Lid(2)), [0; 4]);
}

#[test]
fn unicast_follows_the_table_and_is_counted() {
    let mut bench = Bench::configured();
    let before = bench.counters(1, 2).transmit;
    assert_eq!(bench.spread(Lid(2)), [0, 1, 0, 0]);
    assert_eq!(bench.spread(Lid(4)), [0, 0, 0, 1]);
    let after = bench.counters(1, 2).transmit;
    assert_eq!(
        (after.packets - before.packets, after.words - before.words),
        (1, 10)
    );

    let by_lid = Datagram::subnet(Lid(1), Lid(6), &request::<NodeInfo>(Method::GET, 0));
    assert_eq!(
        bench.exchange(&by_lid)[0]
            .read::<NodeInfo>()
            .node_guid
            .get(),
        Guid(6)
    );
}

#[test]
fn what_cannot_be_forwarded_is_counted() {
    let mut bench = Bench::configured();
    bench.edit(NEAR, 0, |table: &mut LinearForwardingTable| {
        (table.ports[3], table.ports[4], table.ports[7]) = (99, 9, 2);
    });
    // No route; back the way it came; no such port; a port that is down; above the top; far above.
    for lid in [0, 1, 3, 4, 7, 0xbfff] {
        assert_eq!(bench.spread(Lid(lid)), [0; 4]);
    }
    assert_eq!(
        (
            bench.counters(0, 1).relay_errors,
            bench.counters(0, 9).transmit_discards
        ),
        (5, 1)
    );

    bench.fabric.inject(Fault::corrupt());
    assert_eq!(
        (bench.spread(Lid(2)), bench.counters(0, 1).receive_errors),
        ([0; 4], 1)
    );
}

#[test]
fn data_leaves_on_the_lane_of_its_service_level() {
    let mut bench = Bench::configured();
    let mut map_to = |lane: u8| {
        let mut smp = request::<SlToVlTable>(Method::SET, 0x0102);
        smp.data[0] = lane << 4;
        bench.directed(NEAR, smp).unwrap();
        assert!(
            bench
                .fabric
                .send_from(end(bench.probes[0]), numbered(Lid(2), 0))
        );
        bench.fabric.run_until_idle();
        probe(&mut bench.fabric, bench.probes[1])
            .inbox
            .pop()
            .map(|packet| packet.lrh().lane().get())
    };
    assert_eq!((map_to(3), map_to(15)), (Some(3), None));
}

#[test]
fn multicast_reaches_each_member_but_the_sender() {
    let mut bench = Bench::configured();
    bench.join(NEAR, 0b1110);
    bench.join(FAR, 0b1100);
    assert_eq!(bench.spread(GROUP), [0, 1, 0, 1]);
    assert_eq!(bench.spread(Lid(0xc001)), [0; 4]);
}

#[test]
fn tables_refuse_what_they_cannot_hold() {
    let mut bench = Bench::cabled();
    let upper_ports = MulticastForwardingTable::modifier(31, 1);
    bench.edit(NEAR, upper_ports, |t: &mut MulticastForwardingTable| {
        t.masks[31].set(0xffff)
    });
    assert_eq!(
        bench
            .get::<MulticastForwardingTable>(NEAR, upper_ports)
            .masks[31]
            .get(),
        0b1_1111
    );
    assert_eq!(
        bench.get::<LinearForwardingTable>(NEAR, 767).ports,
        [0xff; 64]
    );

    let mut too_high = request::<SwitchInfo>(Method::SET, 0);
    too_high.write(&SwitchInfo {
        linear_top: GROUP.into(),
        ..SwitchInfo::default()
    });
    let linear = |block| request::<LinearForwardingTable>(Method::SET, block);
    let multicast = |modifier| request::<MulticastForwardingTable>(Method::SET, modifier);
    for smp in [
        too_high,
        linear(768),
        linear(u32::MAX),
        multicast(32),
        multicast(2 << 28),
    ] {
        assert_eq!(
            bench.directed(NEAR, smp).unwrap().status(),
            Status::INVALID_FIELD
        );
    }
}

#[test]
fn forwarding_loops_end_even_when_faults_feed_them() {
    let mut bench = Bench::configured();
    bench.edit(FAR, 0, |table: &mut LinearForwardingTable| {
        table.ports[4] = 4
    });
    bench.join(NEAR, 0b1_1110);
    bench.join(FAR, 0b1_1110);
    assert_eq!(bench.spread(Lid(4)), [0; 4]);
    assert!((3..200).contains(&bench.spread(GROUP).iter().sum::<usize>()));
    bench
        .fabric
        .inject(Fault::duplicate().on_link(bench.switches[0].port(PortNumber(3))));
    assert_eq!(bench.spread(Lid(4)), [0; 4]);
    assert_eq!(bench.spread(Lid(3)), [0, 0, 2, 0]);
}

#[test]
fn a_fault_meets_a_packet_once_however_long_its_route() {
    let mut bench = Bench::configured();
    let counter = bench.fabric.inject(Fault::rewrite(|_| ()));
    bench.spread(Lid(4));
    bench.get::<NodeInfo>(FAR, 0);
    assert_eq!(bench.fabric.hits(counter), 3);
}

#[test]
fn a_link_change_raises_a_trap_until_it_is_repressed() {
    let mut bench = Bench::configured();
    assert!(!bench.get::<SwitchInfo>(FAR, 0).status.port_state_change());
    bench.fabric.cut(end(bench.probes[3])).unwrap();
    bench.fabric.run_for(Duration::from_millis(100));
    let traps = bench.smps();
    assert!(traps.len() > 1 && traps.iter().all(|trap| trap.header.method == Method::TRAP));
    assert_eq!(traps[0].read::<Notice>(), Notice::link_changed(Lid(6)));
    assert!(bench.get::<SwitchInfo>(FAR, 0).status.port_state_change());

    bench.fabric.run_until_idle();
    assert!(bench.fabric.next_deadline().is_some());
    let mut repress = traps[0];
    repress.header.respond(Status::OK);
    assert!(
        bench
            .exchange(&Datagram::subnet(Lid(1), Lid(6), &repress))
            .is_empty()
    );
    bench.fabric.run_until_idle();
    assert_eq!(bench.fabric.next_deadline(), None);
}

#[test]
fn a_manager_retrains_disables_and_enables_a_link() {
    let mut bench = Bench::cabled();
    bench.set_state(NEAR, 2, PortState::Down);
    for physical in [PhysicalState::DISABLED, PhysicalState::POLLING] {
        bench.edit(NEAR, 2, |info: &mut PortInfo| {
            info.status.set_state(None);
            info.status.set_physical(physical);
        });
    }
    assert_eq!(
        probe(&mut bench.fabric, bench.probes[1]).links,
        [true, false, true, false, true]
    );
}
