//! Finding queue entries in pasted text.
//!
//! Linux prints `CQE contents` and eight words. libmthca prints a line for each word, after its
//! offset: `[1c] ff000000`. Either may have been prefixed, quoted or wrapped on its way here, and
//! other lines of a log hold numbers that look just like words.

use anyhow::{Context, bail, ensure};

const WORDS: usize = 8;
/// A run of words at least this long is taken as data, whatever comes before it on its line.
const CONVINCING_RUN: usize = 4;

pub(super) type Entry = [u32; WORDS];

pub(super) fn entries(text: &str) -> anyhow::Result<Vec<Entry>> {
    // One entry alone may be typed without its leading zeros.
    let typed: Option<Vec<u32>> = tokens(text).take(WORDS + 1).map(number).collect();
    if let Some(Ok(entry)) = typed.map(Entry::try_from) {
        return Ok(vec![entry]);
    }

    let mut words = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        read_line(line, &mut words).with_context(|| format!("line {number}"))?;
    }
    match words.as_chunks() {
        ([], []) => bail!("found no entry; expected eight words in hexadecimal, such as 026f0000"),
        (entries, []) => Ok(entries.to_vec()),
        (_, rest) => bail!(
            "an entry has eight words, and the last one here has {}",
            rest.len()
        ),
    }
}

fn read_line(line: &str, words: &mut Vec<u32>) -> anyhow::Result<()> {
    let mut rest = tokens(line).peekable();
    let mut label: Option<&str> = None;
    loop {
        let mut run = Vec::new();
        while let Some(word) = rest.peek().copied().and_then(word) {
            run.push(word);
            rest.next();
        }
        let stated = match label {
            Some("contents") => Some(0),
            _ => label.and_then(offset),
        };
        let is_whole_line = label.is_none() && rest.peek().is_none();
        if let Some(stated) = stated.filter(|_| !run.is_empty()) {
            let expected = words.len() % WORDS * 4;
            ensure!(
                stated == expected,
                "the word at offset {expected:#x} is missing"
            );
        }
        if stated.is_some() || is_whole_line || run.len() >= CONVINCING_RUN {
            words.extend(run);
        }
        label = rest.next();
        if label.is_none() {
            return Ok(());
        }
    }
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_gap = |c: char| c.is_whitespace() || matches!(c, ',' | '[' | '>' | '"' | '\u{feff}');
    text.split(is_gap).filter(|token| !token.is_empty())
}

fn digits(token: &str) -> &str {
    token
        .strip_prefix("0x")
        .or(token.strip_prefix("0X"))
        .unwrap_or(token)
}

fn number(token: &str) -> Option<u32> {
    u32::from_str_radix(digits(token), 16).ok()
}

fn word(token: &str) -> Option<u32> {
    number(token).filter(|_| digits(token).len() == 8)
}

fn offset(token: &str) -> Option<usize> {
    let digits = token.strip_suffix(']').filter(|digits| digits.len() <= 2)?;
    usize::from_str_radix(digits, 16).ok()
}
