/* Start-up for QEMU's RISC-V "virt" board. The loader has already filled RAM from the ELF file. */
#include "board.h"

#define ROUTINE(section, name, body) \
    __asm__(".pushsection " section ", \"ax\"\n .option push\n .option arch, +zicsr\n .option norvc\n" \
            ".balign 16\n .global " #name "\n" #name ": " body "\n .option pop\n .popsection")

ROUTINE(".vectors", board_start, "la sp, stack_top\n la t0, board_trap\n csrw mtvec, t0\n tail harness_main");
ROUTINE(".text", board_trap, "la sp, stack_top\n tail harness_fault");
ROUTINE(".text", board_semihost, "slli zero, zero, 31\n ebreak\n srai zero, zero, 7\n ret");
ROUTINE(".text", board_ticks, "csrr a0, minstret\n ret");
ROUTINE(".text", board_return, "ret");
ROUTINE(".text", board_spin, "1: addi a0, a0, -1\n bnez a0, 1b\n ret");
ROUTINE(".text", board_stack_pointer, "mv a0, sp\n ret");

uint32_t board_instructions(uint32_t ticks) { return ticks; } /* -icount shift=0 */
