use clap::Parser;
use tavor_ib::{Duration, Guid, PKey, PortNumber, PortState};
use tavor_sim::agent::{BareAdapter, Identity, Port};
use tavor_sim::fabric::{Fabric, FabricOptions, NodeId, Place};

use crate::program::file;
use crate::topology::DISCOVERED;

fn adapter(place: &Place) -> BareAdapter {
    let identity = Identity::adapter(place.guid, 2, &place.description);
    BareAdapter::new(&Identity {
        port_guids: place.port_guids.into(),
        ..identity
    })
}

fn settled_port(fabric: &mut Fabric, node: NodeId, port: u8) -> &Port {
    fabric.run_for(Duration::from_secs(1));
    fabric.agent(node).unwrap().port(PortNumber(port)).unwrap()
}

fn from_options(line: &str) -> Result<Fabric, String> {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        fabric: FabricOptions,
    }
    let command = Command::try_parse_from(format!("test {line}").split_whitespace());
    let options = command.map_err(|error| error.to_string())?.fabric;
    options
        .builder()
        .and_then(|builder| builder.build())
        .map_err(|error| error.to_string())
}

#[test]
fn places_are_taken_in_order_and_can_be_taken_again() {
    let mut fabric = Fabric::builder().places(2).build().unwrap();
    let [first, second] = [(); 2].map(|()| fabric.attach(None, adapter).unwrap());
    assert_eq!(
        [first, second].map(|id| fabric.name(id).unwrap()),
        ["host1", "host2"]
    );
    let refusal = fabric.attach(None, adapter).unwrap_err().to_string();
    assert_eq!(refusal, "all 2 of the fabric's adapters are taken");
    assert_eq!(
        settled_port(&mut fabric, first, 2).state(),
        PortState::Active
    );

    fabric.detach(first).unwrap();
    assert!(!fabric.is_up(first.port(PortNumber::ONE)));
    assert_eq!(fabric.attach(None, adapter).unwrap(), first);
    assert_eq!(
        settled_port(&mut fabric, first, 1).state(),
        PortState::Active
    );
}

#[test]
fn a_large_star_comes_up_through_its_leaves() {
    let mut fabric = Fabric::builder().places(201).build().unwrap();
    let last = fabric.attach(Some("host201"), adapter).unwrap();
    assert_eq!(
        settled_port(&mut fabric, last, 2).state(),
        PortState::Active
    );
    assert_eq!(
        fabric.name(fabric.peer(last.port(PortNumber::ONE)).unwrap().node),
        Some("leaf3")
    );
}

#[test]
fn a_topology_comes_up_and_its_places_go_by_three_names() {
    for name in ["H-0002c90000000100", "alpha HCA-1", "0x2c90000000100"] {
        let mut fabric = Fabric::builder()
            .topology(DISCOVERED.parse().unwrap())
            .build()
            .unwrap();
        let beta = fabric.find("beta HCA-1").unwrap();
        assert_eq!(
            settled_port(&mut fabric, beta, 1).state(),
            PortState::Active
        );
        let alpha = fabric.attach(Some(name), adapter).unwrap();
        let port = settled_port(&mut fabric, alpha, 2);
        assert_eq!(
            (port.state(), port.guid()),
            (PortState::Active, Guid(0x2c90000000177))
        );
    }
}

#[test]
fn a_place_that_cannot_be_had_is_named() {
    let twins = DISCOVERED
        .replace("alpha HCA-1", "beta HCA-1")
        .parse()
        .unwrap();
    let mut fabric = Fabric::builder().topology(twins).build().unwrap();
    fabric.attach(None, adapter).unwrap();
    for (name, cause) in [
        ("gamma", "no node called"),
        ("edge", "is not an adapter"),
        ("beta HCA-1", "several nodes"),
        ("H-0002c90000000100", "already taken"),
    ] {
        let message = fabric.attach(Some(name), adapter).unwrap_err().to_string();
        assert!(
            message.contains(cause) && message.contains(name),
            "{message}"
        );
    }
}

#[test]
fn options_choose_the_manager_partitions_and_loss() {
    let mut fabric = from_options("--pkey 0x8001 --pkey 8010 --loss 0.001").unwrap();
    let host = fabric.attach(None, adapter).unwrap();
    let port = settled_port(&mut fabric, host, 1);
    assert!(
        [0xffff, 1, 0x10]
            .iter()
            .all(|&key| port.find_pkey(PKey(key)).is_some())
    );
    assert_eq!(fabric.loss(), 0.001);

    let mut fabric = from_options("--sm none").unwrap();
    let host = fabric.attach(None, adapter).unwrap();
    assert_eq!(settled_port(&mut fabric, host, 1).state(), PortState::Init);
    assert!(fabric.manager().is_none());
}

#[test]
fn options_that_cannot_work_are_refused_and_harm_no_file() {
    let text = "Hca 1 \"a\"\n[1] \"b\"[1]\nHca 1 \"b\"";
    let back_to_back = file(text);
    let path = back_to_back.path().display();
    for (line, cause) in [
        (format!("--topology {path}"), "runs on a switch"),
        (
            format!("--sm none --topology {path} --capture {path}"),
            "would overwrite the topology",
        ),
        (format!("--loss 2 --capture {path}"), "between 0 and 1"),
        (
            (1..=64).map(|key| format!("--pkey {key} ")).collect(),
            "at most 63 partitions",
        ),
        ("--pkey 0x8000".into(), "names no partition"),
        ("--pkey 0x18001".into(), "too large"),
        (
            "--sm none --pkey 0x8001".into(),
            "need the built-in subnet manager",
        ),
    ] {
        let message = from_options(&line).unwrap_err();
        assert!(message.contains(cause), "{line}: {message}");
    }
    assert_eq!(std::fs::read_to_string(&back_to_back).unwrap(), text);
    from_options(&format!("--sm none --topology {path}")).unwrap();
}
