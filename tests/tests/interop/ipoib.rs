//! Our IPoIB against stock `ib_ipoib`, under the built-in manager and under OpenSM.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use smoltcp::iface::SocketHandle;
use smoltcp::socket::{dhcpv4, udp};
use smoltcp::wire::{Ipv4Packet, TcpPacket};
use tavor_ib::{Duration, PKey, PortNumber};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{HostConfig, HostError, HostId, IpHost, Peer, Program, Testbed};
use tavor_sim::machine::{Machine, MachineConfig};
use tavor_tests::frames::{Flow, PORT, pattern, send_in_pieces};
use tavor_tests::linux::{Boot, Command, Guest, Job, PATIENCE, Package, Rig, require};
use tavor_tests::sockets::echo_tcp;
use tavor_ulp::ipoib::{Checksums, ClientId, Config, Counters, Down, LinkState, Mode};

const CHILD: PKey = PKey(0x8003);
const LINUX: [&str; 2] = ["192.0.2.1", "2001:db8::1"];
/// Groups that Linux listens to, and groups that our hosts do.
const LINUX_GROUPS: [&str; 2] = ["239.1.0.1", "ff05::1:1"];
const OUR_GROUPS: [&str; 2] = ["239.129.0.2", "ff05::1:2"];
/// Long enough for an emulated guest on a busy machine.
const ANSWER: Duration = Duration::from_secs(60);

const SERVER: &str = include_str!("ipoib_server.py");
const CALLER: &str = include_str!("ipoib_caller.py");

/// Two of our hosts in one mode. Linux calls its server, and the test calls Linux from its client.
#[derive(Clone, Copy)]
struct Ours {
    mode: Mode,
    server: HostId<Peer>,
    server_addresses: [IpAddr; 2],
    client: HostId<IpHost>,
    client_addresses: [IpAddr; 2],
    udp: SocketHandle,
}

struct Lab {
    bed: Testbed,
    guest: Guest,
    rig: Rig,
    opensm: Option<Job>,
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

impl Lab {
    /// Runs a script in the guest, and our hosts meanwhile.
    fn run(&mut self, script: impl AsRef<str>) -> Result<String> {
        let job = self.guest.spawn(Command::shell(&script))?;
        self.bed.run_until(PATIENCE, |_| job.is_finished())?;
        job.success()
    }

    fn start_opensm(&mut self) -> Result<()> {
        let script = format!(
            "echo 'Default=0x7fff,ipoib:ALL=full; child={:#x},ipoib:ALL=full;' | tr ' ' '\\n' >partitions
             OSM_CACHE_DIR=/tmp exec opensm -f /tmp/opensm.log -P partitions -s 2",
            CHILD.partition()
        );
        self.opensm = Some(self.guest.spawn(Command::shell(script))?);
        Ok(())
    }

    fn add<P: Program>(
        &mut self,
        config: &HostConfig,
        boot: fn(Machine, &HostConfig) -> Result<P, HostError>,
    ) -> Result<HostId<P>> {
        let machine = self.bed.machine(&MachineConfig::default())?;
        Ok(self.bed.add(boot(machine, config)?))
    }

    fn add_ours(&mut self, index: usize, mode: Mode, share_receives: bool) -> Result<Ours> {
        let [server, client] = [index, index + 1].map(|index| HostConfig {
            ipoib: Config {
                mode,
                share_receives,
                ..Config::DEFAULT
            },
            ..HostConfig::numbered(index)
        });
        let addresses = |config: &HostConfig| [0, 1].map(|n| config.addresses[n].address());
        let (server_addresses, client_addresses) = (addresses(&server), addresses(&client));
        let (server, client) = (
            self.add(&server, Peer::boot)?,
            self.add(&client, IpHost::boot)?,
        );
        for group in OUR_GROUPS {
            self.bed[server].ip.join_multicast_group(ip(group))?;
        }
        let udp = self.bed[client].add_udp();
        self.bed[client]
            .sockets
            .get_mut::<udp::Socket>(udp)
            .bind(PORT)?;
        Ok(Ours {
            mode,
            server,
            server_addresses,
            client,
            client_addresses,
            udp,
        })
    }

    fn counters(&mut self, client: HostId<IpHost>) -> Counters {
        *self.bed[client].link().counters()
    }

