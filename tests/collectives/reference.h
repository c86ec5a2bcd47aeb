/* Arithmetic on one element at a time, which shares no code with the product's. An element is held
 * in the low bytes of a word. */
#ifndef BW_TESTS_COLLECTIVES_REFERENCE_H
#define BW_TESTS_COLLECTIVES_REFERENCE_H

#include <byway/collective.h>

#include "base/status.h"

#define TRIAL_RANKS 256

#define EACH_TYPE(type) for (byway_type type = 0; (type) < BW_TYPE_COUNT; (type)++)
#define EACH_REDUCTION(how) for (byway_reduction how = 0; (how) < BW_REDUCTION_COUNT; (how)++)

bool is_float(byway_type type);
bool is_float8(byway_type type);

uint64_t element_get(const void *elements, byway_type type, size_t index);
void element_set(void *elements, byway_type type, size_t index, uint64_t element);

/* Floating-point types round to nearest even, and those of 8 bits saturate. Integers must be in
 * range, or wrap. */
uint64_t element_of(byway_type type, double value);
double value_of(byway_type type, uint64_t element);

/* As element_of(), for a result of anything but an average: in 8 bits, infinities saturate too. */
uint64_t result_of(byway_type type, double value);

/* One step of a sum, a product, a maximum or a minimum; or the average of two short floats. */
uint64_t element_combine(byway_type type, byway_reduction how, uint64_t a, uint64_t b);

/*
 * Whether `result` will do as the average of the elements, each counted `weights` times, or once if
 * that is NULL. It must be exact for integers, for equal elements and where one is not finite.
 * Otherwise it may differ by `roundings` units in the last place of the largest element.
 */
bool is_average(byway_type type, uint64_t result, const uint64_t *elements,
                const unsigned short *weights, int count, double roundings);

/* Well-mixed bits for a number. */
uint64_t scramble(uint64_t number);

/*
 * Element `index` of a rank's input to a reduction, and the rank's factor. Floats are chosen so
 * that no order of the steps rounds, for up to 32 ranks; integers are any bits at all. An average
 * has equal inputs, extremes, subnormals and infinities, but no NaN.
 */
uint64_t sample(byway_type type, byway_reduction how, uint64_t seed, int rank, size_t index);
uint64_t sample_factor(byway_type type, int rank);
bool is_reduction_of_samples(uint64_t result, byway_type type, byway_reduction how, uint64_t seed,
                             int ranks, size_t index);

#endif
