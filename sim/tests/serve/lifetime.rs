//! Sockets, signals and exit statuses.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::served::{Served, outcome, tavor_sim};

#[test]
fn the_socket_is_private_and_goes_with_the_server() {
    let folder = tempfile::tempdir().unwrap();
    let mut served = Served::start(folder.path(), &[]);
    assert_eq!(
        fs::metadata(&served.socket).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert!(served.end(Signal::TERM).success());
    assert!(!served.socket.exists());
    assert!(
        served
            .control(&["nodes"])
            .unwrap_err()
            .contains("cannot reach")
    );
}

#[test]
fn only_a_dead_servers_socket_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let precious = folder.path().join("precious");
    fs::write(&precious, "kept").unwrap();
    let serve_at = |socket| {
        let mut command = tavor_sim();
        outcome(
            command
                .args(["serve", "--capture"])
                .arg(&precious)
                .arg("--socket")
                .arg(socket),
        )
    };
    let mut first = Served::start(folder.path(), &[]);
    let socket = first.socket.clone();
    assert!(serve_at(&socket).unwrap_err().contains("already listening"));
    assert!(serve_at(&precious).unwrap_err().contains("not a socket"));
    assert_eq!(fs::read_to_string(&precious).unwrap(), "kept");
    first.control(&["nodes"]).unwrap();

    first.end(Signal::KILL);
    assert!(socket.exists());
    Served::start(folder.path(), &[])
        .control(&["nodes"])
        .unwrap();
}

#[test]
fn qemu_gives_back_its_commands_status() {
    let folder = tempfile::tempdir().unwrap();
    let served = Served::start(folder.path(), &[]);
    for options in [&[][..], &["--socket", served.socket.to_str().unwrap()]] {
        let run = |words: &[&str]| {
            tavor_sim()
                .arg("qemu")
                .args(options)
                .arg("--")
                .args(words)
                .output()
                .unwrap()
        };
        assert_eq!(run(&["sh", "-c", "exit 3"]).status.code(), Some(3));
        let missing = run(&["/nonexistent/qemu"]);
        assert!(
            String::from_utf8_lossy(&missing.stderr).contains("cannot start /nonexistent/qemu")
        );
    }
}

#[test]
fn qemu_passes_signals_on() {
    let mut command = tavor_sim();
    command.args(["qemu", "--", "sh", "-c", "echo started; exec sleep 600"]);
    let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(process.stdout.take().unwrap())
        .lines()
        .next();
    kill_process(Pid::from_child(&process), Signal::TERM).unwrap();
    assert_eq!(process.wait().unwrap().code(), Some(128 + 15));
}

#[test]
fn a_command_that_cannot_start_leaves_an_older_capture_alone() {
    let folder = tempfile::tempdir().unwrap();
    let capture = folder.path().join("capture");
    fs::write(&capture, "kept").unwrap();
    for (arguments, cause) in [
        ("--node absent -- qemu-system-x86_64", "absent"),
        (
            "--peer 192.0.2.9 --peer 192.0.2.9 -- qemu-system-x86_64",
            "two peers",
        ),
        ("-- /nonexistent/qemu-system-x86_64", "cannot start"),
    ] {
        let mut command = tavor_sim();
        command
            .args(["qemu", "--capture"])
            .arg(&capture)
            .args(arguments.split(' '));
        let error = outcome(&mut command).unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert_eq!(fs::read_to_string(&capture).unwrap(), "kept");
    }
    let mut command = tavor_sim();
    command
        .args(["qemu", "--capture"])
        .arg(capture.join("below"))
        .args(["--", "qemu-system-x86_64"]);
    assert!(outcome(&mut command).unwrap_err().contains("cannot write"));
}
