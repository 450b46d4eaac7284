//! Topologies to bring up: generated ones, and any that the environment points to.

use std::path::PathBuf;
use std::{env, fs};

use tavor_sim::topology::Topology;

/// Names a folder of topology files, which the suites bring up besides their generated ones.
const FOLDER_VARIABLE: &str = "TAVOR_TOPOLOGIES";

/// Two levels of switches, `spine0`… and `leaf0`…, with two cables between each spine and each
/// leaf. Port 1 of the adapters `host0`… fills the leaves in order.
pub fn fat_tree(spines: usize, leaves: usize, hosts_per_leaf: usize) -> Topology {
    let mut text = String::new();
    for leaf in 0..leaves {
        text += &format!("Switch {} \"leaf{leaf}\"\n", hosts_per_leaf + 2 * spines);
        for slot in 0..hosts_per_leaf {
            text += &format!(
                "[{}] \"host{}\"[1]\n",
                slot + 1,
                leaf * hosts_per_leaf + slot
            );
        }
        for uplink in 0..2 * spines {
            let (port, far_port) = (hosts_per_leaf + uplink + 1, 2 * leaf + uplink % 2 + 1);
            text += &format!("[{port}] \"spine{}\"[{far_port}]\n", uplink / 2);
        }
    }
    text.extend((0..spines).map(|spine| format!("Switch {} \"spine{spine}\"\n", 2 * leaves)));
    text.extend((0..leaves * hosts_per_leaf).map(|host| format!("Hca 2 \"host{host}\"\n")));
    text.parse().expect("the generated topology is valid")
}

/// A generated cluster of 11 switches and 88 adapters, then each file in the folder that
/// `TAVOR_TOPOLOGIES` names, if it is set. Each comes with its name.
///
/// # Panics
/// If the folder is missing or empty, or a file in it is not a topology.
pub fn all() -> Vec<(String, Topology)> {
    let mut topologies = vec![("the generated cluster".to_owned(), fat_tree(3, 8, 11))];
    if let Some(folder) = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
        let entries =
            fs::read_dir(&folder).unwrap_or_else(|error| panic!("{FOLDER_VARIABLE}: {error}"));
        let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
        assert!(!files.is_empty(), "{FOLDER_VARIABLE} names an empty folder");
        files.sort();
        for file in files {
            let topology = Topology::read(&file).unwrap_or_else(|error| panic!("{error}"));
            topologies.push((file.display().to_string(), topology));
        }
    }
    topologies
}
