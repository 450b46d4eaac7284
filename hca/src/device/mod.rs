//! Both halves in one value, behind the portable verbs traits.

mod control;
mod queues;

use tavor_ib::verbs;

use crate::card::Card;
use crate::error::Refused;
use crate::platform::Platform;
use crate::{Group, Hca, Profile};

/// A card and one of its groups, as [`verbs::Queues`] and [`verbs::Control`].
///
/// The fields are public, for all that those traits leave out.
#[derive(Debug)]
pub struct Device<P: Platform> {
    /// The privileged half.
    pub hca: Hca<P>,
    /// The group that the traits act on.
    pub group: Group<P::Mapping>,
}

impl<P: Platform> Device<P> {
    /// Brings a card up as [`Hca::bring_up`] does, with one group that has all its queues.
    pub fn bring_up(platform: P, profile: &Profile) -> Result<Self, Refused<P>> {
        let open = |card: &mut Card<P>| card.open_group(&profile.whole());
        Hca::bring_up_with(platform, profile, open, |hca, group| Self { hca, group })
    }

    /// Halts the card, closes the group and gives the platform back. Queues that still exist are
    /// freed, and pools leaked. Refused, with the halted card, as [`Hca::shut_down`] is.
    pub fn shut_down(mut self) -> Result<P, Refused<Hca<P>>> {
        self.hca.halt();
        match self.hca.close_group(self.group) {
            Ok(()) => self.hca.shut_down(),
            Err(refused) => Err(refused.error.returning(self.hca)),
        }
    }
}

/// The same refusal, in the traits' terms.
#[inline]
fn portable<T>(refused: Refused<T>) -> verbs::Refused<T> {
    verbs::Refused {
        error: refused.error.into(),
        returned: refused.returned,
    }
}
