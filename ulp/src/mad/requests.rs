//! Requests that the caller composes.

use tavor_ib::Duration;
use tavor_ib::mad::Mad;
use tavor_ib::verbs::{Control, MadAddress};

use super::Span;
use crate::tools::Key;
use crate::{Context, Error, Token};

/// How long a request is pursued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Patience {
    /// How long to wait for each answer, up to 4.9 hours.
    pub timeout: Duration,
    /// How often to ask again.
    pub retries: u8,
}

impl Patience {
    /// A second for each answer, and ten retries.
    pub const DEFAULT: Self = Self {
        timeout: Duration::from_secs(1),
        retries: 10,
    };
}

/// Whether a request's datagram has been replaced by its response.
pub(crate) struct Answered(bool);

/// A request whose response has not been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Request(Key);

/// The end of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    /// The token that it was made with.
    pub token: Token,
    /// What came back, whatever its status; `None` if every try met silence or "busy".
    pub mad: Option<Mad>,
}

impl<D: Control> Context<'_, '_, D> {
    /// Sends `mad` under a new transaction ID until one datagram answers it, following any
    /// redirection. It ends in exactly one [`Response`].
    pub fn request(
        &mut self,
        to: &MadAddress,
        mad: &Mad,
        patience: Patience,
        token: Token,
    ) -> Result<Request, Error> {
        if mad.header.method.is_response() || mad.header.class.is_subnet() {
            return Err(tavor_ib::verbs::Error::InvalidArgument.into());
        }
        let transaction = self.new_transaction();
        let requests = &mut self.management.requests;
        requests.reserve(self.device)?;
        let key = requests.open(self.client, token, Answered(false))?;
        let (exchange, _) = requests.get_mut(key).ok_or(Error::Full)?;
        (exchange.to, exchange.mad) = (*to, *mad);
        exchange.mad.header.transaction.set(transaction);
        requests.ask(
            key,
            transaction,
            Span::of(patience.timeout),
            patience.retries,
        );
        self.request_poll();
        Ok(Request(key))
    }

    /// Abandons a request. Its response is never given.
    pub fn cancel_request(&mut self, request: Request) {
        let requests = &mut self.management.requests;
        if requests.check_owner(self.client, request.0).is_ok() {
            requests.close(request.0);
        }
    }

    /// Takes the oldest response to this client's requests.
    pub fn next_response(&mut self) -> Option<Response> {
        let requests = &mut self.management.requests;
        let key = requests.next_news(self.client)?;
        let (exchange, answered) = requests.get_mut(key)?;
        let response = Response {
            token: exchange.token,
            mad: answered.0.then_some(exchange.mad),
        };
        requests.close(key);
        Some(response)
    }

    pub(crate) fn receive_response(&mut self, from: &MadAddress, mad: &Mad) -> Option<()> {
        let requests = &mut self.management.requests;
        let key = requests.match_response(from, mad)?;
        let (exchange, answered) = requests.get_mut(key)?;
        (exchange.mad, *answered) = (*mad, Answered(true));
        requests.notify(key);
        Some(())
    }

    /// Gives up on the requests whose tries are spent, and says whether there were any.
    pub(crate) fn expire_requests(&mut self) -> bool {
        let requests = &mut self.management.requests;
        let mut any = false;
        while let Some(key) = requests.next_due(self.now) {
            requests.settle(key);
            requests.notify(key);
            any = true;
        }
        any
    }
}
