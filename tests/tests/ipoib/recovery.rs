//! The link goes down for a stated reason, and traffic resumes by itself.

use tavor_ib::{Duration, PKey, QKey};
use tavor_sim::fabric::{Fabric, Fault};
use tavor_sim::host::Testbed;
use tavor_sim::machine::MachineConfig;
use tavor_sim::manager::Partition;
use tavor_tests::frames::Flow;
use tavor_ulp::ipoib::{Config, Down, LinkState, Loss};
use tavor_ulp::sa::Failure;

use crate::station::*;

/// In both modes, checks that unicast and multicast come back each way after `disturb`.
fn survives(disturb: impl Fn(&mut Testbed, Id) -> Outcome) -> Outcome {
    for config in [DATAGRAM, CONNECTED] {
        let (mut bed, [a, b]) = stations([config; 2]);
        let group = "239.0.0.1".parse()?;
        assert!(bed[a].link().listen(group, true) && bed[b].link().listen(group, true));
        let free = bed[a].link().free_send_buffers();
        for disturbed in [true, false] {
            for (from, to) in [(b, a), (a, b)] {
                let [v4, v6] = flows(&bed, from, to);
                for flow in [v4, v6, Flow::new(v4.from, group)] {
                    wait_for_traffic(&mut bed, from, to, &flow.udp_of(2000))?;
                }
            }
            if disturbed {
                disturb(&mut bed, a)?;
            }
        }
        assert_eq!(bed[a].link().free_send_buffers(), free);
        bed.finish()?;
    }
    Ok(())
}

#[test]
fn a_link_flap() -> Outcome {
    [Duration::ZERO, MOMENT, MINUTE]
        .into_iter()
        .try_for_each(|outage| {
            survives(|bed, a| {
                bed.fabric().cut(bed[a].cable())?;
                bed.run_for(outage);
                assert!(outage.is_zero() || bed[a].link().state() == LinkState::Down(Down::NoLink));
                Ok(bed.fabric().restore(bed[a].cable())?)
            })
        })
}

#[test]
fn a_restart_of_the_manager() -> Outcome {
    survives(|bed, a| {
        bed.fabric().manager_mut().unwrap().stop();
        bed.run_for(MINUTE);
        assert_eq!(bed[a].link().state(), LinkState::Up);
        bed.fabric().manager_mut().unwrap().start();
        bed.run_for(MOMENT);
        Ok(())
    })
}

#[test]
fn a_new_lid() -> Outcome {
    survives(|bed, a| {
        let guid = bed[a].guid();
        let lid = bed.fabric().manager().unwrap().unused_lid().unwrap();
        bed.fabric().manager_mut().unwrap().assign_lid(guid, lid)?;
        bed.run_for(MOMENT);
        Ok(())
    })
}

#[test]
fn a_new_queue_key() -> Outcome {
    survives(|bed, _| {
        let partition = Partition {
            qkey: QKey(0x7777),
            ..Partition::full(PKey::DEFAULT)
        };
        bed.fabric()
            .manager_mut()
            .unwrap()
            .set_partition(partition)?;
        bed.fabric().manager_mut().unwrap().restart();
        bed.run_for(MOMENT);
        Ok(())
    })
}

#[test]
fn a_neighbour_that_restarts() -> Outcome {
    // Its queue pair number may be the same or another, and it may change its mode.
    for after in [CONNECTED, DATAGRAM] {
        let (mut bed, [a, b]) = stations([CONNECTED; 2]);
        let [there, back] = [(a, b), (b, a)].map(|(a, b)| flows(&bed, a, b)[0].udp_of(2000));
        wait_for_traffic(&mut bed, a, b, &there)?;
        wait_for_traffic(&mut bed, b, a, &back)?;
        let machine = bed.crash(b)?;
        let b = bed.add(Station::boot(machine, 2, after, SIZES));
        wait_for_traffic(&mut bed, b, a, &back)?;
        wait_for_traffic(&mut bed, a, b, &there)?;
        bed.finish()?;
    }
    Ok(())
}

#[test]
fn the_state_says_how_far_the_link_has_come() -> Outcome {
    let mut bed = Testbed::new(Fabric::builder().build()?);
    bed.fabric().manager_mut().unwrap().stop();
    let impatient = Config {
        sa_retries: 1,
        broadcast_join_retries: 2,
        ..DATAGRAM
    };
    let machine = bed.machine(&MachineConfig::default())?;
    let a = bed.add(Station::boot(machine, 1, impatient, SIZES));
    let reaches =
        |bed: &mut Testbed, state| bed.run_until(MINUTE, |it| it[a].link().state() == state);
    reaches(&mut bed, LinkState::Down(Down::NoManager))?;

    let joins = Fault::drop().when(|it| it.mad().is_some() && it.payload()[16..18] == [0, 0x38]);
    let joins = bed
        .fabric()
        .inject(joins.when(|it| it.payload()[3] == 0x02));
    bed.fabric().manager_mut().unwrap().start();
    reaches(&mut bed, LinkState::Down(Down::Joining))?;
    reaches(
        &mut bed,
        LinkState::Down(Down::JoinFailed(Failure::TimedOut)),
    )?;
    bed.run_for(10 * MINUTE);
    assert_eq!(bed.fabric().hits(joins), 3 * 2);

    bed.fabric().withdraw(joins);
    bed.fabric().manager_mut().unwrap().restart();
    reaches(&mut bed, LinkState::Up)?;
    Ok(bed.finish()?)
}

#[test]
fn packets_with_no_path_are_counted() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    let silence = Fault::drop().when(|it| it.mad().is_some());
    let silence = bed.fabric().inject(silence.sent_by(bed[a].cable().node));
    let frame = flows(&bed, a, b)[0].udp(b"no path");
    bed[a].send(&frame)?;
    bed.run_until(MINUTE, |bed| bed[a].drops() == [(Loss::NoPath, 1)])?;
    bed.fabric().withdraw(silence);
    wait_for_traffic(&mut bed, a, b, &frame)?;
    Ok(bed.finish()?)
}

#[test]
fn a_neighbour_that_hangs_holds_up_nobody_else() -> Outcome {
    let (mut bed, [a, hung, b]) = stations([CONNECTED; 3]);
    let [stuck, fine] = [hung, b].map(|to| flows(&bed, a, to)[0].udp_of(9000));
    wait_for_traffic(&mut bed, a, hung, &stuck)?;
    // Its card goes on asking the sender to wait.
    let station = bed.remove(hung);
    bed[a].outbox.extend(
        [[stuck.clone(), fine]]
            .into_iter()
            .cycle()
            .take(50)
            .flatten(),
    );
    bed.run_until(Duration::from_secs(2), |bed| bed[b].inbox.len() == 50)?;
    assert_eq!(bed[a].drops()[0].0, Loss::Congested);

    let hung = bed.add(station);
    bed.run_for(MOMENT);
    wait_for_traffic(&mut bed, a, hung, &stuck)?;
    Ok(bed.finish()?)
}
