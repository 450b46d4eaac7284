//! The syntax of one line of a topology file.

use tavor_ib::mad::subnet::NodeKind;
use tavor_ib::{Guid, PortNumber};

/// Port 255 would stand for "no route" in a forwarding table.
const MAX_PORT: u8 = 254;
const NODE_FORM: &str = r#"a node is written as: Switch 8 "name""#;
const CABLE_FORM: &str = r#"a cable is written as: [1] "other node"[2]"#;

/// What a line says.
pub(super) enum Line<'a> {
    /// `Switch 8 "name" # "description"`
    Node {
        kind: NodeKind,
        ports: u8,
        name: &'a str,
        description: Option<&'a str>,
    },
    /// `[1](guid) "name"[2](guid)`
    Cable {
        near: Plug,
        remote: &'a str,
        far: Plug,
    },
    /// `vendid=0x2c9`, which applies to what follows.
    Setting(Key, u64),
    /// A comment, a heading, or another program's output.
    Nothing,
}

/// A port, and its GUID if the line gives one.
#[derive(Clone, Copy)]
pub(super) struct Plug {
    pub port: PortNumber,
    pub guid: Option<Guid>,
}

#[derive(Clone, Copy)]
pub(super) enum Key {
    Vendor,
    Device,
    SystemGuid,
    NodeGuid(NodeKind),
}

pub(super) fn parse(line: &str) -> Result<Line<'_>, String> {
    // A byte-order mark can stand on any line, where files were joined.
    let mut text = Cursor(line.trim_start_matches('\u{feff}').trim());
    if text.0.starts_with('[') {
        return cable(text);
    }
    let is_alias = text.0.starts_with('@') && text.0.contains('"');
    let word = text
        .take_while(|c| c.is_ascii_alphabetic())
        .to_ascii_lowercase();
    let key = match &*word {
        "switch" => return node(NodeKind::SWITCH, text),
        "ca" | "hca" => return node(NodeKind::ADAPTER, text),
        "rt" => return node(NodeKind::ROUTER, text),
        "vendid" => Key::Vendor,
        "devid" => Key::Device,
        "sysimgguid" => Key::SystemGuid,
        "switchguid" | "switchguids" => Key::NodeGuid(NodeKind::SWITCH),
        "caguid" | "hcaguids" => Key::NodeGuid(NodeKind::ADAPTER),
        "rtguid" => Key::NodeGuid(NodeKind::ROUTER),
        "include" | "module" | "do" if text.0.contains('"') => {
            return Err(format!(
                "ibsim's `{word}` is not supported; write the fabric out in full"
            ));
        }
        _ if is_alias => return Err("ibsim's aliases are not supported; name the node".into()),
        // Passing over a misspelt node would give its cables to the node before it.
        _ if !text.digits().is_empty() && !word.is_empty() && text.eat('"') => {
            return Err(format!(
                "`{word}` is not a kind of node; write Switch, Ca, Hca or Rt"
            ));
        }
        // Nor may a cable that has lost its first bracket go missing in silence.
        _ if word.is_empty() && text.eat(']') => return Err(CABLE_FORM.into()),
        _ => return Ok(Line::Nothing),
    };
    setting(key, &word, text)
}

