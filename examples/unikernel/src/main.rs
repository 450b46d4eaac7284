//! A kernel that answers ping, and echoes TCP and SDP on port 7, over IPoIB.
//!
//! It halts while idle. A byte on the serial port, which it sees when it next wakes, shuts it down.

#![no_std]
#![no_main]

mod glue;
mod pc;
mod sdp_echo;
mod tcp_echo;

use core::net::Ipv4Addr;

use defmt::{expect, info, unwrap};
use static_cell::ConstStaticCell;
use tavor_hca::{Profile, Signal};
use tavor_ib::Instant;
use tavor_ulp::{Cidr, InterfaceId, ipoib, sdp};

use pc::Vector;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 50);
const PREFIX: u8 = 24;
const PORT: u16 = 7;

type Card = tavor_hca::Device<glue::Board>;
type Stack = tavor_ulp::Stack<'static, Card>;

fn main() {
    let board = expect!(glue::find_card(), "there is no card on the PCI bus");
    let signal = Signal::Messages {
        completion: glue::message(Vector::Completion),
        control: glue::message(Vector::Control),
    };
    let profile = Profile {
        signal,
        qps: 5,
        regions: 12,
        ..Profile::TINY
    };
    let mut card = unwrap!(Card::bring_up(board, &profile).map_err(|refused| refused.error));
    let mut interrupts = unwrap!(card.hca.take_interrupts());

    let (mut stack, interface) = start(card);
    let mut tcp = tcp_echo::Server::new(&mut unwrap!(stack.link(interface)));
    let sdp = sdp_echo::Server::new(&mut stack);
    while !pc::console_has_input() {
        let now = pc::now();
        stack.poll(now);
        sdp.serve(&mut stack);
        let tcp_at = tcp.serve(now, &mut unwrap!(stack.link(interface)));
        if unwrap!(stack.arm(now)) {
            pc::halt(Instant::earliest(stack.poll_at(), tcp_at));
            // The stack polls all its queues, so which one fired does not matter.
            interrupts.handle_completions(|_| ());
        }
    }

    // The card must stop its DMA before the machine is handed over.
    let (mut card, outcome) = stack.shutdown();
    unwrap!(outcome);
    unwrap!(
        card.hca
            .restore_interrupts(interrupts)
            .map_err(|refused| refused.error)
    );
    let board = unwrap!(card.shut_down().map_err(|refused| refused.error));
    info!(
        "the card is stopped, and {} bytes of DMA memory are free",
        board.pool().available()
    );
}

fn start(card: Card) -> (Stack, InterfaceId) {
    static TABLES: ConstStaticCell<tavor_ulp::Memory<Card, 8, 2, 16>> =
        ConstStaticCell::new(tavor_ulp::Memory::new());
    static INTERFACE: ConstStaticCell<ipoib::Memory<Card>> =
        ConstStaticCell::new(ipoib::Memory::new());
    static SOCKETS: ConstStaticCell<sdp::Memory<Card>> = ConstStaticCell::new(sdp::Memory::new());

    let mut stack = Stack::new(card, TABLES.take().storage(), pc::seed());
    let config = ipoib::Config {
        receive_depth: 32,
        send_depth: 16,
        ..ipoib::Config::DEFAULT
    };
    let interface = unwrap!(stack.add_interface(config, INTERFACE.take().storage()));
    unwrap!(stack.add_address(interface, unwrap!(Cidr::new(ADDRESS, PREFIX))));
    unwrap!(stack.enable_sdp(sdp::Config::SMALL, SOCKETS.take().storage()));
    info!("serving TCP and SDP echo at {}, port {}", ADDRESS, PORT);
    (stack, interface)
}
