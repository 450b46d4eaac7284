//! Resetting, commanding and halting the card.

use core::alloc::Layout;
use core::mem::offset_of;
use core::ptr::NonNull;

use pci_types::{CommandRegister, PciAddress};
use zerocopy::IntoBytes;

use crate::error::{Error, ensure};
use crate::hw::control::{Catastrophe, CommandWord, Hcr, Opcode, Status, pci, register};
use crate::pci::reset::Saved;
use crate::pci::{Config, msix};
use crate::platform::{Bar, Mapping, PAGE_SIZE, Platform, Usage, whole_pages};

/// The input mailbox, then the output mailbox.
pub(super) const MAILBOX_BYTES: usize = 2 * PAGE_SIZE;
/// The most that any command but WRITE_MTT reads or writes there.
const MESSAGE_BYTES: usize = 512;
const LONGEST_PAUSE_MICROS: u32 = 4096;

/// The register BAR.
#[derive(Clone, Debug)]
pub(crate) struct Registers<M>(M);

impl<M: Mapping> Registers<M> {
    pub(crate) fn map(platform: &mut impl Platform<Mapping = M>) -> Result<Self, Error> {
        let mapping = platform.map(Bar::Registers, 0, pci::REGISTERS_SIZE as usize);
        mapping.map(Self).ok_or(Error::Unmapped(Bar::Registers))
    }

    pub(crate) fn read(&self, offset: usize) -> u32 {
        // SAFETY: the mask keeps the word aligned and within the BAR.
        u32::from_be_bytes(unsafe { self.0.read(offset & (pci::REGISTERS_SIZE as usize - 4)) })
    }

    pub(crate) fn write(&self, offset: usize, value: u32) {
        // SAFETY: as in `read`. Only the driver's own commands and acknowledgements come here.
        unsafe {
            self.0.write(
                offset & (pci::REGISTERS_SIZE as usize - 4),
                value.to_be_bytes(),
            )
        };
    }
}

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
        Self { word: 0, modifier }.with(CommandWord::new().with_go(true).with_opcode(opcode))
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

#[derive(Debug)]
pub(crate) struct Firmware<P: Platform> {
    pub(crate) platform: P,
    pub(crate) registers: Registers<P::Mapping>,
    mailboxes: Option<NonNull<u8>>,
    /// Where the card finds each.
    mailbox_addresses: [u64; 2],
    /// The offset and words of the catastrophic error buffer.
    pub(super) error_buffer: (usize, usize),
    command_seconds: u16,
    /// One more than at the last bring-up. Every command has it as its token, which is how the next
    /// bring-up learns it.
    pub(super) boot: u16,
    /// Why the card can no longer reach memory, once it cannot.
    pub(crate) halted: Option<Error>,
}

// SAFETY: the mailboxes are its own.
unsafe impl<P: Platform + Send> Send for Firmware<P> where P::Mapping: Send {}

