//! What is mutated, and which tests have to notice.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum Area {
    /// The driver's posting, polling and resizing
    Queues,
    /// SDP's flow control
    Credits,
    /// The model's reliable connections under loss
    Retransmission,
}

/// Some code, and one test program. Functions are picked by regular expressions.
pub(super) struct Scope {
    pub name: &'static str,
    /// The folder of its crate.
    pub folder: &'static str,
    /// Files, and which of their functions.
    code: &'static [(&'static str, &'static str)],
    /// Functions among those that have another job.
    other_jobs: &'static str,
    /// The package and the target of the tests, and their filters.
    pub tests: [&'static str; 3],
    /// Filters for the slowest of those, which see only the mutants that the others miss.
    pub slow: &'static [&'static str],
}

const ALL: &str = r"\w+";

const QUEUES: Scope = Scope {
    name: "queues",
    folder: "hca",
    code: &[
        ("hca/src/group/chain.rs", ALL),
        ("hca/src/group/cq.rs", ALL),
        ("hca/src/group/payload.rs", ALL),
        ("hca/src/group/poll.rs", ALL),
        ("hca/src/group/receive.rs", ALL),
        ("hca/src/group/resize.rs", ALL),
        ("hca/src/group/ring.rs", ALL),
        ("hca/src/group/send.rs", ALL),
        ("hca/src/group/slot.rs", ALL),
    ],
    // Making and destroying queues, counting their entries, asking for interrupts, and `Debug`.
    other_jobs: "Shape::[a-z_]+|Ring::(new|rewind|reclaim|clear)|create_cq|destroy_cq|purge|cq_number|\
        count|peek|tally|check_count|wake|arm|arm_after|fmt",
    tests: [
        "tavor-tests",
        "--test=driver",
        "--skip lifecycle:: --skip ports::",
    ],
    slow: &[
        "nothing_is_lost_at_any_position",
        "whatever_the_card_writes",
    ],
};

const CREDIT_RULES: Scope = Scope {
    name: "credit-rules",
    folder: "ulp",
    code: &[("ulp/src/sdp/credit/mod.rs", ALL)],
    other_jobs: "fmt",
    tests: ["tavor-ulp", "--lib", "credit::"],
    slow: &["search::"],
};

const CREDIT_USE: Scope = Scope {
    name: "credit-use",
    folder: "ulp",
    code: &[
        (
            "ulp/src/sdp/connection/read.rs",
            "consume|return_receive_buffer",
        ),
        ("ulp/src/sdp/connection/source.rs", "update_carrier"),
        (
            "ulp/src/sdp/connection/transmit.rs",
            "step|closing_message|can_send|post|post_receives",
        ),
    ],
    other_jobs: "fmt",
    tests: [
        "tavor-tests",
        "--test=sdp",
        "--skip crowd:: --skip small_card::",
    ],
    slow: &["properties::"],
};

const RETRANSMISSION: Scope = Scope {
    name: "retransmission",
    folder: "sim",
    code: &[
        ("sim/src/chip/transport/acknowledge.rs", ALL),
        (
            "sim/src/chip/transport/answer.rs",
            "accept_duplicate|send_owed",
        ),
        (
            "sim/src/chip/transport/request.rs",
            "send_requests|may_send|send_request|send_packet",
        ),
        (
            "sim/src/chip/transport/responder.rs",
            "accept_request|owe|refuse",
        ),
        (
            "sim/src/chip/transport/sends.rs",
            "awaits_data|start_at|rewind|finish_send",
        ),
    ],
    other_jobs: "fmt",
    tests: ["tavor-tests", "--test=chip", "--skip hostile::"],
    slow: &["bursts::", "mixed_work"],
};

impl Area {
    pub(super) fn scopes(self) -> &'static [Scope] {
        match self {
            Self::Queues => &[QUEUES],
            Self::Credits => &[CREDIT_RULES, CREDIT_USE],
            Self::Retransmission => &[RETRANSMISSION],
        }
    }
}

impl Scope {
    pub(super) fn test_arguments(&self) -> impl Iterator<Item = &str> {
        let manner = "--quiet --test-threads=1 -Zunstable-options --fail-fast";
        [manner, self.tests[2]]
            .into_iter()
            .flat_map(str::split_whitespace)
    }

    /// The functions that it picks by name, each with its file.
    pub(super) fn named(&self) -> impl Iterator<Item = (&str, &str)> {
        let some = self.code.iter().filter(|(_, functions)| *functions != ALL);
        some.flat_map(|&(file, functions)| functions.split('|').map(move |it| (file, it)))
    }

    /// The arguments of cargo-mutants that pick this code.
    pub(super) fn selection(&self) -> Vec<String> {
        let code = self.code.iter();
        code.flat_map(|(file, functions)| {
            [
                format!("--file={file}"),
                format!("--re=^{file}:{}", mutants_of(functions)),
            ]
        })
        .chain([
            format!("--exclude-re={}", mutants_of(self.other_jobs)),
            format!("--package=tavor-{}", self.folder),
        ])
        .collect()
    }
}

/// A mutant's name ends "in FUNCTION", or has "replace FUNCTION -> " or "replace FUNCTION with ()".
fn mutants_of(functions: &str) -> String {
    let function = format!("(.*::)?({functions})");
    format!(r".*( in {function}$|: replace {function}( -> | with \(\)$))")
}
