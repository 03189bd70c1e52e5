/* What each architecture's start-up code gives the harness. */
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

/* A request to the host, by Arm's semihosting protocol, which RISC-V shares. */
uintptr_t board_semihost(uintptr_t operation, const void *arguments);

/* A counter that, under QEMU's -icount, advances with every instruction. */
uint32_t board_ticks(void);
uint32_t board_instructions(uint32_t ticks);

/* Routines of known length: one instruction, and 2 * turns + 1. */
void board_return(void);
void board_spin(uintptr_t turns);

/* The caller's stack pointer. */
uint32_t *board_stack_pointer(void);

/* The harness's two entries. Neither returns. */
void harness_main(void);
void harness_fault(void);
