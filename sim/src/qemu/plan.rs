//! What a user's QEMU command decides about the HCA: its slot, its wiring and the RAM it reaches.

use std::ffi::OsString;

use super::board::{Board, Chipset};
use super::options::{MACHINE, Options, value};

/// Why the HCA cannot be added to a QEMU command line.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsuitable {
    /// There is no program to run.
    #[error("the QEMU command is empty")]
    Empty,
    /// The machine is not a PC with a PCI bus.
    #[error("the HCA needs `-machine pc` or `-machine q35`, not `{0}`")]
    Machine(String),
    /// The command gives the guest RAM that another process cannot safely map.
    #[error(
        "the HCA cannot reach the RAM from `{0}`: remove that, or use a memory-backend-memfd with share=on"
    )]
    Memory(String),
    /// The command has an IOMMU, which QEMU does not apply to the HCA's DMA.
    #[error("the HCA cannot sit behind `{0}`: remove that device")]
    Iommu(String),
    /// The command has several CPUs under an accelerator that cannot make them take turns.
    #[error(
        "with several CPUs under {0}, QEMU would drop accesses to the HCA: use `-smp 1` or `-accel tcg`"
    )]
    ParallelCpus(String),
    /// Every slot that would do is taken.
    #[error("no PCI slot is free for the HCA")]
    NoSlot,
}

/// What the user's own options decide.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub(super) board: Board,
    /// The size of the shared RAM to add, unless the command brings its own.
    pub(super) ram: Option<String>,
}

impl Plan {
    pub(super) fn read(arguments: &[OsString]) -> Result<Self, Unsuitable> {
        let options = Options::new(arguments);
        let mut drivers = options.values(&["device"], "driver", "driver");
        if let Some(iommu) = drivers.find(|driver| driver.contains("iommu")) {
            return Err(Unsuitable::Iommu(iommu.into()));
        }
        let slot = free_slot(&options)?;
        let machine = options
            .values(MACHINE, "type", "type")
            .last()
            .unwrap_or("pc");
        let chipset = match machine {
            name if name == "q35" || name.starts_with("pc-q35") => Chipset::Q35,
            name if name == "pc" || name.starts_with("pc-i440fx") => Chipset::I440fx,
            name => return Err(Unsuitable::Machine(name.into())),
        };
        let ram = ram_to_add(&options)?;
        let board = Board { chipset, slot };
        Ok(Self { board, ram })
    }
}

/// QEMU gives out slots from the bottom, so a high one moves none of the user's devices. On `pc`
/// the first two share no interrupt line with slots 3 and 4, where those devices start.
fn free_slot(options: &Options) -> Result<u8, Unsuitable> {
    let taken: Vec<_> = options
        .values(&["device"], "driver", "addr")
        .filter_map(|address| {
            let slot = address.split('.').next()?.trim_start_matches("0x");
            u8::from_str_radix(slot, 16).ok()
        })
        .collect();
    let free = (3..=22).rev().find(|slot| !taken.contains(slot));
    free.ok_or(Unsuitable::NoSlot)
}

fn ram_to_add(options: &Options) -> Result<Option<String>, Unsuitable> {
    if options.named(&["mem-path"]).next().is_some() {
        return Err(Unsuitable::Memory("-mem-path".into()));
    }
    let main: Vec<_> = options
        .values(MACHINE, "type", "memory-backend")
        .chain(options.values(&["numa"], "type", "memdev"))
        .collect();
    let plugged = options.named(&["device"]).filter_map(|device| {
        let driver = value(device, "driver", "driver")?;
        let is_ram = driver == "pc-dimm" || driver.starts_with("virtio-mem");
        value(device, "driver", "memdev").filter(|_| is_ram)
    });
    for id in main.iter().copied().chain(plugged) {
        let shared = options.named(&["object"]).any(|object| {
            let get = |key| value(object, "qom-type", key);
            let off = |key| matches!(get(key), Some("off" | "no" | "false" | "n"));
            get("id") == Some(id)
                && get("qom-type") == Some("memory-backend-memfd")
                && !off("share")
                && !off("seal")
        });
        if !shared {
            return Err(Unsuitable::Memory(id.into()));
        }
    }
    // 128 MiB is QEMU's default, and `-m` alone counts in MiB where a backend counts in bytes.
    let size = options
        .values(&["m"], "size", "size")
        .last()
        .unwrap_or("128");
    let unit = if size.ends_with(|last: char| last.is_ascii_digit()) {
        "M"
    } else {
        ""
    };
    Ok(main.is_empty().then(|| format!("{size}{unit}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(line: &str) -> Result<Plan, Unsuitable> {
        Plan::read(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn ram_follows_every_form_of_m() {
        for (line, size) in [
            ("-nographic", "128M"),
            ("-m 512", "512M"),
            ("--m 2G -smp 2", "2G"),
            ("-enable-kvm -m 1.5g", "1.5g"),
            ("-m slots=2,size=1024,maxmem=4G", "1024M"),
            ("-m 1G,slots=2,maxmem=4G", "1G"),
            ("-m 256 -m 1G -m slots=1,maxmem=2G", "1G"),
            ("-m 256 -append -m 512", "256M"),
        ] {
            assert_eq!(plan(line).unwrap().ram.as_deref(), Some(size), "{line}");
        }
    }

    #[test]
    fn the_board_follows_every_form_of_machine() {
        let q35 = Chipset::Q35;
        for (line, chipset) in [
            ("-machine accel=kvm:tcg", Chipset::I440fx),
            ("-M pc-i440fx-7.2,accel=tcg", Chipset::I440fx),
            ("-M q35", q35),
            ("--machine accel=tcg,type=pc-q35-7.2", q35),
            ("-machine q35 -machine smm=off", q35),
        ] {
            let board = Board { chipset, slot: 22 };
            assert_eq!(plan(line).unwrap().board, board, "{line}");
            assert_eq!(board.to_string().parse(), Ok(board));
        }
        assert_eq!(
            plan("-M microvm"),
            Err(Unsuitable::Machine("microvm".into()))
        );
    }

    #[test]
    fn a_taken_slot_is_passed_over() {
        let line = r#"-device e1000,addr=0x16.0 -device {"driver":"edu","addr":"15"}"#;
        assert_eq!(plan(line).unwrap().board.slot, 20);
    }

    #[test]
    fn the_users_own_ram_must_be_shared() {
        let with = |object| plan(&format!("-object {object} -machine pc,memory-backend=r"));
        assert_eq!(with("memory-backend-memfd,id=r,size=1G").unwrap().ram, None);
        let json = r#"{"qom-type":"memory-backend-memfd","id":"r","share":true}"#;
        assert_eq!(with(json).unwrap().ram, None);
        for private in [
            "memory-backend-ram,id=r",
            "memory-backend-memfd,id=r,share=off",
        ] {
            assert_eq!(with(private), Err(Unsuitable::Memory("r".into())));
        }
        for line in [
            "-object memory-backend-ram,id=r -numa node,memdev=r",
            "-object memory-backend-ram,id=r -device pc-dimm,memdev=r",
            "-mem-path /dev/hugepages",
        ] {
            std::assert_matches!(plan(line), Err(Unsuitable::Memory(_)), "{line}");
        }
        std::assert_matches!(plan("-device intel-iommu"), Err(Unsuitable::Iommu(_)));
    }
}
