/* Checks the generated code on this core, then classifies digits. */
#include <stdio.h>
#include <stdlib.h>

#include "classifier.h"
#include "classifier_selftest.h"
#include "digits.h"

_Static_assert(CLASSIFIER_INPUT_SIZE == PIXELS, "the model takes one digit");

/* The self-test is over before the first inference, so the two can use the same RAM. */
static _Alignas(CLASSIFIER_ARENA_ALIGN) union {
    uint8_t selftest[CLASSIFIER_SELFTEST_BYTES];
    uint8_t arena[CLASSIFIER_ARENA_BYTES];
} memory;

static void draw(const uint8_t *pixels)
{
    for (int row = 0; row < SIDE; row += 2) { /* A character is twice as tall as it is wide. */
        for (int column = 0; column < SIDE; column++) {
            putchar(" .+#"[pixels[row * SIDE + column] / 64]);
        }
        putchar('\n');
    }
}

int main(void)
{
    if (classifier_selftest(memory.selftest) != 0) {
        puts("self-test FAILED");
        return EXIT_FAILURE;
    }
    puts("self-test passed");
    draw(digits[0].pixels);

    int right = 0;
    for (int i = 0; i < DIGIT_COUNT; i++) {
        int16_t logits[CLASSIFIER_OUTPUT_SIZE];
        classifier_run(digits[i].pixels, logits, memory.arena);

        const int guess = (int)classifier_argmax_output(logits);
        const int label = digits[i].label;
        printf("label %d, read as %d, logit %3d%s\n", label, guess, logits[guess],
               guess == label ? "" : "  wrong");
        right += guess == label;
    }
    printf("%d of %d right\n", right, DIGIT_COUNT);
    return EXIT_SUCCESS;
}
