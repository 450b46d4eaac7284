//! The decoders of completion and event queue entries.

use tavor_hca::hw::control::Eqe;
use tavor_hca::hw::queue::{Cqe, CqeOutcome, Side, Syndrome};
use tavor_ib::verbs::Status;

use super::input::Input;

fn words(entry: &[u8; 32]) -> [u32; 8] {
    std::array::from_fn(|index| u32::from_be_bytes(entry.as_chunks().0[index]))
}

/// Decoding keeps every bit that means something and no other, and a failure never passes for a
/// success.
pub(super) fn completion(input: &[u8]) {
    let entry = Input(input).array();
    let (cqe, words) = (Cqe::decode(&entry), words(&entry));
    assert_eq!(cqe, Cqe::from_words(words));
    assert_eq!(cqe, Cqe::decode(&cqe.encode()));
    assert_eq!(cqe.qpn.get(), words[0] & 0xff_ffff);
    assert_eq!(cqe.wqe.get(), words[6] & !0x3f);
    assert_eq!(cqe.card_owned, entry[0x1f] >= 0x80);

    let (opcode, is_send) = (entry[0x1c], cqe.side == Side::Send);
    let mut kept = match cqe.outcome {
        CqeOutcome::Success(success) => {
            assert!(opcode < 0xfe && is_send == (entry[0x1d] >= 0x80));
            assert_eq!((success.immediate, success.length), (words[4], words[5]));
            assert!(
                success
                    .operation(cqe.side)
                    .is_none_or(|it| it.is_receive() != is_send)
            );
            [
                0xff_ffff,
                0,
                0xff_ffff,
                0xf0ff_ffff,
                !0,
                !0,
                !0,
                0xff00_0080,
            ]
        }
        CqeOutcome::Failure(failure) => {
            assert_eq!(opcode, if is_send { 0xff } else { 0xfe });
            assert_eq!(
                [failure.syndrome.0, failure.vendor_syndrome],
                entry[0x10..0x12]
            );
            let status = failure.syndrome.status();
            assert_ne!(status, Status::Success);
            assert!(status == Status::Other || Syndrome::from_status(status) == failure.syndrome);
            [0xff_ffff, 0, 0, 0, !0, 0, !0, 0xff00_0080]
        }
    };
    kept.iter_mut()
        .zip(words)
        .for_each(|(mask, word)| *mask &= word);
    kept[7] |= u32::from(is_send) << 23;
    assert_eq!(cqe.to_words(), kept);
}

/// An entry is an event exactly when it is software's, and that event survives a round trip.
pub(super) fn event(input: &[u8]) {
    let entry = Input(input).array();
    let (event, words) = (Eqe::decode(&entry), words(&entry));
    assert_eq!(event, Eqe::from_words(words));
    assert_eq!(event.is_none(), entry[0x1f] >= 0x80);
    let Some(event) = event else { return };
    assert_eq!(event.kind().0, entry[1]);
    assert_eq!(Eqe::decode(&event.encode()), Some(event));
    let object = match event {
        Eqe::Completion(cq) | Eqe::CqError { cq, .. } => Some(cq.get()),
        Eqe::Qp(_, qpn) => Some(qpn.get()),
        Eqe::Srq(_, srq) => Some(srq.get()),
        _ => None,
    };
    assert!(object.is_none_or(|number| number == words[1] & 0xff_ffff));
    assert_eq!(event.to_string().lines().count(), 1);
}
