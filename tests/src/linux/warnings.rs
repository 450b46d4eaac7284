//! Finds the warnings in a guest's kernel log.

/// Parts of the warnings that a healthy guest prints.
const HARMLESS: &[&str] = &[
    // QEMU's `pc` machine has plain PCI only, without the extended configuration space.
    "fail to add MMCONFIG information",
    // A real MT23108 sits behind a PCI-X bridge of its own, which QEMU's proxy cannot present.
    "No bridge found for",
    // Linux starts receiving on a port just before it registers the agent that sends its replies. A
    // subnet manager that is quick enough gets a query in between, and has to repeat it.
    "Unable to find port agent",
    // QEMU's firmware leaves emulated CPUs with different memory types, which Linux puts right.
    "mtrr: your CPUs had inconsistent",
    // On a busy host the guest's CPU stands still at times, which spoils its measurements of time.
    "Unable to calibrate against PIT",
    "hpet: Lost",
    "APIC calibration not consistent with PM-Timer",
    "hrtimer: interrupt took",
];

pub(super) fn is_harmless(line: &str) -> bool {
    HARMLESS.iter().any(|part| line.contains(part))
}

/// The lines of `dmesg -r` at warning level or worse that are neither harmless nor `expected`.
pub(super) fn unexpected(log: &str, expected: &[&str]) -> Vec<String> {
    const WARNING: u8 = 4;

    let warnings = log.lines().filter_map(|line| {
        let (priority, text) = line.strip_prefix('<')?.split_once('>')?;
        (priority.parse::<u8>().ok()? <= WARNING).then_some(text)
    });
    warnings
        .filter(|text| !is_harmless(text) && !expected.iter().any(|part| text.contains(part)))
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unexplained_warnings_are_kept() {
        let log = "<6>[1.0] fine\n<4>[1.1] No bridge found for 0000:00:16.0\n<3>[1.2] CQ overrun\n\
                   <4>[1.3] mtu > 2044\n<4>[1.4] odd\n";
        assert_eq!(unexpected(log, &["mtu"]), ["[1.2] CQ overrun", "[1.4] odd"]);
    }
}
