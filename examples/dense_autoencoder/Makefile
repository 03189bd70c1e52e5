# The dense autoencoder as a C program, from separate builds of its two halves.
#     make -f examples/dense_autoencoder/Makefile [OUT=folder]
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
OUT = out/dense_autoencoder
MODEL = $(HERE)../models/dense_autoencoder.keras

CFLAGS = -std=c11 -O2 -Wall -Wextra
# With the same options, the encoder's output has the format of the decoder's input.
OPTIONS = --only c --input-format u8/255 --calibrate "$(OUT)/samples.npy"

.PHONY: run program models

run: program
	cd "$(OUT)" && ./autoencoder

program: models
	python3 $(HERE)../common/digits_table.py > "$(OUT)/digits.inc"
	$(CC) $(CFLAGS) -I $(HERE)../common -I "$(OUT)" -I "$(OUT)/encode/c" -I "$(OUT)/decode/c" \
		$(HERE)main.c "$(OUT)/encode/c/encode.c" "$(OUT)/decode/c/decode.c" -o "$(OUT)/autoencoder"

models:
	mkdir -p "$(OUT)"
	python3 $(HERE)noisy_samples.py "$(OUT)/samples.npy"
	qexport build "$(MODEL)" -o "$(OUT)/encode" --name encode --to encoder $(OPTIONS)
	qexport build "$(MODEL)" -o "$(OUT)/decode" --name decode --from decoder $(OPTIONS)
