/* From reset to main, on any Cortex-M. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Addresses from link.ld. */
extern uint8_t data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

void initialise_monitor_handles(void);
int main(void);

void reset(void)
{
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    initialise_monitor_handles(); /* Opens the semihosting console. */
    exit(main());
}

static void fault(void)
{
    _Exit(EXIT_FAILURE);
}

/* Other faults escalate to the hard fault. Extend the table before you enable an interrupt. */
__attribute__((section(".vectors"), used)) static const struct {
    void *initial_stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, fault, fault};
