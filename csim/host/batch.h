/* Declarations only: cffi reads this file too. */

/* Runs the model on `samples` input records and fills `outputs`, which must be shared memory.
 * A traced model's rows for the last sample go to the file `trace_fd`.
 * Returns 0, minus the signal that stopped the model, or one of the codes below. */
int harness_batch(const char *inputs, char *outputs, long samples, int trace_fd);

enum { HARNESS_NO_RESOURCES = 1, HARNESS_STRAY_WRITE = 2 };
