use tavor_ib::{CqNumber, PortNumber, Qpn, SrqNumber};
use zerocopy::IntoBytes;

use super::*;

#[test]
fn a_setter_keeps_only_the_bits_of_its_field() {
    let word = CommandWord::new().with_op(0xf5).with_opcode(Opcode(0xf123));
    assert_eq!(word.as_bytes(), [0, 0, 0x51, 0x23]);
    assert_eq!(Low24::from(Pd(u32::MAX)).as_bytes(), [0, 0xff, 0xff, 0xff]);
    assert_eq!(
        Table::new(0x1_0000_003f, 0xe4).as_bytes(),
        [0, 0, 0, 1, 0, 0, 0, 0x24]
    );
}

#[test]
fn events_have_the_words_that_drivers_read() {
    let (cq, cause) = (CqNumber::new(0x81), QueueStatus::OVERRUN);
    let (token, status, result) = (0xbeef, Status::BUSY, 1 << 32 | 2);
    let (port, active) = (PortNumber::TWO, false);
    for (event, [head, object, detail, high, low]) in [
        (Eqe::Completion(cq), [0, 0x81, 0, 0, 0]),
        (Eqe::CqError { cq, cause }, [0x04_0000, 0x81, 1, 0, 0]),
        (
            Eqe::Qp(EventType::LAST_WQE, Qpn::new(0x404)),
            [0x13_0000, 0x404, 0, 0, 0],
        ),
        (
            Eqe::Srq(EventType::SRQ_LIMIT, SrqNumber::new(64)),
            [0x14_0000, 64, 0, 0, 0],
        ),
        (Eqe::Port { port, active }, [0x09_0001, 0, 2 << 28, 0, 0]),
        (
            Eqe::Command {
                token,
                status,
                result,
            },
            [0x0a_0000, 0xbeef, 6, 1, 2],
        ),
        (Eqe::Other(EventType(0x77)), [0x77_0000, 0, 0, 0, 0]),
    ] {
        let words = [head, object, 0, detail, high, low, 0, 0];
        assert_eq!(event.encode(), words.map(u32::to_be_bytes).as_flattened());
        assert_eq!(Eqe::from_words(words), Some(event));
        let mut entry = event.encode();
        entry[EQE_OWNER_OFFSET] = EQE_DEVICE_OWNED;
        assert_eq!(Eqe::decode(&entry), None);
    }
}
