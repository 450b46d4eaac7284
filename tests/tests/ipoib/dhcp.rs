//! A DHCP client's messages. The server is a station, which sees them as the fabric does.

use std::net::Ipv4Addr;

use tavor_tests::frames::{Flow, Packet};
use tavor_ulp::ipoib::{ClientId, Config};

use crate::station::*;

/// A message with that operation, hardware type and address, client IP address and options.
fn message(operation: u8, hardware: (u8, &[u8]), client: [u8; 4], options: &[u8]) -> Vec<u8> {
    let mut message = vec![0; 236];
    message[..8].copy_from_slice(&[operation, hardware.0, hardware.1.len() as u8, 0, 1, 2, 3, 4]);
    message[12..16].copy_from_slice(&client);
    message[28..][..hardware.1.len()].copy_from_slice(hardware.1);
    [&message[..], &[99, 130, 83, 99], options, &[255]].concat()
}

fn identifier(id: &[u8]) -> Vec<u8> {
    [&[61, id.len() as u8], id].concat()
}

fn broadcast(ports: (u16, u16), message: &[u8]) -> Vec<u8> {
    let flow = Flow::new(Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::BROADCAST.into());
    Flow { ports, ..flow }.udp(message)
}

fn content(frames: Vec<Vec<u8>>) -> Vec<u8> {
    assert_eq!(frames.len(), 1);
    let packet = Packet::of(&frames[0]).unwrap();
    packet.udp().unwrap().payload().into()
}

#[test]
fn a_request_takes_the_form_of_rfc_4390() -> Outcome {
    let named = Config {
        client_id: Some(ClientId::new(b"\0node-7")?),
        ..CONNECTED
    };
    let (mut bed, [a, b, server]) = stations([DATAGRAM, named, CONNECTED]);
    let mac = bed[a].link().mac().0;
    let options = [&[53, 1, 1], &*identifier(&[&[1], &mac[..]].concat())].concat();
    let discover = broadcast((68, 67), &message(1, (1, &mac), [0; 4], &options));
    let prefix = [0xff, 0, 0, 0, 0, 0, 2, 0, 0, 2, 0xc9, 0];
    let id = [&prefix[..], &bed[a].guid().0.to_be_bytes()].concat();
    let options = [&[53, 1, 1][..], &[0; 9], &identifier(&id)].concat();
    let mut expected = message(1, (32, &[]), [0; 4], &options);
    expected[10] = 0x80;
    assert_eq!(
        content(exchange(&mut bed, a, server, &[discover])),
        expected
    );

    // A renewal is unicast, asks for no broadcast, and goes as a datagram even so.
    let flow = Flow {
        ports: (68, 67),
        ..flows(&bed, b, server)[0]
    };
    let renewal = flow.udp(&message(1, (1, &mac), [192, 0, 2, 2], &[]));
    let expected = message(1, (32, &[]), [192, 0, 2, 2], &identifier(b"\0node-7"));
    assert_eq!(content(exchange(&mut bed, b, server, &[renewal])), expected);
    assert_eq!(bed[b].link().counters().sent_connected, 0);
    Ok(bed.finish()?)
}

#[test]
fn only_a_reply_for_this_client_takes_the_ethernet_form() -> Outcome {
    let (mut bed, [a, server]) = stations([DATAGRAM; 2]);
    let (mac, id) = (bed[a].link().mac().0, ClientId::of_port(bed[a].guid()));
    let reply = |options: &[u8]| message(2, (32, &[]), [0; 4], options);
    let mut deliver =
        |it: &[u8]| content(exchange(&mut bed, server, a, &[broadcast((67, 68), it)]));

    assert_eq!(deliver(&reply(&[])), message(2, (1, &mac), [0; 4], &[]));
    let echoed = [identifier(&[&[1], &mac[..]].concat()), vec![0; 13]].concat();
    let expected = message(2, (1, &mac), [0; 4], &echoed);
    assert_eq!(deliver(&reply(&identifier(id.as_bytes()))), expected);
    let another = reply(&identifier(b"\0another"));
    assert_eq!(deliver(&another), another);
    Ok(bed.finish()?)
}
