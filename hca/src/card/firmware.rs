//! The life of the card's firmware: resetting it, watching its health and halting it.

use core::mem::offset_of;

use pci_types::{CommandRegister, PciAddress};

use super::Registers;
use super::command::Mailboxes;
use crate::error::{Error, ensure};
use crate::hw::control::{Catastrophe, Hcr, register};
use crate::pci::reset::Saved;
use crate::pci::{Config, msix};
use crate::platform::Platform;

#[derive(Debug)]
// Small CPUs reach the first fields with shorter instructions.
#[repr(C)]
pub(crate) struct Firmware<P: Platform> {
    /// Why the card can no longer reach memory, once it cannot.
    pub(crate) halted: Option<Error>,
    pub(crate) registers: Registers<P::Mapping>,
    pub(super) command_seconds: u16,
    /// One more than at the last bring-up. Every command has it as its token, which is how the next
    /// bring-up learns it.
    pub(super) boot: u16,
    /// The offset and words of the catastrophic error buffer.
    pub(super) error_buffer: (usize, usize),
    pub(super) mailboxes: Mailboxes,
    pub(crate) platform: P,
}

/// Does `work` on the configuration space of the function at `address`.
fn configure<T>(
    platform: &impl Platform,
    address: PciAddress,
    work: impl FnOnce(&Config<'_>) -> T,
) -> T {
    work(&Config {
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
            mailboxes: Mailboxes::default(),
            error_buffer: (0, 0),
            command_seconds,
            boot: 0,
            halted: None,
        }
    }

    pub(crate) fn pci_command(&self, set: CommandRegister, clear: CommandRegister) {
        // SAFETY: the card is the platform's.
        let work = |card: &Config<'_>| unsafe { card.command(set, clear) };
        configure(&self.platform, self.platform.address(), work);
    }

    /// Stops whatever an earlier boot left running, and makes the card ready for commands.
    #[inline(never)]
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
        match self.halted {
            Some(reason) => Err(reason),
            None => Ok(()),
        }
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
}
