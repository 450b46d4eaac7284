//! A client and a server on one switch, and the connection messages between them.

use std::sync::mpsc::Receiver;

use tavor_ib::mad::{Attribute, AttributeId, Class, Mad};
use tavor_ib::verbs::{PortAttributes, Status};
use tavor_ib::{Duration, PortNumber, ServiceId};
use tavor_sim::fabric::{Fabric, Fault};
use tavor_sim::host::{HostId, Program, Testbed};
use tavor_ulp::cm::{Connection, Endpoint, EventKind, Listen, Listener};
use tavor_ulp::sa::{Outcome, PathQuery, Patience};
use tavor_ulp::{Path, Sizes, Token};

use crate::node::{Node, Qp};

pub(crate) const SERVICE: ServiceId = ServiceId(0x1234);
pub(crate) const PORT: PortNumber = PortNumber::ONE;
/// Longer than any exchange takes to run out of retries.
pub(crate) const LONG: Duration = Duration::from_secs(600);

pub(crate) type Id = HostId<Node>;

/// One end of a connection.
#[derive(Clone, Copy)]
pub(crate) struct End {
    pub(crate) host: Id,
    pub(crate) connection: Connection,
    pub(crate) qp: Qp,
}

pub(crate) struct Rig {
    pub(crate) bed: Testbed,
    pub(crate) client: Id,
    pub(crate) server: Id,
    /// From the client to the server.
    pub(crate) path: Path,
    pub(crate) listener: Listener,
    tap: Receiver<Mad>,
    messages: Vec<Mad>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(Fabric::builder().build().unwrap(), Sizes::default())
    }

    pub(crate) fn with(mut fabric: Fabric, sizes: Sizes) -> Self {
        let is_connection = |mad: &Mad| mad.header.class == Class::CONNECTION;
        let tap = fabric.tap(move |packet| packet.mad().copied().filter(is_connection));
        let boot = |machine, _| Node::boot(machine, sizes, 1);
        let (mut bed, [client, server]) = Testbed::with_programs(fabric, boot).unwrap();
        let query = PathQuery::new(PORT, port(&mut bed, server).gid);
        let listener = bed[server].cx().listen(&Listen::new(SERVICE), Token(7));
        Self {
            path: find_path(&mut bed, client, &query),
            listener: listener.unwrap(),
            bed,
            client,
            server,
            tap,
            messages: Vec::new(),
        }
    }

    /// Every message of one kind that has been sent, whether or not it arrived.
    pub(crate) fn sent<A: Attribute>(&mut self) -> Vec<Mad> {
        self.messages.extend(self.tap.try_iter());
        let is_kind = |mad: &Mad| mad.header.attribute.get() == A::ID;
        self.messages.iter().copied().filter(is_kind).collect()
    }

    /// Loses the next `count` messages of one kind.
    pub(crate) fn lose(&mut self, kind: AttributeId, count: u64) {
        let fault = Fault::drop().when(move |packet| packet.is_mad(Class::CONNECTION, kind));
        self.bed.fabric().inject(fault.times(count));
    }

    /// Waits for the host's next event, which must be `kind`.
    #[track_caller]
    pub(crate) fn expect(&mut self, host: Id, kind: EventKind) -> Connection {
        let next = |bed: &mut Testbed| bed[host].cx().next_connection_event();
        let event = self.bed.wait_for(LONG, next).unwrap();
        assert_eq!(event.kind, kind);
        event.connection
    }

    #[track_caller]
    pub(crate) fn expect_nothing(&mut self, host: Id, span: Duration) {
        self.bed.run_for(span);
        assert_eq!(self.bed[host].cx().next_connection_event(), None);
    }

    pub(crate) fn connect_with(&mut self, host: Id, path: &Path, local: &Endpoint<'_, Qp>) -> End {
        let (node, qp) = (&mut self.bed[host], local.qp);
        let connection = node.cx().connect(path, SERVICE, local, Token(1)).unwrap();
        node.post_receive(qp);
        End {
            host,
            connection,
            qp,
        }
    }

    pub(crate) fn connect(&mut self) -> End {
        let (endpoint, path) = (self.bed[self.client].endpoint(), self.path);
        self.connect_with(self.client, &path, &endpoint)
    }

    pub(crate) fn accept_with(
        &mut self,
        host: Id,
        connection: Connection,
        local: &Endpoint<'_, Qp>,
    ) -> End {
        let (node, qp) = (&mut self.bed[host], local.qp);
        node.cx().accept(connection, local, Token(2)).unwrap();
        node.post_receive(qp);
        End {
            host,
            connection,
            qp,
        }
    }

    /// Waits for a request and accepts it.
    #[track_caller]
    pub(crate) fn accept(&mut self, host: Id) -> End {
        let connection = self.expect(host, EventKind::Requested);
        let endpoint = self.bed[host].endpoint();
        self.accept_with(host, connection, &endpoint)
    }

    /// Waits for the reply and confirms it, which establishes the active end.
    #[track_caller]
    pub(crate) fn confirm(&mut self, end: End) {
        assert_eq!(self.expect(end.host, EventKind::Replied), end.connection);
        self.bed[end.host].cx().confirm(end.connection).unwrap();
        self.expect(end.host, EventKind::Established);
    }

    /// Goes as far as the RTU being sent. Gives the client's end and the server's.
    #[track_caller]
    pub(crate) fn handshake(&mut self) -> (End, End) {
        let active = self.connect();
        let passive = self.accept(self.server);
        self.confirm(active);
        (active, passive)
    }

    #[track_caller]
    pub(crate) fn establish(&mut self) -> (End, End) {
        let ends = self.handshake();
        self.expect(self.server, EventKind::Established);
        ends
    }

    #[track_caller]
    pub(crate) fn completion(&mut self, host: Id) -> Result<Vec<u8>, Status> {
        self.bed
            .wait_for(LONG, |bed| bed[host].completion())
            .unwrap()
    }

    /// Sends a message each way, into the receives that were posted at the start.
    #[track_caller]
    pub(crate) fn exchange(&mut self, one: End, other: End) {
        for (from, to) in [(one, other), (other, one)] {
            self.bed[from.host].send(from.qp, b"hello");
            let mut outcomes = [self.completion(to.host), self.completion(from.host)];
            // On a host that is connected to itself they come in either order.
            outcomes.sort_by_key(|outcome| outcome.as_ref().ok().map(Vec::len));
            assert_eq!(outcomes, [Ok(vec![]), Ok(b"hello".to_vec())]);
        }
    }

    pub(crate) fn cable(&self, host: Id) -> tavor_sim::fabric::Endpoint {
        self.bed[host].machine().node().port(PORT)
    }

    pub(crate) fn unplug_second_port(&mut self) {
        let cable = self.cable(self.client).node.port(PortNumber::TWO);
        self.bed.fabric().cut(cable).unwrap();
        self.bed.run_for(Duration::from_secs(1));
    }

    pub(crate) fn finish(self) {
        self.bed.finish().unwrap();
    }
}

pub(crate) fn port(bed: &mut Testbed, host: Id) -> PortAttributes {
    bed[host].cx().port(PORT).unwrap()
}

#[track_caller]
pub(crate) fn outcome(bed: &mut Testbed, host: Id) -> Outcome {
    let answer = bed.wait_for(LONG, |bed| bed[host].cx().next_answer());
    answer.unwrap().outcome
}

#[track_caller]
pub(crate) fn find_path(bed: &mut Testbed, host: Id, query: &PathQuery) -> Path {
    let lookup = bed[host].cx().find_path(query, Patience::DEFAULT, Token(0));
    lookup.unwrap();
    match outcome(bed, host) {
        Outcome::Path(Ok(path)) => path,
        other => panic!("no path: {other:?}"),
    }
}
