//! Laying the BAR of the [doorbells](super::doorbells)' own device over the chip's, and lifting it.
//!
//! Of two BARs at one address, QEMU uses the one that was mapped last. Only configuration cycles
//! place a BAR, and those share an address port with the guest's. So they are made while the guest's
//! CPU waits for a register access, and the port is put back as it was.

use std::time::{Duration, Instant};

use super::qtest::Qtest;
use super::{Board, Error, doorbells};

const ADDRESS_PORT: u16 = 0xcf8;
const DATA_PORT: u16 = 0xcfc;
const COMMAND: u16 = 0x04;
const MEMORY_ENABLE: u16 = 1 << 1;
/// To pause a machine or redraw its screen, QEMU waits for the CPU, and answers nothing until we
/// let that go. The move then goes on at the next access.
const PATIENCE: Duration = Duration::from_millis(50);

/// Where the BAR starts, or `None` if it is lifted.
type Place = Option<u64>;

#[derive(Clone, Copy, Debug)]
enum Step {
    SavingPort { then_to: Place },
    Writing,
}

/// An access whose reply waits, but no longer than `until`.
#[derive(Clone, Copy, Debug)]
struct Held {
    reply: u64,
    until: Instant,
}

#[derive(Debug)]
pub(super) struct Overlay {
    board: Board,
    /// Where the cycles that have been sent leave it, unless the chip's BAR may have covered it since.
    place: Option<Place>,
    step: Option<Step>,
    held: Option<Held>,
}

impl Overlay {
    /// As a machine's reset leaves it.
    pub(super) fn new(board: Board) -> Self {
        Self {
            board,
            place: Some(None),
            step: None,
            held: None,
        }
    }

    /// Takes note that QEMU has mapped the chip's BAR anew.
    pub(super) fn forget(&mut self) {
        self.place = None;
    }

    /// Gives the `reply` to a register access back, unless the guest must be held while the BAR
    /// moves to `place`. Then [`Self::advance`] gives it later.
    pub(super) fn follow(
        &mut self,
        place: Place,
        reply: u64,
        qtest: &mut Qtest,
    ) -> Result<Option<u64>, Error> {
        if self.step.is_none() {
            if self.place == Some(place) {
                return Ok(Some(reply));
            }
            self.step = Some(Step::SavingPort { then_to: place });
            qtest.send(&format!("inl {ADDRESS_PORT:#x}\n"))?;
        }
        let until = Instant::now() + PATIENCE;
        self.held = Some(Held { reply, until });
        Ok(None)
    }

    pub(super) fn is_moving(&self) -> bool {
        self.step.is_some()
    }

