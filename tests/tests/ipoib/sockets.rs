//! SDP beside an interface, on the device that can be made to fail.

use tavor_ib::verbs;
use tavor_sim::host::Global;
use tavor_ulp::sdp::{self, State};

use crate::station::*;

#[test]
fn a_failed_poll_ends_only_the_sockets_of_that_queue() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    // Too short for two sockets to share.
    bed[a].stack.device_mut().cq_depth = 16;
    for host in [a, b] {
        let storage = sdp::Storage::allocate::<Global>(sdp::Sizes::default());
        bed[host].stack.enable_sdp(sdp::Config::SMALL, storage)?;
    }
    let server = (bed[b].v4, 7);
    let _ = bed[b].stack.sdp().listen(server.1, 2)?;
    let sockets = [(); 2].map(|()| {
        let socket = bed[a].stack.sdp().connect(server).unwrap();
        bed.run_for(MOMENT);
        socket
    });

    let device = bed[a].stack.device_mut();
    device.failing_cq = device.latest_cq;
    let now = bed.now();
    bed[a].stack.poll(now);
    bed.run_for(MOMENT);
    assert_eq!(
        sockets.map(|id| bed[a].stack.socket(id).state()),
        [State::Connected, State::Failed(verbs::Error::Device.into())]
    );
    Ok(bed.finish()?)
}
