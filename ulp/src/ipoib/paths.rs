//! The table from a neighbour's port to the path that leads there.

use tavor_ib::verbs::Control;
use tavor_ib::{Duration, Gid, Instant, Lid};

use super::engine::{Engine, lowest};
use super::queues::Handle;
use crate::sa::{Failure, Lookup, PathQuery};
use crate::tools::{Index, Key, Slot, Store, Table};
use crate::{Context, Path, Resolution, Token};

/// How long a failed lookup stands before the next packet may repeat it.
const FAILURE_STANDS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum State {
    /// The next packet starts a lookup.
    Doubted,
    Asking(Lookup),
    Found(Path),
    Failed,
}

/// What is known of the way to a port. While it has a deadline it is not evicted.
pub(super) struct Route<A> {
    gid: Gid,
    pub(super) state: State,
    /// Made from the path that was last found.
    pub(super) handle: Option<Handle<A>>,
    pub(super) used: Instant,
    /// Until then no connection is tried, since the last could not be had.
    pub(super) datagrams_until: Instant,
    /// Whether to ask for the service that RFC 4755 names rather than for Linux's.
    pub(super) standard_service: bool,
}

pub(super) struct Routes<'s, A> {
    pub(super) table: Table<'s, Route<A>>,
}

impl<'s, A> Routes<'s, A> {
    pub(super) fn new(slots: Store<'s, Slot<Route<A>>>) -> Self {
        let table = Table::new(slots);
        Self { table }
    }

    #[inline]
    pub(super) fn get(&mut self, gid: Gid) -> Option<(Key, &mut Route<A>)> {
        let key = (self.table).find(Index::First, &gid.guid(), |it| it.gid == gid)?;
        Some((key, self.table.get_mut(key)?))
    }

    /// Whether the path to `gid` leads elsewhere than to a LID that the port has spoken from.
    pub(super) fn contradicts(&mut self, gid: Gid, lid: Option<Lid>) -> bool {
        let state = self.get(gid).map(|(_, route)| route.state);
        matches!((state, lid), (Some(State::Found(path)), Some(lid)) if path.remote_lid != lid)
    }

    /// Makes the next packet for `gid` look its path up again.
    pub(super) fn doubt(&mut self, gid: Gid) {
        if let Some((_, route)) = self.get(gid)
            && !matches!(route.state, State::Asking(_))
        {
            route.state = State::Doubted;
        }
    }

    pub(super) fn doubt_all<D: Control>(&mut self, cx: &mut Context<'_, '_, D>) {
        for position in 0..self.table.capacity() {
            let key = self.table.key_at(position);
            if let Some(route) = key.and_then(|key| self.table.get_mut(key)) {
                if let State::Asking(lookup) = route.state {
                    cx.cancel_lookup(lookup);
                }
                route.state = State::Doubted;
            }
        }
    }
}

impl<D: Control> Engine<'_, D> {
    /// Starts the lookup of the path to `gid`, or says how it stands.
    pub(super) fn resolve_path(&mut self, cx: &mut Context<'_, '_, D>, gid: Gid) -> Resolution {
        self.look_up(cx, gid).unwrap_or_else(|| {
            self.retry_soon(cx.now);
            Resolution::Pending
        })
    }

    /// Gives `None` for lack of room, here or with the administrator's client.
    fn look_up(&mut self, cx: &mut Context<'_, '_, D>, gid: Gid) -> Option<Resolution> {
        if self.routes.get(gid).is_none() {
            self.add_route(cx, gid)?;
        }
        let (key, route) = self.routes.get(gid)?;
        route.used = cx.now;
        Some(match route.state {
            State::Found(path) => Resolution::Found(path),
            State::Failed => Resolution::Unreachable,
            State::Asking(_) => Resolution::Pending,
            State::Doubted => {
                let query = PathQuery {
                    pkey: self.carrier.pkey.to_full(),
                    traffic_class: self.carrier.parameters.map(|group| group.traffic_class),
                    ..PathQuery::new(self.config.port, gid)
                };
                let lookup = cx.find_path(&query, self.config.patience(), Token(key.to_bits()));
                route.state = State::Asking(lookup.ok()?);
                Resolution::Pending
            }
        })
    }

    fn add_route(&mut self, cx: &mut Context<'_, '_, D>, gid: Gid) -> Option<()> {
        if self.routes.table.is_full() {
            self.evict_route(cx)?;
        }
        let route = Route {
            gid,
            state: State::Doubted,
            handle: None,
            used: cx.now,
            datagrams_until: Instant::ZERO,
            standard_service: false,
        };
        let key = self.routes.table.insert(route).ok()?;
        self.routes.table.index(Index::First, key, &gid.guid());
        Some(())
    }

    fn evict_route(&mut self, cx: &mut Context<'_, '_, D>) -> Option<()> {
        let (table, finished) = (&self.routes.table, self.queues.settled());
        let victim = lowest(table, |key, it| {
            let busy = it.handle.as_ref().is_some_and(|it| it.is_busy(finished));
            let wanted = table.deadline(key).is_some() || matches!(it.state, State::Asking(_));
            (!busy && !wanted).then_some(it.used)
        })?;
        self.counters.evicted = self.counters.evicted.wrapping_add(1);
        self.remove_route(cx, victim)
    }

    fn remove_route(&mut self, cx: &mut Context<'_, '_, D>, key: Key) -> Option<()> {
        if let Some(handle) = self.routes.table.remove(key)?.handle {
            self.retire(cx, handle);
        }
        Some(())
    }

    pub(super) fn drop_routes(&mut self, cx: &mut Context<'_, '_, D>) {
        self.routes.doubt_all(cx);
        for position in 0..self.routes.table.capacity() {
            if let Some(key) = self.routes.table.key_at(position) {
                self.remove_route(cx, key);
            }
        }
    }

    #[inline(never)]
    pub(super) fn path_answered(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        key: Key,
        answer: Result<Path, Failure>,
    ) {
        if let Some(old) = (self.routes.table.get_mut(key)).and_then(|it| it.handle.take()) {
            self.retire(cx, old);
        }
        let found = answer.ok().and_then(|path| {
            let vector = path.address_vector();
            // A device that is out of handles may have one again after an eviction.
            let address = cx.device.create_address(&vector).ok().or_else(|| {
                self.evict_route(cx)?;
                cx.device.create_address(&vector).ok()
            });
            Some((path, Handle::new(address?)))
        });
        let Some(route) = self.routes.table.get_mut(key) else {
            return;
        };
        // A deadline keeps the news until everyone who waits for it has had a turn.
        let until = match found {
            Some((path, handle)) => {
                (route.state, route.handle) = (State::Found(path), Some(handle));
                cx.now
            }
            None => {
                log!(debug, "ipoib: no path to {}: {}", route.gid, answer.err());
                route.state = State::Failed;
                cx.now + FAILURE_STANDS
            }
        };
        self.routes.table.set_deadline(key, Some(until));
    }

    pub(super) fn route_expired(&mut self, key: Key) {
        if let Some(route) = self.routes.table.get_mut(key)
            && matches!(route.state, State::Failed)
        {
            route.state = State::Doubted;
            // Their addresses may have moved to another port.
            self.neighbours.forget_port(route.gid);
        }
    }
}
