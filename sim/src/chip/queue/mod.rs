//! The queues in host memory: work requests in, completions and events out.

mod allowance;
mod cq;
mod eq;
mod receives;
mod ring;
mod source;
mod srq;
mod wqe;

pub(super) use allowance::Allowance;
pub(super) use cq::Cq;
pub(super) use eq::{Eq, Events};
pub(super) use receives::Receives;
pub(super) use ring::Ring;
pub(super) use source::{Posted, WqeSource};
pub(super) use srq::Srq;
pub(super) use wqe::Wqe;
