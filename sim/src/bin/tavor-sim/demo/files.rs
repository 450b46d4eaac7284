//! The file that the demo reads, and the check that it writes over none that it needs.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

const GENERATED_BYTES: u64 = 64 << 20;
const CHUNK: usize = 128 << 10;

/// The bytes to send.
pub(super) struct Source {
    reader: BufReader<Box<dyn Read>>,
    name: String,
    /// How many there are, unless they come from a pipe or device.
    pub size: Option<u64>,
}

impl Source {
    pub(super) fn open(path: Option<&Path>, seed: u64) -> Result<Self> {
        let Some(path) = path else {
            let noise = Noise(fastrand::Rng::with_seed(seed)).take(GENERATED_BYTES);
            return Ok(Self::new(
                noise,
                "generated data".into(),
                Some(GENERATED_BYTES),
            ));
        };
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let size = Some(file.metadata()?)
            .filter(fs::Metadata::is_file)
            .map(|file| file.len());
        let mut source = Self::new(file, name, size);
        // A directory opens, and fails only here.
        source.peek()?;
        Ok(source)
    }

    fn new(reader: impl Read + 'static, name: String, size: Option<u64>) -> Self {
        Self {
            reader: BufReader::with_capacity(CHUNK, Box::new(reader)),
            name,
            size,
        }
    }

    /// The next bytes, or none at the end.
    pub(super) fn peek(&mut self) -> Result<&[u8]> {
        self.reader
            .fill_buf()
            .with_context(|| format!("cannot read {}", self.name))
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.reader.consume(count);
    }
}

struct Noise(fastrand::Rng);

impl Read for Noise {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.fill(into);
        Ok(into.len())
    }
}

/// Fails if two of the named paths lead to one file, whether or not it exists yet.
pub(super) fn require_distinct(paths: &[(&str, &Option<PathBuf>)]) -> Result<()> {
    let mut seen = Vec::new();
    for (name, path) in paths {
        let Some(path) = path else { continue };
        let Some(identity) = identity(path) else {
            continue;
        };
        if let Some((other, _)) = seen.iter().find(|(_, known)| *known == identity) {
            bail!("{other} and {name} are the same file, {}", path.display());
        }
        seen.push((name, identity));
    }
    Ok(())
}

/// The device and inode of a regular file; or of the folder that a new one would be in, and its name.
fn identity(path: &Path) -> Option<(u64, u64, Option<std::ffi::OsString>)> {
    if let Ok(file) = fs::metadata(path) {
        return file.is_file().then(|| (file.dev(), file.ino(), None));
    }
    let folder = fs::metadata(std::path::absolute(path).ok()?.parent()?).ok()?;
    Some((folder.dev(), folder.ino(), Some(path.file_name()?.into())))
}
