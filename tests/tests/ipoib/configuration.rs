//! Settings, their ranges, and what the smallest of them cost.

use tavor_hca::Profile;
use tavor_ib::{Duration, PKey, PortNumber};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Device, Global, Testbed};
use tavor_sim::machine::MachineConfig;
use tavor_ulp::ipoib::{ClientId, Config, Error, Mode, Sizes, Storage};
use tavor_ulp::{Cidr, Stack};

use crate::station::*;

#[test]
fn a_value_out_of_range_is_an_error_that_names_the_range() {
    type Change = fn(&mut Config, u16);
    let settings: [(&str, u16, u16, Change); 9] = [
        ("datagram_mtu", 512, 4092, |it, n| it.datagram_mtu = n),
        ("connected_mtu", 512, 65520, |it, n| it.connected_mtu = n),
        ("receive_depth", 8, 1024, |it, n| it.receive_depth = n),
        ("send_depth", 8, 1024, |it, n| it.send_depth = n),
        ("connected_depth", 2, 1024, |it, n| it.connected_depth = n),
        ("unshared_depth", 2, 1024, |it, n| it.unshared_depth = n),
        ("receive_ratio", 1, 10, |it, n| it.receive_ratio = n as u8),
        ("low_watermark", 2, 8, |it, n| it.low_watermark = n as u8),
        ("gather", 1, 30, |it, n| it.gather = n as u8),
    ];
    let complaint = |change: &dyn Fn(&mut Config)| {
        let mut config = Config::DEFAULT;
        change(&mut config);
        config.validate().err().map(|error| error.to_string())
    };
    for (name, least, most, change) in settings {
        for n in [least - 1, least, most, most + 1] {
            let expected = format!("{name} is {n}, but must be from {least} to {most}");
            let expected = (n < least || n > most).then_some(expected);
            assert_eq!(complaint(&|it| change(it, n)), expected);
        }
    }
    for (start, change) in [
        (
            "sa_timeout in ms is 249",
            (|it| it.sa_timeout = Duration::from_millis(249)) as fn(&mut Config),
        ),
        ("sa_retries is 0", |it| it.sa_retries = 0),
        ("broadcast_join_retries is 1001", |it| {
            it.broadcast_join_retries = 1001
        }),
        ("group_idle_time in ms", |it| {
            it.group_idle_time = Duration::MAX
        }),
        ("partition is 0", |it| it.partition = Some(PKey(0x8000))),
    ] {
        assert!(complaint(&change).unwrap().starts_with(start));
    }
    assert!(ClientId::new(&[0; 49]).is_err() && ClientId::new(&[0; 48]).is_ok());
}

#[test]
fn tables_ports_and_addresses_are_checked_too() -> Outcome {
    let (mut bed, [a]) = stations([DATAGRAM]);
    let mut complaint = |config, sizes| {
        let refused = bed[a]
            .stack
            .add_interface(config, Storage::allocate::<Global>(sizes));
        refused.unwrap_err().to_string()
    };
    let (connections, port) = (1, PortNumber(3));
    let few = complaint(
        CONNECTED,
        Sizes {
            connections,
            ..SIZES
        },
    );
    assert!(few.ends_with("connections is 1, but must be from 2 to 65535"));
    assert!(
        complaint(Config { port, ..DATAGRAM }, SIZES)
            .ends_with("port is 3, but must be from 1 to 2")
    );

    let mut add = |ip: [u8; 4]| bed[a].link().add_address(Cidr::new(ip, 24).unwrap());
    assert_eq!(add([224, 0, 0, 1]), Err(Error::NotUnicast));
    (10..16).try_for_each(|n| add([192, 0, 2, n]))?;
    assert_eq!(add([192, 0, 2, 16]), Err(Error::TooManyAddresses));
    bed[a].link().remove_address([192, 0, 2, 10].into());
    assert_eq!(bed[a].link().addresses().len(), 7);
    Ok(bed.finish()?)
}

#[test]
fn one_port_runs_in_512_kib() -> Outcome {
    let firmware = Config {
        mode: Mode::Connected,
        connected_mtu: 8188,
        receive_depth: 8,
        send_depth: 8,
        connected_depth: 4,
        ..Config::DEFAULT
    };
    let (mut bed, [a, b]) = stations([firmware; 2]);
    let [flow, _] = flows(&bed, a, b);
    assert_carried(&mut bed, a, b, &vec![flow.udp_of(8188); 50]);
    bed.finish()?;

    let bed = Testbed::new(Fabric::builder().build()?);
    let machine = bed.machine(&MachineConfig::default())?;
    let device = Device::bring_up(machine.platform(), &Profile::TINY).map_err(|it| it.error)?;
    let mut tables = Box::new(tavor_ulp::Memory::<Device>::new());
    let mut memory = Box::new(tavor_ulp::ipoib::Memory::<Device>::new());
    let fixed = size_of_val(&*tables) + size_of_val(&*memory) + size_of::<Stack<'_, Device>>();
    let mut stack = Stack::new(device, tables.storage(), 1);
    stack.add_interface(firmware, memory.storage())?;
    let total = fixed + machine.allocated_bytes();
    assert!(total <= 512 * 1024, "{total} bytes");
    Ok(stack.shutdown().1?)
}