    /// When a guest that is held must be let go.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.held.map(|held| held.until)
    }

    /// Goes on with a move, and gives the reply that was held if it is now due.
    pub(super) fn advance(&mut self, qtest: &mut Qtest) -> Result<Option<u64>, Error> {
        let is_late = self.deadline().is_some_and(|it| it <= Instant::now());
        self.step = match (self.step, qtest.answers_due()) {
            // The guest may change the port once it runs, so that must be read again.
            (Some(Step::SavingPort { .. }), _) if is_late => None,
            (Some(Step::SavingPort { then_to }), 0) => {
                qtest.send(&self.cycles(then_to, qtest.last_read()))?;
                self.place = Some(then_to);
                Some(Step::Writing)
            }
            (Some(Step::Writing), 0) => None,
            (step, _) => step,
        };
        let is_due = is_late || self.step.is_none();
        Ok(self.held.take_if(|_| is_due).map(|held| held.reply))
    }

    fn cycles(&self, place: Place, saved_port: u32) -> String {
        let function = u32::from(self.board.slot) << 3 | u32::from(doorbells::FUNCTION);
        let write = |offset: u16, value: u64| {
            let address = 1 << 31 | function << 8 | u32::from(offset);
            format!("outl {ADDRESS_PORT:#x} {address:#x}\noutl {DATA_PORT:#x} {value:#x}\n")
        };
        let lay = |start| write(doorbells::BAR, start) + &write(COMMAND, MEMORY_ENABLE.into());
        let (lift, lay) = (write(COMMAND, 0), place.map_or_default(lay));
        format!("{lift}{lay}outl {ADDRESS_PORT:#x} {saved_port:#x}\n")
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    const PLACE: Place = Some(0xf080_0000);
    const SAVE: &str = "inl 0xcf8\n";
    const LIFT: &str = "outl 0xcf8 0x8000b104\noutl 0xcfc 0x0\n";
    const LAY: &str =
        "outl 0xcf8 0x8000b110\noutl 0xcfc 0xf0800000\noutl 0xcf8 0x8000b104\noutl 0xcfc 0x2\n";
    const RESTORE: &str = "outl 0xcf8 0x80001234\n";

    struct Rig {
        overlay: Overlay,
        qtest: Qtest,
        qemu: UnixStream,
    }

    impl Rig {
        fn new() -> Self {
            let (ours, qemu) = UnixStream::pair().unwrap();
            let (overlay, qtest) = (Overlay::new("pc:22".parse().unwrap()), Qtest::new(ours));
            Self {
                overlay,
                qtest,
                qemu,
            }
        }

        /// An access that reads 7. If it is held, no time passes but by [`Self::expire`].
        fn access(&mut self, place: Place) -> Option<u64> {
            let reply = self.overlay.follow(place, 7, &mut self.qtest).unwrap();
            (self.overlay.held.iter_mut()).for_each(|it| it.until += Duration::from_secs(3600));
            reply
        }

        fn answer(&mut self, text: &str) -> Option<u64> {
            self.qemu.write_all(text.as_bytes()).unwrap();
            self.qtest.receive().unwrap();
            self.overlay.advance(&mut self.qtest).unwrap()
        }

        fn expire(&mut self) -> Option<u64> {
            self.overlay.held.as_mut().unwrap().until = Instant::now();
            self.overlay.advance(&mut self.qtest).unwrap()
        }

        fn heard(self) -> String {
            drop(self.qtest);
            io::read_to_string(self.qemu).unwrap()
        }
    }

    #[test]
    fn the_guest_is_held_until_its_address_port_is_as_it_was() {
        let mut rig = Rig::new();
        assert_eq!(rig.access(None), Some(7));
        for (place, writes, covered) in [(PLACE, 7, true), (PLACE, 7, false), (None, 3, false)] {
            assert_eq!(rig.access(place), None);
            for answer in ["OK 0x8000", "1234\n", &"OK\n".repeat(writes - 1)] {
                assert_eq!(rig.answer(answer), None);
            }
            assert_eq!([rig.answer("OK\n"), rig.access(place)], [Some(7); 2]);
            covered.then(|| rig.overlay.forget());
        }
        let moves = [LAY, LAY, ""].map(|lay| [SAVE, LIFT, lay, RESTORE].concat());
        assert_eq!(rig.heard(), moves.concat());
    }

    #[test]
    fn a_move_that_qemu_is_too_busy_for_goes_on_at_the_next_access() {
        let mut rig = Rig::new();
        assert_eq!([rig.access(PLACE), rig.expire()], [None, Some(7)]);
        assert_eq!(rig.access(PLACE), None);
        assert_eq!(
            [rig.answer("OK 0x0000\n"), rig.answer("OK 0x80001234\n")],
            [None; 2]
        );
        assert_eq!([rig.expire(), rig.access(PLACE)], [Some(7), None]);
        assert_eq!(
            [rig.answer(&"OK\n".repeat(7)), rig.access(PLACE)],
            [Some(7); 2]
        );
        assert_eq!(rig.heard(), [SAVE, SAVE, LIFT, LAY, RESTORE].concat());
    }
}
