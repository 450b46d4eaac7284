//! Laying the BAR of the [doorbells](super::doorbells)' own device over the chip's, and lifting it.
//!
//! Of two BARs at one address, QEMU uses the one that was mapped last. Only configuration cycles
//! place a BAR, and those share an address port with the guest's. So they are made while the guest's
//! CPU waits for a register write, and the port is put back as it was.

use std::time::{Duration, Instant};

use super::qtest::Qtest;
use super::{Board, Error, doorbells};

const ADDRESS_PORT: u16 = 0xcf8;
const DATA_PORT: u16 = 0xcfc;
const COMMAND: u16 = 0x04;
const MEMORY_ENABLE: u16 = 1 << 1;
/// A QEMU that is pausing its machine waits for the CPU, and answers nothing until we let that go.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Step {
    SavingPort,
    Writing,
}

/// Where that BAR is, or is on its way to.
#[derive(Debug)]
pub(super) struct Overlay {
    board: Board,
    place: Option<u64>,
    /// What the guest is held for, and until when at the latest.
    moving: Option<(Step, Instant)>,
}

impl Overlay {
    /// As a machine's reset leaves it.
    pub(super) fn new(board: Board) -> Self {
        Self {
            board,
            place: None,
            moving: None,
        }
    }

    /// Starts to move it unless it is at `place`, and says whether it did. If so, the guest must
    /// be held until [`Self::advance`] says otherwise.
    pub(super) fn move_to(&mut self, place: Option<u64>, qtest: &mut Qtest) -> Result<bool, Error> {
        if std::mem::replace(&mut self.place, place) == place {
            return Ok(false);
        }
        self.moving = Some((Step::SavingPort, Instant::now() + PATIENCE));
        qtest.send(&format!("inl {ADDRESS_PORT:#x}\n"))?;
        Ok(true)
    }

    /// When a move that is under way will be given up.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.moving.map(|(_, deadline)| deadline)
    }

    /// Goes on with a move, and says whether that has just ended.
    pub(super) fn advance(&mut self, qtest: &mut Qtest) -> Result<bool, Error> {
        let Some((step, deadline)) = self.moving else {
            return Ok(false);
        };
        self.moving = match (step, qtest.answers_due()) {
            (Step::SavingPort, 0) => {
                qtest.send(&self.cycles(qtest.last_read()))?;
                Some((Step::Writing, Instant::now() + PATIENCE))
            }
            (Step::Writing, 0) => None,
            _ => self.moving.filter(|_| Instant::now() < deadline),
        };
        Ok(self.moving.is_none())
    }

    fn cycles(&self, saved_port: u32) -> String {
        let function = u32::from(self.board.slot) << 3 | u32::from(doorbells::FUNCTION);
        let write = |offset: u16, value: u64| {
            let address = 1 << 31 | function << 8 | u32::from(offset);
            format!("outl {ADDRESS_PORT:#x} {address:#x}\noutl {DATA_PORT:#x} {value:#x}\n")
        };
        let writes = match self.place {
            Some(start) => write(doorbells::BAR, start) + &write(COMMAND, MEMORY_ENABLE.into()),
            None => write(COMMAND, 0),
        };
        format!("{writes}outl {ADDRESS_PORT:#x} {saved_port:#x}\n")
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    fn overlay() -> (Overlay, Qtest, UnixStream) {
        let (ours, qemu) = UnixStream::pair().unwrap();
        (
            Overlay::new("pc:22".parse().unwrap()),
            Qtest::new(ours),
            qemu,
        )
    }

    #[test]
    fn the_guest_is_held_until_its_address_port_is_as_it_was() {
        let (mut overlay, mut qtest, mut qemu) = overlay();
        assert!(!overlay.move_to(None, &mut qtest).unwrap());
        for (place, writes) in [(Some(0xf080_0000), 5), (None, 3)] {
            assert!(overlay.move_to(place, &mut qtest).unwrap());
            for answer in ["OK 0x8000", "1234\n"]
                .into_iter()
                .chain(["OK\n"].repeat(writes))
            {
                assert!(!overlay.advance(&mut qtest).unwrap());
                qemu.write_all(answer.as_bytes()).unwrap();
                qtest.receive().unwrap();
            }
            assert!(overlay.advance(&mut qtest).unwrap());
            assert!(!overlay.move_to(place, &mut qtest).unwrap());
        }
        drop(qtest);
        let lay =
            "outl 0xcf8 0x8000b110\noutl 0xcfc 0xf0800000\noutl 0xcf8 0x8000b104\noutl 0xcfc 0x2\n";
        let lift = "outl 0xcf8 0x8000b104\noutl 0xcfc 0x0\n";
        let expected = [lay, lift].map(|it| format!("inl 0xcf8\n{it}outl 0xcf8 0x80001234\n"));
        assert_eq!(io::read_to_string(qemu).unwrap(), expected.concat());
    }

    #[test]
    fn a_guest_that_was_let_go_is_not_disturbed_by_a_late_answer() {
        let (mut overlay, mut qtest, mut qemu) = overlay();
        overlay.move_to(Some(0xf080_0000), &mut qtest).unwrap();
        overlay.moving.as_mut().unwrap().1 -= PATIENCE;
        assert!(overlay.advance(&mut qtest).unwrap());
        qemu.write_all(b"OK 0x0000\n").unwrap();
        qtest.receive().unwrap();
        assert!(!overlay.advance(&mut qtest).unwrap());
        drop(qtest);
        assert_eq!(io::read_to_string(qemu).unwrap(), "inl 0xcf8\n");
    }
}
