//! The second device, which takes doorbells with no wait.

use std::io::Write;

use rustix::process::Signal;

use crate::served::Served;
use crate::stand_in::{
    BAR_WRITE, CONFIG_READ, CONFIG_WRITE, RESET, StandIn, configure, message, reply,
};

const ABSENT: u64 = 0xffff_ffff;
const AHEAD: u64 = 64;

/// A write of one byte, which no register takes, so that the server reports it.
fn stray_write(address: u64) -> Vec<u8> {
    let payload = [
        &address.to_ne_bytes()[..],
        &[0; 8],
        &1_u32.to_ne_bytes(),
        &[1, 0, 0, 0],
    ];
    message(BAR_WRITE, &payload.concat())
}

#[test]
fn doorbells_are_answered_ahead_and_no_later_access_passes_them() {
    let folder = tempfile::tempdir().unwrap();
    let mut served = Served::start(folder.path(), &[]);
    let (mut qemu, _) = StandIn::join(&served.socket, None);
    served.expect("joined");
    let probed = [0, 0x10, 0x14, 0x28].map(|at| configure(&qemu.doorbells, CONFIG_READ, at, 0));
    assert_eq!(probed, [ABSENT, 0xff80_0000, 0, 0]);
    let [registers, doorbells] =
        [0x10, 0x18].map(|at| configure(&qemu.device, CONFIG_READ, at, 0) & !0xf);
    configure(&qemu.device, CONFIG_WRITE, 0x04, 2);
    qemu.doorbells.write_all(&message(RESET, &[])).unwrap();
    reply(&qemu.doorbells);

    for _ in 0..3 {
        (0..AHEAD).for_each(|_| assert_eq!(reply(&qemu.doorbells), ABSENT));
        let writes =
            Vec::from_iter((1..=AHEAD).flat_map(|page| stray_write(doorbells + (page << 12))));
        // The server then finds both sockets ready, and must choose their order.
        served.signal(Signal::STOP);
        qemu.doorbells.write_all(&writes).unwrap();
        qemu.device
            .write_all(&stray_write(registers + 0xabc))
            .unwrap();
        served.signal(Signal::CONT);
        reply(&qemu.device);
        for offset in (1..=AHEAD).map(|page| page << 12).chain([0xabc]) {
            let line = served.next_line();
            assert!(line.contains(&format!("{offset:#x}")), "{line}");
        }
    }

    // They also count if the machine ends at once.
    served.signal(Signal::STOP);
    qemu.doorbells
        .write_all(&stray_write(doorbells + 0xdef))
        .unwrap();
    drop(qemu);
    served.signal(Signal::CONT);
    assert!(served.next_line().contains("0xdef"));
    served.expect("left");
}
