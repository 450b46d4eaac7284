//! What the chip can do to the machine that it is plugged into.

/// No memory answered a DMA transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no memory answers at that bus address")]
pub struct BusFault;

/// The host, as a PCI device sees it. Addresses and lengths come from the driver, so any may be
/// wrong; the chip never asks for an empty transfer.
pub trait Bus: Send {
    /// Copies host memory to `into`, after every earlier read.
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), BusFault>;

    /// Copies `from` to host memory, after every earlier write and with its last byte last, since
    /// drivers poll on that byte.
    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), BusFault>;

    /// One [`Bus::read`] that fills each of `parts` in turn.
    fn read_parts(&mut self, mut address: u64, parts: &mut [&mut [u8]]) -> Result<(), BusFault> {
        parts
            .iter_mut()
            .try_for_each(|part| self.read(advance(&mut address, part), part))
    }

    /// One [`Bus::write`] of each of `parts` in turn.
    fn write_parts(&mut self, mut address: u64, parts: &[&[u8]]) -> Result<(), BusFault> {
        parts
            .iter()
            .try_for_each(|part| self.write(advance(&mut address, part), part))
    }

    /// Replaces the aligned word at `address` by `change` of it, and returns what it was.
    ///
    /// The chip promises atomicity only among its own operations, which this default gives.
    fn update(
        &mut self,
        address: u64,
        change: &dyn Fn([u8; 8]) -> [u8; 8],
    ) -> Result<[u8; 8], BusFault> {
        let mut word = [0; 8];
        self.read(address, &mut word)?;
        self.write(address, &change(word))?;
        Ok(word)
    }

    /// Delivers an MSI-X message, after every earlier write.
    fn message(&mut self, address: u64, data: u32);

    /// Raises or lowers the INTx line.
    fn set_line(&mut self, raised: bool);
}

/// Moves `address` over `part`, and returns where it was.
fn advance(address: &mut u64, part: &[u8]) -> u64 {
    std::mem::replace(address, address.wrapping_add(part.len() as u64))
}
