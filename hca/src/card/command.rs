//! Running the firmware's commands.

use core::mem::offset_of;
use core::ptr::NonNull;

use zerocopy::IntoBytes;

use super::allocation;
use super::firmware::Firmware;
use crate::error::Error;
use crate::hw::control::{CommandWord, Hcr, Opcode, Status, register};
use crate::platform::{Mapping, PAGE_SIZE, Platform, Usage};

/// The input mailbox, then the output mailbox.
pub(super) const MAILBOX_BYTES: usize = 2 * PAGE_SIZE;
/// The most that any command but WRITE_MTT reads or writes there.
const MESSAGE_BYTES: usize = 512;
const LONGEST_PAUSE_MICROS: u32 = 4096;

/// A command, without its mailboxes.
#[derive(Clone, Copy)]
pub(crate) struct Command {
    /// A [`CommandWord`]. As two plain numbers, a command travels in registers.
    word: u32,
    modifier: u32,
}

impl Command {
    #[inline(always)]
    pub(crate) fn new(opcode: Opcode, modifier: u32) -> Self {
        Self { word: 0, modifier }.with(CommandWord::new().with_opcode(opcode))
    }

    #[inline(always)]
    pub(crate) fn op(self, op: u8) -> Self {
        self.with(CommandWord::new().with_op(op))
    }

    /// To be reported in an event queue, which is not waited for.
    pub(crate) fn by_event(self) -> Self {
        self.with(CommandWord::new().with_by_event(true))
    }

    #[inline(always)]
    fn with(mut self, fields: CommandWord) -> Self {
        self.word |= fields.into_bits().get();
        self
    }
}

/// Where commands' inputs and outputs pass.
#[derive(Debug, Default)]
pub(super) struct Mailboxes {
    start: Option<NonNull<u8>>,
    /// Where the card finds each.
    addresses: [u64; 2],
}

// SAFETY: the memory is its own.
unsafe impl Send for Mailboxes {}

