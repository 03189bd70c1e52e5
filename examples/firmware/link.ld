/* The memories of a micro:bit, which also fit in an MPS2. Put your chip's here. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 256K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 16K
}

ENTRY(reset)

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH

    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    data_in_flash = LOADADDR(.data);

    .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM

    /* printf's heap grows up from `end`, towards the stack. The model uses no heap. */
    end = ALIGN(8);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
    ASSERT(end + 4K <= stack_top, "less than 4 KB of RAM is left for the stack and the heap")
}
