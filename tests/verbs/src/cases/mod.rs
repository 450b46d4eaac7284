//! The checks. Those named `reliable` pass on a lossy fabric too.

mod completions;
mod datagrams;
mod errors;
mod reliable;
mod shared;
mod states;
mod uc;

macro_rules! cases {
    ($($module:ident: $($case:ident),+;)+) => {
        &[$($((concat!(stringify!($module), "::", stringify!($case)), $module::$case),)+)+]
    };
}

pub const ALL: &[(&str, fn())] = cases! {
    reliable: sends_and_writes, reads, gather_and_scatter, inline_data, atomics, fence,
        long_messages, long_lists, one_entry_queues, many_connections;
    uc: payloads, messages_that_cannot_land;
    datagrams: unicast, keys, lengths, multicast_chains;
    completions: resize_wrapped, resize_under_traffic, overrun, notification, unsignalled,
        shared_with_a_destroyed_qp;
    shared: limit, scatter_and_last_wqe, other_services;
    states: query, established, drained, send_queue_error, reset_and_reuse, migration_on_request,
        migration_on_failure, migration_refused;
    errors: flush_runs, bad_local_keys, bad_remote_keys, forbidden_operations, bad_receives,
        error_after_a_read, receiver_not_ready, dead_peer;
};
