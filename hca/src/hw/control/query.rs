//! What the firmware says of itself, its memory and its board.

use zerocopy::big_endian::{U16, U32, U64};

use super::field::{codes, layout, word};

layout! {
    /// The output of QUERY_FW.
    FirmwareInfo[0x100] {
        _00 = 2,
        /// The first part of the version.
        0x02 major: U16,
        /// The third part.
        0x04 subminor: U16,
        /// The second part.
        0x06 minor: U16,
        _08 = 2,
        /// The revision of the command interface.
        0x0a interface: U16,
        _0c = 3,
        /// How many commands may be outstanding.
        0x0f log_commands: u8,
        _10 = 0x10,
        /// Where the firmware's own part of DDR starts.
        0x20 area_start: U64,
        /// The last byte of that part.
        0x28 area_end: U64,
        /// The bus address of the catastrophic error buffer, which is in the register BAR.
        0x30 error_buffer: U64,
        /// Its size in words.
        0x38 error_words: U32,
        _3c = 0xc4,
    }

    /// The output of QUERY_DDR.
    DdrInfo[0x100] {
        /// The address of the first byte.
        0x00 start: U64,
        /// The address of the last byte.
        0x08 end: U64,
        /// Its properties.
        0x10 flags: DdrFlags,
        _14 = 0xec,
    }

    /// The output of QUERY_ADAPTER.
    AdapterInfo[0x100] {
        /// The maker's OUI.
        0x00 vendor: U32,
        /// The part.
        0x04 device: U32,
        /// Its revision.
        0x08 revision: U32,
        _0c = 4,
        /// The number that names INTA in EQ contexts and the clear-interrupt register.
        0x10 interrupt_pin: u8,
        _11 = 0xdf,
        /// The board's id, as [`swap_board_id`] leaves it.
        0xf0 board_id: [u8; 16],
    }
}

word! {
    /// Properties of the attached memory.
    DdrFlags {
        _ = 27,
        /// No BAR maps it.
        hidden: bool = 1,
        _ = 2,
        /// The error correction mode.
        ecc: u8 = 2,
    }
}

codes! {
    /// The first byte of the catastrophic error buffer, once any of its words is non-zero.
    Catastrophe(u8) {
        /// The firmware failed.
        INTERNAL = 0,
        /// A doorbell page was misused.
        UAR = 2,
        /// The host's bus failed.
        HOST_BUS = 3,
        /// The attached memory gave bad data.
        DDR = 4,
        /// A parity error inside the chip.
        PARITY = 5,
        /// An event queue could not be written.
        EQ = 6,
    }
}

/// Turns a board id's text into the order of [`AdapterInfo::board_id`], or back.
pub fn swap_board_id(mut id: [u8; 16]) -> [u8; 16] {
    for word in id.as_chunks_mut::<4>().0 {
        *word = u32::from_be_bytes(*word).to_le_bytes();
    }
    id
}
