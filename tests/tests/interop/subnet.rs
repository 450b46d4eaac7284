//! OpenSM on our switches and hosts, Linux under our manager, and the diagnostics under both.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use anyhow::{Context, Result};
use tavor_hca::Profile;
use tavor_ib::{Guid, Lid, PortNumber, PortState};
use tavor_sim::fabric::{Fabric, SharedFabric};
use tavor_sim::host::{Testbed, VerbsHost};
use tavor_sim::machine::MachineConfig;
use tavor_sim::topology::{Socket, Topology};
use tavor_tests::clusters;
use tavor_tests::linux::{Boot, Guest, Job, PATIENCE, Rig};

/// The hosts `near` and `far` run our driver, and `bare` only answers.
const TWO_SWITCHES: &str = r#"
    Switch 8 "left"
    [1] "linux"[1]
    [2] "near"[1]
    [3] "right"[3]
    [5] "right"[5]
    Switch 8 "right"
    [1] "far"[1]
    [2] "bare"[1]
    [4] "near"[2]
    Hca 2 "linux"
    Hca 2 "near"
    Hca 2 "far"
    Hca 2 "bare"
"#;

#[derive(Clone, Copy, PartialEq)]
enum Manager {
    BuiltIn,
    OpenSm,
}

/// A guest on a topology, and what it should find there.
struct Survey {
    guest: Guest,
    fabric: SharedFabric,
    topology: Topology,
}

impl Survey {
    /// Boots a guest as the first adapter whose port 1 is cabled.
    fn boot(topology: &Topology, manager: Manager) -> Result<(Rig, Self)> {
        let builder = Fabric::builder().topology(topology.clone());
        let mut rig = Rig::new(builder.manager(manager == Manager::BuiltIn))?;
        let sockets = topology.cables().iter().flatten();
        let hosts = sockets
            .filter(|s| s.port == PortNumber::ONE && !topology.devices()[s.device].is_switch());
        let host = hosts.min().context("no adapter is cabled")?;
        let node = Some(topology.devices()[host.device].name.clone());
        let [guest] = rig.boot([Boot {
            node,
            wait_for_link: manager == Manager::BuiltIn,
            ..Boot::default()
        }])?;
        let survey = Self {
            guest,
            fabric: rig.fabric().clone(),
            topology: topology.clone(),
        };
        Ok((rig, survey))
    }

    /// Starts OpenSM with no periodic sweep, so that it learns of changes only by traps.
    fn start_opensm(&self, options: &str) -> Result<Job> {
        let options = format!("--sweep 0 --timeout 2000 --log_file /tmp/opensm.log -d2 {options}");
        self.guest.spawn(format!(
            "OSM_CACHE_DIR=/tmp OSM_TMP_DIR=/tmp exec opensm {options}"
        ))
    }

    fn wait_for_opensm(&self) -> Result<()> {
        self.guest
            .wait_until("grep -qs 'SUBNET UP' /tmp/opensm.log")?;
        self.guest.wait_for_link()
    }

    fn assert_opensm_logged_no_error(&self) -> Result<()> {
        let log = self.guest.run("cat /tmp/opensm.log")?;
        assert!(!log.contains("ERR "), "{log}");
        Ok(())
    }

    fn state(&self, socket: Socket) -> PortState {
        let fabric = self.fabric.lock();
        let agent = fabric
            .agent(fabric.nodes().nth(socket.device).unwrap())
            .unwrap();
        agent.port(socket.port).unwrap().state()
    }

    fn is_all_active(&self) -> bool {
        self.topology
            .cables()
            .iter()
            .flatten()
            .all(|&socket| self.state(socket) == PortState::Active)
    }

    /// The LID of each Active port that has one, by port GUID, as the devices themselves hold it.
    fn lids(&self) -> BTreeMap<Guid, Lid> {
        let fabric = self.fabric.lock();
        let agents = fabric.nodes().filter_map(|node| fabric.agent(node));
        let ports =
            agents.flat_map(|agent| (0..=2).filter_map(|port| agent.port(PortNumber(port))));
        let addressed =
            ports.filter(|port| port.state() == PortState::Active && port.guid().0 != 0);
        addressed.map(|port| (port.guid(), port.lid())).collect()
    }

    fn lid(&self, name: &str, port: u8) -> Lid {
        let fabric = self.fabric.lock();
        let agent = fabric.agent(fabric.find(name).unwrap()).unwrap();
        agent.port(PortNumber(port)).unwrap().lid()
    }

