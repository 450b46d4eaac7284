//! The stack as an embedder uses it.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Wake;

use tavor_hca::{Profile, Signal};
use tavor_ib::mad::Attribute;
use tavor_ib::mad::cm::Request;
use tavor_ib::verbs::{Control, Event, QpCapacity, QpConfig, Service};
use tavor_ib::{Duration, PKey, PortNumber, ServiceId};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Device, Global, Host, HostConfig, HostId, Peer, Testbed};
use tavor_sim::machine::{Machine, MachineConfig};
use tavor_ulp::cm::{Endpoint, EventKind, Listen};
use tavor_ulp::sdp::{self, SocketId};
use tavor_ulp::{Cidr, Error, HostMemory, Resolution, SetupError, Stack, Token, ipoib};

use crate::rig::{LONG, PORT, SERVICE};

const ECHO: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 100), 7);

fn cidr(address: [u8; 4], prefix: u8) -> Cidr {
    Cidr::new(address, prefix).unwrap()
}

/// A bed with an echo server, and a card outside it whose interrupts are on a line.
fn card_and_echo() -> (Testbed, Machine, Device) {
    let config = HostConfig {
        addresses: vec![cidr(ECHO.0.octets(), 24)],
        ..HostConfig::default()
    };
    let boot = |machine, _| Peer::boot(machine, &config);
    let (bed, [_]) = Testbed::with_programs(Fabric::builder().build().unwrap(), boot).unwrap();
    let machine = bed.machine(&MachineConfig::default()).unwrap();
    let profile = Profile {
        signal: Signal::Line,
        ..Profile::DEFAULT
    };
    let device = Device::bring_up(machine.platform(), &profile).unwrap();
    (bed, machine, device)
}

/// Has 100 bytes echoed one by one, waking only for interrupts and deadlines, and shuts down.
fn converse<'s, D: Control>(
    bed: &mut Testbed,
    interrupted: &mut impl FnMut() -> bool,
    device: D,
    memory: &'s mut HostMemory<'s, D>,
) -> D {
    let (mut stack, _) = Stack::host(device, memory, cidr([192, 0, 2, 1], 24), 1).unwrap();
    let socket = stack.sdp().connect(ECHO).unwrap();
    let (mut sent, mut echoed, mut sleeps, mut first_echo) = (0, 0, 0, None);
    while echoed < 100 {
        stack.poll(bed.now());
        let mut byte = [0];
        if stack.socket(socket).read(&mut byte) != Err(sdp::Error::WouldBlock) {
            assert_eq!(byte, [echoed + 1]);
            first_echo.get_or_insert(bed.now());
            echoed += 1;
        }
        if sent == echoed && stack.socket(socket).write(&[sent + 1]) == Ok(1) {
            sent += 1;
        }
        if stack.arm(bed.now()).unwrap() {
            let due = stack.poll_at();
            let woken = |bed: &mut Testbed| interrupted() || due.is_some_and(|at| at <= bed.now());
            bed.run_until(LONG, woken).unwrap();
            sleeps += 1;
        }
        assert!(sleeps < 2000, "it never really sleeps");
    }
    // A missed interrupt would have left it asleep until some timer.
    assert!(bed.now() - first_echo.unwrap() < Duration::from_millis(5));
    let (device, outcome) = stack.shutdown();
    outcome.unwrap();
    device
}

fn power_off(bed: Testbed, machine: &Machine, device: Device) {
    device.shut_down().unwrap();
    assert!(machine.take_violations().is_empty());
    assert_eq!(machine.allocations(), 0);
    bed.finish().unwrap();
}

#[test]
fn a_stack_in_a_static_sleeps_between_interrupts() {
    static MEMORY: Mutex<HostMemory<'static, Device>> = Mutex::new(HostMemory::new());
    let memory = Box::leak(Box::new(MEMORY.lock().unwrap()));
    let (mut bed, machine, mut device) = card_and_echo();
    let mut handler = device.hca.take_interrupts().unwrap();
    let interrupted = &mut || machine.line_raised() && handler.handle_line(|_| ());
    let mut device = converse(&mut bed, interrupted, device, memory);
    device.hca.restore_interrupts(handler).unwrap();
    power_off(bed, &machine, device);
}

