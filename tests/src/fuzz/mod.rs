//! The fuzz targets. Each is a plain function over bytes that panics if a promise is broken, so the
//! fuzzer and the ordinary tests run the same code.

mod card;
mod cq;
mod entries;
mod files;
mod input;
mod packets;
mod peer;
mod platform;
mod subcontext;

use anyhow::{Context, Result};

/// Something to fuzz.
#[derive(Debug)]
pub struct Target {
    /// Its name on the command line.
    pub name: &'static str,
    /// What it feeds to what.
    pub about: &'static str,
    /// Tries one input. The same input always does the same.
    pub run: fn(&[u8]),
    /// Makes the inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// The longest input that is worth trying.
    pub longest: usize,
}

macro_rules! targets {
    ($($name:literal, $longest:literal, $run:path, $seeds:path, $about:literal;)*) => {
        &[$(Target { name: $name, about: $about, run: $run, seeds: $seeds, longest: $longest },)*]
    };
}

/// Every target.
pub const TARGETS: &[Target] = targets! {
    "cqe", 32, entries::completion, card::entries, "the completion entry decoder";
    "eqe", 32, entries::event, card::entries, "the event entry decoder";
    "cq", 1024, cq::run, cq::seeds, "a live completion queue, between posts, polls, resizes and teardown";
    "card", 257, card::lying_card, card::lying_card_seeds, "the driver, on a card that lies";
    "proxy", 8192, card::proxy, card::proxy_seeds, "the privileged half, called by a hostile group";
    "model", 257, card::hostile_guest, card::hostile_guest_seeds, "the model, under a hostile guest";
    "packet", 4400, packets::run, packets::seeds, "the packet parser and the CRCs";
    "mad", 4096, card::management, card::management_seeds, "agents, switch, manager and administrator, sent any MADs";
    "transport", 8192, card::transport, card::transport_seeds, "live queue pairs, sent any packets";
    "burst", 8192, card::burst, card::transport_seeds, "the same, with packets that arrive together";
    "cm", 8192, peer::run, peer::cm_seeds, "the connection manager, with a hostile peer";
    "sdp", 8192, peer::run, peer::sdp_seeds, "SDP, with a hostile peer";
    "ipoib", 8192, peer::run, peer::ipoib_seeds, "IPoIB, with a hostile peer and any frames to send";
    "subcontext", 512, subcontext::run, subcontext::seeds, "a subcontext's ring, scribbled on";
    "capture", 4096, files::capture, files::capture_seeds, "the capture reader";
    "topology", 2048, files::topology, files::topology_seeds, "the topology reader";
};

impl Target {
    /// The environment variable that tells the instrumented program which target to be.
    pub const VARIABLE: &str = "TAVOR_FUZZ_TARGET";

    /// The target of that name. The error lists them all.
    pub fn named(name: &str) -> Result<&'static Self> {
        let target = TARGETS.iter().find(|target| target.name == name);
        target.with_context(|| format!("no target is called {name:?}. {}", Self::list()))
    }

    /// A line for each target, under a heading.
    pub fn list() -> String {
        let lines = TARGETS
            .iter()
            .map(|it| format!("\n  {:12}{}", it.name, it.about));
        format!("The targets are:{}", lines.collect::<String>())
    }
}
