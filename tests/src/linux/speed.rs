//! perftest on the model, beside Soft-RoCE in the same guest.

use anyhow::{Context, Result};
use tavor_sim::fabric::Fabric;

use super::{Boot, Guest, Rig};

/// Each figure is the best of this many runs, taken in turn with the peer's.
const ROUNDS: usize = 3;

/// One measurement, made the same way on both devices.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    /// What was measured.
    pub name: &'static str,
    /// The unit of both values.
    pub unit: &'static str,
    /// Whether more is better, as it is for all but latency.
    pub higher_is_better: bool,
    /// On the model, which runs natively on the host.
    pub ours: f64,
    /// On Soft-RoCE over the guest's loopback interface, which runs emulated.
    pub peer: f64,
}

struct Row {
    name: &'static str,
    unit: &'static str,
    higher_is_better: bool,
    tool: &'static str,
}

const ROWS: [Row; 3] = [
    Row {
        name: "64 KiB RDMA write bandwidth",
        unit: "MiB/s",
        higher_is_better: true,
        tool: "ib_write_bw --size=65536 --iters=2000 --output=bandwidth",
    },
    Row {
        name: "64 B RDMA write rate",
        unit: "Mmsg/s",
        higher_is_better: true,
        tool: "ib_write_bw --size=64 --iters=20000 --output=message_rate",
    },
    Row {
        name: "64 B RDMA read latency",
        unit: "us",
        higher_is_better: false,
        tool: "ib_read_lat --size=64 --iters=2000 --output=latency",
    },
];

/// Boots a guest, and measures traffic between two processes in it on each device.
pub fn compare_with_soft_roce() -> Result<Vec<Figure>> {
    let mut rig = Rig::new(Fabric::builder())?;
    let [guest] = rig.boot([Boot::default()])?;
    // Soft-RoCE asks its interface for a speed, and the loopback has none.
    rig.expect_warning("lo speed is unknown");
    guest.run("modprobe --all crc32_generic rdma_rxe; rdma link add rxe0 type rxe netdev lo")?;
    let figures = ROWS
        .iter()
        .map(|row| row.measure(&guest))
        .collect::<Result<_>>()?;
    rig.finish([guest])?;
    Ok(figures)
}

impl Row {
    fn measure(&self, guest: &Guest) -> Result<Figure> {
        let better = if self.higher_is_better {
            f64::max
        } else {
            f64::min
        };
        let mut best = [f64::NAN; 2];
        for _ in 0..ROUNDS {
            // Soft-RoCE's second GID is the interface's IPv4 address.
            for (best, device) in best.iter_mut().zip(["mthca0", "rxe0 --gid-index=1"]) {
                let report = guest.exchange(
                    guest,
                    &format!("{} --CPU-freq --ib-dev={device}", self.tool),
                )?;
                let figure = report
                    .split_whitespace()
                    .last()
                    .and_then(|word| word.parse().ok());
                *best = better(
                    *best,
                    figure.with_context(|| format!("{} printed {report:?}", self.tool))?,
                );
            }
        }
        let [ours, peer] = best;
        Ok(Figure {
            name: self.name,
            unit: self.unit,
            higher_is_better: self.higher_is_better,
            ours,
            peer,
        })
    }
}
