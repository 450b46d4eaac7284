//! Offsets in the register BAR. Registers are big-endian and take 32-bit accesses.

/// The command register, an [`Hcr`](super::Hcr).
pub const HCR: usize = 0x8_0680;
/// The last word of the command register, a [`CommandWord`](super::CommandWord).
pub const HCR_COMMAND: usize = HCR + 0x18;
/// Event cause, 64 bits: bit n says that EQ n fired, so EQs 0 to 31 are in the second word.
pub const ECR: usize = 0x8_0700;
/// Writing ones here, 64 bits, clears those bits of [`ECR`].
pub const CLEAR_ECR: usize = 0x8_0708;
/// The MSI-X table, which is little-endian.
pub const MSIX_TABLE: usize = 0x8_2000;
/// The MSI-X pending bits.
pub const MSIX_PENDING: usize = 0x8_2200;
/// Writing [`RESET_VALUE`] here resets the card.
pub const RESET: usize = 0xf_0010;
/// What [`RESET`] takes.
pub const RESET_VALUE: u32 = 1;
/// 64 bits: writing the bit numbered by the adapter's interrupt pin lowers the line.
pub const CLEAR_INTERRUPT: usize = 0xf_00d8;

/// The word offset and mask of bit `bit` in the 64-bit register at `register`.
pub const fn bit(register: usize, bit: u8) -> (usize, u32) {
    let word = if bit < 32 { 4 } else { 0 };
    (register.wrapping_add(word), 1 << (bit & 31))
}
