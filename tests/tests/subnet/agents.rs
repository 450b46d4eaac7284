//! The subnet and performance agents, asked directly.

use tavor_ib::mad::performance::{ALL_PORTS, PerformanceMad, PortCounters, PortCountersExtended};
use tavor_ib::mad::subnet::{
    Capabilities, GuidInfo, NodeInfo, PKeyTable, PhysicalState, PortInfo, SlToVlTable, Smp,
};
use tavor_ib::mad::{
    Attribute, AttributeId, Class, Header, Method, Notice, Status, TransactionId, TrapNumber,
};
use tavor_ib::{Duration, Gid, Guid, Instant, Lid, Mtu, PKey, PortNumber, PortState, ServiceLevel};
use tavor_sim::agent::{Agent, Event, Identity};

const PORT: PortNumber = PortNumber::TWO;

/// An adapter's agent, asked through its second port, which has a link.
struct Bench {
    agent: Agent,
    now: Instant,
    key: u64,
}

impl Bench {
    fn new() -> Self {
        let mut agent = Agent::new(&Identity::adapter(Guid(0x100), 2, "bench"));
        agent.link_changed(PORT, true);
        Self {
            agent,
            now: Instant::ZERO,
            key: 0,
        }
    }

    fn ask<A: Attribute>(
        &mut self,
        method: Method,
        modifier: u32,
        data: &A,
    ) -> Option<Result<A, Status>> {
        let mut smp = Smp::new(method, A::ID, modifier, TransactionId(1));
        smp.management_key.set(self.key);
        smp.write(data);
        self.agent
            .process(self.now, PORT, smp.bytes_mut(), true)
            .then(|| match smp.header.status.get() {
                Status::OK => Ok(smp.read()),
                status => Err(status),
            })
    }

    fn get<A: Attribute + Default>(&mut self, modifier: u32) -> Option<Result<A, Status>> {
        self.ask(Method::GET, modifier, &A::default())
    }

    /// Sets PortInfo as it is, but for `change`.
    fn change(&mut self, change: impl FnOnce(&mut PortInfo)) -> Option<Result<PortInfo, Status>> {
        let mut info = *self.agent.port(PORT).unwrap().info();
        info.status = info
            .status
            .with_state(None)
            .with_physical(PhysicalState::new(0));
        change(&mut info);
        self.ask(Method::SET, 0, &info)
    }

    fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.agent.next_event()).collect()
    }

    fn count<A: Attribute>(&mut self, method: Method, data: &A) -> Result<A, Status> {
        let header = Header::new(Class::PERFORMANCE, method, A::ID, TransactionId(1));
        let mut mad = PerformanceMad {
            header,
            ..PerformanceMad::default()
        };
        mad.write(data);
        assert!(self.agent.process(self.now, PORT, mad.bytes_mut(), true));
        (mad.header.status.get() == Status::OK)
            .then(|| mad.read())
            .ok_or(mad.header.status.get())
    }
}

#[test]
fn a_fresh_port_shows_what_linux_reads_at_probe() {
    let mut bench = Bench::new();
    let node: NodeInfo = bench.get(0).unwrap().unwrap();
    assert_eq!(
        (node.port_guid.get(), node.local_port.get()),
        (Guid(0x102), PORT)
    );
    let unlinked: PortInfo = bench.get(1).unwrap().unwrap();
    assert_eq!(
        (unlinked.state(), unlinked.width_active),
        (PortState::Down, 2)
    );
    assert_eq!(unlinked.prefix.get(), Gid::DEFAULT_PREFIX);
    assert_eq!(
        bench.get::<GuidInfo>(0).unwrap().unwrap().guids[0],
        node.port_guid
    );
    assert_eq!(
        bench.get::<PKeyTable>(0).unwrap().unwrap().keys[0].get(),
        PKey::DEFAULT
    );
    assert_eq!(bench.get(1), Some(Ok(PKeyTable::default())));
    assert_eq!(bench.get::<PKeyTable>(2), Some(Err(Status::INVALID_FIELD)));
    assert_eq!(bench.get::<PortInfo>(3), Some(Err(Status::INVALID_FIELD)));
}

