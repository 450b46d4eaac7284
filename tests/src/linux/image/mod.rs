//! What a guest boots: Debian's kernel and an initramfs, made once and kept in a cache.

mod initramfs;
mod kernel;
#[path = "agent/wire.rs"]
pub(super) mod wire;

use std::env;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

use super::packages;

/// Names a folder to use as the cache, in place of `target/linux`.
const CACHE_VARIABLE: &str = "TAVOR_LINUX_CACHE";

/// The files that a guest boots from.
#[derive(Debug)]
pub(super) struct Image {
    pub(super) kernel: PathBuf,
    /// The guest's `/lib/modules`.
    pub(super) modules: PathBuf,
    pub(super) initramfs: PathBuf,
}

impl Image {
    /// Finds the image in the cache, making whatever is not there yet.
    pub(super) fn prepare() -> Result<Self> {
        packages::require(packages::BOOT)?;
        let cache = Cache::open()?;
        let kernel = cache.entry("kernel", kernel::unpack)?;
        let archive = cache.entry(&initramfs::name(), |folder| {
            initramfs::build(&kernel, folder)
        })?;
        Ok(Self {
            kernel: kernel.join(kernel::IMAGE),
            modules: kernel.join(kernel::MODULES),
            initramfs: archive.join(initramfs::ARCHIVE),
        })
    }
}

/// The cache folder, locked against other runs.
struct Cache {
    folder: PathBuf,
    _lock: File,
}

impl Cache {
    fn open() -> Result<Self> {
        let named = |variable| env::var_os(variable).filter(|value| !value.is_empty());
        let target = named("CARGO_TARGET_DIR").map_or_else(
            || Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target"),
            PathBuf::from,
        );
        let folder = named(CACHE_VARIABLE).map_or(target.join("linux"), PathBuf::from);
        let folder = path::absolute(folder)?;
        let lock = fs::create_dir_all(&folder)
            .and_then(|()| File::create(folder.join("lock")))
            .and_then(|lock| lock.lock().map(|()| lock))
            .with_context(|| format!("cannot use {} as the kernel's cache", folder.display()))?;
        Ok(Self {
            folder,
            _lock: lock,
        })
    }

    /// The folder `name`, which `fill` makes if need be. It gets its name only when it is whole,
    /// so an interrupted run leaves nothing that a later one would trust.
    fn entry(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let entry = self.folder.join(name);
        if !entry.exists() {
            let partial = self.folder.join("tavor-partial");
            if partial.exists() {
                fs::remove_dir_all(&partial)?;
            }
            fs::create_dir(&partial)?;
            fill(&partial)?;
            fs::rename(&partial, &entry)?;
        }
        Ok(entry)
    }
}
