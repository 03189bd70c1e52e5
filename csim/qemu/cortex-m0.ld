/* QEMU's microbit, with its memories enlarged on the command line. */
MEMORY {
    VECTORS : ORIGIN = 0x00000000, LENGTH = 256
    FLASH : ORIGIN = 0x00000100, LENGTH = 15M
    RAM : ORIGIN = 0x20000000, LENGTH = 4M
}
INCLUDE sections.ld
