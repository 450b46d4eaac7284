//! smoltcp on both ends.

use smoltcp::socket::{tcp, udp};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{HostConfig, HostId, IpHost, Testbed};
use tavor_tests::frames::pattern;
use tavor_tests::sockets::echo_tcp;
use tavor_ulp::ipoib::{Checksums, Config, Loss};

use crate::station::{CONNECTED, DATAGRAM, MINUTE, MOMENT, Outcome};

const PORT: u16 = 7;

fn pair(configs: [Config; 2]) -> anyhow::Result<(Testbed, [HostId<IpHost>; 2])> {
    Ok(Testbed::with_programs(
        Fabric::builder().build()?,
        |machine, index| {
            let config = HostConfig {
                ipoib: configs[index],
                ..HostConfig::numbered(index)
            };
            IpHost::boot(machine, &config)
        },
    )?)
}

/// Has the second host echo a stream that fills every queue both ways, on IPv4 and IPv6. Gives how
/// many packets the first had to cut.
fn stream(configs: [Config; 2]) -> anyhow::Result<u32> {
    let (mut bed, [a, b]) = pair(configs)?;
    for to in ["192.0.2.2", "2001:db8::2"] {
        bed.ping(a, to.parse()?, MINUTE)?;
        let server = bed[b].add_tcp();
        bed[b].sockets.get_mut::<tcp::Socket>(server).listen(PORT)?;
        echo_tcp(&mut bed, a, to.parse()?, &pattern(2 << 20, 5), |bed| {
            let socket = bed[b].sockets.get_mut::<tcp::Socket>(server);
            let mut chunk = vec![0; socket.send_capacity() - socket.send_queue()];
            if let Ok(length) = socket.recv_slice(&mut chunk) {
                socket.send_slice(&chunk[..length]).unwrap();
            }
        })?;
    }
    for host in [a, b] {
        let drops = bed[host].link().counters().drops();
        // smoltcp reports its groups before the link is up.
        let drops = drops.filter(|it| ![Loss::Echo, Loss::LinkDown].contains(&it.0));
        assert_eq!(Vec::from_iter(drops), []);
    }
    let cut = bed[a].link().counters().cut;
    bed.finish()?;
    Ok(cut)
}

/// Receive rings that hold a whole window.
fn deep(config: Config) -> Config {
    Config {
        receive_depth: 256,
        ..config
    }
}

#[test]
fn tcp_needs_no_cutting_in_any_pairing_of_modes() -> Outcome {
    for configs in [
        [DATAGRAM; 2],
        [CONNECTED, DATAGRAM],
        [DATAGRAM, CONNECTED],
        [CONNECTED; 2],
    ] {
        assert_eq!(stream(configs.map(deep))?, 0);
    }
    Ok(())
}

#[test]
fn tcp_runs_on_every_offload() -> Outcome {
    let with = |checksums, large_send| Config {
        send_checksums: checksums,
        receive_checksums: checksums,
        large_send,
        ..deep(DATAGRAM)
    };
    assert!(stream([with(Checksums::Interface, true), deep(DATAGRAM)])? > 0);
    assert_eq!(stream([with(Checksums::Bypass, false); 2])?, 0);
    Ok(())
}

#[test]
fn smoltcp_joins_a_group_even_with_the_link_down_and_leaves_it() -> Outcome {
    let (mut bed, [a, b]) = pair([DATAGRAM; 2])?;
    let cable = tavor_sim::host::Program::machine(&bed[b])
        .node()
        .port(tavor_ib::PortNumber::ONE);
    for group in ["239.1.2.3", "ff05::1:3"] {
        let group: std::net::IpAddr = group.parse()?;
        bed.fabric().cut(cable)?;
        bed.run_for(MOMENT);
        bed[b].ip.join_multicast_group(group)?;
        bed.run_for(MOMENT);
        bed.fabric().restore(cable)?;
        bed.run_for(MINUTE);

        let [sender, listener] = [a, b].map(|host| bed[host].add_udp());
        bed[b].sockets.get_mut::<udp::Socket>(listener).bind(PORT)?;
        let socket = bed[a].sockets.get_mut::<udp::Socket>(sender);
        socket.bind(PORT)?;
        socket.send_slice(b"group", (group, PORT))?;
        bed.run_for(MOMENT);
        let heard = bed[b].sockets.get_mut::<udp::Socket>(listener).recv();
        assert_eq!(heard.map(|it| it.0), Ok(&b"group"[..]), "{group}");

        bed[b].ip.leave_multicast_group(group)?;
        bed.run_for(MOMENT);
        let before = bed[b].link().counters().received_datagrams;
        (bed[a].sockets.get_mut::<udp::Socket>(sender)).send_slice(b"left", (group, PORT))?;
        bed.run_for(MOMENT);
        assert_eq!(bed[b].link().counters().received_datagrams, before);
        bed[b].sockets.remove(listener);
    }
    Ok(bed.finish()?)
}
