//! The chip's interrupts, as accesses that QEMU makes for us.

use std::fmt::Write;

use super::qtest::Qtest;
use super::{Board, Error};

/// With this many answers due, QEMU is stalled: interrupts wait here, where repeats merge.
const STALLED: usize = 96;
/// One for each MSI-X vector. There can be more only if the table changes while QEMU is stalled.
const MESSAGE_LIMIT: usize = 32;

/// The interrupts that the chip has raised and QEMU has yet to hear of.
#[derive(Debug, Default)]
pub(super) struct Pending {
    messages: Vec<(u64, u32)>,
    pub(super) pin: bool,
}

impl Pending {
    pub(super) fn message(&mut self, address: u64, data: u32) {
        if self.messages.len() < MESSAGE_LIMIT && !self.messages.contains(&(address, data)) {
            self.messages.push((address, data));
        }
    }
}

/// What QEMU has been told of the chip's interrupts.
#[derive(Debug)]
pub(super) struct Interrupts {
    board: Board,
    /// The I/O APIC input that we hold high.
    raised: Option<u8>,
    lines: String,
}

impl Interrupts {
    pub(super) fn new(board: Board) -> Self {
        Self {
            board,
            raised: None,
            lines: String::new(),
        }
    }

    /// Tells QEMU what is pending. `line` is the chip's Interrupt Line register.
    pub(super) fn flush(
        &mut self,
        qtest: &mut Qtest,
        pending: &mut Pending,
        line: u8,
    ) -> Result<(), Error> {
        let wanted = self.board.input(line).filter(|_| pending.pin);
        if qtest.answers_due() >= STALLED || (pending.messages.is_empty() && wanted == self.raised)
        {
            return Ok(());
        }
        self.lines.clear();
        if wanted != self.raised {
            for (input, level) in [(self.raised, 0), (wanted, 1)] {
                if let Some(input) = input {
                    let apic = self.board.io_apic();
                    writeln!(
                        self.lines,
                        "set_irq_in {apic} unnamed-gpio-in {input} {level}"
                    )
                    .ok();
                }
            }
            self.raised = wanted;
        }
        for (address, data) in pending.messages.drain(..) {
            writeln!(self.lines, "writel {address:#x} {data:#x}").ok();
        }
        qtest.send(&self.lines)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::qemu::board::Chipset;

    const PC: Board = Board {
        chipset: Chipset::I440fx,
        slot: 22,
    };

    #[test]
    fn a_stalled_qemu_later_hears_of_each_waiting_interrupt_once() {
        let (ours, mut qemu) = UnixStream::pair().unwrap();
        let (mut socket, mut interrupts) = (Qtest::new(ours), Interrupts::new(PC));
        let mut pending = Pending::default();
        for round in 0..10_000 {
            pending.message(0xfee0_0000, round % 2);
            interrupts.flush(&mut socket, &mut pending, 10).unwrap();
        }
        qemu.write_all("OK\n".repeat(STALLED).as_bytes()).unwrap();
        socket.receive().unwrap();
        interrupts.flush(&mut socket, &mut pending, 10).unwrap();
        drop(socket);
        let both = "writel 0xfee00000 0x0\nwritel 0xfee00000 0x1\n";
        assert_eq!(
            io::read_to_string(qemu).unwrap(),
            both.repeat(STALLED / 2 + 1)
        );
    }

    #[test]
    fn the_pin_follows_its_line_but_never_off_the_end_of_the_apic() {
        let (ours, qemu) = UnixStream::pair().unwrap();
        let (mut socket, mut interrupts) = (Qtest::new(ours), Interrupts::new(PC));
        let mut pending = Pending {
            pin: true,
            ..Pending::default()
        };
        for line in [10, 10, 11, 255] {
            interrupts.flush(&mut socket, &mut pending, line).unwrap();
        }
        drop(socket);
        let sent = io::read_to_string(qemu).unwrap();
        let levels = sent.replace("set_irq_in /machine/i440fx/ioapic unnamed-gpio-in ", "");
        assert_eq!(levels, "10 1\n10 0\n11 1\n11 0\n");
    }
}
