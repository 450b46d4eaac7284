//! Listing a capture.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use tavor_ib::packet::Headers;
use tavor_sim::capture::{ReadError, Reader, Record, Summary, crc};

pub(super) fn list(path: &Path, out: &mut dyn Write) -> anyhow::Result<ExitCode> {
    let unreadable = || format!("cannot read {}", path.display());
    let records =
        Reader::new(File::open(path).with_context(unreadable)?).with_context(unreadable)?;
    let (mut count, mut faulty, mut start) = (0_u64, 0_u64, None);
    for record in records {
        count += 1;
        let is_sound = match record {
            Ok(Record { time, packet }) => {
                let elapsed = time - *start.get_or_insert(time);
                write!(
                    out,
                    "{count:6} {:4}.{:06}  ",
                    elapsed.as_secs(),
                    elapsed.subsec_micros()
                )?;
                describe(&packet, out)?
            }
            Err(error @ (ReadError::Partial | ReadError::RecordType(_))) => {
                writeln!(out, "{count:6} {:11}  [{error}]", "").map(|()| false)?
            }
            Err(error) => return Err(error).context(format!("{} at packet {count}", unreadable())),
        };
        faulty += u64::from(!is_sound);
    }
    ensure!(
        faulty == 0,
        "{faulty} of {count} packets are damaged or malformed"
    );
    let noun = if count == 1 { "packet" } else { "packets" };
    writeln!(out, "{count} {noun}; every ICRC and VCRC is valid")?;
    Ok(ExitCode::SUCCESS)
}

/// Ends a packet's line, and returns whether the packet is sound.
fn describe(packet: &[u8], out: &mut dyn Write) -> anyhow::Result<bool> {
    let parsed = Headers::parse(packet);
    match &parsed {
        Ok((headers, payload)) => write!(out, "{}", Summary { headers, payload })?,
        Err(malformed) => write!(out, "[malformed: {malformed}]")?,
    }
    let verdict = crc::check(packet);
    let icrc = if verdict.invariant {
        ""
    } else {
        "  [bad ICRC]"
    };
    let vcrc = if verdict.variant { "" } else { "  [bad VCRC]" };
    writeln!(out, "{icrc}{vcrc}")?;
    Ok(parsed.is_ok() && verdict.is_intact())
}