    /// Waits for Linux's word that a datagram with `data` has passed its checksum.
    fn expect_answer(&mut self, ours: Ours, data: &[u8], limit: Duration) -> Result<()> {
        let length = (data.len() as u32).to_be_bytes();
        let expected = [&length, &data[..8], &data[data.len() - 8..]].concat();
        let answered = self.bed.run_until(limit, |bed| {
            let sockets = &mut bed[ours.client].sockets;
            let answer = sockets.get_mut::<udp::Socket>(ours.udp).recv();
            answer.is_ok_and(|(answer, _)| answer == expected)
        });
        answered.with_context(|| format!("{:?}", self.counters(ours.client)))
    }

    /// Bytes that no earlier datagram had.
    fn fresh_data(&self, length: usize) -> Vec<u8> {
        pattern(length, self.bed.now().as_nanos())
    }

    fn send_udp(&mut self, ours: Ours, to: &str, length: usize) -> Result<()> {
        // OpenSM answers a join before it has told the switches, so a first multicast may be lost.
        let attempts = if ip(to).is_multicast() { 20 } else { 1 };
        let (data, mut outcome) = (self.fresh_data(length), Ok(()));
        for _ in 0..attempts {
            let sockets = &mut self.bed[ours.client].sockets;
            (sockets.get_mut::<udp::Socket>(ours.udp)).send_slice(&data, (ip(to), Peer::PORT))?;
            outcome = self.expect_answer(ours, &data, ANSWER / attempts);
            if outcome.is_ok() {
                break;
            }
        }
        outcome.with_context(|| format!("{length} bytes of UDP to {to}"))
    }

    /// Waits until Linux has had an answer to a ping, however many it takes.
    fn reach(&mut self, address: IpAddr) -> Result<()> {
        self.run(format!("ping -c1 -i0.2 -w90 {address}")).map(drop)
    }

    fn check_pairing(&mut self, linux: Mode, ours: Ours) -> Result<()> {
        let both_connected = (linux, ours.mode) == (Mode::Connected, Mode::Connected);
        let mtu = if both_connected { 65520 } else { 2044 };
        let before = self.counters(ours.client);
        for (family, header) in [(0, 28), (1, 48)] {
            let (server, linux) = (ours.server_addresses[family], LINUX[family]);
            let size = mtu - header;
            self.run(format!(
                "ping -c1 -w60 -M do -s {size} {server}
                 head -c {size} /dev/urandom >sent
                 bash -ec 'exec 3<>/dev/udp/{server}/7; dd bs=64k <sent >&3; timeout 60 dd bs=64k count=1 <&3 >echo'
                 cmp sent echo"
            ))?;
            self.bed.ping(ours.client, ip(linux), ANSWER)?;
            self.send_udp(ours, linux, size)?;
        }
        self.check_gathering(ours, mtu)?;

        // Each pairing has its stream on one family, and each mode of ours on both.
        let to = ip(LINUX[usize::from(linux != ours.mode)]);
        echo_tcp(
            &mut self.bed,
            ours.client,
            to,
            &pattern(32 << 20, 2),
            |_| (),
        )?;

        // Linux takes connections in either mode, and opens them only in connected mode.
        let after = self.counters(ours.client);
        ensure!((after.sent_connected > before.sent_connected) == (ours.mode == Mode::Connected));
        ensure!((after.received_connected > before.received_connected) == both_connected);
        ensure!(after.cut == before.cut, "something had to be cut");
        Ok(())
    }

    fn check_gathering(&mut self, ours: Ours, mtu: usize) -> Result<()> {
        let flow = Flow {
            ports: (PORT, Peer::PORT),
            ..Flow::new(ours.client_addresses[0], ip(LINUX[0]))
        };
        let limit = usize::from(Config::DEFAULT.gather);
        let pieces = |count| Vec::from_iter((1..count).map(|n| 101 * n));
        for (cuts, copies) in [
            (pieces(1), 0),
            (pieces(limit), 0),
            (pieces(limit + 1), 1),
            (vec![9], 1),
        ] {
            let (data, before) = (self.fresh_data(mtu - 28), self.counters(ours.client).copied);
            send_in_pieces(
                &mut self.bed[ours.client].link(),
                &flow.udp(&data),
                &cuts,
                None,
            )?;
            self.expect_answer(ours, &data, ANSWER)
                .with_context(|| format!("cut at {cuts:?}"))?;
            ensure!(self.counters(ours.client).copied - before == copies);
        }
        Ok(())
    }

