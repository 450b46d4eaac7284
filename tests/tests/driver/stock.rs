//! The stock platform parts.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use pci_types::{ConfigRegionAccess, PciAddress};
use tavor_hca::platform::{Bar, BusAddress, DmaPool, Mapping, PAGE_SIZE, Platform, Stock, Usage};
use tavor_hca::{Error, Hca, Profile, pci};

use crate::node::{awkward, lone_machine};

/// A pool over a little more than `pages`, which starts in the middle of one.
fn pool(pages: usize) -> DmaPool {
    let memory = Vec::leak(vec![MaybeUninit::uninit(); (pages + 3) * PAGE_SIZE]);
    let skip = memory.as_ptr().align_offset(PAGE_SIZE) + 100;
    let region = &mut memory[skip..][..(pages + 1) * PAGE_SIZE - 1];
    // SAFETY: no card uses it.
    unsafe { DmaPool::new(region, BusAddress(0x7000_0000 + 100)) }
}

struct NoDelay;

impl embedded_hal::delay::DelayNs for NoDelay {
    fn delay_ns(&mut self, _: u32) {}
}

#[test]
fn the_pool_lends_each_whole_page_once() {
    let mut pool = pool(9);
    let layout = |bytes| Layout::from_size_align(bytes, 64).unwrap();
    assert_eq!(pool.available(), 8 * PAGE_SIZE);
    let sizes = [1, 3 * PAGE_SIZE, 3 * PAGE_SIZE + 1];
    let lent = sizes.map(|bytes| pool.allocate(layout(bytes)).unwrap());
    let addresses = lent.map(|memory| pool.bus_address(memory).unwrap().0);
    assert_eq!(addresses, [0x7000_2000, 0x7000_3000, 0x7000_6000]);
    assert!(
        lent.iter()
            .all(|memory| memory.addr().get() % PAGE_SIZE == 0)
    );
    assert_eq!(
        (
            pool.allocate(layout(1)),
            pool.bus_address(NonNull::dangling())
        ),
        (None, None)
    );
    // SAFETY: it came from there, and is not used again.
    unsafe { pool.free(lent[1], layout(sizes[1])) };
    assert_eq!(pool.allocate(layout(4 * PAGE_SIZE)), None);
    assert_eq!(pool.allocate(layout(2 * PAGE_SIZE)), Some(lent[1]));
}

#[test]
fn a_discovered_card_has_its_bars_measured_and_mapped() {
    let mut config = awkward();
    config.ddr.hidden = true;
    let machine = lone_machine(&config);
    let simulated = machine.platform();
    let space = simulated.config();
    let cards: Vec<_> = pci::discover(&space, 0).collect();
    assert_eq!(
        cards,
        [pci::Function {
            address: simulated.address(),
            device: 0x5a44
        }]
    );

    let memory = NonNull::from(Vec::leak(vec![0u64; 1 << 20])).cast::<u8>();
    let mut asked = Vec::new();
    let map = |bar, start: BusAddress, size| {
        asked.push(Some(start.0..start.0 + size as u64));
        (bar == Bar::Doorbells).then_some(memory)
    };
    // SAFETY: the "BAR" is leaked memory of its size, and no driver is running.
    let mut stock = unsafe { Stock::new(&space, &cards[0], map, pool(2), NoDelay) };
    asked.push(None);
    assert_eq!(
        asked,
        Bar::ALL.map(|bar| machine.chip(|chip| chip.bar(bar)))
    );
    assert!(stock.map(Bar::Doorbells, (8 << 20) - 4, 8).is_none());
    let page = stock.map(Bar::Doorbells, PAGE_SIZE, PAGE_SIZE).unwrap();
    // SAFETY: these are within the page.
    unsafe {
        page.ring(0x10, *b"doorbell");
        page.write(0x18, *b"word");
        assert_eq!(page.read(0x14), *b"bell");
        assert_eq!(
            &memory.add(PAGE_SIZE + 0x10).cast::<[u8; 12]>().read(),
            b"doorbellword"
        );
    }
    assert!(
        stock
            .allocate(Layout::new::<u8>(), Usage::Records)
            .is_some()
    );
    let Err(refused) = Hca::bring_up(stock, &Profile::TINY) else {
        panic!("it came up")
    };
    assert_eq!(refused.error, Error::Unmapped(Bar::Registers));
}

/// One function with this id, whose capability list is a loop and whose BARs are all at 0x1000_0000.
struct Odd(u32);

impl ConfigRegionAccess for Odd {
    unsafe fn read(&self, _: PciAddress, offset: u16) -> u32 {
        match offset {
            0x00 => self.0,
            0x04 => 1 << 20,
            0x10 | 0x18 | 0x20 => 0x1000_0000,
            0x34 | 0x40 => 0x4040,
            _ => 0,
        }
    }

    unsafe fn write(&self, _: PciAddress, _: u16, _: u32) {}
}

#[test]
fn odd_configuration_space_is_a_bounded_error() {
    let card = pci::Function {
        address: PciAddress::new(0, 0, 1, 0),
        device: 0,
    };
    let registers = NonNull::from(Vec::leak(vec![0u64; 1 << 17])).cast();
    let profile = Profile {
        command_seconds: 1,
        ..Profile::TINY
    };
    // Plain memory never clears the go bit.
    let timeout = Error::Timeout(tavor_hca::hw::control::Opcode::SYS_EN);
    for (id, error) in [
        (0x100e_8086, Error::NotTavor),
        (u32::MAX, Error::Vanished),
        (0x6278_15b3, timeout),
    ] {
        let map = |bar, _, _| (bar == Bar::Registers).then_some(registers);
        // SAFETY: the driver maps only the first mebibyte of that BAR, which is leaked memory.
        let stock = unsafe { Stock::new(Odd(id), &card, map, pool(4), NoDelay) };
        let Err(refused) = Hca::bring_up(stock, &profile) else {
            panic!("it came up")
        };
        assert_eq!(
            (refused.error, refused.returned.pool().available()),
            (error, 3 * PAGE_SIZE)
        );
    }
}
