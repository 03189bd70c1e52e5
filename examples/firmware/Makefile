# The ternary MLP as Cortex-M firmware, run in QEMU.
#     make -f examples/firmware/Makefile [OUT=folder] [CPU=cortex-m0 BOARD=microbit]
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
OUT = out/firmware
MODEL = $(HERE)../models/ternary_mlp.h5
CPU = cortex-m4
BOARD = mps2-an386

CFLAGS = -mcpu=$(CPU) -mthumb -std=c11 -O2 -Wall -Wextra -ffunction-sections -fdata-sections
# rdimon sends printf and exit to the debugger or emulator.
LDFLAGS = -T $(HERE)link.ld -nostartfiles --specs=nano.specs --specs=rdimon.specs -Wl,--gc-sections

.PHONY: run firmware model

run: firmware
	qemu-system-arm -machine $(BOARD) -display none -semihosting -kernel "$(OUT)/firmware.elf"

firmware: model
	python3 $(HERE)../common/digits_table.py > "$(OUT)/digits.inc"
	arm-none-eabi-gcc $(CFLAGS) $(LDFLAGS) -I $(HERE)../common -I "$(OUT)" -I "$(OUT)/c" \
		$(HERE)main.c $(HERE)startup.c "$(OUT)"/c/*.c -o "$(OUT)/firmware.elf"
	arm-none-eabi-size "$(OUT)/firmware.elf"

# With u8/255 the model takes raw pixels. The largest logit is the class, so the softmax can go.
model:
	qexport build "$(MODEL)" -o "$(OUT)" --name classifier --only c --cpu $(CPU) \
		--input-format u8/255 --logits
