//! A topology as a Graphviz graph.

use std::fmt::{self, Display, Write};

use super::Topology;

impl Topology {
    /// The topology in Graphviz's language: switches as boxes, and port numbers at the cables' ends.
    pub fn dot(&self) -> impl Display {
        fmt::from_fn(|f| {
            writeln!(f, "graph fabric {{")?;
            writeln!(f, "  rankdir=LR; ranksep=1.5; edge [fontsize=9];")?;
            for (index, device) in self.devices.iter().enumerate() {
                let shape = if device.is_switch() { "box" } else { "ellipse" };
                write!(
                    f,
                    "  n{index} [shape={shape}, label=\"{}",
                    escaped(&device.name)
                )?;
                if device.identity.description != device.name {
                    write!(f, "\\n{}", escaped(&device.identity.description))?;
                }
                writeln!(f, "\"];")?;
            }
            for [tail, head] in &self.cables {
                let ports = format_args!("taillabel={}, headlabel={}", tail.port, head.port);
                writeln!(f, "  n{} -- n{} [{ports}];", tail.device, head.device)?;
            }
            writeln!(f, "}}")
        })
    }
}

/// Text that a label shows as it is. Graphviz expands backslash escapes and HTML entities there.
fn escaped(text: &str) -> impl Display {
    fmt::from_fn(|f| {
        text.chars().try_for_each(|character| match character {
            '"' | '\\' => write!(f, "\\{character}"),
            '&' => f.write_str("&amp;"),
            _ if character.is_control() => f.write_char(' '),
            _ => f.write_char(character),
        })
    })
}
