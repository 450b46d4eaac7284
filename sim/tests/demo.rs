//! `tavor-sim demo`, as a user runs it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    /// A folder with a file `data` of that many random bytes, and a file `old`.
    fn new(bytes: usize) -> Self {
        let folder = Self(TempDir::new().unwrap());
        let mut data = vec![0; bytes];
        fastrand::Rng::with_seed(1).fill(&mut data);
        fs::write(folder.path("data"), data).unwrap();
        fs::write(folder.path("old"), "precious").unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// What the demo printed, or its error.
    fn demo(&self, arguments: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tavor-sim"));
        let output = command
            .current_dir(&self.0)
            .arg("demo")
            .args(arguments.split_whitespace())
            .output()
            .unwrap();
        match output.status.code() {
            Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
            Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
            _ => panic!("{output:?}"),
        }
    }
}

#[test]
fn it_tells_what_happened() {
    let told = Folder::new(0).demo("").unwrap();
    for part in [
        "MT23108",
        "LID",
        "192.0.2.2 answered",
        "67108864 bytes",
        "Gb/s",
        "verified",
    ] {
        assert!(told.contains(part), "{told}");
    }
}

#[test]
fn the_copy_is_identical_with_and_without_loss() {
    for bytes in [0, 1, 32 << 10, (3 << 20) + 1] {
        for loss in ["0", "0.02"] {
            let folder = Folder::new(bytes);
            folder
                .demo(&format!("data --out copy --loss {loss}"))
                .unwrap();
            assert!(
                folder.read("copy") == folder.read("data"),
                "{bytes} bytes, loss {loss}"
            );
        }
    }
}

#[test]
fn a_long_stream_shows_progress_and_fits_in_64_mib() {
    let script = r#"(head -c 512M /dev/zero; sleep 1.1; head -c 512M /dev/zero) |
        (ulimit -d 65536; exec "$0" demo /dev/stdin --out /dev/null 2>&1)"#;
    let output = Command::new("sh")
        .args(["-c", script, env!("CARGO_BIN_EXE_tavor-sim")])
        .output()
        .unwrap();
    let told = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{told}");
    assert!(
        told.contains("sending  ") && told.contains("1073741824 bytes"),
        "{told}"
    );
}

#[test]
fn the_seed_decides_the_capture() {
    let folder = Folder::new(300_000);
    let [one, same, other] = [5, 5, 6].map(|seed| {
        folder
            .demo(&format!("data --loss 0.02 --seed {seed} --capture pcap"))
            .unwrap();
        folder.read("pcap")
    });
    assert!(one.len() > 300_000 && one == same && one != other);
}

#[test]
fn a_failure_names_its_cause_and_harms_no_file() {
    let folder = Folder::new(5000);
    let data = folder.read("data");
    symlink("data", folder.path("symbolic")).unwrap();
    fs::hard_link(folder.path("data"), folder.path("hard")).unwrap();
    for (arguments, cause) in [
        ("absent --out old", "cannot read absent"),
        (". --out old", "cannot read ."),
        ("data --out data", "FILE and --out are the same file"),
        ("data --out symbolic", "FILE and --out are the same file"),
        (
            "data --capture hard",
            "FILE and --capture are the same file",
        ),
        (
            "data --out new --capture ./new",
            "--out and --capture are the same file",
        ),
        (
            "data --out absent/copy --capture old",
            "cannot write absent/copy",
        ),
        (
            "data --out /dev/full --capture old",
            "cannot write /dev/full",
        ),
        ("data --out old --capture /dev/full", "capture"),
        ("data --out old --loss 1", "the link is dead"),
        ("data --out new --capture old --loss 1", "the link is dead"),
        ("data --out old --loss 1.5", "between 0 and 1"),
    ] {
        let error = folder.demo(arguments).unwrap_err();
        assert!(error.contains(cause), "{arguments}: {error}");
        assert!(
            folder.read("data") == data && folder.read("old") == b"precious",
            "{arguments}"
        );
        assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 4, "{arguments}");
    }
}

#[test]
fn a_copy_goes_through_a_link_and_keeps_the_files_permissions() {
    let folder = Folder::new(5000);
    fs::set_permissions(folder.path("old"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink("old", folder.path("link")).unwrap();
    folder.demo("data --out link").unwrap();
    assert_eq!(folder.read("old"), folder.read("data"));
    assert_eq!(
        fs::metadata(folder.path("old"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}
