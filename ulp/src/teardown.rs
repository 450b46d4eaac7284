//! Destroying the device's objects.
//!
//! A refusal may be a command that failed in passing, and one object that stays keeps those that it
//! uses too. So each is tried twice before it is left to leak.

use tavor_ib::verbs::{Control, Error, Tag};

/// `reclaim` is of one type for every caller, so that the image holds the verb once.
#[inline(never)]
pub(crate) fn destroy_qp<D: Control>(
    device: &mut D,
    qp: D::Qp,
    reclaim: &mut dyn FnMut(D::Buffer, Tag),
) -> Result<(), Error> {
    twice(|| device.destroy_qp(qp, &mut *reclaim))
}

#[inline(never)]
pub(crate) fn destroy_cq<D: Control>(device: &mut D, cq: D::Cq) -> Result<(), Error> {
    twice(|| device.destroy_cq(cq))
}

/// Destroys the pool, if there is one.
#[inline(never)]
pub(crate) fn destroy_pool<D: Control>(
    device: &mut D,
    pool: &mut Option<D::Pool>,
) -> Result<(), Error> {
    twice(|| match pool.take().map(|pool| device.destroy_pool(pool)) {
        Some(Err(refused)) => {
            *pool = Some(refused.returned);
            Err(refused.error)
        }
        _ => Ok(()),
    })
}

/// Fails with the first error, of which the second may be only a consequence.
pub(crate) fn twice(mut attempt: impl FnMut() -> Result<(), Error>) -> Result<(), Error> {
    attempt().or_else(|first| attempt().or(Err(first)))
}