    /// `ibnetdiscover` and `iblinkinfo` ask the devices, and `saquery` asks the manager.
    fn assert_all_tools_see_the_topology(&self) -> Result<()> {
        let found: Topology = self.guest.run("ibnetdiscover -t 5000")?.parse()?;
        assert_eq!(outline(&found), outline(&self.topology));

        let ends = 2 * self.topology.cables().len();
        let links = self.guest.run("iblinkinfo -t 5000 --line")?;
        assert_eq!(
            links
                .matches("4X           2.5 Gbps Active/  LinkUp")
                .count(),
            ends,
            "{links}"
        );
        assert_eq!(
            fields(&self.guest.run("saquery -t 5000 LR")?, "FromLID").len(),
            ends
        );

        let nodes = self.guest.run("saquery -t 5000 NR")?;
        let guids = fields(&nodes, "port_guid")
            .into_iter()
            .map(|guid| Guid(u64::from_str_radix(&guid[2..], 16).unwrap()));
        let lids = fields(&nodes, "lid")
            .into_iter()
            .map(|lid| Lid(lid.parse().unwrap()));
        assert_eq!(BTreeMap::from_iter(guids.zip(lids)), self.lids());
        Ok(())
    }

    /// Queries by LID cross the routes that the manager wrote, and end at our driver.
    fn assert_each_port_answers(&self) -> Result<()> {
        let manager = fields(&self.guest.run("smpquery portinfo -D 0")?, "SMLid:").concat();
        for (name, port) in [
            ("left", 0),
            ("right", 0),
            ("near", 1),
            ("near", 2),
            ("far", 1),
            ("bare", 1),
        ] {
            let lid = self.lid(name, port);
            let info = self.guest.run(format!("smpquery portinfo {lid} {port}"))?;
            let shown = ["Lid:", "SMLid:", "LinkState:"].map(|field| fields(&info, field).concat());
            assert_eq!(
                shown,
                [&lid.to_string(), &manager, "Active"],
                "{name}: {info}"
            );

            let path = self.guest.run(format!(
                "saquery --src-to-dst {}:{lid}",
                self.lid("linux", 1)
            ))?;
            assert_eq!(
                ["dlid", "mtu", "rate"].map(|f| fields(&path, f).concat()),
                [&lid.to_string(), "0x84", "0x83"]
            );
            assert_eq!(
                fields(
                    &self.guest.run(format!("smpquery pkeys {lid} {port}"))?,
                    "0: 0xffff"
                )
                .len(),
                1
            );

            // After a reset, a port receives one ClassPortInfo query and one for its counters.
            // The subnet is live, so now and then another packet gets in between.
            let query = format!("perfquery -R {lid} {port}; perfquery {lid} {port}");
            let mut shown: [String; 2] = Default::default();
            for _ in 0..3 {
                let counters = self.guest.run(query.clone())?;
                shown = ["PortRcvPkts:", "PortRcvData:"].map(|it| fields(&counters, it).concat());
                if shown == ["2", "144"] {
                    break;
                }
            }
            assert_eq!(shown, ["2", "144"], "{name}");
        }
        let trace = self.guest.run(format!(
            "ibtracert {} {}",
            self.lid("linux", 1),
            self.lid("far", 1)
        ))?;
        assert_eq!(trace.matches("-> switch port").count(), 2, "{trace}");
        Ok(())
    }

    /// The manager must notice by a trap, since neither sweeps.
    fn assert_a_disabled_link_comes_back(&self, rig: &Rig) -> Result<()> {
        let (switch, far) = (self.lid("right", 0), self.lid("far", 1));
        self.guest.run(format!("ibportstate {switch} 1 disable"))?;
        self.guest
            .wait_until(&format!("! saquery NR {far} | grep -q port_guid"))?;
        assert!(!self.is_all_active());
        self.guest.run(format!("ibportstate {switch} 1 enable"))?;
        rig.wait_until("the port is Active again", || self.is_all_active())?;
        self.guest
            .wait_until(&format!("saquery NR {far} | grep -q port_guid"))
    }
}

/// The node GUID and port at each end.
type Cable = BTreeSet<(Guid, PortNumber)>;

/// Each node's GUID with whether it is a switch, and each cable.
fn outline(topology: &Topology) -> (BTreeSet<(Guid, bool)>, BTreeSet<Cable>) {
    let devices = topology.devices();
    let end = |socket: Socket| (devices[socket.device].identity.node_guid, socket.port);
    (
        devices
            .iter()
            .map(|device| (device.identity.node_guid, device.is_switch()))
            .collect(),
        topology
            .cables()
            .iter()
            .map(|cable| cable.map(end).into())
            .collect(),
    )
}

/// The value on each line of the form `name.....value`.
fn fields<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let values = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix(name));
    values
        .filter(|rest| rest.starts_with(['.', ' ']))
        .map(|rest| rest.trim_start_matches('.'))
        .collect()
}

fn wait_until_settled(rig: &Rig) -> Result<()> {
    rig.wait_until("the manager is done", || {
        rig.fabric().lock().manager().unwrap().is_settled()
    })
}

