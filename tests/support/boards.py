"""The cross compilers and emulators that a core needs."""

from tests.support.tools import need_program


def need_board(core):
    if core == "rv32":
        need_program("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf")
        need_program("qemu-system-riscv32", "qemu-system-misc")
    else:
        need_program("arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi")
        need_program("qemu-system-arm", "qemu-system-arm")
    if core == "cortex-m55":
        need_program("clang-19", "clang-19")
