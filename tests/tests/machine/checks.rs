//! A driver's mistakes, which the machine and the testbed must not let pass.

use std::alloc::Layout;
use std::ptr::NonNull;

use embedded_hal::delay::DelayNs;
use pci_types::{ConfigRegionAccess, PciAddress};
use tavor_hca::platform::{Bar, BusAddress, Mapping, Platform, Usage};
use tavor_hca::{Device, Profile};
use tavor_ib::verbs::Control;
use tavor_ib::{Duration, PortNumber};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{HostError, Testbed};
use tavor_sim::machine::{Machine, MachineConfig, MachineMapping, MachinePlatform, Quirks};

/// The platform, but for its mappings.
struct Careless<const TO_CARD: bool, const TO_CPU: bool>(MachinePlatform);

/// A mapping that syncs only in the directions named.
#[derive(Clone)]
struct Syncs<const TO_CARD: bool, const TO_CPU: bool>(MachineMapping);

impl<const A: bool, const B: bool> DelayNs for Careless<A, B> {
    fn delay_ns(&mut self, nanos: u32) {
        self.0.delay_ns(nanos);
    }
}

// SAFETY: all is passed on. A missed sync leaves stale bytes, which the driver does not trust.
unsafe impl<const A: bool, const B: bool> Platform for Careless<A, B> {
    type Mapping = Syncs<A, B>;

    fn address(&self) -> PciAddress {
        self.0.address()
    }

    fn config(&self) -> impl ConfigRegionAccess {
        self.0.config()
    }

    fn map(&mut self, bar: Bar, offset: usize, length: usize) -> Option<Self::Mapping> {
        self.0.map(bar, offset, length).map(Syncs)
    }

    fn allocate(&mut self, layout: Layout, usage: Usage) -> Option<NonNull<u8>> {
        self.0.allocate(layout, usage)
    }

    unsafe fn free(&mut self, memory: NonNull<u8>, layout: Layout, usage: Usage) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.free(memory, layout, usage) }
    }

    fn bus_address(&self, page: NonNull<u8>) -> Option<BusAddress> {
        self.0.bus_address(page)
    }
}

// SAFETY: as above.
unsafe impl<const TO_CARD: bool, const TO_CPU: bool> Mapping for Syncs<TO_CARD, TO_CPU> {
    unsafe fn read(&self, offset: usize) -> [u8; 4] {
        // SAFETY: passed on to the caller.
        unsafe { self.0.read(offset) }
    }

    unsafe fn write(&self, offset: usize, bytes: [u8; 4]) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.write(offset, bytes) }
    }

    unsafe fn sync_for_card(&self, start: NonNull<u8>, length: usize) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.sync_for_card(start, length * usize::from(TO_CARD)) }
    }

    unsafe fn sync_for_cpu(&self, start: NonNull<u8>, length: usize) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.sync_for_cpu(start, length * usize::from(TO_CPU)) }
    }
}

fn machine(quirks: Quirks) -> Machine {
    let fabric = Fabric::builder().build().unwrap().into();
    Machine::new(
        &fabric,
        &MachineConfig {
            quirks,
            ..MachineConfig::default()
        },
    )
    .unwrap()
}

fn comes_up<const TO_CARD: bool, const TO_CPU: bool>(incoherent_caches: bool) -> bool {
    let machine = machine(Quirks {
        incoherent_caches,
        ..Quirks::NONE
    });
    let device = Device::bring_up(
        Careless::<TO_CARD, TO_CPU>(machine.platform()),
        &Profile::TINY,
    );
    device.is_ok_and(|device| device.shut_down().is_ok())
}

#[test]
fn a_missed_sync_fails_only_where_caches_are_not_coherent() {
    assert!(comes_up::<false, false>(false));
    assert!(comes_up::<true, true>(true));
    assert!(!comes_up::<false, true>(true));
    assert!(!comes_up::<true, false>(true));
}

#[test]
fn an_awkward_machines_pages_are_high_and_apart_and_freed_ones_lead_nowhere() {
    let mut platform = machine(Quirks::ALL).platform();
    let layout = Layout::from_size_align(8192, 4096).unwrap();
    let memory = platform.allocate(layout, Usage::Streaming).unwrap();
    let second = memory.map_addr(|start| start.saturating_add(4096));
    let [BusAddress(one), BusAddress(other)] =
        [memory, second].map(|page| platform.bus_address(page).unwrap());
    assert!(one >> 32 != 0 && one.abs_diff(other) > 4096);
    // SAFETY: it was allocated so, and nothing uses it.
    unsafe { platform.free(memory, layout, Usage::Streaming) };
    assert_eq!(platform.bus_address(memory), None);
    let again = platform.allocate(layout, Usage::Streaming).unwrap();
    assert_ne!(platform.bus_address(again), Some(BusAddress(one)));
    // SAFETY: the same.
    unsafe { platform.free(again, layout, Usage::Streaming) };
}

#[test]
fn the_driver_of_an_earlier_boot_finds_the_card_gone() {
    let machine = machine(Quirks::NONE);
    let [mut earlier, mut later] =
        [(); 2].map(|()| Device::bring_up(machine.platform(), &Profile::TINY).unwrap());
    assert!(earlier.create_cq(1).is_err());
    assert!(later.create_cq(1).is_ok() && later.query_port(PortNumber::ONE).is_ok());
}

#[test]
fn a_testbed_reports_a_leak_and_a_wait_that_never_ends() {
    let (mut testbed, [host]) =
        Testbed::with_verbs_hosts(Fabric::builder().build().unwrap()).unwrap();
    let start = testbed.now();
    let waited = testbed.run_until(Duration::from_secs(3600), |_| false);
    std::assert_matches!(waited, Err(HostError::TimedOut(_)));
    assert_eq!((testbed.now() - start).as_secs(), 3600);
    let _pool = testbed[host].device.create_pool(64, 1).unwrap();
    std::assert_matches!(testbed.finish(), Err(HostError::Leak { .. }));
}
