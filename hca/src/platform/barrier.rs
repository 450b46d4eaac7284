//! Ordering between the CPU's accesses and the card's.

/// What a barrier keeps in order.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Loads from memory that the card writes, before later loads and stores.
    Loads,
    /// Stores to memory that the card reads, before later stores.
    Stores,
    /// Accesses to memory, and accesses to registers.
    Registers,
}

#[inline(always)]
pub(super) fn barrier(order: Order) {
    cfg_select! {
        any(target_arch = "aarch64", target_arch = "riscv32", target_arch = "riscv64") => {
            use mem_barrier::{BarrierKind, BarrierType, mem_barrier};
            match order {
                Order::Loads => mem_barrier(BarrierKind::Dma, BarrierType::Read),
                Order::Stores => mem_barrier(BarrierKind::Dma, BarrierType::Write),
                Order::Registers => mem_barrier(BarrierKind::Mmio, BarrierType::General),
            }
        }
        any(target_arch = "x86", target_arch = "x86_64") => {
            // These CPUs keep all three orders by themselves, unless a mapping is write-combining.
            let _ = order;
            core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
        }
        _ => {
            let _ = order;
            core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
        }
    }
}