fn node(kind: NodeKind, mut text: Cursor<'_>) -> Result<Line<'_>, String> {
    let digits = text.digits();
    if digits.is_empty() && !text.0.contains('"') {
        return Ok(Line::Nothing);
    }
    let name = text
        .quoted()
        .filter(|name| !name.is_empty() && !digits.is_empty());
    let name = name.ok_or(NODE_FORM)?;
    let ports =
        in_port_range(digits).ok_or(format!("a node has 1 to {MAX_PORT} ports, not {digits}"))?;
    // A description is not escaped, so it ends at the last quote of the line.
    let description = text
        .0
        .split_once('"')
        .and_then(|(_, rest)| Some(rest.rsplit_once('"')?.0));
    Ok(Line::Node {
        kind,
        ports,
        name,
        description,
    })
}

fn cable(mut text: Cursor<'_>) -> Result<Line<'_>, String> {
    let is_numbered = Cursor(text.0)
        .enclosed('[', ']')
        .is_some_and(|n| n.parse::<u64>().is_ok());
    if !is_numbered && !text.0.contains("\"[") && text.0.contains(']') {
        return Ok(Line::Nothing); // A shell's prompt, or a log's timestamp.
    }
    let near = plug(&mut text)?.ok_or(CABLE_FORM)?;
    let remote = text.quoted().ok_or(CABLE_FORM)?;
    let far = plug(&mut text)?.unwrap_or(Plug {
        port: PortNumber::ONE,
        guid: None,
    });
    // What may follow is a comment, or ibsim's width and speed such as `w=4`.
    let rest = text.0.split('#').next().unwrap_or_default();
    match rest.split_whitespace().find(|word| !word.contains('=')) {
        Some(word) => Err(format!("unexpected {word:?}; {CABLE_FORM}")),
        None => Ok(Line::Cable { near, remote, far }),
    }
}

fn plug(text: &mut Cursor<'_>) -> Result<Option<Plug>, String> {
    let Some(number) = text.enclosed('[', ']') else {
        return Ok(None);
    };
    let port = in_port_range(number.trim()).map(PortNumber);
    let port = port.ok_or(format!(
        "a port is numbered from 1 to {MAX_PORT}, not {number:?}"
    ))?;
    // With grouping, a chassis's own number for the port stands before or after the GUID.
    text.skip_external_number();
    let guid = text.enclosed('(', ')').map(|digits| {
        let guid = u64::from_str_radix(without_hex_prefix(digits).unwrap_or(digits), 16);
        guid.map(Guid)
            .or(Err(format!("{digits:?} is not a port GUID")))
    });
    text.skip_external_number();
    Ok(Some(Plug {
        port,
        guid: guid.transpose()?,
    }))
}

fn setting<'a>(key: Key, word: &str, mut text: Cursor<'_>) -> Result<Line<'a>, String> {
    let form = || format!("expected a number, as in: {word}=0x2c9");
    if !text.eat('=') {
        return Err(form());
    }
    let digits = text.take_while(|c| c.is_ascii_alphanumeric());
    let value = match without_hex_prefix(digits) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => digits.parse(),
    };
    let bits = match key {
        Key::Vendor => 24,
        Key::Device => 16,
        Key::SystemGuid | Key::NodeGuid(_) => 64,
    };
    match value.map_err(|_| form())? {
        value if value > u64::MAX >> (64 - bits) => Err(format!("{word} has only {bits} bits")),
        value => Ok(Line::Setting(key, value)),
    }
}

fn without_hex_prefix(digits: &str) -> Option<&str> {
    digits.strip_prefix("0x").or(digits.strip_prefix("0X"))
}

fn in_port_range(digits: &str) -> Option<u8> {
    digits
        .parse()
        .ok()
        .filter(|number| (1..=MAX_PORT).contains(number))
}

/// The rest of a line. Every method first passes over white space.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        self.0 = text.trim_start_matches(belongs);
        &text[..text.len() - self.0.len()]
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_digit())
    }

    fn eat(&mut self, mark: char) -> bool {
        self.0
            .trim_start()
            .strip_prefix(mark)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn enclosed(&mut self, open: char, close: char) -> Option<&'a str> {
        let (inside, rest) = self.0.trim_start().strip_prefix(open)?.split_once(close)?;
        self.0 = rest;
        Some(inside)
    }

    fn quoted(&mut self) -> Option<&'a str> {
        self.enclosed('"', '"')
    }

    fn skip_external_number(&mut self) {
        if self.0.trim_start().starts_with("[ext") {
            self.enclosed('[', ']');
        }
    }
}
