//! The agent inside a Linux guest: it runs the host's commands and reports on them.
//!
//! It is compiled on its own into the initramfs, so it uses nothing but `std` and the C library.

mod wire;

use std::collections::HashMap;
use std::ffi::{OsStr, c_int, c_short, c_ulong};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{env, thread};

use wire::Kind;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin";
/// The most that a pipe holds unless root raises the limit, so one read empties it.
const PIPE_CAPACITY: usize = 1 << 20;

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    returned: c_short,
}

unsafe extern "C" {
    fn poll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
    safe fn kill(process: c_int, signal: c_int) -> c_int;
}

/// Sends frames about one job.
#[derive(Clone)]
struct Reporter {
    job: u32,
    frames: mpsc::SyncSender<Vec<u8>>,
}

impl Reporter {
    fn send(&self, kind: Kind, payload: &[u8]) {
        // This fails only once the host has gone, and then the guest is powering off.
        self.frames.send(wire::encode(kind, self.job, payload)).ok();
    }
}

struct Job {
    group: c_int,
    input: Sender<Vec<u8>>,
}

fn main() -> io::Result<()> {
    let path = env::args_os().nth(1).ok_or(ErrorKind::InvalidInput)?;
    let mut port = File::options().read(true).write(true).open(path)?;
    let mut writer = port.try_clone()?;
    let (frames, outgoing) = mpsc::sync_channel::<Vec<u8>>(4);
    thread::spawn(move || {
        outgoing
            .iter()
            .try_for_each(|frame| writer.write_all(&frame))
    });
    let reporter = |job| Reporter {
        job,
        frames: frames.clone(),
    };
    reporter(0).send(Kind::Ready, &[]);

    let mut jobs = HashMap::new();
    let (mut received, mut chunk) = (Vec::new(), vec![0; 1 << 16]);
    loop {
        match port.read(&mut chunk)? {
            0 => return Ok(()),
            length => received.extend(&chunk[..length]),
        }
        while let Some(frame) = wire::decode(&mut received)? {
            match (frame.kind, jobs.get(&frame.job)) {
                (Kind::Start, _) => {
                    let job = start(&frame.payload, reporter(frame.job));
                    jobs.extend(job.map(|job| (frame.job, job)));
                }
                (Kind::Input, Some(Job { input, .. })) => drop(input.send(frame.payload)),
                (Kind::Signal, Some(Job { group, .. })) => {
                    kill(-group, frame.payload[0].into());
                }
                _ => {}
            }
        }
    }
}

/// Starts a job, or reports why not as a shell would.
fn start(request: &[u8], reporter: Reporter) -> Option<Job> {
    let request = request.strip_suffix(&[0])?;
    let mut words = request.split(|&byte| byte == 0).map(OsStr::from_bytes);
    let (folder, program) = (words.next()?, words.next()?);
    let started = Command::new(program)
        .args(words)
        .current_dir(folder)
        .env_clear()
        .envs([("PATH", PATH), ("HOME", "/root"), ("LANG", "C.UTF-8")])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = match started {
        Ok(child) => child,
        Err(error) => {
            let message = format!("cannot run {} in the guest: {error}\n", program.display());
            let missing = error.kind() == ErrorKind::NotFound;
            reporter.send(Kind::Stderr, message.as_bytes());
            reporter.send(Kind::Exit, &[if missing { 127 } else { 126 }]);
            return None;
        }
    };
    let (group, stdin) = (child.id() as c_int, child.stdin.take()?);
    let (input, chunks) = mpsc::channel();
    let feeder = reporter.clone();
    thread::spawn(move || feed(stdin, &chunks, &feeder));
    thread::spawn(move || watch(child, &reporter).expect("the guest can make and read pipes"));
    Some(Job { group, input })
}

fn feed(mut stdin: ChildStdin, chunks: &Receiver<Vec<u8>>, reporter: &Reporter) {
    for chunk in chunks {
        if chunk.is_empty() || stdin.write_all(&chunk).is_err() {
            return;
        }
        reporter.send(Kind::Taken, &[]);
    }
}

/// Forwards the child's output, and its status once all that it wrote has gone ahead. Whatever it
/// leaves running may hold the pipes open for ever, so the status does not wait for their end.
fn watch(mut child: Child, reporter: &Reporter) -> io::Result<()> {
    let (exit, mut exit_writer) = io::pipe()?;
    // The exit is polled first: output written before it is then seen in the same round.
    let mut sources = [
        (Kind::Exit, Some(OwnedFd::from(exit))),
        (Kind::Stdout, child.stdout.take().map(OwnedFd::from)),
        (Kind::Stderr, child.stderr.take().map(OwnedFd::from)),
    ]
    .map(|(kind, pipe)| (kind, pipe.map(File::from)));
    thread::spawn(move || {
        let status = child.wait()?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        exit_writer.write_all(&[code.unwrap_or(255) as u8])
    });

    let mut chunk = vec![0; PIPE_CAPACITY];
    while sources.iter().any(|(_, pipe)| pipe.is_some()) {
        let mut polled = sources.each_ref().map(|(_, pipe)| PollFd {
            fd: pipe.as_ref().map_or(-1, File::as_raw_fd),
            events: 1, // POLLIN
            returned: 0,
        });
        // SAFETY: the pointer and the count describe `polled`, which outlives the call.
        unsafe { poll(polled.as_mut_ptr(), polled.len() as c_ulong, -1) };
        for ((kind, source), polled) in sources.iter_mut().zip(polled).rev() {
            if let Some(pipe) = source.as_mut().filter(|_| polled.returned != 0) {
                match pipe.read(&mut chunk)? {
                    0 => *source = None,
                    length => reporter.send(*kind, &chunk[..length]),
                }
            }
        }
    }
    Ok(())
}
