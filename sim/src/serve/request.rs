//! What a client can ask of a server, and how it travels.
//!
//! A connection carries one request: words that each end in a zero byte, then the end of the
//! stream. The answer is [`GRANTED`] or [`REFUSED`], then text.

use tavor_ib::PortNumber;

pub(super) const GRANTED: &str = "ok\n";
pub(super) const REFUSED: &str = "no\n";
/// Followed by the machine's board and perhaps a place, with its sockets attached.
pub(super) const JOIN: &str = "join";
/// Answered with `true` or `false`.
pub(super) const IS_MANAGED: &str = "is-managed";

/// A question for a running server, or a change to its fabric. Its answer is text for a person.
#[derive(Clone, Debug, PartialEq, clap::Subcommand)]
pub enum Request {
    /// Lists the switches and adapters
    Nodes,
    /// Lists the cabled ports, with their states, LIDs and far ends
    Ports {
        /// Only this node's
        node: Option<String>,
    },
    /// Lists the cabled ports' packet and error counters
    Counters {
        /// Only this node's
        node: Option<String>,
    },
    /// Takes a link down, and keeps it down
    Down {
        /// The node at either end
        node: String,
        /// Its port
        #[arg(default_value = "1", value_parser = port_number)]
        port: PortNumber,
    },
    /// Lets a link come up again
    Up {
        /// The node at either end
        node: String,
        /// Its port
        #[arg(default_value = "1", value_parser = port_number)]
        port: PortNumber,
    },
    /// Sets the share of packets that are lost
    Loss {
        /// From 0 to 1
        #[arg(allow_negative_numbers = true)]
        rate: f64,
    },
}

fn port_number(text: &str) -> Result<PortNumber, std::num::ParseIntError> {
    text.parse().map(PortNumber)
}

impl Request {
    pub(super) fn words(&self) -> Vec<String> {
        let (verb, first, second) = match self {
            Self::Nodes => ("nodes", None, None),
            Self::Ports { node } => ("ports", node.clone(), None),
            Self::Counters { node } => ("counters", node.clone(), None),
            Self::Down { node, port } => ("down", Some(node.clone()), Some(port.to_string())),
            Self::Up { node, port } => ("up", Some(node.clone()), Some(port.to_string())),
            Self::Loss { rate } => ("loss", Some(rate.to_string()), None),
        };
        [Some(verb.into()), first, second]
            .into_iter()
            .flatten()
            .collect()
    }

    pub(super) fn from_words(words: &[&str]) -> Option<Self> {
        let node = words.get(1).map(|&node| node.to_owned());
        Some(match words {
            ["nodes"] => Self::Nodes,
            ["ports"] | ["ports", _] => Self::Ports { node },
            ["counters"] | ["counters", _] => Self::Counters { node },
            ["down", _, port] => Self::Down {
                node: node?,
                port: port_number(port).ok()?,
            },
            ["up", _, port] => Self::Up {
                node: node?,
                port: port_number(port).ok()?,
            },
            ["loss", rate] => Self::Loss {
                rate: rate.parse().ok()?,
            },
            _ => return None,
        })
    }
}
