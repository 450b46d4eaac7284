//! `cargo xtask linux` and `tavor-sim`, started as a user starts them.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tavor_tests::linux::PATIENCE;

const LINUX: &str = env!("CARGO_BIN_EXE_tavor-linux");

fn tavor_sim() -> Command {
    Command::new(Path::new(LINUX).with_file_name("tavor-sim"))
}

/// A process that does not outlive its test.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        let command = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let child = command
            .spawn()
            .context("`cargo xtask interop` builds the programs")?;
        Ok(Self(child))
    }

    /// Gives a line to a guest's shell, and waits for it to succeed.
    fn shell(&mut self, line: &str) -> Result<()> {
        writeln!(
            self.0.stdin.as_ref().context("no input")?,
            "{{ {line}; }} >/dev/null; echo $?"
        )?;
        let mut status = String::new();
        BufReader::new(self.0.stdout.as_mut().context("no output")?).read_line(&mut status)?;
        ensure!(
            status == "0\n",
            "`{line}` ended with {status:?}: {}",
            self.complaints()?
        );
        Ok(())
    }

    /// Ends it, and returns its standard error.
    fn complaints(&mut self) -> Result<String> {
        self.0.kill()?;
        let mut text = String::new();
        self.0
            .stderr
            .take()
            .context("no errors")?
            .read_to_string(&mut text)?;
        Ok(text)
    }

    fn proc_file(&self, name: &str) -> PathBuf {
        format!("/proc/{0}/task/{0}/{name}", self.0.id()).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// Waits until `tavor-sim control ports` shows port 1 of `node` in `state`.
fn await_port(socket: &Path, node: &str, state: &str) -> Result<()> {
    let start = Instant::now();
    loop {
        let output = tavor_sim()
            .args(["control", "--socket"])
            .arg(socket)
            .args(["ports", node])
            .output()?;
        let listing = String::from_utf8(output.stdout)?;
        if listing
            .lines()
            .nth(1)
            .is_some_and(|line| line.contains(state))
        {
            return Ok(());
        }
        ensure!(
            start.elapsed() < PATIENCE,
            "{node} is not {state}:\n{listing}"
        );
        sleep(Duration::from_millis(50));
    }
}

#[test]
fn linux_runs_a_command_with_its_arguments_streams_and_status() -> Result<()> {
    const SCRIPT: &str = r#"cat; printf '[%s]' "$@"; cat note; touch note /usr/x 2>/dev/null || echo sealed >&2
        touch /tmp/x /run/x /var/x /dev/shm/x && ping -c1 -w60 192.0.2.100 >/dev/null && ls /sys/class/net
        sleep 1000 & exit 42"#;

    let folder = tempfile::tempdir()?;
    let share = folder.path().join("a, b=$(c)");
    fs::create_dir(&share)?;
    fs::write(share.join("note"), "shared\n")?;
    let input: Vec<u8> = (0..300_000).map(|n: u32| (n % 251) as u8).collect();
    fs::write(folder.path().join("input"), &input)?;

    let output = Command::new(LINUX)
        .current_dir(&share)
        .args([
            "--share",
            ".",
            "--",
            "sh",
            "-c",
            SCRIPT,
            "sh",
            "",
            "a b",
            "$(id);'\n",
        ])
        .stdin(fs::File::open(folder.path().join("input"))?)
        .output()?;
    assert_eq!(String::from_utf8(output.stderr)?, "sealed\n");
    let printed = output
        .stdout
        .strip_prefix(&input[..])
        .context("the input was not echoed")?;
    assert_eq!(
        str::from_utf8(printed)?,
        "[][a b][$(id);'\n]shared\nib0\nib1\nlo\n"
    );
    assert_eq!(output.status.code(), Some(42));
    Ok(())
}

#[test]
fn a_served_fabric_outlives_a_stopped_and_killed_qemu_and_idles_without_cpu() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("socket");
    let mut server = Running::start(
        tavor_sim()
            .args(["serve", "--peer", "192.0.2.100", "--socket"])
            .arg(&socket),
    )?;
    await_port(&socket, "host13", "Active")?;
    let boot = |node, address| {
        let mut linux = Command::new(LINUX);
        Running::start(linux.arg("--socket").arg(&socket).args([
            "--node",
            node,
            "--address",
            address,
            "--",
            "sh",
        ]))
    };
    let (mut survivor, mut victim) = (boot("host2", "192.0.2.2")?, boot("host3", "192.0.2.3")?);
    victim.shell("ping -c1 -w60 192.0.2.100")?;
    survivor.shell("ping -c1 -w60 192.0.2.3")?;

    survivor.shell("ping -f -s 2000 -w5 192.0.2.3 2>&1 & true")?;
    let qemu = fs::read_to_string(victim.proc_file("children"))?;
    let qemu = Pid::from_raw(qemu.trim().parse()?).context("no QEMU")?;
    kill_process(qemu, Signal::STOP)?;
    let unhindered = survivor.shell("ping -c3 -i0.2 -w60 192.0.2.100");
    kill_process(qemu, Signal::KILL)?;
    unhindered?;
    assert_eq!(victim.0.wait()?.code(), Some(125));
    await_port(&socket, "host3", "Down")?;
    survivor.shell("wait; ping -c3 -i0.2 -w60 192.0.2.100")?;

    // The first field is the thread's time on a CPU, in nanoseconds.
    let cpu_time = || -> Result<Duration> {
        let statistics = fs::read_to_string(server.proc_file("schedstat"))?;
        Ok(Duration::from_nanos(
            statistics.split(' ').next().unwrap_or_default().parse()?,
        ))
    };
    let before = cpu_time()?;
    sleep(Duration::from_secs(3));
    let used = cpu_time()? - before;
    assert!(
        used < Duration::from_millis(60),
        "an idle server ran for {used:?}"
    );

    survivor.shell("ping -c1 -w60 192.0.2.100")?;
    let log = server.complaints()?;
    assert!(
        log.contains("host3: left") && !log.contains("violation"),
        "{log}"
    );
    Ok(())
}

#[test]
fn qemu_takes_command_lines_as_people_write_them() -> Result<()> {
    for (options, ram) in [
        ("-nodefaults", 128_u64 << 20),
        ("-m 512 -smp 2 -accel tcg,thread=multi", 512 << 20),
        ("-M q35,accel=tcg -m 1.5G -smp cores=2,threads=2", 3 << 29),
        (
            "--machine type=pc -m size=1g,slots=2,maxmem=4G -device edu,addr=16",
            1 << 30,
        ),
        (
            "-m 256M -object memory-backend-memfd,id=own,size=256M -numa node,memdev=own",
            256 << 20,
        ),
    ] {
        let mut command = tavor_sim();
        command.args(
            "qemu -- qemu-system-x86_64 -S -nic none -display none -monitor stdio".split(' '),
        );
        let mut qemu = Running::start(command.args(options.split(' ')))?;
        write!(
            qemu.0.stdin.as_ref().context("no input")?,
            "info pci\ninfo memory_size_summary\nquit\n"
        )?;
        let report = std::io::read_to_string(qemu.0.stdout.take().context("no output")?)?;
        assert!(
            qemu.0.wait()?.success(),
            "{options}: {}",
            qemu.complaints()?
        );
        assert!(report.contains(r#"id "tavor-hca""#), "{options}: {report}");
        assert!(
            report.contains(&format!("base memory: {ram}")),
            "{options}: {report}"
        );
    }
    Ok(())
}
