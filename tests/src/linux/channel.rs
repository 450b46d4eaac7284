//! The host's end of the line to a guest's agent.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;

use super::image::wire::{self, Frame, Kind};
use super::{Command, Output};

/// The most input that a job is sent before it has taken the last.
const INPUT_CHUNK: usize = 1 << 16;

#[derive(Debug, Default)]
struct Record {
    output: Output,
    captured: bool,
    input_pending: bool,
}

#[derive(Debug, Default)]
struct State {
    ready: bool,
    closed: bool,
    jobs: Vec<Record>,
}

/// A thread reads the line all the time, so a job never stalls on its output.
#[derive(Debug)]
pub(super) struct Channel {
    socket: Mutex<UnixStream>,
    state: Mutex<State>,
    changed: Condvar,
}

impl Channel {
    pub(super) fn new(socket: UnixStream) -> io::Result<Arc<Self>> {
        let incoming = socket.try_clone()?;
        let channel = Arc::new(Self {
            socket: Mutex::new(socket),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let reader = channel.clone();
        thread::spawn(move || {
            // However the line ends, those who wait on it report that the guest has gone.
            reader.read(incoming).ok();
            reader.state().closed = true;
            reader.changed.notify_all();
        });
        Ok(channel)
    }

    pub(super) fn wait_until_ready(&self, timeout: Duration) -> Result<()> {
        self.wait(timeout, |state| state.ready)
    }

    pub(super) fn start(self: &Arc<Self>, command: Command) -> Result<Job> {
        let mut state = self.state();
        let number = state.jobs.len();
        state.jobs.push(Record {
            captured: command.captured,
            ..Record::default()
        });
        drop(state);
        let job = Job {
            channel: self.clone(),
            number,
            command,
        };
        job.send(Kind::Start, &job.command.request())?;
        if let Some(input) = &job.command.input {
            for chunk in input.chunks(INPUT_CHUNK).chain([&[][..]]) {
                job.send(Kind::Input, chunk)?;
            }
        }
        Ok(job)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    fn wait(&self, timeout: Duration, done: impl Fn(&State) -> bool) -> Result<()> {
        let (state, _) = self
            .changed
            .wait_timeout_while(self.state(), timeout, |state| !state.closed && !done(state))
            .expect("no holder panics");
        match (done(&state), state.closed) {
            (true, _) => Ok(()),
            (false, true) => bail!("the guest has stopped"),
            (false, false) => bail!("timed out after {timeout:?}"),
        }
    }

    fn read(&self, mut socket: UnixStream) -> io::Result<()> {
        let (mut received, mut chunk) = (Vec::new(), vec![0; 1 << 16]);
        loop {
            match socket.read(&mut chunk)? {
                0 => return Ok(()),
                length => received.extend(&chunk[..length]),
            }
            while let Some(frame) = wire::decode(&mut received)? {
                self.take(frame);
                self.changed.notify_all();
            }
        }
    }

    fn take(&self, Frame { kind, job, payload }: Frame) {
        let mut state = self.state();
        state.ready |= kind == Kind::Ready;
        let Some(record) = state.jobs.get_mut(job as usize) else {
            return;
        };
        let passed_on = match (kind, record.captured) {
            (Kind::Stdout, true) => record.output.stdout.write_all(&payload),
            (Kind::Stderr, true) => record.output.stderr.write_all(&payload),
            (Kind::Stdout, false) => io::stdout()
                .write_all(&payload)
                .and_then(|()| io::stdout().flush()),
            (Kind::Stderr, false) => io::stderr().write_all(&payload),
            (Kind::Taken, _) => return record.input_pending = false,
            (Kind::Exit, _) => {
                return record.output.status = record.output.status.or(payload.first().copied());
            }
            _ => return,
        };
        // As in a pipeline, a command whose output has nowhere to go is over.
        if passed_on.is_err() {
            record
                .output
                .status
                .get_or_insert(128 + Signal::PIPE.as_raw() as u8);
        }
    }
}

/// A command that was started in a guest. Dropping this leaves it running.
#[derive(Clone, Debug)]
pub struct Job {
    channel: Arc<Channel>,
    number: usize,
    command: Command,
}

impl Job {
    /// What it has printed so far.
    pub fn output(&self) -> Output {
        self.channel.state().jobs[self.number].output.clone()
    }

    /// Whether it has ended, or its guest has. This does not wait.
    pub fn is_finished(&self) -> bool {
        let state = self.channel.state();
        state.closed || state.jobs[self.number].output.status.is_some()
    }

    /// Waits for it to end, with any status.
    pub fn wait(&self) -> Result<Output> {
        self.wait_until(|_| false)?;
        Ok(self.output())
    }

    /// Waits for it to succeed, and returns its standard output.
    pub fn success(&self) -> Result<String> {
        let output = self.wait()?;
        let status = output.status.unwrap_or_default();
        ensure!(
            status == 0,
            "{} ended with status {status}:\n{}",
            self.command,
            output.text()
        );
        Ok(String::from_utf8_lossy_owned(output.stdout))
    }

    /// Waits until it has printed `text`. Most programs buffer what they print to a pipe unless
    /// they are run through `stdbuf -oL`.
    pub fn wait_for(&self, text: &str) -> Result<()> {
        self.wait_until(|record| record.output.text().contains(text))?;
        let printed = self.output().text();
        ensure!(
            printed.contains(text),
            "{} ended without printing {text:?}:\n{printed}",
            self.command
        );
        Ok(())
    }

    /// Asks it and its children to end, and waits for it to.
    pub fn stop(&self) -> Result<Output> {
        self.send(Kind::Signal, &[Signal::TERM.as_raw() as u8])?;
        self.wait()
    }

    /// Waits for it to end, or for `other`, a job of the same guest, to end first.
    pub(super) fn wait_unless(&self, other: &Self) -> Result<()> {
        let ended = |state: &State, job: &Self| state.jobs[job.number].output.status.is_some();
        let waited = self.channel.wait(self.command.timeout, |state| {
            ended(state, self) || ended(state, other)
        });
        waited.with_context(|| format!("{} did not finish", self.command))
    }

    /// Copies `source` to its standard input, as fast as it reads, and then closes that.
    pub(super) fn feed(&self, mut source: impl Read) -> Result<()> {
        let mut chunk = vec![0; INPUT_CHUNK];
        while !self.is_finished()
            && let Ok(length @ 1..) = source.read(&mut chunk)
        {
            self.channel.state().jobs[self.number].input_pending = true;
            self.send(Kind::Input, &chunk[..length])?;
            self.wait_until(|record| !record.input_pending)?;
        }
        self.send(Kind::Input, &[])
    }

    /// Waits until `done` holds or the job has ended.
    fn wait_until(&self, done: impl Fn(&Record) -> bool) -> Result<()> {
        let waited = self.channel.wait(self.command.timeout, |state| {
            let record = &state.jobs[self.number];
            record.output.status.is_some() || done(record)
        });
        waited.with_context(|| {
            format!("{} did not finish\n{}", self.command, self.output().text())
                .trim_end()
                .to_owned()
        })
    }

    fn send(&self, kind: Kind, payload: &[u8]) -> Result<()> {
        let frame = wire::encode(kind, self.number as u32, payload);
        let mut socket = self.channel.socket.lock().expect("no holder panics");
        socket
            .write_all(&frame)
            .with_context(|| format!("cannot reach the guest for {}", self.command))
    }
}
