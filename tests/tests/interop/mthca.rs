//! Linux's own driver takes the model for an MT23108.

use anyhow::Result;
use tavor_sim::fabric::Fabric;
use tavor_tests::linux::{Boot, Guest, Package, Rig, require};

const LOOPBACK: &str = "ibv_rc_pingpong --events --chk --iters 50";
/// Prints the first word of a user's doorbell page.
const READ_DOORBELLS: &str = "/usr/bin/python3 -IS - <<'END'
from ctypes import CDLL, POINTER, c_uint32, c_void_p
verbs = CDLL('libibverbs.so.1')
verbs.ibv_get_device_list.restype = POINTER(c_void_p)
verbs.ibv_open_device(c_void_p(verbs.ibv_get_device_list(None)[0]))
page = next(line for line in open('/proc/self/maps') if 'uverbs' in line)
print(hex(c_uint32.from_address(int(page.split('-')[0], 16)).value))
END";

#[test]
fn loads_unloads_and_loads_again_with_each_kind_of_interrupt() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder())?;
    let [guest] = rig.boot([Boot::default()])?;
    assert_interrupts(&guest, "PCI-MSI", 3)?;
    for (parameter, controller, vectors) in [
        ("msi_x=0", "IO-APIC", 1),
        ("msi_x=0", "IO-APIC", 1),
        ("msi_x=1", "PCI-MSI", 3),
    ] {
        // Linux queries each port as it goes down, from a worker that unloading does not wait for.
        // Commands take the model no time, so only a low priority lets that finish first.
        guest
            .run("/usr/bin/chrt --idle 0 rmmod ib_mthca; test ! -e /sys/class/infiniband/mthca0")?;
        guest.load_driver(&[parameter])?;
        guest.wait_for_link()?;
        assert_interrupts(&guest, controller, vectors)?;
    }
    assert_doorbells_are_posted(&guest)?;
    rig.finish([guest])
}

/// The chip's own BAR would read as 0. The function that stands in for it must stay out of sight.
fn assert_doorbells_are_posted(guest: &Guest) -> Result<()> {
    require(&[Package::new("python3", "/usr/bin/python3")])?;
    assert_eq!(guest.run(READ_DOORBELLS)?.trim(), "0xffffffff");
    let functions = guest.run("ls /sys/bus/pci/devices | grep :16")?;
    assert_eq!(functions.trim(), "0000:00:16.0");
    Ok(())
}

/// Checks that completions arrive by interrupt, and by which kind.
fn assert_interrupts(guest: &Guest, controller: &str, vectors: usize) -> Result<()> {
    guest.exchange(guest, LOOPBACK)?;
    let table = guest.run("grep mthca /proc/interrupts")?;
    assert_eq!(table.lines().count(), vectors, "{table}");
    for line in table.lines() {
        let count: u64 = line.split_whitespace().nth(1).unwrap_or_default().parse()?;
        assert!(line.contains(controller) && count > 0, "{table}");
    }
    Ok(())
}

#[test]
fn devinfo_reads_like_an_mt23108() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder())?;
    let [guest] = rig.boot([Boot::default()])?;
    let report = guest.run("ibv_devinfo --verbose")?;
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "hca_id: mthca0 transport: InfiniBand (0) fw_ver: 3.5.0 ",
        "vendor_id: 0x02c9 vendor_part_id: 23108 hw_ver: 0xA1 board_id: MT_0030000001 ",
        "phys_port_cnt: 2 ",
        "max_qp: 64512 max_qp_wr: 65535 ",
        "max_sge: 59 ",
        "max_cq: 65408 max_cqe: 131071 max_mr: 131056 ",
        "max_qp_rd_atom: 4 ",
        "max_qp_init_rd_atom: 128 ",
        "atomic_cap: ATOMIC_HCA (1) ",
        "max_mcast_grp: 8192 ",
        "max_srq: 960 max_srq_wr: 65535 ",
        "max_pkeys: 64 local_ca_ack_delay: 15 ",
        "port: 1 state: PORT_ACTIVE (4) max_mtu: 2048 (4) active_mtu: 2048 (4) ",
        "pkey_tbl_len: 64 gid_tbl_len: 32 ",
        "active_width: 4X (2) active_speed: 2.5 Gbps (1) phys_state: LINK_UP (5) ",
    ] {
        assert!(words.contains(expected), "no {expected:?} in:\n{report}");
    }
    rig.finish([guest])
}

#[test]
fn drives_a_card_whose_ddr_is_hidden_from_two_cpus() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder())?;
    let [guest] = rig.boot([Boot {
        card: |card| card.ddr.hidden = true,
        cpus: 2,
        ..Boot::default()
    }])?;
    let bars = guest.run("grep -c ib_mthca /proc/iomem")?;
    assert_eq!(bars.trim(), "2");
    guest.exchange(&guest, LOOPBACK)?;
    rig.finish([guest])
}

#[test]
fn works_on_q35_by_pin_with_ram_above_4_gib() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder())?;
    let [guest] = rig.boot([Boot {
        machine: "q35",
        memory: 3072,
        driver_parameters: vec!["msi_x=0".into()],
        ..Boot::default()
    }])?;
    guest.run("grep -q '^100000000-.*System RAM' /proc/iomem")?;
    assert_interrupts(&guest, "IO-APIC", 1)?;
    assert_doorbells_are_posted(&guest)?;
    rig.finish([guest])
}
