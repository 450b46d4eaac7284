//! Reads a QEMU command line, as far as that can be done without knowing every option.

use std::ffi::OsString;

/// The names of the option that describes the machine.
pub(super) const MACHINE: &[&str] = &["machine", "M"];

/// One option.
pub(super) struct Entry {
    pub(super) name: String,
    /// Its value, as `key=value` items between commas. Empty for a flag.
    pub(super) list: String,
    /// Which of the arguments its name is.
    pub(super) position: usize,
}

pub(super) struct Options(Vec<Entry>);

impl Options {
    pub(super) fn new(arguments: &[OsString]) -> Self {
        let mut entries = Vec::new();
        let mut words = arguments
            .iter()
            .map(|word| word.to_string_lossy())
            .enumerate()
            .peekable();
        while let Some((position, word)) = words.next() {
            let Some(name) = word.strip_prefix("--").or(word.strip_prefix('-')) else {
                continue;
            };
            // Only free text can look like an option without being one.
            let is_text = matches!(name, "append" | "name");
            let list = words.next_if(|(_, next)| is_text || !next.starts_with('-'));
            entries.push(Entry {
                name: name.into(),
                list: list.map(|(_, list)| flatten(&list)).unwrap_or_default(),
                position,
            });
        }
        Self(entries)
    }

    /// The options that have one of these names.
    pub(super) fn entries<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a Entry> {
        self.0
            .iter()
            .filter(|entry| names.contains(&entry.name.as_str()))
    }

    /// Their values.
    pub(super) fn named<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.entries(names).map(|entry| entry.list.as_str())
    }

    /// The value of `key` in each option of these names that has it.
    pub(super) fn values<'a>(
        &'a self,
        names: &'a [&str],
        implied: &'a str,
        key: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        self.named(names)
            .filter_map(move |list| value(list, implied, key))
    }
}

/// Brings the JSON form of an option to the plain one, and drops the commas that are only text.
fn flatten(list: &str) -> String {
    if list.starts_with('{') {
        list.replace(['{', '}', '"', '\'', ' ', '\n', '\t'], "")
            .replace(':', "=")
    } else {
        list.replace(",,", "")
    }
}

/// The last value of `key` in `list`, whose first item may leave out the key `implied`.
pub(super) fn value<'a>(list: &'a str, implied: &str, key: &str) -> Option<&'a str> {
    let items = list.split(',').enumerate().filter_map(|(place, item)| {
        let bare = (place == 0).then_some((implied, item));
        item.split_once('=').or(bare)
    });
    let found = items
        .filter(|(name, _)| name.replace('_', "-") == key)
        .last();
    found.map(|(_, value)| value)
}
