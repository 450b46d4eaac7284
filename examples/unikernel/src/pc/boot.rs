//! From the loader's 32-bit entry to Rust in long mode.

use core::arch::global_asm;

const STACK_BYTES: usize = 32 << 10;

unsafe extern "C" {
    fn start32() -> !;
    static ram_start: u8;
    static ram_end: u8;
    static stack_bottom: u8;
}

pvh::xen_elfnote_phys32_entry!(start32);

global_asm!(
    r#"
.section .bss.boot, "aw", @nobits
.balign 4096
top_table: .skip 4096
gibibyte_table: .skip 4096
page_tables: .skip 4 * 4096
.global stack_bottom
stack_bottom: .skip {stack_bytes}
stack_top:

.section .rodata.boot, "a"
.balign 8
segments: .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff
segments_pointer: .word 23
    .long segments

.section .text.boot, "ax"
.code32
.global start32
start32:
    cld
    xor %eax, %eax
    mov $bss_start, %edi
    mov $ram_end, %ecx
    sub %edi, %ecx
    rep stosb

    // Map the first 4 GiB one to one in 2 MiB pages, the upper half uncached.
    movl $gibibyte_table + 3, top_table
    .irp n, 0, 1, 2, 3
    movl $page_tables + \n * 4096 + 3, gibibyte_table + \n * 8
    .endr
    mov $0x83, %eax
1:  mov %eax, page_tables(, %ecx, 8)
    inc %ecx
    add $0x200000, %eax
    jc 2f
    jns 1b
    or $0x18, %eax
    jmp 1b

    // Turn on PAE, long mode and paging.
2:  mov $top_table, %eax
    mov %eax, %cr3
    mov $0x20, %eax
    mov %eax, %cr4
    mov $0xc0000080, %ecx
    rdmsr
    or $0x100, %eax
    wrmsr
    mov $0x80000011, %eax
    mov %eax, %cr0
    lgdt segments_pointer
    ljmp $8, $3f

.code64
3:  mov $16, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    mov $stack_top, %esp
    call {run}
"#,
    stack_bytes = const STACK_BYTES,
    run = sym super::run,
    options(att_syntax),
);

/// All the memory that the kernel writes, its stack and page tables included.
pub fn ram_bytes() -> usize {
    (&raw const ram_end).addr() - (&raw const ram_start).addr()
}

/// How much of the stack, which began as zeros, has been written.
pub fn deepest_stack() -> usize {
    // SAFETY: each offset is within the stack.
    let is_unused =
        |&offset: &usize| unsafe { (&raw const stack_bottom).add(offset).read_volatile() } == 0;
    STACK_BYTES - (0..STACK_BYTES).take_while(is_unused).count()
}
