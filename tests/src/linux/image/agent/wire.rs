//! The frames that the host and the guest's agent exchange over one serial port.

use std::io::{self, ErrorKind};

/// The most bytes in a frame: above the kernel's limit on a program's arguments.
const PAYLOAD_LIMIT: usize = 4 << 20;
const HEADER: usize = 9;

/// What a frame says about its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// To the guest: the working folder and then the arguments, each ended by a zero byte.
    Start,
    /// To the guest: bytes for standard input; none to close it.
    Input,
    /// To the guest: the number of a signal for the job's process group, in one byte.
    Signal,
    /// To the host, once: the agent is listening.
    Ready,
    /// To the host: the job has taken the last [`Kind::Input`].
    Taken,
    /// To the host: bytes of standard output.
    Stdout,
    /// To the host: bytes of standard error.
    Stderr,
    /// To the host: the exit status as a shell reports it, in one byte.
    Exit,
}

impl Kind {
    const ALL: [Self; 8] = [
        Self::Start,
        Self::Input,
        Self::Signal,
        Self::Ready,
        Self::Taken,
        Self::Stdout,
        Self::Stderr,
        Self::Exit,
    ];
}

/// One message.
#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) kind: Kind,
    pub(crate) job: u32,
    pub(crate) payload: Vec<u8>,
}

/// The bytes of a frame.
pub(crate) fn encode(kind: Kind, job: u32, payload: &[u8]) -> Vec<u8> {
    let length = payload.len() as u32;
    [
        &[kind as u8][..],
        &job.to_le_bytes(),
        &length.to_le_bytes(),
        payload,
    ]
    .concat()
}

/// Takes the first frame off `received`, once all of it is there.
pub(crate) fn decode(received: &mut Vec<u8>) -> io::Result<Option<Frame>> {
    let Some(&[kind, j0, j1, j2, j3, l0, l1, l2, l3]) = received.first_chunk::<HEADER>() else {
        return Ok(None);
    };
    let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
    let kind = *Kind::ALL
        .get(usize::from(kind))
        .filter(|_| length <= PAYLOAD_LIMIT)
        .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "a malformed frame arrived"))?;
    let Some(payload) = received.get(HEADER..HEADER + length).map(<[u8]>::to_vec) else {
        return Ok(None);
    };
    received.drain(..HEADER + length);
    let job = u32::from_le_bytes([j0, j1, j2, j3]);
    Ok(Some(Frame { kind, job, payload }))
}
