//! Wireshark's dissectors, which others wrote, read our captures.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tavor_ib::Duration;
use tavor_ib::verbs::{Control, Part, Pool};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::Testbed;
use tavor_tests::linux::{Package, require};
use tavor_ulp::sdp::{Options, State, ZeroCopy};
use tempfile::NamedTempFile;

/// Wireshark takes a credit update, which is a Data message with no payload, for a truncated one.
const FALSE_ALARM: &str = "infiniband_sdp.bsdh.mid == 0xff && infiniband_sdp.bsdh.len == 16";

/// A line for each packet that `filter` selects, holding `fields` with spaces between.
fn dissect(capture: &Path, filter: &str, fields: &[&str]) -> Result<Vec<String>> {
    require(&[Package::new("tshark", "/usr/bin/tshark")])?;
    let output = Command::new("tshark")
        // This dissector claims every short send, and then calls it malformed.
        .args(["-n", "--disable-protocol", "rpcordma"])
        .args(["-T", "fields", "-E", "separator=/s", "-Y", filter])
        .args(fields.iter().flat_map(|field| ["-e", field]))
        .arg("-r")
        .arg(capture)
        .output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?
        .lines()
        .map(String::from)
        .collect())
}

fn assert_well_formed(capture: &Path) -> Result<()> {
    let filter = format!("(_ws.malformed || _ws.expert.severity >= warning) && !({FALSE_ALARM})");
    let faulted = dissect(capture, &filter, &["frame.number", "_ws.col.Info"])?;
    ensure!(faulted.is_empty(), "{faulted:#?}");
    Ok(())
}

#[test]
fn the_demo_dissects_at_every_layer() -> Result<()> {
    let (file, capture) = (NamedTempFile::new()?, NamedTempFile::new()?);
    let mut bytes = vec![0; 300_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    std::fs::write(&file, bytes)?;
    let demo =
        Command::new(Path::new(env!("CARGO_BIN_EXE_tavor-linux")).with_file_name("tavor-sim"))
            .arg("demo")
            .arg(file.path())
            .arg("--capture")
            .arg(capture.path())
            .output()?;
    ensure!(
        demo.status.success(),
        "{}",
        String::from_utf8_lossy(&demo.stderr)
    );

    for layer in [
        "infiniband.smpdirected && infiniband.portinfo.lid",
        "infiniband.mcmemberrecord.mgid == ff12:401b:ffff::ffff:ffff",
        "infiniband.pathrecord.dlid",
        "infiniband.cm.req && infiniband_sdp.hh",
        "infiniband.cm.rep.localqpn && infiniband_sdp.hah",
        "arp.hw.type == 32",
        "icmp.type == 0 && icmp.checksum.status == 1",
        "infiniband_sdp.bsdh.len == 32784",
        "infiniband_sdp.bsdh.mid == 0x02",
    ] {
        let packets = dissect(capture.path(), layer, &["frame.number"])?;
        ensure!(!packets.is_empty(), "no packet has {layer}");
    }
    assert_well_formed(capture.path())
}

#[test]
fn sdp_decodes_to_the_values_sent() -> Result<()> {
    let capture = NamedTempFile::new()?;
    let fabric = Fabric::builder().capture(capture.path()).build()?;
    let (mut bed, [client, server]) = Testbed::with_hosts(fabric)?;
    let settle = |bed: &mut Testbed| bed.run_for(Duration::from_millis(50));
    let listener = bed[server].stack.sdp().listen(5001, 1)?;
    let near = bed[client].stack.sdp().connect(([192, 0, 2, 2], 5001))?;
    let far = bed.wait_for(Duration::from_secs(10), |bed| {
        bed[server].stack.sdp().accept(listener).ok()
    })?;
    let port = bed[server].stack.socket(far).peer_address()?.port();

    bed[client].stack.socket(near).write(b"hello")?;
    settle(&mut bed);
    bed[server].stack.socket(far).read(&mut [0; 5])?;
    bed[server].stack.socket(far).write_urgent(b'!')?;
    settle(&mut bed);

    let zero_copy = ZeroCopy::ReadAndWrite;
    let mut pools = Vec::new();
    for (host, id) in [(server, far), (client, near)] {
        let mut pool = Control::create_pool(bed[host].stack.device_mut(), 40_000, 1)?;
        let (buffer, mut socket) = (Pool::take(&mut pool).unwrap(), bed[host].stack.socket(id));
        socket.set_options(Options {
            zero_copy,
            ..Options::DEFAULT
        })?;
        match pools.is_empty() {
            true => socket.receive_into(buffer).unwrap(),
            false => socket.send_from(Part::whole(buffer)).unwrap(),
        }
        pools.push(pool);
    }
    settle(&mut bed);
    for (host, id) in [(client, near), (server, far)] {
        bed[host].stack.socket(id).shutdown()?;
        settle(&mut bed);
    }
    assert_eq!(bed[server].stack.socket(far).state(), State::Finished);
    bed.fabric().finish_capture()?;

    let fields = |names: &str| -> Vec<String> {
        names
            .split(' ')
            .map(|name| format!("infiniband_sdp.{name}"))
            .collect()
    };
    let decode = |filter, names| {
        let fields = fields(names);
        dissect(
            capture.path(),
            filter,
            &Vec::from_iter(fields.iter().map(String::as_str)),
        )
    };
    let hello = "bsdh.bufs bsdh.len hh.majv hh.minv hh.ipv hh.maxadverts hh.localrcvsz \
                 hh.localport hh.src_ip hh.dst_ip";
    assert_eq!(
        decode("infiniband.cm.req", hello)?,
        [format!(
            "8 92 0x02 0x02 0x04 0x01 32784 {port} ::192.0.2.1 ::192.0.2.2"
        )]
    );
    assert_eq!(
        decode("infiniband_sdp.hah", "bsdh.mid bsdh.bufs bsdh.len")?,
        ["0x01 8 196"]
    );
    // Only sends, since Wireshark also looks for an SDP header in the payload of an RDMA read.
    let header = "bsdh.mid bsdh.flags bsdh.len bsdh.mseq bsdh.mseqack";
    assert_eq!(
        decode("infiniband.bth.opcode == 4", header)?,
        [
            "0xff 0x00 21 0x00000001 0x00000000",
            "0xff 0x03 17 0x00000001 0x00000001",
            "0xfe 0x00 96 0x00000002 0x00000001",
            "0x06 0x04 20 0x00000002 0x00000002",
            "0x07 0x00 20 0x00000003 0x00000002",
            "0x02 0x00 16 0x00000004 0x00000002",
            "0x02 0x00 16 0x00000003 0x00000004",
            "0xff 0x00 16 0x00000005 0x00000003",
        ]
    );
    assert_well_formed(capture.path())
}
