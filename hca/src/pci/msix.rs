//! Setting up message-signalled interrupts.

use super::Config;
use super::config::MSI_X;
use crate::Error;
use crate::platform::{Bar, BusAddress, Mapping, Platform};

const ENABLE: u32 = 1 << 31;
const MASK_ALL: u32 = 1 << 30;
const ENTRY_BYTES: usize = 16;

/// The write by which the card raises one MSI-X vector. The interrupt controller dictates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Message {
    address: BusAddress,
    data: u32,
}

impl Message {
    /// The write of `data` to `address`.
    ///
    /// # Safety
    ///
    /// The address is an interrupt controller's, and not memory.
    pub const unsafe fn new(address: BusAddress, data: u32) -> Self {
        Self { address, data }
    }
}

/// Makes `messages` the card's first vectors, and turns MSI-X on.
pub(crate) fn enable(platform: &mut impl Platform, messages: [&Message; 2]) -> Result<(), Error> {
    let found = with_capability(platform, |card, at| card.read(at + 4));
    let table = found.ok_or(Error::NoMessages)?;
    // The low bits name the table's BAR, which on these cards is the first.
    let offset = (table & 7 == 0)
        .then_some(table as usize)
        .ok_or(Error::NoMessages)?;
    let table = platform.map(Bar::Registers, offset, ENTRY_BYTES * messages.len());
    let table = table.ok_or(Error::Unmapped(Bar::Registers))?;
    for (vector, Message { address, data }) in messages.iter().enumerate() {
        let words = [address.0 as u32, (address.0 >> 32) as u32, *data, 0];
        for (index, word) in words.iter().enumerate() {
            // SAFETY: the word is within the mapping; the message's maker vouches for it.
            unsafe { table.write(ENTRY_BYTES * vector + 4 * index, word.to_le_bytes()) };
        }
    }
    control(platform, ENABLE, MASK_ALL);
    Ok(())
}

/// Turns MSI-X off, if the card has it.
pub(crate) fn disable(platform: &impl Platform) {
    control(platform, 0, ENABLE);
}

fn control(platform: &impl Platform, set: u32, clear: u32) {
    // SAFETY: the card is the platform's, and this changes only how it interrupts.
    with_capability(platform, |card, at| unsafe {
        card.write(at, card.read(at) & !clear | set);
    });
}

fn with_capability<T>(
    platform: &impl Platform,
    work: impl FnOnce(&Config<'_>, u16) -> T,
) -> Option<T> {
    let card = &Config {
        access: &platform.config(),
        address: platform.address(),
    };
    Some(work(card, card.capability(MSI_X)?))
}