#[test]
fn a_stack_that_borrows_its_device_leaves_it_as_it_was() {
    let (mut bed, machine, mut device) = card_and_echo();
    let before = machine.allocations();
    let mut handler = device.hca.take_interrupts().unwrap();
    let interrupted = &mut || machine.line_raised() && handler.handle_line(|_| ());
    for _ in 0..3 {
        converse(&mut bed, interrupted, &mut device, &mut HostMemory::new());
        assert_eq!(machine.allocations(), before);
    }
    device.hca.restore_interrupts(handler).unwrap();
    power_off(bed, &machine, device);
}

#[test]
fn a_stack_that_cannot_start_gives_the_device_back() {
    let (bed, machine, device) = card_and_echo();
    let mut memory = HostMemory::<_>::new();
    let refused = Stack::host(device, &mut memory, cidr([224, 0, 0, 1], 4), 1).unwrap_err();
    assert_eq!(refused.error, SetupError::Ipoib(ipoib::Error::NotUnicast));
    power_off(bed, &machine, refused.returned);
}

/// Connects `client` to a new listener of `server`.
fn connect(bed: &mut Testbed, [client, server]: [HostId<Host>; 2], to: [u8; 4]) -> SocketId {
    let listener = bed[server].stack.sdp().listen(80, 1).unwrap();
    let socket = bed[client].stack.sdp().connect((to, 80)).unwrap();
    let accepted = bed.wait_for(LONG, |bed| bed[server].stack.sdp().accept(listener).ok());
    assert!(accepted.is_ok());
    bed[server].stack.sdp().unlisten(listener);
    socket
}

#[test]
fn the_users_connections_and_news_are_apart_from_those_of_sdp() {
    let (mut bed, hosts) = Testbed::with_hosts(Fabric::builder().build().unwrap()).unwrap();
    let [client, server] = hosts;
    let _sdp = bed[server].stack.sdp().listen(81, 1).unwrap();
    let mut cx = bed[server].stack.context();
    let taken = cx.listen(&Listen::new(ServiceId(0x1_0000 + 81)), Token(0));
    assert_eq!(taken, Err(Error::ServiceInUse));
    cx.listen(&Listen::new(SERVICE), Token(5)).unwrap();

    let peer = bed[server].address().unwrap();
    let path = bed.wait_for(LONG, |bed| match bed[client].stack.resolve(peer) {
        Resolution::Found(path) => Some(path),
        _ => None,
    });
    let mut cx = bed[client].stack.context();
    let cq = cx.device.create_cq(2).unwrap();
    let config = QpConfig::new(Service::Rc, cq, QpCapacity::new(1, 1));
    let (qp, qpn) = cx.device.create_qp(&config).unwrap();
    cx.connect(&path.unwrap(), SERVICE, &Endpoint::new(qp, qpn), Token(6))
        .unwrap();
    let _ = connect(&mut bed, hosts, [192, 0, 2, 2]);

    let news = hosts.map(|host| {
        let mut cx = bed[host].stack.context();
        assert_eq!(cx.next_answer(), None);
        Vec::from_iter(std::iter::from_fn(|| cx.next_connection_event()).map(|e| (e.kind, e.token)))
    });
    assert_eq!(news, [vec![], vec![(EventKind::Requested, Token(5))]]);
    let device = bed[client].stack.device_mut();
    device.destroy_qp(qp, |_, _| ()).unwrap();
    device.destroy_cq(cq).unwrap();
    bed.finish().unwrap();
}

