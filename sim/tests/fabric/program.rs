//! Running `tavor-sim` as a user would.

use std::io::{Seek, Write};
use std::process::Command;

use tempfile::NamedTempFile;

pub(crate) struct Run {
    pub succeeded: bool,
    pub out: String,
    pub err: String,
}

pub(crate) fn file(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    file.rewind().unwrap();
    file
}

/// Runs the program with `input` as its standard input, and in a file that `FILE` stands for.
pub(crate) fn tavor_sim(arguments: &str, input: impl AsRef<[u8]>) -> Run {
    let input = file(input);
    let path = input.path().to_str().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_tavor-sim"))
        .args(
            arguments
                .split(' ')
                .map(|word| if word == "FILE" { path } else { word }),
        )
        .stdin(input.reopen().unwrap())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().replace(path, "FILE");
    std::assert_matches!(output.status.code(), Some(0 | 1), "{output:?}");
    Run {
        succeeded: output.status.success(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

impl Run {
    #[track_caller]
    pub(crate) fn output(self) -> String {
        assert!(self.succeeded, "{}", self.err);
        self.out
    }

    #[track_caller]
    pub(crate) fn fails_with(&self, message: &str) {
        assert!(
            !self.succeeded && self.err.contains(message),
            "{}{}",
            self.out,
            self.err
        );
    }
}
