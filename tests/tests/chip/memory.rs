//! Translation, windows, and entries that the host writes straight into DDR.

use tavor_hca::hw::control::{Mpt, MptFlags, Mtt, Opcode, Status};
use tavor_hca::hw::queue::{BindSegment, SendOpcode};
use tavor_ib::RemoteKey;
use tavor_ib::verbs::RemoteAccess;
use tavor_ib::verbs::Status::{Bind, RemoteAccess as Refused, Success};
use tavor_sim::chip::{Bar, Object, Rule};
use zerocopy::IntoBytes;

use crate::card::{Card, DATA, KEY, QP, Work, data, remote};
use crate::setup::{DDR, MPTS, MTTS, pair, region};

const OTHER: u32 = 0x0100_0011;
const WINDOW: u32 = 0x0100_0012;
const WRITE_ONLY: RemoteAccess = RemoteAccess {
    read: false,
    write: true,
    atomic: false,
};

fn write_to(key: u32, address: u64, length: u32) -> Work {
    Work::rdma(SendOpcode::Write, data(DATA, length), remote(key, address))
}

fn run(card: &mut Card, work: Work) -> Vec<tavor_ib::verbs::Status> {
    card.post(&[work]);
    card.step();
    card.poll()
}

#[test]
fn a_region_is_remapped_with_no_command() {
    let [mut a, b] = pair();
    let store = |offset, bytes: &[u8]| b.chip(|chip| chip.bar_write(Bar::Ddr, offset, bytes));
    let mut mpt = region(OTHER, 0, 0);
    mpt.flags.set_physical(false);
    mpt.translations.set(DDR + MTTS);
    b.command(Opcode::SW2HW_MPT, OTHER & 0xff, &mpt);

    let sent = a.fill(DATA, 0x200, 1);
    for (key, pages) in [
        (OTHER + 0x100, [0x5_0000, 0x3_0000]),
        (OTHER + 0x200, [0x7_0000, 0x9_0000]),
    ] {
        store(MTTS, pages.map(Mtt::present).as_bytes());
        (mpt.key, mpt.start, mpt.length) = (key.into(), 0xabc_0f00.into(), 0x200.into());
        store(MPTS + 64 * 0x11, mpt.as_bytes());
        assert_eq!(run(&mut a, write_to(key, 0xabc_0f00, 0x200)), [Success]);
        assert_eq!(
            [b.bytes(pages[0] + 0xf00, 0x100), b.bytes(pages[1], 0x100)].concat(),
            sent
        );
    }
    store(MPTS + 64 * 0x11, &[MptFlags::SOFTWARE << 4]);
    assert_eq!(
        run(&mut a, write_to(OTHER + 0x200, 0xabc_0f00, 1)),
        [Refused]
    );
    b.command(Opcode::HW2SW_MPT, OTHER & 0xff, &());
}

#[test]
fn neighbouring_pages_on_either_side_of_the_end_of_ddr_are_reached_apart() {
    let [mut a, b] = pair();
    let size = b
        .chip(|chip| chip.bar(Bar::Ddr))
        .map(|it| it.end - it.start)
        .unwrap();
    let mut mpt = region(OTHER, 0, 0x2000);
    mpt.flags.set_physical(false);
    mpt.translations.set(DDR + MTTS);
    let pages = [DDR + size - 0x1000, DDR + size].map(Mtt::present);
    b.chip(|chip| chip.bar_write(Bar::Ddr, MTTS, pages.as_bytes()));
    b.command(Opcode::SW2HW_MPT, OTHER & 0xff, &mpt);

    let sent = a.fill(DATA, 0x20, 1);
    assert_ne!(run(&mut a, write_to(OTHER, 0xff0, 0x20)), [Success]);
    let mut stored = [0; 0x10];
    b.chip(|chip| chip.bar_read(Bar::Ddr, size - 0x10, &mut stored));
    assert_eq!(stored, sent[..0x10]);
    b.expect_violations(&[(Object::Qp(QP), Rule::StrayDma(DDR + size))]);
}

fn bind(key: u32, parent: u32, start: u64, length: u64) -> Work {
    let segment = BindSegment::new(RemoteKey(key), remote(parent, start), length, WRITE_ONLY);
    Work(SendOpcode::Bind, segment.as_bytes().into())
}

/// A pair whose second card has a window and a region that peers cannot reach.
fn with_window(change: impl Fn(&mut Mpt)) -> [Card; 2] {
    let cards = pair();
    let (mut private, mut window) = (region(OTHER, DATA, 0x1000), region(WINDOW, 0, 0));
    private.flags.set_remote_write(false);
    change(&mut private);
    window.flags = MptFlags::new().with_memory_io(true);
    cards[1].command(Opcode::SW2HW_MPT, OTHER & 0xff, &private);
    cards[1].command(Opcode::SW2HW_MPT, WINDOW & 0xff, &window);
    cards
}

#[test]
fn a_window_opens_only_its_range_with_its_rights_under_its_newest_key() {
    let key = WINDOW + 0x200;
    for stranger in [
        write_to(key, DATA + 15, 8),
        write_to(key, DATA + 17, 8),
        write_to(key - 0x100, DATA + 16, 8),
        write_to(OTHER, DATA + 16, 8),
        Work::rdma(SendOpcode::Read, data(DATA, 8), remote(key, DATA + 16)),
    ] {
        let [mut a, mut b] = with_window(|_| ());
        assert_eq!(
            run(&mut b, bind(key - 0x100, OTHER, DATA, 0x1000)),
            [Success]
        );
        assert_eq!(run(&mut b, bind(key, OTHER, DATA + 16, 8)), [Success]);
        let sent = a.fill(DATA, 8, 1);
        assert_eq!(run(&mut a, write_to(key, DATA + 16, 8)), [Success]);
        assert_eq!(b.bytes(DATA + 16, 8), sent);
        assert_eq!(run(&mut a, stranger), [Refused]);
    }
}

#[test]
fn a_region_stays_while_a_window_is_bound_to_it() {
    let [_a, mut b] = with_window(|_| ());
    let take = |b: &Card, key: u32| {
        b.try_command((Opcode::HW2SW_MPT, 0), key & 0xff, &())
            .unwrap()
    };
    assert_eq!(run(&mut b, bind(WINDOW, OTHER, DATA, 8)), [Success]);
    assert_eq!(take(&b, OTHER), Status::REGION_BOUND);
    assert_eq!(run(&mut b, bind(WINDOW, KEY, DATA, 8)), [Success]);
    assert_eq!(
        [OTHER, KEY, WINDOW].map(|key| take(&b, key)),
        [Status::OK, Status::REGION_BOUND, Status::OK]
    );
}

#[test]
fn a_bind_beyond_its_regions_rights_fails() {
    let cases: [(fn(&mut Mpt), _); 5] = [
        (|_| (), bind(WINDOW, OTHER, DATA + 0xfff, 2)),
        (|_| (), bind(KEY, OTHER, DATA, 8)),
        (
            |mpt| mpt.flags.set_bind(false),
            bind(WINDOW, OTHER, DATA, 8),
        ),
        (
            |mpt| mpt.flags.set_local_write(false),
            bind(WINDOW, OTHER, DATA, 8),
        ),
        (
            |mpt| mpt.pd = Default::default(),
            bind(WINDOW, OTHER, DATA, 8),
        ),
    ];
    for (change, work) in cases {
        let [_a, mut b] = with_window(change);
        assert_eq!(run(&mut b, work), [Bind]);
    }
}
