/* Four uses of an autoencoder. Pictures go to the current folder. */
#include <stdio.h>
#include <stdlib.h>

#include "decode.h"
#include "digits.h"
#include "encode.h"

/* The model was trained to remove noise of 0 to NOISE from each pixel. */
enum { LATENT = ENCODE_OUTPUT_SIZE, NOISE = 76 };
_Static_assert(DECODE_INPUT_SIZE == LATENT, "the halves are cut from one model");

/* The halves run one after the other, so they share their working memory. */
static _Alignas(ENCODE_ARENA_ALIGN) _Alignas(DECODE_ARENA_ALIGN) union {
    uint8_t encode[ENCODE_ARENA_BYTES], decode[DECODE_ARENA_BYTES];
} arena;

static uint8_t brighter(uint8_t pixel, int amount)
{
    return (uint8_t)(pixel + amount < 255 ? pixel + amount : 255);
}

/* The model never saw a black background, so a clean image gets the mean of the noise. */
static void encode(const uint8_t *clean, uint8_t *latent)
{
    uint8_t image[ENCODE_INPUT_SIZE];
    for (int i = 0; i < PIXELS; i++) {
        image[i] = brighter(clean[i], NOISE / 2);
    }
    encode_run(image, latent, &arena);
}

static void decode(const uint8_t *latent, uint8_t *image)
{
    uint16_t codes[DECODE_OUTPUT_SIZE];
    decode_run(latent, codes, &arena);
    for (int i = 0; i < PIXELS; i++) {
        image[i] = (uint8_t)(codes[i] * DECODE_OUTPUT_SCALE * 255 + 0.5f);
    }
}

/* Mean squared error, on a scale where white is 1. */
static double error(const uint8_t *a, const uint8_t *b)
{
    int32_t sum = 0;
    for (int i = 0; i < PIXELS; i++) {
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    }
    return sum / (255.0 * 255.0 * PIXELS);
}

static double reconstruction_error(const uint8_t *image, uint8_t *result)
{
    uint8_t latent[LATENT];
    encode(image, latent);
    decode(latent, result);
    return error(image, result);
}

/* From low to high, both included. Unlike rand(), it is the same on every machine. */
static int random_between(int low, int high)
{
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return low + (int)(state >> 16) % (high - low + 1);
}

static void write_pgm(const char *name, const uint8_t *image)
{
    FILE *file = fopen(name, "wb");
    if (!file || fprintf(file, "P5 %d %d 255\n", SIDE, SIDE) < 0
        || !fwrite(image, PIXELS, 1, file) || fclose(file)) {
        perror(name);
        exit(EXIT_FAILURE);
    }
}

static void compress(const uint8_t *digit)
{
    uint8_t latent[LATENT], result[PIXELS];
    encode(digit, latent);
    decode(latent, result);

    printf("compress: %d bytes to %d: ", PIXELS, LATENT);
    for (int i = 0; i < LATENT; i++) {
        printf("%02x", latent[i]);
    }
    printf("\nreconstruct: error %.4f\n", error(digit, result));
    write_pgm("original.pgm", digit);
    write_pgm("reconstructed.pgm", result);
}

static void denoise(const uint8_t *digit)
{
    uint8_t noisy[PIXELS], latent[LATENT], result[PIXELS];
    for (int i = 0; i < PIXELS; i++) {
        noisy[i] = brighter(digit[i], random_between(0, NOISE));
    }
    encode_run(noisy, latent, &arena);
    decode(latent, result);

    printf("denoise: error %.4f before, %.4f after\n", error(digit, noisy), error(digit, result));
    write_pgm("noisy.pgm", noisy);
    write_pgm("denoised.pgm", result);
}

/* The decoder knows only what the encoder makes, so each element is drawn from its own range. */
static void generate(void)
{
    static uint8_t seen[DIGIT_COUNT][LATENT];
    for (int d = 0; d < DIGIT_COUNT; d++) {
        encode(digits[d].pixels, seen[d]);
    }

    uint8_t latent[LATENT], result[PIXELS];
    printf("generate: from ");
    for (int i = 0; i < LATENT; i++) {
        int low = ENCODE_OUTPUT_MAX, high = ENCODE_OUTPUT_MIN;
        for (int d = 0; d < DIGIT_COUNT; d++) {
            low = seen[d][i] < low ? seen[d][i] : low;
            high = seen[d][i] > high ? seen[d][i] : high;
        }
        latent[i] = (uint8_t)random_between(low, high);
        printf("%02x", latent[i]);
    }
    putchar('\n');
    decode(latent, result);
    write_pgm("generated.pgm", result);
}

/* What is unlike a digit comes back badly. Here a digit has a scratch across it. */
static void score_anomaly(const uint8_t *digit)
{
    uint8_t scratched[PIXELS], result[PIXELS];
    double worst = 0;
    for (int d = 0; d < DIGIT_COUNT; d++) {
        const double score = reconstruction_error(digits[d].pixels, result);
        worst = score > worst ? score : worst;
    }

    for (int i = 0; i < PIXELS; i++) {
        scratched[i] = abs(i / SIDE - i % SIDE) <= 1 ? 255 : digit[i];
    }
    const double score = reconstruction_error(scratched, result);

    printf("anomaly: score %.4f, worst of %d digits %.4f: %s\n", score, DIGIT_COUNT, worst,
           score > worst ? "flagged" : "not flagged");
    write_pgm("anomaly.pgm", scratched);
    write_pgm("anomaly_reconstructed.pgm", result);
}

int main(void)
{
    const uint8_t *digit = digits[0].pixels;
    compress(digit);
    denoise(digit);
    generate();
    score_anomaly(digit);
    return EXIT_SUCCESS;
}
