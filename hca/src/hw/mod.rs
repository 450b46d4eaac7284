//! The chip's layouts and pure codecs, shared by the driver and the model.

pub mod control;
pub mod queue;
