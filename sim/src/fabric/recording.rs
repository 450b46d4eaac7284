//! Writing the fabric's packets to a capture.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::{Fabric, FabricError};
use crate::capture::Writer;

type Sink = Writer<BufWriter<Box<dyn Write + Send>>>;

pub(super) struct Capture {
    name: String,
    /// The writer, until its first failure.
    writer: io::Result<Sink>,
}

impl Capture {
    pub(super) fn attempt(&mut self, write: impl FnOnce(&mut Sink) -> io::Result<()>) {
        if let Ok(writer) = &mut self.writer
            && let Err(cause) = write(writer)
        {
            self.writer = Err(cause);
        }
    }
}

impl Fabric {
    /// Writes every packet from now on to a new file at `path`, as it leaves its sender.
    pub fn capture(&mut self, path: impl AsRef<Path>) -> Result<(), FabricError> {
        let name = path.as_ref().display().to_string();
        match File::create(path) {
            Ok(file) => self.start_capture(name, Box::new(file)),
            Err(cause) => Err(FabricError::Capture(name, cause)),
        }
    }

    /// As [`Fabric::capture`], but to any writer.
    pub fn capture_to(&mut self, out: impl Write + Send + 'static) -> Result<(), FabricError> {
        self.start_capture("stream".into(), Box::new(out))
    }

    fn start_capture(
        &mut self,
        name: String,
        out: Box<dyn Write + Send>,
    ) -> Result<(), FabricError> {
        self.finish_capture()?;
        let begin = || -> io::Result<_> {
            let mut writer = Writer::new(BufWriter::with_capacity(1 << 16, out))?;
            writer.flush().map(|()| writer)
        };
        let writer = begin().map_err(|cause| FabricError::Capture(name.clone(), cause))?;
        self.watch().capture = Some(Capture {
            name,
            writer: Ok(writer),
        });
        Ok(())
    }

    /// Whether a write to the capture has failed, which ends it. [`Fabric::finish_capture`] says why.
    pub fn capture_failed(&self) -> bool {
        let capture = self.watch.as_ref().and_then(|watch| watch.capture.as_ref());
        capture.is_some_and(|capture| capture.writer.is_err())
    }

    /// Ends the capture, if there is one, and reports the first write that failed. Dropping the
    /// fabric ends it too, but can report nothing.
    pub fn finish_capture(&mut self) -> Result<(), FabricError> {
        let capture = self.watch.as_mut().and_then(|watch| watch.capture.take());
        let Some(Capture { name, writer }) = capture else {
            return Ok(());
        };
        let written = writer.and_then(|mut writer| writer.flush());
        written.map_err(|cause| FabricError::Capture(name, cause))
    }

    pub(super) fn flush_capture(&mut self) {
        if let Some(capture) = self.watch.as_mut().and_then(|watch| watch.capture.as_mut()) {
            capture.attempt(Sink::flush);
        }
    }
}
