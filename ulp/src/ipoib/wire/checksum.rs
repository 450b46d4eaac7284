//! The Internet checksum (RFC 1071).

/// A one's-complement sum. It is kept in the machine's byte order, which the sum does not mind.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum(u64);

impl Sum {
    /// Adds bytes that start at an even offset.
    pub(super) fn add(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks();
        let mut last = [0; 4];
        last.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
        let add = |sum: u64, word: &[u8; 4]| sum.wrapping_add(u32::from_ne_bytes(*word).into());
        Self(words.iter().fold(add(self.0, &last), add))
    }

    /// The checksum field that makes the sum right.
    pub(super) fn field(self) -> [u8; 2] {
        let mut sum = self.0;
        while sum > 0xffff {
            sum = (sum >> 16) + (sum & 0xffff);
        }
        (!(sum as u16)).to_ne_bytes()
    }

    /// Whether the bytes, their checksum field among them, are intact.
    pub(super) fn is_right(self) -> bool {
        self.field() == [0; 2]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_match_rfc_1071() {
        let bytes = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
        assert_eq!(Sum::default().add(&bytes).field(), [!0xdd, !0xf2]);
        assert_eq!(Sum::default().add(&bytes[..7]).field(), [!0xdc, !0xfb]);
    }
}
