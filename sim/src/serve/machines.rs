//! The virtual machines of a server.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use super::Event;
use crate::chip::{Chip, ChipConfig};
use crate::fabric::{Fabric, FabricError, NodeId};
use crate::qemu::{self, Attachment, Plug};

pub(super) type Observer = Arc<dyn Fn(&str, Event<'_>) + Send + Sync>;

pub(super) struct Machines {
    attached: Vec<Attachment>,
    pub(super) observer: Observer,
    pub(super) configure: Box<dyn FnMut(&mut ChipConfig) + Send>,
    pub(super) trace: bool,
}

impl Machines {
    pub(super) fn new(observer: Observer) -> Self {
        Self {
            attached: Vec::new(),
            observer,
            configure: Box::new(|_| ()),
            trace: false,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.attached.len()
    }

    pub(super) fn contains(&self, node: NodeId) -> bool {
        self.attached.iter().any(|machine| machine.node == node)
    }

    pub(super) fn admit(
        &mut self,
        fabric: &mut Fabric,
        plug: Plug,
        place: Option<&str>,
    ) -> Result<NodeId, FabricError> {
        let node = fabric.attach(place, |place| {
            let mut config = ChipConfig::from(place);
            (self.configure)(&mut config);
            config.narrow_bars = true;
            let mut chip = Chip::new(config);
            if self.trace {
                let (observer, name) = (self.observer.clone(), place.name.clone());
                chip.set_trace(Some(Box::new(move |line| {
                    observer(&name, Event::Trace(line))
                })));
            }
            chip
        })?;
        self.attached.push(Attachment::new(node, plug));
        tell(&self.observer, fabric, node, Event::Joined);
        Ok(node)
    }

    pub(super) fn awaited(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.attached.iter().flat_map(Attachment::awaited)
    }

    /// How long they can do without a turn, if nothing happens.
    pub(super) fn timeout(&self) -> Option<Duration> {
        self.attached.iter().filter_map(Attachment::timeout).min()
    }

    /// Answers the machines that have a socket in `ready`, or work left.
    pub(super) fn serve(&mut self, fabric: &mut Fabric, ready: &[RawFd]) {
        self.each(fabric, |machine, fabric| {
            let is_ready = |socket: BorrowedFd<'_>| ready.contains(&socket.as_raw_fd());
            if machine.is_behind() || machine.awaited().any(is_ready) {
                machine.serve(fabric)?;
            }
            Ok(())
        });
    }

    /// Passes on the interrupts and violations that the chips have raised.
    pub(super) fn flush(&mut self, fabric: &mut Fabric) {
        self.each(fabric, |machine, _| machine.flush());
    }

    /// Unplugs every machine.
    pub(super) fn clear(&mut self, fabric: &mut Fabric) {
        self.each(fabric, |_, _| Err(qemu::Error::Closed));
    }

    /// Does `action` for every machine, and unplugs those for which it fails.
    fn each(
        &mut self,
        fabric: &mut Fabric,
        action: impl Fn(&mut Attachment, &mut Fabric) -> Result<(), qemu::Error>,
    ) {
        self.attached.retain_mut(|machine| {
            let (outcome, node) = (action(machine, fabric), machine.node);
            if fabric
                .node::<Chip>(node)
                .is_some_and(|chip| !chip.violations().is_empty())
            {
                let violations = fabric.node_mut(node).map(Chip::take_violations);
                for violation in violations.iter().flatten() {
                    tell(&self.observer, fabric, node, Event::Violation(violation));
                }
            }
            let event = match &outcome {
                Ok(()) => return true,
                Err(qemu::Error::Closed) => Event::Left,
                Err(reason) => Event::Expelled(reason),
            };
            // This fails only if the fabric's owner has detached the node already.
            fabric.detach(node).ok();
            tell(&self.observer, fabric, node, event);
            false
        });
    }
}

fn tell(observer: &Observer, fabric: &Fabric, node: NodeId, event: Event<'_>) {
    observer(fabric.name(node).unwrap_or_default(), event);
}
