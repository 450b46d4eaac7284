//! A running `tavor-sim serve`.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

pub(crate) fn tavor_sim() -> Command {
    Command::new(env!("CARGO_BIN_EXE_tavor-sim"))
}

/// What a command printed if it succeeded, and otherwise its complaint.
pub(crate) fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

pub(crate) struct Served {
    pub(crate) process: Child,
    pub(crate) socket: PathBuf,
    log: Lines<BufReader<ChildStderr>>,
}

impl Served {
    pub(crate) fn start(folder: &Path, options: &[&str]) -> Self {
        let socket = folder.join("socket");
        let mut command = tavor_sim();
        command
            .args(["serve", "--socket"])
            .arg(&socket)
            .args(options);
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(process.stderr.take().unwrap()).lines();
        let mut served = Self {
            process,
            socket,
            log,
        };
        served.expect("Serving at");
        served
    }

    pub(crate) fn next_line(&mut self) -> String {
        self.log.next().unwrap().unwrap()
    }

    /// Reads the log up to a line that contains `text`.
    pub(crate) fn expect(&mut self, text: &str) {
        assert!(
            self.log.any(|line| line.unwrap().contains(text)),
            "the server ended without {text:?}"
        );
    }

    pub(crate) fn control(&self, words: &[&str]) -> Result<String, String> {
        outcome(
            tavor_sim()
                .args(["control", "--socket"])
                .arg(&self.socket)
                .args(words),
        )
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub(crate) fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.process.wait().unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
