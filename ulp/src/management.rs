//! The owner of QP1.

use core::marker::PhantomData;

/// The owner of QP1.
#[derive(Debug)]
pub struct Management<'s, D>(PhantomData<&'s mut D>);
