//! SDP on the real driver and model.

/// Runs each of these functions as two tests: on a real card's limits, and on much smaller ones.
macro_rules! on_each_card {
    ($($test:ident),* $(,)?) => {
        on_each_card!(@card real_card Real $($test)*);
        on_each_card!(@card small_card Small $($test)*);
    };
    (@card $module:ident $card:ident $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() -> anyhow::Result<()> {
                super::$test(crate::pair::Card::$card)
            })*
        }
    };
}

mod closing;
mod connecting;
mod credit;
mod crowd;
mod paged;
mod pair;
mod peers;
mod properties;
mod script;
mod streams;
mod teardown;
mod traits;
mod violations;
mod zero_copy;
