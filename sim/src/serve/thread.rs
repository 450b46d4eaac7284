//! A server on a thread of its own.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::thread::{self, JoinHandle};

use super::Server;

/// Keeps a server running until it is stopped or dropped.
#[derive(Debug)]
#[must_use = "the server stops when this is dropped"]
pub struct ServerThread(Option<(PipeWriter, JoinHandle<io::Result<()>>)>);

impl Server {
    /// Takes turns on a new thread.
    pub fn spawn(mut self) -> io::Result<ServerThread> {
        let (stopped, running) = io::pipe()?;
        let thread = thread::Builder::new()
            .name("fabric".into())
            .spawn(move || {
                while !self.turn(None, &[stopped.as_fd()])? {}
                Ok(())
            })?;
        Ok(ServerThread(Some((running, thread))))
    }
}

impl ServerThread {
    /// Stops the server, and fails if it had failed or panicked.
    pub fn stop(&mut self) -> io::Result<()> {
        let Some((running, thread)) = self.0.take() else {
            return Ok(());
        };
        drop(running);
        thread
            .join()
            .map_err(|_| io::Error::other("the fabric's thread panicked"))?
    }
}

impl Drop for ServerThread {
    fn drop(&mut self) {
        self.stop().ok();
    }
}
