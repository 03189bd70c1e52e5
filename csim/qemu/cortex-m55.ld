/* QEMU's mps3-an547; its DDR memory stands in for both flash and RAM. */
MEMORY {
    VECTORS : ORIGIN = 0x00000000, LENGTH = 256
    FLASH : ORIGIN = 0x60000000, LENGTH = 15M
    RAM : ORIGIN = 0x61000000, LENGTH = 4M
}
INCLUDE sections.ld
