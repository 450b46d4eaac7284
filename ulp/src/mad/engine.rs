//! Sending, pacing, repeating and matching management datagrams, and queueing news of them.

use tavor_ib::mad::admin::SaMad;
use tavor_ib::mad::performance::PerformanceMad;
use tavor_ib::mad::{Class, ClassPortInfo, Mad, Status, TransactionId};
use tavor_ib::verbs::{self, AddressVector, Control, MadAddress};
use tavor_ib::{Duration, Instant, Lid, PKeyIndex, PortNumber};

use super::Span;
use crate::context::Client;
use crate::tools::{Index, Key, NEVER, Queue, Slot, Store, Table};
use crate::{Error, Token};

/// How many datagrams may be newly unanswered. QP1 has no flow control, so a burst beyond the
/// receiver's queue would be lost, at the price of a whole timeout.
const WINDOW: usize = 8;
/// How long one counts as newly unanswered, so that a dead peer does not hold up the rest.
const HOLD: Span = Span::of(Duration::from_millis(5));
/// The wait for room in the device's send queue, which no event announces.
const CONGESTION: Span = Span::of(Duration::from_micros(100));

/// Something that a client is doing, with the latest datagram that it sent.
#[repr(C)]
pub(crate) struct Exchange {
    pub(crate) client: Client,
    /// Transmissions to come that will wait for an answer.
    tries: u16,
    timeout: Span,
    /// Until then it counts as newly unanswered.
    held_until: Instant,
    pub(crate) token: Token,
    pub(crate) mad: Mad,
    pub(crate) to: MadAddress,
}

/// Exchanges of one kind.
pub(crate) struct Engine<'s> {
    pub(crate) table: Table<'s, Exchange>,
    /// For each client, its exchanges with news. Those of [`Client::NOBODY`] are the abandoned.
    news: [Queue<0>; Client::COUNT],
    unsent: Queue<1>,
    unanswered: Queue<2>,
    congested_until: Instant,
}

impl<'s> Engine<'s> {
    pub(super) fn new(slots: Store<'s, Slot<Exchange>>) -> Self {
        Self {
            table: Table::new(slots),
            news: [Queue::new(); Client::COUNT],
            unsent: Queue::new(),
            unanswered: Queue::new(),
            congested_until: Instant::ZERO,
        }
    }

    /// Makes sure of a free slot, if need be by forgetting the exchange that was abandoned first.
    pub(crate) fn reserve(&mut self, device: &mut impl Control) -> Result<(), Error> {
        if self.table.is_full()
            && let Some(oldest) = self.next_news(Client::NOBODY)
        {
            self.flush(device, oldest);
            self.close(oldest);
        }
        self.table.next_key().map(drop).ok_or(Error::Full)
    }

    pub(super) fn insert(&mut self, client: Client, token: Token) -> Result<Key, Error> {
        let nowhere = AddressVector::new(PortNumber(0), Lid::UNASSIGNED);
        let exchange = Exchange {
            client,
            token,
            to: MadAddress::new(nowhere, PKeyIndex::new(0)),
            mad: Mad::default(),
            timeout: Span(0),
            tries: 0,
            held_until: Instant::ZERO,
        };
        self.table.insert(exchange).map_err(|_| Error::Full)
    }

    pub(crate) fn close(&mut self, key: Key) {
        self.stop(key);
        self.forget_news(key);
        self.table.discard(key);
    }

    /// Refuses an exchange that has ended or is not `client`'s.
    pub(crate) fn check_owner(&self, client: Client, key: Key) -> Result<(), Error> {
        let owner = self.table.get(key).map(|exchange| exchange.client);
        (owner == Some(client)).ok_or(Error::Stale)
    }

    /// Lets an exchange finish with no client, for as long as its slot is not needed.
    #[cfg(any(feature = "sa", feature = "cm"))]
    pub(crate) fn abandon(&mut self, key: Key) {
        self.forget_news(key);
        if let Some(exchange) = self.table.get_mut(key) {
            exchange.client = Client::NOBODY;
        }
        self.notify(key);
    }

    /// Sends the exchange's datagram until it is stopped, or comes due for lack of an answer.
    pub(crate) fn start(&mut self, key: Key, timeout: Span, retries: u8) {
        self.stop(key);
        if let Some(exchange) = self.table.get_mut(key) {
            exchange.timeout = timeout;
            exchange.tries = u16::from(retries) + 1;
        }
        self.unsent.push(&mut self.table, key);
    }

    /// Starts the request in the exchange's datagram, whose response [`Engine::match_response`]
    /// will recognise.
    pub(crate) fn ask(&mut self, key: Key, transaction: TransactionId, timeout: Span, retries: u8) {
        self.table.index(Index::First, key, &transaction);
        self.start(key, timeout, retries);
    }

    /// Sends the exchange's datagram once, out of turn, leaving its deadline alone.
    #[cfg(feature = "cm")]
    pub(crate) fn send_once(&mut self, device: &mut impl Control, key: Key) {
        if !self.send(device, key) {
            self.unsent.push(&mut self.table, key);
        }
    }

    /// The peer has the datagram, and asks for `timeout` to answer it.
    #[cfg(feature = "cm")]
    pub(crate) fn extend(&mut self, key: Key, now: Instant, timeout: Span) {
        self.unsent.remove(&mut self.table, key);
        self.unanswered.remove(&mut self.table, key);
        if let Some(exchange) = self.table.get_mut(key) {
            exchange.timeout = timeout;
        }
        self.table.schedule(key, now + timeout);
    }

    /// Ends any sending and waiting.
    #[inline(never)]
    pub(crate) fn stop(&mut self, key: Key) {
        self.wait_until(key, NEVER);
    }

