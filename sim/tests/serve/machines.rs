//! Machines that come, go and misbehave.

use std::io::Write;
use std::os::unix::net::UnixStream;

use crate::served::Served;
use crate::stand_in::{BAR_WRITE, CONFIG_READ, RAM_MAP, StandIn, message, read_ids};

const MT23108: u64 = 0x5a44_15b3;

#[test]
fn a_place_is_taken_by_one_machine_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let mut served = Served::start(folder.path(), &[]);
    let (mut first, answer) = StandIn::join(&served.socket, None);
    let name = answer.strip_prefix("ok\n").unwrap();
    assert_eq!(first.ids(), MT23108);
    assert!(
        StandIn::join(&served.socket, Some(name))
            .1
            .contains("already taken")
    );
    assert!(
        StandIn::join(&served.socket, Some("nowhere"))
            .1
            .contains("\"nowhere\"")
    );

    drop(first);
    served.expect(&format!("{name}: left"));
    let (mut second, again) = StandIn::join(&served.socket, Some(name));
    assert_eq!((second.ids(), again), (MT23108, answer));
}

#[test]
fn a_machine_that_breaks_the_protocol_is_unplugged_alone() {
    let folder = tempfile::tempdir().unwrap();
    let mut served = Served::start(folder.path(), &[]);
    let (mut bystander, _) = StandIn::join(&served.socket, None);
    for (bytes, reason) in [
        (message(99, &[]), "unknown command"),
        (vec![0xff; 16], "too long"),
        (message(CONFIG_READ, &[0; 3]), "wrong length"),
        (message(BAR_WRITE, &[0xff; 24]), "impossible width"),
        (message(RAM_MAP, &[1; 192]), "without its file"),
        (read_ids().repeat(100_000), "does not read"),
    ] {
        let (mut broken, _) = StandIn::join(&served.socket, None);
        // The server may hang up before the end.
        broken.device.write_all(&bytes).ok();
        served.expect(reason);
        assert_eq!(bystander.ids(), MT23108);
    }
}

#[test]
fn stalled_clients_hold_up_nobody() {
    let folder = tempfile::tempdir().unwrap();
    let served = Served::start(folder.path(), &[]);
    let (mut stalled, _) = StandIn::join(&served.socket, None);
    stalled.device.write_all(&read_ids()[..20]).unwrap();
    let _silent: Vec<_> = (0..200)
        .map(|_| UnixStream::connect(&served.socket).unwrap())
        .collect();
    let mut endless = UnixStream::connect(&served.socket).unwrap();
    assert!(endless.write_all(&vec![b'x'; 1 << 24]).is_err());

    assert_eq!(StandIn::join(&served.socket, None).0.ids(), MT23108);
}