#[test]
fn the_longest_prefix_picks_the_interface_with_its_port_and_partition() {
    let (pkey, mut fabric) = (
        PKey(0x8042),
        Fabric::builder().partition(PKey(0x8042)).build().unwrap(),
    );
    let requests = fabric.tap(|packet| {
        let mad = packet
            .mad()
            .filter(|_| packet.is_mad(tavor_ib::mad::Class::CONNECTION, Request::ID))?;
        Some((packet.from.port, mad.read::<Request>().pkey.get()))
    });
    let (mut bed, hosts) = Testbed::with_hosts(fabric).unwrap();
    let config = ipoib::Config {
        port: PortNumber::TWO,
        partition: Some(pkey),
        ..ipoib::Config::DEFAULT
    };
    let storage = || ipoib::Storage::allocate::<Global>(ipoib::Sizes::default());
    let children = [(hosts[0], 129), (hosts[1], 130)].map(|(host, number)| {
        let child = bed[host].stack.add_interface(config, storage()).unwrap();
        bed[host]
            .stack
            .add_address(child, cidr([192, 0, 2, number], 25))
            .unwrap();
        child
    });
    let _ = connect(&mut bed, hosts, [192, 0, 2, 130]);
    let _ = connect(&mut bed, hosts, [192, 0, 2, 2]);
    assert_eq!(
        Vec::from_iter(requests.try_iter()),
        [(PortNumber::TWO, pkey), (PORT, PKey::DEFAULT)]
    );

    let stack = &mut bed[hosts[0]].stack;
    assert_eq!(
        stack.resolve([198, 51, 100, 1].into()),
        Resolution::Unreachable
    );
    stack.remove_interface(children[0]).unwrap();
    assert_eq!(
        stack.remove_interface(children[0]),
        Err(SetupError::NoSuchInterface)
    );
    let added = [(); 4].map(|()| stack.add_interface(config, storage()).err());
    assert_eq!(
        added,
        [None, None, None, Some(SetupError::TooManyInterfaces)]
    );
    assert!(stack.link(children[0]).is_none());
    let again = stack.enable_sdp(
        sdp::Config::DEFAULT,
        sdp::Storage::allocate::<Global>(sdp::Sizes::default()),
    );
    assert_eq!(
        (stack.interfaces().count(), again),
        (4, Err(SetupError::SdpAlreadyEnabled))
    );
    bed.finish().unwrap();
}

struct Count(AtomicUsize);

impl Wake for Count {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn a_search_wakes_the_polling_task_only_when_it_leaves_work() {
    let (mut bed, [host]) = Testbed::with_hosts(Fabric::builder().build().unwrap()).unwrap();
    bed.run_for(Duration::from_secs(1));
    let (count, now) = (Arc::new(Count(0.into())), bed.now());
    let (stack, absent) = (&mut bed[host].stack, ECHO.0.into());
    for _ in 0..2 {
        stack.poll(now);
        stack.register_waker(&count.clone().into());
        assert_eq!(stack.resolve(absent), Resolution::Pending);
        assert_eq!(count.0.load(Ordering::Relaxed), 1);
    }
    bed.finish().unwrap();
}

#[test]
fn a_call_wakes_the_polling_task() {
    let (mut bed, [host]) = Testbed::with_hosts(Fabric::builder().build().unwrap()).unwrap();
    bed.run_for(Duration::from_secs(1));
    let (count, now) = (Arc::new(Count(0.into())), bed.now());
    let stack = &mut bed[host].stack;
    stack.register_waker(&count.clone().into());
    assert!(!stack.poll(now) && stack.poll_at().is_none_or(|at| at > now));
    assert_eq!(count.0.load(Ordering::Relaxed), 0);
    let _ = stack.sdp().connect(ECHO).unwrap();
    assert_eq!(count.0.load(Ordering::Relaxed), 1);
    assert!(stack.poll_at().is_some_and(|at| at <= now));
    bed.finish().unwrap();
}

#[test]
fn port_events_reach_the_user_and_the_oldest_give_way() {
    let (mut bed, [host]) = Testbed::with_hosts(Fabric::builder().build().unwrap()).unwrap();
    let cable = tavor_sim::host::Program::machine(&bed[host])
        .node()
        .port(PORT);
    for _ in 0..12 {
        bed.fabric().cut(cable).unwrap();
        bed.run_for(Duration::from_secs(1));
        bed.fabric().restore(cable).unwrap();
        bed.run_for(Duration::from_secs(1));
    }
    let events = Vec::from_iter(std::iter::from_fn(|| bed[host].stack.next_event()));
    assert_eq!(
        (events.len(), events.last()),
        (16, Some(&Event::PortActive(PORT)))
    );
    assert!(events.contains(&Event::PortDown(PORT)) && bed[host].stack.lost_events() >= 8);
    bed.finish().unwrap();
}
