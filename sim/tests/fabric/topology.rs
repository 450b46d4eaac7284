use tavor_ib::Guid;
use tavor_sim::topology::{MAX_FILE_LEN, Topology};

use crate::program::tavor_sim;

pub(crate) const DISCOVERED: &str = include_str!("discovered.topo");

fn parse(text: &str) -> Topology {
    text.parse()
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, beginning: &str) {
    let message = Topology::from_bytes(text.as_ref()).unwrap_err().to_string();
    assert!(message.starts_with(beginning), "{message}");
}

#[test]
fn ibnetdiscover_output_keeps_its_identities() {
    let topology = parse(DISCOVERED);
    let [core, edge, alpha, beta] = [0, 1, 2, 3].map(|i| &topology.devices()[i].identity);
    assert_eq!(core.description, r#"core # 1 "east""#);
    assert_eq!((core.vendor, core.device, core.ports), (0x8f1, 0x5a06, 24));
    assert_eq!(
        (core.system_guid, edge.system_guid),
        (Guid(0x8f10000000a0f), edge.node_guid)
    );
    assert_eq!(
        (alpha.port_guids[1], beta.port_guids[0]),
        (Guid(0x2c90000000177), beta.node_guid)
    );
    let cables = topology
        .cables()
        .iter()
        .map(|ends| ends.map(|end| (end.device, end.port.0)));
    let expected = [
        [(0, 1), (1, 7)],
        [(0, 2), (1, 8)],
        [(0, 3), (0, 4)],
        [(0, 9), (2, 2)],
        [(1, 1), (3, 1)],
    ];
    assert_eq!(Vec::from_iter(cables), expected);
}

#[test]
fn ibsim_files_need_no_guids_and_only_one_end_of_a_cable() {
    let topology = parse("Switch 8 \"s\"\n[1] \"a\" w=4\n[2] \"b\" [2]\nHca 2 \"a\"\nHca 2 \"b\"");
    let guids = topology
        .devices()
        .iter()
        .map(|device| device.identity.node_guid.0);
    assert_eq!(Vec::from_iter(guids), [0x20_0000, 0x10_0000, 0x10_0003]);
    assert_eq!(
        Vec::from_iter(topology.cables().iter().map(|[_, far]| far.port.0)),
        [1, 2]
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let stray = "ibwarn: [4711] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0,1)\n\
        [root@node7 ~]# ibnetdiscover -g\nNon-Chassis Nodes\nChassis 1 (guid 0x8f104)\n\
        Hostname: node7\nCA 'mthca0'\n[ 12.5] ib0: link is not ready\nSwitches found: 2\n";
    let variants = [
        format!("\u{feff}{DISCOVERED}"),
        DISCOVERED.replace('\n', "\r\n"),
        DISCOVERED.replace('\n', "\r"),
        DISCOVERED.replace('\n', "  \n\n   "),
        DISCOVERED.replace('\t', "    "),
        DISCOVERED.replace('\t', "\u{a0}"),
        DISCOVERED.replace('=', " = ").replace("Switch", "switch"),
        DISCOVERED
            .replace("\n[3]", &format!("\n{stray}[3]"))
            .replace("\n\n", &format!("\n{stray}")),
        DISCOVERED.replace("caguid", "# caguid"),
    ];
    for variant in variants {
        assert_eq!(parse(&variant), parse(DISCOVERED), "{variant}");
    }
}

#[test]
fn a_broken_file_gets_its_line_and_the_cause() {
    let cases = [
        ("[1] \"c\"[1]", "line 4: no node is called \"c\""),
        ("[9] \"a\"[1]", "line 4: \"s\" has no port 9"),
        ("[2] \"a\"[3]", "line 4: \"a\" has no port 3"),
        (
            "[1] \"a\"[2]",
            "line 4: line 3 already cables port 1 of \"s\" to port 1 of \"a\"",
        ),
        (
            "[2] \"a\"[1]",
            "line 4: line 3 already cables port 1 of \"a\"",
        ),
        (
            "[2] \"s\"[2]",
            "line 4: port 2 of \"s\" is cabled to itself",
        ),
        (
            "[1] \"a\"[1](6)",
            "line 4: line 3 gives port 1 of \"a\" another GUID",
        ),
        ("[2] \"a\"[2](5)", "line 4: \"a\" also has the port GUID"),
        ("[2] \"a\"[2](0)", "line 4: a port's GUID cannot be 0"),
        ("[2] \"a\"[2](xyz)", "line 4: \"xyz\" is not a port GUID"),
        ("[0] \"a\"[2]", "line 4: a port is numbered from 1 to 254"),
        ("[x] \"a\"[2]", "line 4: a port is numbered"),
        ("[2] \"a\" 2", "line 4: unexpected \"2\""),
        ("[2] \"a\"[2", "line 4: unexpected \"[2\""),
        ("[2] \"a", "line 4: a cable is written as"),
        ("[2", "line 4: a cable is written as"),
        ("2] \"a\"[2]", "line 4: a cable is written as"),
        (
            "Hca 2 \"a\"",
            "line 4: \"a\" was already described on line 1",
        ),
        ("Hca 255 \"b\"", "line 4: a node has 1 to 254 ports"),
        ("Hca \"b\"", "line 4: a node is written as"),
        ("Hca 2 b", "line 4: a node is written as"),
        ("Swtich 8 \"t\"", "line 4: `swtich` is not a kind of node"),
        (
            "caguid=0x200000\nCa 1 \"b\"",
            "line 5: the node on line 2 has the same GUID",
        ),
        ("caguid=0\nCa 1 \"b\"", "line 5: a node's GUID cannot be 0"),
        ("caguid=2c9", "line 4: expected a number"),
        ("devid=0x10000", "line 4: devid has only 16 bits"),
        (
            "include \"more\"",
            "line 4: ibsim's `include` is not supported",
        ),
    ];
    for (line, message) in cases {
        assert_refused(
            format!("Hca 2 \"a\"\nSwitch 8 \"s\"\n[1] \"a\"[1](5)\n{line}"),
            message,
        );
    }
    assert_refused("[1] \"a\"[1]", "line 1: a cable must follow");
    assert_refused(b"\n\xff\xfe", "line 2: this is not UTF-8");
    assert_refused("# nothing", "it describes no node");
}

#[test]
fn limits_are_stated() {
    let nodes = |count, head| String::from_iter((0..count).map(|i| format!("{head} \"n{i}\"\n")));
    assert_refused(
        nodes(49_152, "Hca 1"),
        "line 49152: the limits are 49151 nodes",
    );
    assert_refused(nodes(2000, "Switch 254"), "line 1969: the limits are");
    assert_refused(
        vec![0; MAX_FILE_LEN + 1],
        "it is longer than the limit of 64 MiB",
    );
    assert_eq!(Topology::star(Topology::MAX_STAR + 1), None);
}

#[test]
fn the_command_summarises_a_file() {
    let expected = r#"2 switches, 3 adapters, 5 links
switch  0x0008f10000000a00   5 of 24  ports  "S-0008f10000000a00"  "core # 1 \"east\""
switch  0x0008f10000000b00   3 of 8   ports  "S-0008f10000000b00"  "edge"
adapter 0x0002c90000000100   1 of 2   ports  "H-0002c90000000100"  "alpha HCA-1"
adapter 0x0002c90000000200   1 of 1   ports  "H-0002c90000000200"  "beta HCA-1"
adapter 0x0002c90000000202   0 of 2   ports  "spare"  (cut off from the first switch)
"#;
    assert_eq!(
        tavor_sim("topology FILE", format!("{DISCOVERED}Hca 2 \"spare\"")).output(),
        expected
    );
    tavor_sim("topology FILE", "\nHca 2").fails_with("error: FILE: line 2: a node is written as");
    tavor_sim("topology no/such/file", "").fails_with("cannot read no/such/file");
}

#[test]
fn names_stay_text_in_a_drawing() {
    let file = "Switch 2 \"s\\N\" # \"a\"]; n9 [label=\"&lt;\x1b\\\"\n[1] \"s\\N\"[2]";
    let drawing = tavor_sim("topology FILE --dot", file).output();
    let node = r#"  n0 [shape=box, label="s\\N\na\"]; n9 [label=\"&amp;lt; \\"];"#;
    let body = Vec::from_iter(drawing.lines().skip(2));
    assert_eq!(body, [node, "  n0 -- n0 [taillabel=1, headlabel=2];", "}"]);
}