    fn check_multicast(&mut self, hosts: [Ours; 2]) -> Result<()> {
        let [v4, v6] = OUR_GROUPS;
        let answers = self.run(format!(
            "/usr/bin/python3 -IS - {v4} {v6} <<'END'\n{CALLER}END"
        ))?;
        for ours in hosts {
            for (address, group) in ours.server_addresses.into_iter().zip(LINUX_GROUPS) {
                ensure!(answers.contains(&format!("{address} hello")), "{answers}");
                // In connected mode that is too long for a datagram, and Linux reassembles it.
                let length = [1000, 20_000][usize::from(ours.mode == Mode::Connected)];
                self.send_udp(ours, group, length)?;
            }
        }
        Ok(())
    }

    fn check_large_send(&mut self) -> Result<()> {
        let mut config = HostConfig::at(ip("192.0.2.110"));
        (config.ipoib.large_send, config.ipoib.send_checksums) = (true, Checksums::Interface);
        let client = self.add(&config, IpHost::boot)?;
        self.bed.run_until_up()?;
        let node = self.bed[client].machine().node();
        let segments = self.bed.fabric().tap(move |packet| {
            let frame = packet.payload().strip_prefix(&[8, 0, 0, 0]);
            let ip = Ipv4Packet::new_checked(frame.filter(|_| packet.from.node == node)?).ok()?;
            let data = TcpPacket::new_checked(ip.payload()).ok()?.payload().len();
            (data > 0).then_some((ip.ident(), data))
        });
        let data = pattern(60_000, 4);
        echo_tcp(&mut self.bed, client, ip(LINUX[0]), &data, |_| ())?;
        // The segments of one large send count up from its identifier, which smoltcp leaves at 0.
        let expected = (0..).zip(data.chunks(2004).map(<[u8]>::len));
        let segments = Vec::from_iter(segments.try_iter().take(30));
        ensure!(expected.eq(segments.iter().copied()), "{segments:?}");
        Ok(())
    }

    fn check_lease(&mut self) -> Result<()> {
        let server = self.guest.spawn(
            "exec dnsmasq --no-daemon --conf-file=/dev/null --port=0 --interface=ib0 --no-ping \
             --dhcp-range=192.0.2.200,192.0.2.200 --dhcp-leasefile=/tmp/leases 2>&1",
        )?;
        server.wait_for("IP range")?;
        let client = self.add(&HostConfig::default(), IpHost::boot)?;
        self.bed.run_until_up()?;
        let socket = self.bed[client].sockets.add(dhcpv4::Socket::new());
        let address = self.bed.wait_for(ANSWER, |bed| {
            match bed[client]
                .sockets
                .get_mut::<dhcpv4::Socket>(socket)
                .poll()?
            {
                dhcpv4::Event::Configured(lease) => Some(lease.address),
                dhcpv4::Event::Deconfigured => None,
            }
        });
        let address = address.with_context(|| server.output().text())?;
        self.bed[client]
            .ip
            .update_ip_addrs(|list| list.extend([address.into()]));
        self.reach(ip("192.0.2.200"))?;

        let guid = self.bed[client].link().hardware_address().gid().guid();
        let id = ClientId::of_port(guid);
        let id = Vec::from_iter(id.as_bytes().iter().map(|byte| format!("{byte:02x}")));
        let leases = self.run("cat /tmp/leases")?;
        ensure!(leases.contains(&id.join(":")), "{leases}");
        server.stop().map(drop)
    }

    fn check_child(&mut self) -> Result<()> {
        let mut config = HostConfig::at(ip("2001:db8:3::2"));
        (config.ipoib.partition, config.ipoib.mode) = (Some(CHILD), Mode::Connected);
        self.add(&config, Peer::boot)?;
        self.bed.run_until_up()?;
        self.run(format!(
            "ip link add link ib0 name child type ipoib pkey {CHILD} mode connected
             ip address add 2001:db8:3::1/64 dev child nodad
             ip link set child mtu 65520 up
             ping -c1 -i0.2 -w90 -s 9000 2001:db8:3::2
             ip route add 2001:db8:3::2/128 dev ib0
             if ping -c1 -w2 2001:db8:3::2; then exit 1; fi"
        ))
        .map(drop)
    }