/// Runs `script` on the two switches, while this thread runs the hosts on our driver.
fn on_two_switches(
    manager: Manager,
    script: impl FnOnce(&Rig, &Survey) -> Result<()> + Send,
) -> Result<()> {
    let (mut rig, survey) = Survey::boot(&TWO_SWITCHES.parse()?, manager)?;
    let mut bed = Testbed::new(rig.fabric().clone());
    for name in ["near", "far"] {
        let machine = bed.machine(&MachineConfig {
            place: Some(name.into()),
            ..MachineConfig::default()
        })?;
        bed.add(VerbsHost::boot(machine, &Profile::DEFAULT)?);
    }
    thread::scope(|scope| {
        let (rig, survey) = (&mut rig, &survey);
        let running = scope.spawn(move || script(rig, survey));
        bed.run_until(4 * PATIENCE, |_| running.is_finished())?;
        running.join().unwrap()
    })?;
    bed.finish()?;
    rig.finish([survey.guest])
}

#[test]
fn opensm_brings_up_two_switches_and_hosts_on_our_driver() -> Result<()> {
    on_two_switches(Manager::OpenSm, |rig, survey| {
        let _opensm = survey.start_opensm("--qos")?;
        survey.wait_for_opensm()?;
        assert!(survey.is_all_active());
        survey.assert_all_tools_see_the_topology()?;
        survey.assert_each_port_answers()?;
        survey.assert_opensm_logged_no_error()?;
        survey.assert_a_disabled_link_comes_back(rig)
    })
}

#[test]
fn the_built_in_manager_does_the_same_and_opensm_stands_by() -> Result<()> {
    on_two_switches(Manager::BuiltIn, |rig, survey| {
        rig.wait_until("every port is Active", || survey.is_all_active())?;
        survey.assert_all_tools_see_the_topology()?;
        survey.assert_each_port_answers()?;
        survey.assert_a_disabled_link_comes_back(rig)?;

        // `ib_mthca` learns where to forward traps only from a Set that comes after its probe has
        // ended, and the manager may have been quicker than that.
        rig.fabric().lock().manager_mut().unwrap().restart();
        wait_until_settled(rig)?;
        let _opensm = survey.start_opensm("")?;
        survey
            .guest
            .wait_until("grep -qs 'Entering STANDBY state' /tmp/opensm.log")?;
        // Its port's new capability reaches the manager by a trap that Linux forwards.
        let own = survey.lid("linux", 1);
        survey
            .guest
            .wait_until(&format!("saquery -s | grep -q 'EndPortLid\\.*{own}$'"))?;
        survey.assert_opensm_logged_no_error()
    })
}

#[test]
fn linux_follows_the_built_in_manager_through_restarts_and_new_lids() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder())?;
    let [one, other] = rig.boot([Boot::default(), Boot::default()])?;
    let guid = rig.fabric().lock().places()[1].port_guids[0];
    for step in 0..3 {
        {
            let mut fabric = rig.fabric().lock();
            let manager = fabric.manager_mut().unwrap();
            match step {
                0 => manager.restart(),
                1 => manager.assign_lid(manager.port_guid().unwrap(), Lid(700))?,
                // Linux keeps its path to a peer's old LID until it is told to register again.
                _ => manager
                    .assign_lid(guid, Lid(701))
                    .map(|()| manager.restart())?,
            }
        }
        wait_until_settled(&rig)?;
        // With no neighbours left, a ping needs both the broadcast group and a fresh path.
        one.wait_until(&format!(
            "ip neigh flush all; ping -c 1 -W 1 {}",
            other.address()
        ))?;
    }
    assert!(
        other
            .run("ibstat mthca0 1")?
            .contains("Base lid: 701\nLMC: 0\nSM lid: 700\n")
    );
    rig.finish([one, other])
}

fn survey_every_cluster(manager: Manager) -> Result<()> {
    for (name, topology) in clusters::all() {
        eprintln!("{name}");
        let (rig, survey) = Survey::boot(&topology, manager)?;
        if manager == Manager::OpenSm {
            survey.start_opensm("")?;
            survey.wait_for_opensm()?;
            survey.assert_opensm_logged_no_error()?;
        }
        rig.wait_until("every port is Active", || survey.is_all_active())?;
        survey.assert_all_tools_see_the_topology()?;
        rig.finish([survey.guest])?;
    }
    Ok(())
}

#[test]
fn a_guest_sees_each_cluster_whole_under_the_built_in_manager() -> Result<()> {
    survey_every_cluster(Manager::BuiltIn)
}

#[test]
fn a_guest_sees_each_cluster_whole_under_opensm() -> Result<()> {
    survey_every_cluster(Manager::OpenSm)
}
