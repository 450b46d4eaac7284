//! What goes wrong in a scenario.

use fastrand::Rng;
use tavor_hca::hw::control::{Catastrophe, EqNumber, Opcode, Status};
use tavor_ib::{CqNumber, Duration, PortNumber};
use tavor_sim::chip::{CommandFault, Limits};
use tavor_sim::fabric::{CardFault, Fabric, Fault, FaultPlan, NodeId};

use super::random::{pick, span};

/// A fault, in a form that can be printed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Trouble {
    /// This share of all packets suffers, for as long as the faults last.
    Packets(Harm, f64),
    /// From this time, the next few packets that a host sends are lost.
    Burst(Duration, usize, u64),
    /// A cable is cut between two times. The number picks it.
    Outage(Duration, Duration, usize),
    ManagerOutage(Duration, Duration),
    Restart(Duration, usize),
    /// A card fails a command that makes or changes something.
    Refusal(Duration, usize, CommandFault),
    Card(Duration, usize, CardFault),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Harm {
    Drop,
    Duplicate,
    Reorder,
    Delay(Duration),
    Corrupt,
}

impl Trouble {
    /// Any fault. If it has a time and a host, they are these.
    pub(super) fn new(random: &mut Rng, time: Duration, host: usize) -> Self {
        let end = time + span(random, Duration::from_secs(30));
        let delay = Harm::Delay(span(random, Duration::from_millis(300)));
        match random.u8(..22) {
            0..7 => {
                let harms = [
                    Harm::Drop,
                    Harm::Duplicate,
                    Harm::Reorder,
                    delay,
                    Harm::Corrupt,
                ];
                Self::Packets(pick(random, harms), pick(random, [0.01, 0.05, 0.2, 0.5]))
            }
            7..9 => Self::Burst(time, host, random.u64(1..20)),
            9..11 => Self::Outage(time, end, random.usize(..1000)),
            11 => Self::ManagerOutage(time, pick(random, [time, end])),
            12..14 => Self::Restart(time, host),
            14..17 => Self::Refusal(time, host, refusal(random)),
            _ => Self::Card(time, host, card_fault(random)),
        }
    }

    /// When it has done its last.
    pub(super) fn end(&self) -> Duration {
        match *self {
            Self::Packets(..) => Duration::ZERO,
            Self::Outage(_, end, _) | Self::ManagerOutage(_, end) => end,
            Self::Burst(time, ..)
            | Self::Restart(time, _)
            | Self::Refusal(time, ..)
            | Self::Card(time, ..) => time,
        }
    }

    /// Whether every job must succeed in spite of it.
    pub(super) fn is_harmless(&self) -> bool {
        matches!(
            self,
            Self::Packets(Harm::Duplicate, _) | Self::Packets(_, ..=0.01)
        )
    }

    /// What it does to the card of `host`, beyond a mere refusal.
    pub(super) fn card_fault(&self, host: usize) -> Option<CardFault> {
        match *self {
            Self::Card(_, victim, fault) if victim == host => Some(fault),
            _ => None,
        }
    }
}

fn refusal(random: &mut Rng) -> CommandFault {
    let opcodes = [
        Opcode::WRITE_MTT,
        Opcode::SW2HW_MPT,
        Opcode::SW2HW_CQ,
        Opcode::RESIZE_CQ,
        Opcode::RST2INIT,
        Opcode::INIT2RTR,
        Opcode::RTR2RTS,
        Opcode::MAD_IFC,
    ];
    let fault = CommandFault::fail(Status::BUSY)
        .on(pick(random, opcodes))
        .after(random.u64(..3));
    pick(random, [fault, fault, fault.always()])
}

fn card_fault(random: &mut Rng) -> CardFault {
    let first_cq = 1 << Limits::default().log_reserved_cqs;
    let status = Status::INTERNAL_ERROR;
    let (spared, slow) = (random.u64(..30), span(random, Duration::from_secs(1)));
    match random.u8(3..14) {
        ..5 => CardFault::Command(CommandFault::fail(status).after(spared)),
        5 => CardFault::Command(CommandFault::fail(status).after(spared).always()),
        6 => CardFault::Command(CommandFault::slow(slow).after(spared)),
        7 => CardFault::Command(CommandFault::stall().after(spared)),
        8..11 => CardFault::CqOverrun(CqNumber::new(first_cq + random.u32(..6))),
        11 => CardFault::EqOverflow(EqNumber(random.u8(1..=2))),
        12 => CardFault::Catastrophe(Catastrophe::PARITY),
        _ => CardFault::Removal,
    }
}

/// The plan for `fabric`, in which the hosts have these `cards`.
pub(super) fn plan(troubles: &[Trouble], fabric: &Fabric, cards: &[NodeId]) -> FaultPlan {
    let ports = |node: NodeId| {
        (1..=fabric.ports(node).unwrap_or(0)).map(move |port| node.port(PortNumber(port)))
    };
    let live = fabric
        .nodes()
        .flat_map(ports)
        .filter(|&end| fabric.is_up(end));
    let live: Vec<_> = live.collect();
    let add = |plan: FaultPlan, trouble: &Trouble| match *trouble {
        Trouble::Packets(harm, rate) => plan.with(harm.fault().rate(rate)),
        Trouble::Burst(time, host, count) => {
            let burst = Fault::drop().sent_by(cards[host]).times(count);
            plan.at(time, |fabric| _ = fabric.inject(burst))
        }
        Trouble::Outage(start, end, cable) => plan.outage(live[cable % live.len()], start..end),
        Trouble::ManagerOutage(start, end) => plan.manager_outage(start..end),
        Trouble::Restart(time, host) => plan.restart_host(time, cards[host]),
        Trouble::Refusal(time, host, fault) => {
            plan.card(time, cards[host], CardFault::Command(fault))
        }
        Trouble::Card(time, host, fault) => plan.card(time, cards[host], fault),
    };
    troubles.iter().fold(FaultPlan::new(), add)
}

impl Harm {
    fn fault(self) -> Fault {
        match self {
            Self::Drop => Fault::drop(),
            Self::Duplicate => Fault::duplicate(),
            Self::Reorder => Fault::reorder(),
            Self::Delay(span) => Fault::delay(span),
            Self::Corrupt => Fault::corrupt(),
        }
    }
}
