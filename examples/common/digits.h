/* MNIST test digits, standing in for a camera. digits_table.py prints digits.inc. */
#ifndef DIGITS_H
#define DIGITS_H

#include <stdint.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE };

static const struct {
    uint8_t label;
    uint8_t pixels[PIXELS];
} digits[] = {
#include "digits.inc"
};

enum { DIGIT_COUNT = sizeof digits / sizeof digits[0] };

#endif
