//! The smallest fabric on which a card can talk: its two ports, on one switch.

use std::sync::LazyLock;

use tavor_hca::pci::Message;
use tavor_hca::platform::BusAddress;
use tavor_hca::{Error, GroupProfile, Profile, Signal};
use tavor_ib::verbs::{Event, Service};
use tavor_ib::{Duration, Lid, PortNumber};
use tavor_sim::chip::Part;
use tavor_sim::fabric::Fabric;
use tavor_sim::machine::{Machine, MachineConfig};
use tavor_sim::topology::Topology;

use super::objects::{Kind, Objects};
use crate::fuzz::input::bit;
use crate::fuzz::platform::{Group, Hca, Meddler};

static LOOP: LazyLock<Topology> = LazyLock::new(|| {
    let text = "Switch 2 \"switch\"\n[1] \"host\"[1]\n[2] \"host\"[2]\nHca 2 \"host\"";
    text.parse().expect("it is valid")
});

/// The share of each of the card's two groups.
pub(super) const SHARE: GroupProfile = GroupProfile {
    qps: 3,
    cqs: 2,
    srqs: 1,
};
/// Several times as many rounds, and commands, as a sound card needs for anything.
const ROUNDS: usize = 200;
const COMMANDS: u64 = 300;

/// A driver, and one group with its objects. A byte picks the `variety` of all of them.
pub(in crate::fuzz) struct Rig {
    pub hca: Hca,
    pub group: Group,
    pub(super) machine: Machine,
    pub(super) objects: Objects,
    pub(super) kind: Kind,
    pub(super) lids: [Lid; 2],
    active_ports: u8,
}

impl Rig {
    /// Varieties that between them have every service, signal, part and firmware.
    pub(super) const VARIETIES: [u8; 4] = [0x00, 0x1d, 0xa2, 0x47];

    pub(in crate::fuzz) fn machine(variety: u8) -> Machine {
        let fabric = Fabric::builder()
            .topology(LOOP.clone())
            .build()
            .expect("it has a switch");
        let mut config = MachineConfig::default();
        // Small tables are quick to make.
        (config.limits.log_reserved_qps, config.ddr.above_4_gib) = (4, bit(variety, 7));
        if bit(variety, 5) {
            config.part = Part::Mt25208;
        }
        if bit(variety, 6) {
            config.firmware = [2, 0, 0];
        }
        Machine::new(&fabric.into(), &config).expect("the place is free")
    }

    pub(in crate::fuzz) fn bring_up(
        machine: &Machine,
        meddler: &Meddler,
        variety: u8,
    ) -> Result<Self, Error> {
        // SAFETY: the simulated machine takes any message for an interrupt.
        let [completion, control] =
            [1, 2].map(|data| unsafe { Message::new(BusAddress(0xfee0_0000), data) });
        let profile = Profile {
            ports: 2,
            groups: 2,
            qps: 2 * SHARE.qps,
            cqs: 2 * SHARE.cqs,
            srqs: 2 * SHARE.srqs,
            regions: 12,
            registered_mebibytes: 1,
            multicast_groups: 4,
            mads: 2,
            command_seconds: 1,
            signal: if bit(variety, 4) {
                Signal::Messages {
                    completion,
                    control,
                }
            } else {
                Signal::Line
            },
            ..Profile::TINY
        };
        let mut hca = Hca::bring_up(meddler.platform(machine), &profile).map_err(|it| it.error)?;
        let group = match hca.open_group(&SHARE) {
            Ok(group) => group,
            Err(error) => return Err(hca.shut_down().map_or_else(|it| panic!("{it}"), |_| error)),
        };
        let service =
            [Service::Rc, Service::Rc, Service::Uc, Service::Ud][usize::from(variety & 3)];
        Ok(Self {
            hca,
            group,
            machine: machine.clone(),
            objects: Objects::default(),
            kind: Kind {
                service,
                shared: bit(variety, 2),
                remaps: bit(variety, 3),
            },
            lids: [Lid::UNASSIGNED; 2],
            active_ports: 0,
        })
    }

    /// Takes one step of the fabric, after at most `wait`, and does the driver's chores. Says
    /// whether the fabric did anything.
    pub(super) fn round(&mut self, wait: Duration) -> bool {
        let mut fabric = self.machine.fabric().lock();
        let limit = fabric.now() + wait;
        let (busy, now) = (fabric.advance(limit), fabric.now());
        drop(fabric);
        self.hca.platform().note_return();
        if self.machine.line_raised() {
            let mut interrupts = self.hca.take_interrupts().expect("nobody else has it");
            interrupts.handle_line(|wake| assert!(wake.index() <= 2 * usize::from(SHARE.cqs)));
            self.hca
                .restore_interrupts(interrupts)
                .expect("it is this card's");
        }
        let poll = || {
            self.hca.platform().note_return();
            self.hca.poll_event(now)
        };
        for event in std::iter::from_fn(poll).take(8) {
            if let Event::PortActive(port) = event {
                self.active_ports |= port.0;
            }
        }
        self.hca.receive_mad(&mut [0; _]);
        self.objects.collect(&mut self.group);
        busy
    }

    fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        let before = self.machine.chip(|chip| chip.counts().commands);
        for _ in 0..ROUNDS {
            let commands = self.machine.chip(|chip| chip.counts().commands);
            if done(self) || self.hca.fault().is_some() || commands - before > COMMANDS {
                break;
            }
            self.round(Duration::from_secs(1));
        }
    }

    /// Lets the manager activate the ports, and makes the objects.
    pub(super) fn prepare(&mut self) -> Result<(), Error> {
        self.run_until(|rig| rig.active_ports == 3);
        for (lid, port) in self.lids.iter_mut().zip([PortNumber::ONE, PortNumber::TWO]) {
            *lid = self.hca.query_port(port)?.lid;
        }
        self.objects
            .make(&mut self.group, &mut self.hca, self.kind, self.lids)
    }

    pub(super) fn post(&mut self) -> Result<(), Error> {
        self.objects
            .post(&mut self.group, self.kind.service, self.lids[1])
    }

    /// Waits a while for what was posted, and says whether it all succeeded.
    pub(super) fn complete(&mut self) -> bool {
        self.run_until(|rig| rig.objects.open.is_empty());
        self.objects.open.is_empty() && self.objects.failures == 0
    }

    /// Does everything, and says whether every request succeeded.
    pub(super) fn exercise(&mut self) -> Result<bool, Error> {
        self.prepare()?;
        self.post()?;
        let succeeded = self.complete();
        self.objects
            .change(&mut self.group, &mut self.hca, self.kind)?;
        self.hca.query_gid(PortNumber::TWO, 1)?;
        Ok(succeeded)
    }

    /// Frees everything, which must be possible whatever has happened. Says whether bytes beside
    /// the granted ones were changed.
    pub(super) fn finish(mut self) -> bool {
        self.objects.destroy(&mut self.group, &mut self.hca);
        self.hca.halt();
        assert!(
            self.objects.destroy(&mut self.group, &mut self.hca),
            "a halted card kept something"
        );
        self.hca
            .close_group(self.group)
            .expect("the card is halted");
        self.hca.shut_down().expect("nothing is out");
        assert_eq!(self.machine.allocations(), 0, "memory was leaked");
        self.objects.trespassed
    }

    /// The same, for a driver and a card that have both been honest.
    pub(super) fn finish_unharmed(self) {
        let machine = self.machine.clone();
        assert_eq!(self.hca.fault(), None);
        assert!(!self.finish(), "memory that was never granted has changed");
        assert_eq!(machine.take_violations(), []);
    }
}
