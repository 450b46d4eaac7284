//! Turning the lines of a file into nodes and cables, and checking that they agree.

use std::collections::hash_map::{Entry, HashMap};

use tavor_ib::Guid;
use tavor_ib::mad::subnet::NodeKind;

use super::line::{self, Key, Line, Plug};
use super::{Device, MAX_LIDS, MAX_PORTS, ParseError, Socket, Topology};
use crate::agent::Identity;

pub(super) fn assemble(text: &str) -> Result<Topology, ParseError> {
    let mut file = Draft::default();
    let lines = text
        .lines()
        .flat_map(|line| line.trim_end_matches('\r').split('\r'));
    for (number, text) in (1..).zip(lines) {
        let read = line::parse(text).and_then(|line| file.add(number, line));
        read.map_err(|cause| ParseError::at(number, cause))?;
    }
    if file.devices.is_empty() {
        return Err(ParseError::whole(
            "it describes no node; expected the output of ibnetdiscover, or an ibsim net file, in UTF-8",
        ));
    }
    let mut cabling = Cabling::default();
    for mention in &file.mentions {
        let read = file
            .resolve(mention)
            .and_then(|ends| cabling.add(mention, ends, &file.devices));
        read.map_err(|cause| ParseError::at(mention.line, cause))?;
    }
    cabling.finish(file.devices)
}

/// A cable as one of its ends describes it.
struct Mention<'a> {
    line: usize,
    device: usize,
    near: Plug,
    remote: &'a str,
    far: Plug,
}

/// What has been read so far.
#[derive(Default)]
struct Draft<'a> {
    devices: Vec<Device>,
    /// Each name's device and line.
    names: HashMap<&'a str, (usize, usize)>,
    /// Each node GUID's line.
    guids: HashMap<Guid, usize>,
    mentions: Vec<Mention<'a>>,
    ports: usize,
    // As in ibsim, these two hold until they are set again.
    vendor: Option<u32>,
    device: Option<u16>,
    // These are for the next node only.
    system_guid: Option<Guid>,
    stated_guid: HashMap<NodeKind, Guid>,
    /// The GUID that follows the latest node of each kind.
    free_guid: HashMap<NodeKind, Guid>,
}

impl<'a> Draft<'a> {
    fn add(&mut self, number: usize, line: Line<'a>) -> Result<(), String> {
        match line {
            Line::Node {
                kind,
                ports,
                name,
                description,
            } => {
                let identity = self.identify(kind, ports, name, description.unwrap_or(name));
                self.add_device(number, name, identity)?;
            }
            Line::Cable { near, remote, far } => {
                let device = self.devices.len().checked_sub(1);
                let device = device.ok_or("a cable must follow the node that it leaves")?;
                if self.mentions.len() == MAX_PORTS {
                    return Err(format!("the limit is {MAX_PORTS} cabled ports"));
                }
                self.mentions.push(Mention {
                    line: number,
                    device,
                    near,
                    remote,
                    far,
                });
            }
            Line::Setting(Key::Vendor, value) => self.vendor = Some(value as u32),
            Line::Setting(Key::Device, value) => self.device = Some(value as u16),
            Line::Setting(Key::SystemGuid, value) => self.system_guid = Some(Guid(value)),
            Line::Setting(Key::NodeGuid(kind), value) => {
                self.stated_guid.insert(kind, Guid(value));
            }
            Line::Nothing => {}
        }
        Ok(())
    }

    fn identify(&mut self, kind: NodeKind, ports: u8, name: &str, description: &str) -> Identity {
        // Where nothing says otherwise, count up from the same GUIDs as ibsim.
        let free = self
            .free_guid
            .entry(kind)
            .or_insert(Guid(u64::from(kind.0) << 20));
        let guid = self
            .stated_guid
            .remove(&kind)
            .or(guid_in(name))
            .unwrap_or(*free);
        let (plain, used) = match kind {
            NodeKind::SWITCH => (Identity::switch(guid, ports, description), 1),
            _ => (
                Identity::adapter(guid, ports, description),
                1 + u64::from(ports),
            ),
        };
        *free = Guid(guid.0.wrapping_add(used));
        Identity {
            kind,
            system_guid: self.system_guid.take().unwrap_or(guid),
            vendor: self.vendor.unwrap_or(plain.vendor),
            device: self.device.unwrap_or(plain.device),
            ..plain
        }
    }