/// Does `work` on the configuration space of the function at `address`.
fn configure<T>(
    platform: &impl Platform,
    address: PciAddress,
    work: impl FnOnce(Config<'_>) -> T,
) -> T {
    work(Config {
        access: &platform.config(),
        address,
    })
}

/// Whether the platform's function is a card that this driver knows.
pub(super) fn identify(platform: &impl Platform) -> Result<(), Error> {
    configure(platform, platform.address(), |card| {
        ensure(card.is_present(), Error::Vanished)?;
        ensure(card.is_card(), Error::NotTavor)
    })
}

impl<P: Platform> Firmware<P> {
    pub(super) fn new(platform: P, registers: Registers<P::Mapping>, command_seconds: u16) -> Self {
        Self {
            platform,
            registers,
            mailboxes: None,
            mailbox_addresses: [0; 2],
            error_buffer: (0, 0),
            command_seconds,
            boot: 0,
            halted: None,
        }
    }

    /// For keeping caches in step.
    pub(crate) fn bus(&self) -> &P::Mapping {
        &self.registers.0
    }

    pub(crate) fn pci_command(&self, set: CommandRegister, clear: CommandRegister) {
        // SAFETY: the card is the platform's.
        let work = |card: Config<'_>| unsafe { card.command(set, clear) };
        configure(&self.platform, self.platform.address(), work);
    }

    /// Stops whatever an earlier boot left running, and makes the card ready for commands.
    pub(super) fn reset(&mut self) -> Result<(), Error> {
        self.isolate();
        self.pci_command(CommandRegister::MEMORY_ENABLE, CommandRegister::empty());
        // A failure after the reset would lose the count.
        self.allocate_mailboxes()?;
        let token = self.registers.read(register::HCR + offset_of!(Hcr, token));
        self.boot = ((token >> 16) as u16).wrapping_add(1);
        let (mut bridge, mut card) = (Saved::NONE, Saved::NONE);
        configure(&self.platform, self.platform.address(), |it| {
            bridge.save_bridge(it);
            card.save_card(it);
        });
        self.registers.write(register::RESET, register::RESET_VALUE);
        self.pause(1_000_000);
        self.restore(&bridge)?;
        self.restore(&card)?;
        self.pci_command(CommandRegister::BUS_MASTER_ENABLE, CommandRegister::empty());
        Ok(())
    }

    /// Waits for a function to come out of reset, and configures it again.
    fn restore(&mut self, saved: &Saved) -> Result<(), Error> {
        let Some(address) = saved.address else {
            return Ok(());
        };
        for _ in 0..100 {
            // SAFETY: the card and the bridge inside it are the platform's.
            if configure(&self.platform, address, |it| unsafe { saved.restore(it) }) {
                return Ok(());
            }
            self.pause(100_000);
        }
        Err(Error::Vanished)
    }

    fn allocate_mailboxes(&mut self) -> Result<(), Error> {
        let start = self.allocate(MAILBOX_BYTES, Usage::Streaming)?;
        self.mailboxes = Some(start);
        for (index, address) in self.mailbox_addresses.iter_mut().enumerate() {
            // SAFETY: the allocation has two pages.
            let page = unsafe { start.add(index * PAGE_SIZE) };
            *address = self.platform.bus_address(page).ok_or(Error::Unreachable)?.0;
        }
        Ok(())
    }

    /// Cuts the card off from memory and from the interrupt controller.
    fn isolate(&self) {
        self.pci_command(
            CommandRegister::INTERRUPT_DISABLE,
            CommandRegister::BUS_MASTER_ENABLE,
        );
        // This reads from the card, which pushes out the writes that it had already begun.
        msix::disable(&self.platform);
    }

    /// Cuts the card off for good, and gives the first reason that there was for it.
    pub(crate) fn halt(&mut self, reason: Error) -> Error {
        if self.halted.is_none() {
            #[cfg(feature = "defmt")]
            defmt::info!("card halted: {}", reason);
            self.isolate();
        }
        *self.halted.get_or_insert(reason)
    }

    /// Fails, with the reason, once the card is halted.
    #[inline(always)]
    pub(crate) fn check_running(&self) -> Result<(), Error> {
        self.halted.map_or(Ok(()), Err)
    }

    /// Halts a card that has vanished or says that it has failed.
    pub(crate) fn check_health(&mut self) -> Result<(), Error> {
        self.check_running()?;
        let (offset, words) = self.error_buffer;
        let word = |index: usize| self.registers.read(offset + 4 * index);
        if (0..words).all(|index| word(index) == 0) {
            return Ok(());
        }
        let reason = match word(0) {
            u32::MAX => Error::Vanished,
            first => Error::Catastrophe(Catastrophe((first >> 24) as u8)),
        };
        Err(self.halt(reason))
    }

    /// Waits. The platform counts nanoseconds in 32 bits, so ask for no more than four seconds.
    pub(crate) fn pause(&mut self, microseconds: u32) {
        self.platform.delay_ns(microseconds.saturating_mul(1000));
    }

    /// Allocates at least one byte. What the card can reach is zeroed, so nothing stale is sent.
    pub(super) fn allocate(&mut self, bytes: usize, usage: Usage) -> Result<NonNull<u8>, Error> {
        let memory = allocate(&mut self.platform, bytes, usage).ok_or(Error::OutOfMemory)?;
        if usage != Usage::Records {
            // SAFETY: the memory is new, and of this size.
            unsafe { self.bus().sync_for_card(memory, whole_pages(bytes)) };
        }
        Ok(memory)
    }

    /// # Safety
    ///
    /// `memory` came from [`Self::allocate`] with these arguments, and nothing will touch it again.
    pub(super) unsafe fn free(&mut self, memory: NonNull<u8>, bytes: usize, usage: Usage) {
        if let Some(layout) = layout(bytes, usage) {
            // SAFETY: passed on to the caller.
            unsafe { self.platform.free(memory, layout, usage) };
        }
    }

    pub(super) fn into_platform(mut self) -> P {
        self.halt(Error::Halted);
        if let Some(mailboxes) = self.mailboxes {
            // SAFETY: the card is halted, and this is the end of their only owner.
            unsafe { self.free(mailboxes, MAILBOX_BYTES, Usage::Streaming) };
        }
        self.platform
    }

    /// Runs a command that has no mailbox.
    pub(crate) fn run(&mut self, command: Command) -> Result<(), Error> {
        self.run_with(command, 0)
    }

    /// Runs a command that takes a value in place of a mailbox.
    pub(crate) fn run_with(&mut self, command: Command, input: u64) -> Result<(), Error> {
        self.execute(command, &[input, 0])
    }

    /// Runs a command that takes `input` in a mailbox.
    pub(crate) fn give(&mut self, command: Command, input: &[u8]) -> Result<(), Error> {
        let input = self.copy_in(input)?;
        self.run_with(command, input)
    }

    /// Runs a command that writes a mailbox, copying as much of that as `output` holds.
    pub(crate) fn ask(&mut self, command: Command, output: &mut [u8]) -> Result<(), Error> {
        self.exchange(command, &[], output)
    }

    /// The same, for one that first reads `input` from the other mailbox.
    pub(crate) fn exchange(
        &mut self,
        command: Command,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        let input = if input.is_empty() {
            0
        } else {
            self.copy_in(input)?
        };
        let start = self.mailboxes.ok_or(Error::Halted)?;
        self.execute(command, &[input, self.mailbox_addresses[1]])?;
        // SAFETY: the second page is the output mailbox, which the CPU never writes.
        unsafe {
            let (mailbox, length) = (start.add(PAGE_SIZE), output.len().min(MESSAGE_BYTES));
            self.bus().sync_for_cpu(mailbox, length);
            mailbox
                .as_ptr()
                .copy_to_nonoverlapping(output.as_mut_ptr(), length);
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
        let start = self.mailboxes.ok_or(Error::Halted)?;
        // SAFETY: the first page is the input mailbox, and no command is running.
        unsafe {
            let length = write(&self.platform, start.cast().as_mut())?;
            self.bus().sync_for_card(start, length.min(PAGE_SIZE));
        }
        Ok(self.mailbox_addresses[0])
    }

    #[inline(always)]
    fn copy_in(&mut self, input: &[u8]) -> Result<u64, Error> {
        self.fill(|_, mailbox| {
            mailbox[..MESSAGE_BYTES].fill(0);
            input
                .write_to_prefix(mailbox)
                .map_err(|_| Error::TooLarge)?;
            Ok(MESSAGE_BYTES)
        })
    }

    fn execute(&mut self, command: Command, &[input, output]: &[u64; 2]) -> Result<(), Error> {
        let mut hcr = Hcr::default();
        hcr.command = CommandWord::from_bits(command.word.into());
        let opcode = hcr.command.opcode();
        self.wait(opcode)?;
        hcr.input = input.into();
        hcr.modifier = command.modifier.into();
        hcr.output = output.into();
        hcr.token = self.boot.into();
        for (index, word) in hcr.as_bytes().as_chunks().0.iter().enumerate() {
            self.registers
                .write(register::HCR + 4 * index, u32::from_be_bytes(*word));
        }
        let status = self.wait(opcode)?.status();
        if status != Status::OK {
            #[cfg(feature = "defmt")]
            defmt::debug!("{} refused: {}", opcode, status);
            return Err(Error::Command { opcode, status });
        }
        Ok(())
    }

    /// The immediate result of the last command: its high word, then its low one.
    pub(super) fn result(&self) -> [u32; 2] {
        let result = register::HCR + offset_of!(Hcr, output);
        [self.registers.read(result), self.registers.read(result + 4)]
    }

    /// Waits until the card can take a command. One that never can is halted, since it might yet
    /// write a mailbox or act on a queue.
    fn wait(&mut self, opcode: Opcode) -> Result<CommandWord, Error> {
        let mut left = u64::from(self.command_seconds) * 1_000_000;
        let mut pause = 1;
        loop {
            self.check_running()?;
            let bits = self.registers.read(register::HCR_COMMAND);
            let word = CommandWord::from_bits(bits.into());
            if !word.go() {
                return Ok(word);
            } else if bits == u32::MAX {
                return Err(self.halt(Error::Vanished));
            } else if left == 0 {
                return Err(self.halt(Error::Timeout(opcode)));
            } else if pause == LONGEST_PAUSE_MICROS {
                self.check_health()?;
            }
            self.pause(pause);
            left = left.saturating_sub(pause.into());
            pause = (2 * pause).min(LONGEST_PAUSE_MICROS);
        }
    }
}

/// Allocates at least one byte. Only records have arbitrary contents.
pub(super) fn allocate(
    platform: &mut impl Platform,
    bytes: usize,
    usage: Usage,
) -> Option<NonNull<u8>> {
    let layout = layout(bytes, usage)?;
    match usage {
        Usage::Records => platform.allocate(layout, usage),
        Usage::Streaming | Usage::Interleaved => platform.allocate_zeroed(layout, usage),
    }
}

fn layout(bytes: usize, usage: Usage) -> Option<Layout> {
    let align = match usage {
        Usage::Records => crate::records::ALIGN,
        Usage::Streaming | Usage::Interleaved => PAGE_SIZE,
    };
    Some(
        Layout::from_size_align(bytes.max(1), align)
            .ok()?
            .pad_to_align(),
    )
}