impl<P: Platform> Firmware<P> {
    pub(super) fn allocate_mailboxes(&mut self) -> Result<(), Error> {
        let start = self.allocate(MAILBOX_BYTES, Usage::Streaming)?;
        self.mailboxes.start = Some(start);
        for (index, address) in self.mailboxes.addresses.iter_mut().enumerate() {
            // SAFETY: the allocation has two pages.
            let page = unsafe { start.add(index * PAGE_SIZE) };
            *address = self.platform.bus_address(page).ok_or(Error::Unreachable)?.0;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The card is halted.
    pub(super) unsafe fn free_mailboxes(&mut self) {
        if let Some(start) = self.mailboxes.start.take() {
            // SAFETY: they were allocated so, and the caller vouches for the card.
            unsafe { allocation::free(&mut self.platform, start, MAILBOX_BYTES, Usage::Streaming) };
        }
    }

    /// Runs a command that has no mailbox.
    #[inline(never)]
    pub(crate) fn run(&mut self, command: Command) -> Result<(), Error> {
        self.run_with(command, 0)
    }

    /// Runs a command that takes a value in place of a mailbox.
    #[inline(always)]
    pub(crate) fn run_with(&mut self, command: Command, input: u64) -> Result<(), Error> {
        self.execute(command, &[input, 0])
    }

    /// Runs a command that takes `input` in a mailbox.
    #[inline(never)]
    pub(crate) fn give(&mut self, command: Command, input: &[u8]) -> Result<(), Error> {
        self.exchange(command, input, None)
    }

    /// Runs a command that writes a mailbox, copying as much of that as `output` holds.
    #[inline(never)]
    pub(crate) fn ask(&mut self, command: Command, output: &mut [u8]) -> Result<(), Error> {
        self.exchange(command, &[], Some(output))
    }

    /// Does either, or both.
    pub(crate) fn exchange(
        &mut self,
        command: Command,
        input: &[u8],
        output: Option<&mut [u8]>,
    ) -> Result<(), Error> {
        let start = self.mailboxes.start.ok_or(Error::Halted)?;
        let mut addresses = [0; 2];
        if !input.is_empty() {
            addresses[0] = self.fill(|_, mailbox| {
                mailbox[..MESSAGE_BYTES].fill(0);
                input
                    .write_to_prefix(mailbox)
                    .map_err(|_| Error::TooLarge)?;
                Ok(MESSAGE_BYTES)
            })?;
        }
        if output.is_some() {
            addresses[1] = self.mailboxes.addresses[1];
        }
        self.execute(command, &addresses)?;
        if let Some(output) = output {
            // SAFETY: the second page is the output mailbox, which the CPU never writes.
            unsafe {
                let (mailbox, length) = (start.add(PAGE_SIZE), output.len().min(MESSAGE_BYTES));
                self.registers.bus().sync_for_cpu(mailbox, length);
                mailbox
                    .as_ptr()
                    .copy_to_nonoverlapping(output.as_mut_ptr(), length);
            }
        }
        Ok(())
    }

    /// Takes an object back from the card. A halted card holds none.
    pub(crate) fn retract(&mut self, command: Command) -> Result<(), Error> {
        let outcome = self.ask(command, &mut []);
        if self.halted.is_some() {
            Ok(())
        } else {
            outcome
        }
    }

    /// Has `write` fill the input mailbox and say how much of it counts, and gives its address.
    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        write: impl FnOnce(&P, &mut [u8; PAGE_SIZE]) -> Result<usize, Error>,
    ) -> Result<u64, Error> {
        let start = self.mailboxes.start.ok_or(Error::Halted)?;
        // SAFETY: the first page is the input mailbox, and no command is running.
        unsafe {
            let length = write(&self.platform, start.cast().as_mut())?;
            self.registers
                .bus()
                .sync_for_card(start, length.min(PAGE_SIZE));
        }
        Ok(self.mailboxes.addresses[0])
    }

    fn execute(&mut self, command: Command, &[input, output]: &[u64; 2]) -> Result<(), Error> {
        let mut hcr = Hcr::default();
        hcr.command = CommandWord::from_bits(command.word.into()).with_go(true);
        hcr.input = input.into();
        hcr.modifier = command.modifier.into();
        hcr.output = output.into();
        hcr.token = self.boot.into();
        let opcode = hcr.command.opcode();
        // How the last command ended no longer matters.
        let earlier = self.wait(opcode);
        if self.halted.is_some() {
            return earlier;
        }
        for (index, word) in hcr.as_bytes().as_chunks().0.iter().enumerate() {
            self.registers
                .write(register::HCR + 4 * index, u32::from_be_bytes(*word));
        }
        let outcome = self.wait(opcode);
        #[cfg(feature = "defmt")]
        if let Err(Error::Command { opcode, status }) = outcome {
            defmt::debug!("{} refused: {}", opcode, status);
        }
        outcome
    }

    /// A word of the last command's immediate result, of which the high one is first.
    #[inline(always)]
    pub(super) fn result(&self, word: usize) -> u32 {
        self.registers
            .read(register::HCR + offset_of!(Hcr, output) + 4 * word)
    }

    /// Waits until the card can take a command, and says how the last one ended. A card that never
    /// can is halted, since it might yet write a mailbox or act on a queue.
    fn wait(&mut self, opcode: Opcode) -> Result<(), Error> {
        // In these units, the longest time fits 32 bits.
        const TICK_MICROS: u32 = 16;
        let mut ticks = u32::from(self.command_seconds) * (1_000_000 / TICK_MICROS);
        let mut pause = 1;
        let reason = loop {
            if let Some(reason) = self.halted {
                break reason;
            }
            let bits = self.registers.read(register::HCR_COMMAND);
            let word = CommandWord::from_bits(bits.into());
            if !word.go() {
                return match word.status() {
                    Status::OK => Ok(()),
                    status => Err(Error::Command { opcode, status }),
                };
            } else if bits == u32::MAX {
                break Error::Vanished;
            } else if ticks == 0 {
                break Error::Timeout(opcode);
            } else if pause == LONGEST_PAUSE_MICROS {
                self.check_health()?;
            }
            self.pause(pause);
            ticks = ticks.saturating_sub(pause / TICK_MICROS);
            pause = (2 * pause).min(LONGEST_PAUSE_MICROS);
        };
        Err(self.halt(reason))
    }
}
