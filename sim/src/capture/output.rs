//! Writing a file without harming an older one if the run fails.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;

/// A file that appears, or replaces an older one, only when it is committed.
#[derive(Debug)]
pub struct Output {
    path: PathBuf,
    target: Target,
}

#[derive(Debug)]
enum Target {
    Staged(AtomicWriteFile),
    /// A pipe or device, which must be written and not replaced.
    Direct(File),
}

impl Output {
    /// Begins a file that is to be at `path`.
    pub fn create(path: &Path) -> Result<Self> {
        let open = || match File::options().write(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => Ok(Target::Direct(file)),
            Ok(_) => AtomicWriteFile::open(fs::canonicalize(path)?).map(Target::Staged),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                AtomicWriteFile::open(path).map(Target::Staged)
            }
            Err(error) => Err(error),
        };
        let target = open().with_context(|| cannot_write(path))?;
        Ok(Self {
            path: path.into(),
            target,
        })
    }

    /// Whether committing would replace nothing.
    pub fn is_new(&self) -> bool {
        !self.path.exists()
    }

    /// Another handle that writes to the same place.
    pub fn handle(&self) -> io::Result<File> {
        self.file().try_clone()
    }

    /// Appends `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file()
            .write_all(bytes)
            .with_context(|| cannot_write(&self.path))
    }

    /// Puts it in place, and gives its path. Its other handles go on writing to it.
    pub fn commit(self) -> Result<PathBuf> {
        if let Target::Staged(file) = self.target {
            file.commit().with_context(|| cannot_write(&self.path))?;
        }
        Ok(self.path)
    }

    fn file(&self) -> &File {
        match &self.target {
            Target::Staged(file) => file,
            Target::Direct(file) => file,
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
