//! The in-process machine and the testbed.

use tavor_hca::Profile;
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Testbed, VerbsHost};
use tavor_sim::machine::{MachineConfig, Quirks};

#[test]
fn hosts_come_up_and_free_everything_on_plain_and_awkward_machines() {
    let mut testbed = Testbed::new(Fabric::builder().build().unwrap());
    for quirks in [Quirks::NONE, Quirks::ALL] {
        let config = MachineConfig {
            quirks,
            ..MachineConfig::default()
        };
        let machine = testbed.machine(&config).unwrap();
        testbed.add(VerbsHost::boot(machine, &Profile::default()).unwrap());
    }
    testbed.run_until_up().unwrap();
    testbed.finish().unwrap();
}