    /// Stops, and comes due at `deadline`.
    pub(crate) fn wait_until(&mut self, key: Key, deadline: Instant) {
        self.unsent.remove(&mut self.table, key);
        self.unanswered.remove(&mut self.table, key);
        self.table.schedule(key, deadline);
        if let Some(exchange) = self.table.get_mut(key) {
            exchange.tries = 0;
        }
    }

    /// An exchange whose wait is over, or whose last try went unanswered.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn next_due(&mut self, now: Instant) -> Option<Key> {
        (self.table.poll_at() <= now).then(|| self.expire(now))?
    }

    #[cold]
    fn expire(&mut self, now: Instant) -> Option<Key> {
        loop {
            let key = self.table.pop_expired(now)?;
            self.unanswered.remove(&mut self.table, key);
            if self.table.get(key)?.tries == 0 {
                return Some(key);
            }
            self.unsent.push(&mut self.table, key);
        }
    }

    /// The request that `mad` settles. "Busy" settles none, and nor does a redirection.
    pub(crate) fn match_response(&mut self, from: &MadAddress, mad: &Mad) -> Option<Key> {
        let transaction = mad.header.transaction.get();
        let key = self.table.find(Index::First, &transaction, |exchange| {
            let (asked, to) = (&exchange.mad.header, &exchange.to.route);
            asked.transaction == mad.header.transaction
                && (asked.class, asked.method.response()) == (mad.header.class, mad.header.method)
                && (to.port, to.lid) == (from.route.port, from.route.lid)
        })?;
        let status = mad.header.status.get();
        if status.has(Status::BUSY) {
            return None;
        }
        let exchange = self.table.get_mut(key)?;
        if status.has(Status::REDIRECT) && exchange.tries > 0 && redirect(&mut exchange.to, mad) {
            self.table.schedule(key, Instant::ZERO);
            return None;
        }
        self.settle(key);
        Some(key)
    }

    /// Stops a request, and ignores any response that is still to come.
    pub(crate) fn settle(&mut self, key: Key) {
        self.stop(key);
        self.table.unindex(Index::First, key);
    }

    /// Sends what the window and the device have room for.
    #[inline]
    pub(crate) fn transmit(&mut self, device: &mut impl Control, now: Instant) {
        if !self.unsent.is_empty() {
            self.send_unsent(device, now);
        }
    }

    #[cold]
    fn send_unsent(&mut self, device: &mut impl Control, now: Instant) {
        while self.next_transmission() <= now
            && let Some(key) = self.unsent.front(&self.table)
        {
            if !self.send(device, key) {
                self.congested_until = now + CONGESTION;
                return;
            }
            self.unsent.pop(&mut self.table);
            if let Some(exchange) = self.table.get_mut(key)
                && let Some(tries) = exchange.tries.checked_sub(1)
            {
                (exchange.tries, exchange.held_until) = (tries, now + HOLD);
                let deadline = now + exchange.timeout;
                self.table.schedule(key, deadline);
                if self.unanswered.len() >= WINDOW {
                    self.unanswered.pop(&mut self.table);
                }
                self.unanswered.push(&mut self.table, key);
            }
        }
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn next_transmission(&self) -> Instant {
        if self.unsent.is_empty() {
            return NEVER;
        }
        let oldest = self.unanswered.front(&self.table);
        let opens = match oldest.and_then(|key| self.table.get(key)) {
            Some(oldest) if self.unanswered.len() >= WINDOW => oldest.held_until,
            _ => Instant::ZERO,
        };
        opens.max(self.congested_until)
    }

    /// Says whether the device had room. Any other failure is as good as a loss on the way.
    fn send(&self, device: &mut impl Control, key: Key) -> bool {
        let exchange = self.table.get(key);
        let sent = exchange.map(|e| device.send_mad(&e.to, e.mad.bytes()));
        sent != Some(Err(verbs::Error::QueueFull))
    }

    /// Gives a datagram that waits for its turn one last chance.
    pub(crate) fn flush(&mut self, device: &mut impl Control, key: Key) {
        if self.unsent.remove(&mut self.table, key) {
            self.send(device, key);
        }
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn poll_at(&self) -> Instant {
        self.table.poll_at().min(self.next_transmission())
    }

    /// Tells the exchange's client that it has news.
    pub(crate) fn notify(&mut self, key: Key) {
        let client = self.table.get(key).map(|exchange| exchange.client);
        if let Some(news) = client.and_then(|client| self.news.get_mut(client.position())) {
            news.push(&mut self.table, key);
        }
    }

    fn forget_news(&mut self, key: Key) {
        let client = self.table.get(key).map(|exchange| exchange.client);
        if let Some(news) = client.and_then(|client| self.news.get_mut(client.position())) {
            news.remove(&mut self.table, key);
        }
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn next_news(&mut self, client: Client) -> Option<Key> {
        self.news.get_mut(client.position())?.pop(&mut self.table)
    }
}

/// Points `to` where a redirection says, if that can be followed without a path lookup.
fn redirect(to: &mut MadAddress, mad: &Mad) -> bool {
    let info: ClassPortInfo = match mad.header.class {
        Class::ADMINISTRATION => SaMad::of(mad.bytes()).read(),
        Class::PERFORMANCE => PerformanceMad::of(mad.bytes()).read(),
        _ => mad.read(),
    };
    let target = info.redirect;
    let usable = target.lid.get().is_unicast();
    if usable {
        to.route.lid = target.lid.get();
        to.route.service_level = target.flow.service_level();
        (to.qpn, to.qkey) = (target.qpn.get(), target.qkey.get());
    }
    usable
}
