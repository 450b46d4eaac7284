//! The fuzz targets on their seeds and past findings, some soak seeds, and the fault plan.

mod codecs;
mod plan;
mod recovery;
mod soak;
mod targets;