    fn check_traffic_resumes(&mut self, hosts: [Ours; 2]) -> Result<()> {
        for ours in hosts {
            // With no neighbour on record, Linux needs multicast and a path as well.
            self.run("ip neighbour flush dev ib0")?;
            for address in ours.server_addresses {
                self.reach(address)?;
            }
        }
        Ok(())
    }

    fn check_recovery(&mut self, hosts: [Ours; 2]) -> Result<()> {
        // The new manager knows of no group until its members join again.
        let node = self.bed[hosts[0].server].machine().node();
        let joins = self.bed.fabric().tap(move |it| {
            (it.from.node == node && it.mad().is_some() && it.payload()[16..18] == [0, 0x38])
                .then_some(())
        });
        match self.opensm.take() {
            Some(opensm) => opensm.stop().and_then(|_| self.start_opensm())?,
            None => self
                .bed
                .fabric()
                .manager_mut()
                .context("no manager")?
                .restart(),
        }
        self.bed.run_until(PATIENCE, |_| joins.try_recv().is_ok())?;
        self.check_traffic_resumes(hosts)
            .context("after the manager's restart")?;

        let cables = hosts.map(|it| self.bed[it.server].machine().node().port(PortNumber::ONE));
        cables
            .iter()
            .try_for_each(|&cable| self.bed.fabric().cut(cable))?;
        self.bed.run_until(ANSWER, |bed| {
            hosts
                .iter()
                .all(|it| bed[it.server].link().state() == LinkState::Down(Down::NoLink))
        })?;
        cables
            .iter()
            .try_for_each(|&cable| self.bed.fabric().restore(cable))?;
        self.check_traffic_resumes(hosts)
            .context("after our links' flap")
    }
}

fn check_everything(built_in_manager: bool) -> Result<()> {
    require(&[
        Package::new("python3", "/usr/bin/python3"),
        Package::new("dnsmasq-base", "/usr/sbin/dnsmasq"),
    ])?;
    let mut rig = Rig::new(match built_in_manager {
        true => Fabric::builder().partition(CHILD),
        false => Fabric::builder().manager(false),
    })?;
    // Linux warns of connected mode itself.
    rig.expect_warning("will cause multicast packet drops");
    let [guest] = rig.boot([Boot {
        wait_for_link: false,
        ..Boot::default()
    }])?;
    let bed = Testbed::new(rig.fabric().clone());
    let mut lab = Lab {
        bed,
        guest,
        rig,
        opensm: None,
    };
    let hosts = [
        lab.add_ours(100, Mode::Datagram, true)?,
        // Each run takes one kind of receive queue.
        lab.add_ours(102, Mode::Connected, built_in_manager)?,
    ];
    if !built_in_manager {
        lab.start_opensm()?;
    }
    let [v4, v6] = LINUX_GROUPS;
    let _server = lab.guest.spawn(Command::exec([
        "/usr/bin/python3",
        "-IS",
        "-c",
        SERVER,
        v4,
        v6,
    ]))?;
    lab.bed.run_until_up()?;
    lab.run(
        "until grep -q up /sys/class/net/ib0/operstate && grep -q ':0007 0*:0000 0A' /proc/net/tcp6
         do sleep 0.1; done
         ip route add 224.0.0.0/4 dev ib0",
    )?;

    for (linux, name, mtu) in [
        (Mode::Datagram, "datagram", 2044),
        (Mode::Connected, "connected", 65520),
    ] {
        lab.run(format!(
            "echo {name} >/sys/class/net/ib0/mode; ip link set ib0 mtu {mtu}"
        ))?;
        for ours in hosts {
            let checked = lab.check_pairing(linux, ours);
            checked.with_context(|| format!("Linux in {linux:?} mode, ours in {:?}", ours.mode))?;
        }
        lab.check_multicast(hosts)
            .with_context(|| format!("multicast in {name} mode"))?;
    }
    lab.check_large_send().context("large send")?;
    lab.check_lease().context("DHCP")?;
    lab.check_child().context("child partition")?;
    lab.check_recovery(hosts)?;

    lab.rig.finish([lab.guest])?;
    Ok(lab.bed.finish()?)
}

#[test]
fn under_the_built_in_manager() -> Result<()> {
    check_everything(true)
}

#[test]
fn under_opensm() -> Result<()> {
    check_everything(false)
}
