/* Start-up for QEMU's Cortex-M boards. The loader has already filled RAM from the ELF file. */
#include "board.h"

enum { NANOSECONDS_PER_INSTRUCTION = 256 }; /* -icount shift=8 */

#if defined(__ARM_ARCH_6M__)
/* microbit: TIMER0, as a 32-bit timer with no prescaler. */
enum { COUNTER_MHZ = 16 };

static void start_board(void)
{
    REGISTER(0x40008508) = 3;
    REGISTER(0x40008510) = 0;
    REGISTER(0x40008000) = 1;
}

uint32_t board_ticks(void)
{
    REGISTER(0x40008040) = 1;
    return REGISTER(0x40008540);
}
#else
/* mps3-an547 and mps2-an386: the FPGA's free-running counter. */
#if defined(__ARM_FEATURE_MVE)
enum { COUNTER_MHZ = 20, COUNTER = 0x49302018 };
#else
enum { COUNTER_MHZ = 25, COUNTER = 0x40028018 };
#endif

static void start_board(void)
{
    REGISTER(0xe000ed88) |= 0xfu << 20; /* CPACR: the floating-point and vector unit */
#if defined(__ARM_FEATURE_MVE)
    REGISTER(0xe000ed14) |= 1u << 19; /* CCR: low-overhead loops */
#endif
    __asm__ volatile("dsb\n isb");
}

uint32_t board_ticks(void) { return REGISTER(COUNTER); }
#endif

uint32_t board_instructions(uint32_t ticks)
{
    const uint32_t ticks_per_thousand = COUNTER_MHZ * NANOSECONDS_PER_INSTRUCTION;
    return (ticks * 1000ull + ticks_per_thousand / 2) / ticks_per_thousand;
}

#define ROUTINE(name, body) \
    __asm__(".pushsection .text." #name "\n .syntax unified\n .global " #name "\n .thumb_func\n" \
            #name ": " body "\n bx lr\n .popsection")

ROUTINE(board_semihost, "bkpt 0xab");
ROUTINE(board_return, "");
ROUTINE(board_spin, "1: subs r0, #1\n bne 1b");
ROUTINE(board_stack_pointer, "mov r0, sp");

void board_start(void)
{
    start_board();
    harness_main();
}

extern char stack_top[];

/* Faults that are not enabled separately all arrive as the hard fault. */
__attribute__((section(".vectors"), used))
static const void *const vectors[] = {stack_top, board_start, harness_fault, harness_fault};