#[test]
fn a_port_climbs_through_its_states_in_order() {
    use PortState::*;
    let mut bench = Bench::new();
    let steps = [
        (Active, None),
        (Armed, Some(Armed)),
        (Armed, None),
        (Init, None),
        (Active, Some(Active)),
        (Down, Some(Init)),
    ];
    for (asked, shown) in steps {
        let outcome = bench
            .change(|info| info.status.set_state(Some(asked)))
            .unwrap();
        assert_eq!(
            outcome.ok().map(|info| info.state()),
            shown,
            "asked for {asked:?}"
        );
    }
    let entered = |state| Event::StateChanged { port: PORT, state };
    assert_eq!(
        bench.events(),
        [
            entered(Init),
            entered(Armed),
            entered(Active),
            Event::Retrain(PORT)
        ]
    );

    for (physical, event) in [
        (PhysicalState::DISABLED, Event::Disable(PORT)),
        (PhysicalState::POLLING, Event::Enable(PORT)),
    ] {
        bench.change(|info| info.status.set_physical(physical));
        assert_eq!(bench.events(), [event]);
    }
}

#[test]
fn a_set_with_one_bad_field_changes_nothing() {
    let faults: [fn(&mut PortInfo); 4] = [
        |info| info.control.set_neighbor_mtu(Some(Mtu::Bytes4096)),
        |info| info.control.set_operational_lanes(5),
        |info| info.width_enabled = 8,
        |info| info.manager_lid.set(Lid::FIRST_MULTICAST),
    ];
    for fault in faults {
        let mut bench = Bench::new();
        let outcome = bench.change(|info| {
            info.lid.set(Lid(8));
            fault(info);
        });
        assert_eq!(outcome, Some(Err(Status::INVALID_FIELD)));
        assert_eq!(bench.agent.port(PORT).unwrap().lid(), Lid::UNASSIGNED);
    }
}

#[test]
fn the_data_path_sees_what_a_manager_has_set() {
    let mut bench = Bench::new();
    bench.change(|info| {
        info.lid.set(Lid(8));
        info.status.set_lmc(2);
    });
    bench.ask(
        Method::SET,
        0,
        &SlToVlTable {
            lanes: 0x0123_4567_0000_000f.into(),
        },
    );
    bench.ask(
        Method::SET,
        0,
        &GuidInfo {
            guids: [Guid(0x77).into(); 8],
        },
    );
    let port = bench.agent.port(PORT).unwrap();
    assert_eq!(
        [7, 8, 11, 12].map(|lid| port.owns(Lid(lid))),
        [false, true, true, false]
    );
    assert_eq!(
        [0, 3, 15].map(|level| port.lane(ServiceLevel::new(level)).get()),
        [0, 3, 15]
    );
    assert_eq!(
        [0, 7, 8].map(|slot| port.gid(slot).map(Gid::guid)),
        [Some(Guid(0x102)), Some(Guid(0x77)), None]
    );
}

#[test]
fn the_management_key_protects_a_port_until_its_lease_ends() {
    let mut bench = Bench::new();
    let protect = |level| {
        move |info: &mut PortInfo| {
            (info.management_key, info.key_lease) = (42.into(), 5.into());
            info.status.set_key_protection(level);
        }
    };
    let shown_key =
        |bench: &mut Bench| Some(bench.get::<PortInfo>(0)?.unwrap().management_key.get());
    for (level, shown) in [(0, Some(42)), (1, Some(0)), (2, None)] {
        bench.key = 42;
        bench.change(protect(level)).unwrap().unwrap();
        bench.key = 7;
        assert_eq!((shown_key(&mut bench), bench.change(|_| ())), (shown, None));
    }
    assert_eq!(
        bench
            .agent
            .port(PORT)
            .unwrap()
            .info()
            .management_key_violations
            .get(),
        4
    );
    bench.now += Duration::from_secs(5);
    assert_eq!(shown_key(&mut bench), Some(42));
}