    fn add_device(&mut self, line: usize, name: &'a str, identity: Identity) -> Result<(), String> {
        let guid = identity.node_guid;
        if let Some((_, first)) = self.names.insert(name, (self.devices.len(), line)) {
            return Err(format!("{name:?} was already described on line {first}"));
        }
        if let Some(first) = self.guids.insert(guid, line) {
            return Err(format!(
                "the node on line {first} has the same GUID, {guid}"
            ));
        }
        if guid == Guid(0) {
            return Err("a node's GUID cannot be 0".into());
        }
        self.ports += usize::from(identity.ports);
        if self.devices.len() == MAX_LIDS || self.ports > MAX_PORTS {
            return Err(format!(
                "the limits are {MAX_LIDS} nodes and {MAX_PORTS} ports"
            ));
        }
        self.devices.push(Device {
            name: name.into(),
            identity,
        });
        Ok(())
    }

    fn resolve(&self, mention: &Mention<'_>) -> Result<[Socket; 2], String> {
        let Some(&(remote, _)) = self.names.get(mention.remote) else {
            return Err(format!(
                "no node is called {:?}; is the file whole?",
                mention.remote
            ));
        };
        let socket = |device: usize, Plug { port, .. }| match &self.devices[device] {
            Device { name, identity } if port.0 > identity.ports => Err(format!(
                "{name:?} has no port {port}: its last is {}",
                identity.ports
            )),
            _ => Ok(Socket { device, port }),
        };
        Ok([
            socket(mention.device, mention.near)?,
            socket(remote, mention.far)?,
        ])
    }
}

/// The GUID in a name that `ibnetdiscover` made, such as `S-0002c90200417670`.
fn guid_in(name: &str) -> Option<Guid> {
    let digits = name.strip_prefix(['S', 'H', 'R'])?.strip_prefix('-')?;
    u64::from_str_radix(digits, 16)
        .ok()
        .filter(|_| digits.len() == 16)
        .map(Guid)
}

/// The cables, each of which may be described from one end or from both.
#[derive(Default)]
struct Cabling {
    cables: Vec<[Socket; 2]>,
    /// Each port's peer, and the first line that said so.
    peers: HashMap<Socket, (Socket, usize)>,
    guids: HashMap<Socket, (Guid, usize)>,
}

impl Cabling {
    fn add(
        &mut self,
        mention: &Mention<'_>,
        ends: [Socket; 2],
        all: &[Device],
    ) -> Result<(), String> {
        let [near, far] = ends;
        let name = |end: Socket| format!("port {} of {:?}", end.port, all[end.device].name);
        if near == far {
            return Err(format!("{} is cabled to itself", name(near)));
        }
        if !self.peers.contains_key(&near) {
            self.cables.push(ends);
        }
        for (end, peer, plug) in [(near, far, mention.near), (far, near, mention.far)] {
            let (known, line) = *self.peers.entry(end).or_insert((peer, mention.line));
            if known != peer {
                return Err(format!(
                    "line {line} already cables {} to {}",
                    name(end),
                    name(known)
                ));
            }
            let Some(guid) = plug.guid else { continue };
            let (known, line) = *self.guids.entry(end).or_insert((guid, mention.line));
            if known != guid {
                return Err(format!(
                    "line {line} gives {} another GUID, {known}",
                    name(end)
                ));
            }
        }
        Ok(())
    }

    /// Gives adapters' ports their stated GUIDs, and checks that a manager can tell all ports apart.
    fn finish(self, mut devices: Vec<Device>) -> Result<Topology, ParseError> {
        let switches = (0..).zip(&devices).filter(|(_, device)| device.is_switch());
        let mut owners: HashMap<Guid, usize> = switches
            .map(|(index, switch)| (switch.identity.node_guid, index))
            .collect();
        for end in self.cables.iter().flatten() {
            let device = &mut devices[end.device];
            if device.is_switch() {
                continue;
            }
            let slot = &mut device.identity.port_guids[usize::from(end.port.0) - 1];
            let (guid, line) = self
                .guids
                .get(end)
                .copied()
                .unwrap_or((*slot, self.peers[end].1));
            *slot = guid;
            let cause = match owners.entry(guid) {
                _ if guid == Guid(0) => "a port's GUID cannot be 0".into(),
                Entry::Occupied(owner) => {
                    format!(
                        "{:?} also has the port GUID {guid}",
                        devices[*owner.get()].name
                    )
                }
                Entry::Vacant(free) => {
                    free.insert(end.device);
                    continue;
                }
            };
            return Err(ParseError::at(line, cause));
        }
        if owners.len() > MAX_LIDS {
            let cause = format!(
                "it needs {} LIDs, and a subnet has {MAX_LIDS}",
                owners.len()
            );
            return Err(ParseError::whole(cause));
        }
        Ok(Topology {
            devices,
            cables: self.cables,
        })
    }
}
