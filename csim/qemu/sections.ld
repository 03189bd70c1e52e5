SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > VECTORS
    .text : { flash_start = .; *(.text*) *(.rodata* .srodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { *(.data* .sdata*) } > RAM
    .bss : { *(.bss* .sbss* COMMON) ram_end = .; } > RAM
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
    ASSERT(ram_end + 128K <= stack_top, "the model needs more RAM than the emulated board has")
}
