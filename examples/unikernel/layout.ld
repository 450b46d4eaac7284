ENTRY(start32)

SECTIONS {
    . = 1M;
    .note : { KEEP(*(.note.Xen)) }
    .text : { *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .got) }
    . = ALIGN(4K);
    ram_start = .;
    .data : { *(.data .data.*) }
    .bss : { bss_start = .; *(.bss .bss.*) }
    ram_end = .;
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

ASSERT(ram_end - ram_start <= 512K, "the kernel needs more than 512 KiB of RAM")