#[test]
fn a_change_of_capabilities_is_trapped_until_repressed() {
    let mut bench = Bench::new();
    let usual = bench.agent.port(PORT).unwrap().info().capabilities.get();
    bench
        .agent
        .set_capabilities(PORT, usual | Capabilities::CONNECTION_MANAGER);
    assert_eq!(bench.agent.trap_at(), None, "there is no manager to tell");

    bench.change(|info| (info.lid, info.manager_lid) = (Lid(8).into(), Lid(1).into()));
    bench
        .agent
        .set_capabilities(PORT, usual | Capabilities::MANAGER);
    let (_, trap) = bench.agent.poll_trap(bench.now).unwrap();
    let mut smp = *Smp::of(&trap.mad);
    assert_eq!(
        (trap.destination, smp.read::<Notice>().number.get()),
        (Lid(1), TrapNumber::CAPABILITIES_CHANGED)
    );
    assert_eq!(bench.agent.poll_trap(bench.now), None);
    assert_eq!(
        bench.agent.poll_trap(bench.agent.trap_at().unwrap()),
        Some((PORT, trap))
    );

    smp.header.respond(Status::OK);
    assert!(!bench.agent.process(bench.now, PORT, smp.bytes_mut(), true));
    assert_eq!(bench.agent.trap_at(), None);
}

#[test]
fn counters_stop_at_their_limits_and_clear_one_by_one() {
    let mut bench = Bench::new();
    for port in [PortNumber::ONE, PORT] {
        let counters = &mut bench.agent.port_mut(port).unwrap().counters;
        counters.sent(290, false);
        counters.receive_errors = 70_000;
    }
    let of = |port: PortNumber, select: u16| PortCounters {
        port: port.into(),
        select: select.into(),
        ..PortCounters::default()
    };
    let shown = |c: PortCounters| {
        (
            c.transmit_words.get(),
            c.transmit_packets.get(),
            c.receive_errors.get(),
        )
    };
    assert_eq!(
        bench.count(Method::GET, &of(PORT, !0)).map(shown),
        Ok((72, 1, 0xffff))
    );
    assert_eq!(
        bench
            .count(Method::SET, &of(PORT, 1 << 3 | 1 << 14))
            .map(shown),
        Ok((72, 0, 0))
    );
    assert_eq!(
        bench.count(Method::GET, &of(ALL_PORTS, 0)).map(shown),
        Ok((144, 1, 0xffff))
    );
    assert_eq!(
        bench.count(Method::GET, &of(PortNumber(3), 0)),
        Err(Status::INVALID_FIELD)
    );
    assert_eq!(
        bench.count(Method::GET, &PortCountersExtended::default()),
        Err(Status::UNSUPPORTED_ATTRIBUTE)
    );
}

#[test]
fn a_switchs_unicast_and_multicast_counters_clear_apart() {
    for (bit, expected) in [(2, [0, 2, 1]), (4, [3, 0, 1]), (6, [3, 2, 0])] {
        let mut bench = Bench::new();
        bench.agent = Agent::new(&Identity::switch(Guid(1), 8, ""));
        for multicast in [false, false, true] {
            let counters = &mut bench.agent.port_mut(PORT).unwrap().counters;
            counters.sent(290, multicast);
        }
        let request = PortCountersExtended {
            port: PORT.into(),
            select: (1 << bit).into(),
            ..PortCountersExtended::default()
        };
        let it = bench.count(Method::SET, &request).unwrap();
        let shown = [
            it.transmit_packets,
            it.unicast_transmit_packets,
            it.multicast_transmit_packets,
        ];
        assert_eq!(shown.map(|it| it.get()), expected);
    }
}

#[test]
fn random_requests_are_answered_or_left_untouched() {
    let mut random = fastrand::Rng::with_seed(1);
    for identity in [
        Identity::adapter(Guid(1), 2, ""),
        Identity::switch(Guid(1), 8, ""),
    ] {
        let mut agent = Agent::new(&identity);
        for _ in 0..50_000 {
            let mut smp = Smp::default();
            random.fill(smp.bytes_mut());
            let class = random
                .choice([Class::SUBNET, Class::SUBNET_DIRECTED, Class::PERFORMANCE])
                .unwrap();
            let attribute = AttributeId(random.u16(0x10..0x21));
            smp.header = Header::new(class, Method(random.u8(1..4)), attribute, TransactionId(1));
            smp.header
                .modifier
                .set(random.u32(..) & random.choice([3, 0x3_0303, !0]).unwrap());
            smp.data[1] &= 0x83;
            let request = smp;
            let answered = agent.process(
                Instant::ZERO,
                PortNumber(random.u8(..4)),
                smp.bytes_mut(),
                random.bool(),
            );
            assert!(if answered {
                smp.header.method == Method::GET_RESPONSE
            } else {
                smp == request
            });
        }
    }
}
