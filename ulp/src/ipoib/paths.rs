//! The table from a neighbour's port to the path that leads there.

use tavor_ib::verbs::Control;
use tavor_ib::{Duration, Gid, Instant, Lid};

use super::engine::{Engine, victim};
use super::queues::Handle;
use crate::mad::Span;
use crate::sa::{Failure, Lookup, PathQuery};
use crate::tools::{Index, Key, NEVER, Slot, Store, Table, Walk};
use crate::{Context, Path, Resolution, Token};

/// How long a failed lookup stands before the next packet may repeat it.
const FAILURE_STANDS: Span = Span::of(Duration::from_secs(1));

#[repr(u8)]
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

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn key(&self, gid: &Gid) -> Option<Key> {
        (self.table).find(Index::First, &gid.guid(), |it| it.gid == *gid)
    }

    pub(super) fn get(&mut self, gid: &Gid) -> Option<&mut Route<A>> {
        self.table.get_mut(self.key(gid)?)
    }

    /// Whether the path to `gid` leads elsewhere than to a LID that the port has spoken from.
    pub(super) fn contradicts(&mut self, gid: &Gid, lid: Option<Lid>) -> bool {
        let state = self.get(gid).map(|route| &route.state);
        matches!((state, lid), (Some(State::Found(path)), Some(lid)) if path.remote_lid != lid)
    }

    /// Makes the next packet for `gid` look its path up again.
    pub(super) fn doubt(&mut self, gid: &Gid) {
        if let Some(route) = self.get(gid)
            && !matches!(route.state, State::Asking(_))
        {
            route.state = State::Doubted;
        }
    }

    pub(super) fn doubt_all<D: Control>(&mut self, cx: &mut Context<'_, '_, D>) {
        for route in self.table.values_mut() {
            if let State::Asking(lookup) = route.state {
                cx.cancel_lookup(lookup);
            }
            route.state = State::Doubted;
        }
    }
}

impl<D: Control> Engine<'_, D> {
    /// Starts the lookup of the path to `gid`, or says how it stands.
    pub(super) fn resolve_path(&mut self, cx: &mut Context<'_, '_, D>, gid: &Gid) -> Resolution {
        match self.look_up(cx, gid) {
            Some(State::Found(path)) => Resolution::Found(*path),
            Some(State::Failed) => Resolution::Unreachable,
            Some(_) => Resolution::Pending,
            None => {
                self.retry_soon(cx);
                Resolution::Pending
            }
        }
    }

    /// Gives `None` for lack of room, here or with the administrator's client.
    fn look_up(&mut self, cx: &mut Context<'_, '_, D>, gid: &Gid) -> Option<&State> {
        let key = self.routes.key(gid).or_else(|| self.add_route(cx, gid))?;
        let route = self.routes.table.get_mut(key)?;
        route.used = cx.now;
        if let State::Doubted = route.state {
            let query = PathQuery {
                pkey: self.carrier.binding.pkey.to_full(),
                traffic_class: self.carrier.parameters.map(|group| group.traffic_class),
                ..PathQuery::new(self.config.port, *gid)
            };
            let lookup = cx.find_path(&query, self.config.patience(), Token(key.to_bits()));
            route.state = State::Asking(lookup.ok()?);
        }
        Some(&route.state)
    }

    fn add_route(&mut self, cx: &mut Context<'_, '_, D>, gid: &Gid) -> Option<Key> {
        if self.routes.table.is_full() {
            self.evict_route(cx)?;
        }
        let key = self.routes.table.insert_with(|_| Route {
            gid: *gid,
            state: State::Doubted,
            handle: None,
            used: Instant::ZERO,
            datagrams_until: Instant::ZERO,
            standard_service: false,
        })?;
        self.routes.table.index(Index::First, key, &gid.guid());
        Some(key)
    }

    fn evict_route(&mut self, cx: &mut Context<'_, '_, D>) -> Option<()> {
        let (table, queues) = (&self.routes.table, &self.queues);
        let victim = victim(table, &mut self.counters.evicted, |key, it| {
            let busy = it.handle.as_ref().is_some_and(|it| queues.is_using(it));
            let wanted = table.due_at(key) != NEVER || matches!(it.state, State::Asking(_));
            (!busy && !wanted).then_some((0, it.used))
        })?;
        self.remove_route(cx, victim);
        Some(())
    }

    fn remove_route(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        self.retire_route(cx, key);
        self.routes.table.discard(key);
    }

    fn retire_route(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        if let Some(handle) = (self.routes.table.get_mut(key)).and_then(|it| it.handle.take()) {
            self.retire(cx, handle);
        }
    }

    pub(super) fn drop_routes(&mut self, cx: &mut Context<'_, '_, D>) {
        self.routes.doubt_all(cx);
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.routes.table) {
            self.remove_route(cx, key);
        }
    }

    #[inline(never)]
    pub(super) fn path_answered(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        key: Key,
        answer: &Result<Path, Failure>,
    ) {
        self.retire_route(cx, key);
        let handle = answer.as_ref().ok().and_then(|path| {
            let vector = path.address_vector();
            // A device that is out of handles may have one again after an eviction.
            Handle::create(cx.device, &vector).ok().or_else(|| {
                self.evict_route(cx)?;
                Handle::create(cx.device, &vector).ok()
            })
        });
        let Some(route) = self.routes.table.get_mut(key) else {
            return;
        };
        route.handle = handle;
        // A deadline keeps the news until everyone who waits for it has had a turn.
        let mut until = cx.now;
        if let (Ok(path), Some(_)) = (answer, &route.handle) {
            route.state = State::Found(*path);
        } else {
            log!(debug, "ipoib: no path to {}: {}", route.gid, answer.err());
            (route.state, until) = (State::Failed, cx.now + FAILURE_STANDS);
        }
        self.routes.table.schedule(key, until);
    }

    pub(super) fn route_expired(&mut self, key: Key) {
        if let Some(route) = self.routes.table.get_mut(key)
            && matches!(route.state, State::Failed)
        {
            route.state = State::Doubted;
            // Their addresses may have moved to another port.
            self.neighbours.forget_port(&route.gid);
        }
    }
}
