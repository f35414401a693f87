#include "runtime/report/compare.h"

#include "runtime/errors.h"
#include "support/numeric.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1024, SAMPLES = 4093 };
// The share of its tolerance that an offset common to all elements gets: about one ULP of bfloat16.
static const double OFFSET_SHARE = 0.25;

// Wide enough for a whole model whose sums are ordered differently.
static double default_tolerance(DType dtype) {
  switch (dtype) {
  case DTYPE_F64: // which only float32 can have computed
  case DTYPE_C128:
  case DTYPE_F32:
  case DTYPE_C64: return 1e-4;
  case DTYPE_F16:
  case DTYPE_TF32: return 1e-2;
  case DTYPE_BF16: return 3e-2;
  default: return dtype_is_fp8(dtype) ? ldexp(1, -dtype_info(dtype)->mantissa_bits) : 0;
  }
}

DType coarser_float(DType a, DType b) {
  DType coarser = default_tolerance(b) > default_tolerance(a) ? b : a;
  return default_tolerance(coarser) > 0 ? coarser : DTYPE_NONE;
}

// A long double holds every 64-bit integer.
static long double complex element(const HostArray *array, int64_t index) {
  if (dtype_is_complex(array->dtype))
    return array->dtype == DTYPE_C64 ? ((const float complex *)array->data)[index]
                                     : ((const double complex *)array->data)[index];
  Scalar value = array_element(array, index);
  if (dtype_is_float(array->dtype))
    return scalar_to_double(value);
  return dtype_is_signed(array->dtype) ? (long double)scalar_to_int(value)
                                       : (long double)value.bits;
}

static double magnitude(long double complex z) {
  return hypot((double)creall(z), (double)cimagl(z));
}

static bool same_part(long double a, long double b) { return a == b || (isnan(a) && isnan(b)); }

static int compare_doubles(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

typedef enum SampleKind { SAMPLE_VALUE, SAMPLE_DISTANCE } SampleKind;

// Among the finite elements of a sample that are not at `centre`. A few masks do not sway it.
static double percentile(const HostArray *array, int percent, SampleKind kind, double centre) {
  double sample[SAMPLES];
  int count = 0;
  int64_t elements = shape_elements(&array->shape), step = elements / SAMPLES + 1;
  for (int64_t i = 0; i < elements; i += step | 1) {
    long double complex value = element(array, i);
    double distance = magnitude(value - centre);
    if (isfinite(distance) && distance > 0)
      sample[count++] = kind == SAMPLE_DISTANCE ? distance : (double)creall(value);
  }
  qsort(sample, count, sizeof *sample, compare_doubles);
  return count ? sample[(count - 1) * percent / 100] : 0;
}

static double typical_distance(const HostArray *array, double centre) {
  return percentile(array, 90, SAMPLE_DISTANCE, centre);
}

// The median, if the elements lie much nearer to it than to zero.
static double common_offset(const HostArray *array) {
  enum { LEAST_ELEMENTS = 16, NEARER = 2 };
  if (shape_elements(&array->shape) < LEAST_ELEMENTS || !dtype_is_float(array->dtype))
    return 0;
  double median = percentile(array, 50, SAMPLE_VALUE, 0), spread = typical_distance(array, median);
  return spread > 0 && NEARER * spread < fabs(median) ? median : 0;
}

static Tolerance settle(Tolerance given, const HostArray *got, const HostArray *expected) {
  if (!default_tolerance(got->dtype)) // integers must be equal
    return (Tolerance){0};
  Tolerance settled = given;
  if (given.relative < 0)
    settled.relative = default_tolerance(coarser_float(got->dtype, given.narrowest));
  if (given.narrowest && given.relative < 0 && given.absolute < 0)
    settled.centre = common_offset(expected);
  if (given.absolute < 0)
    settled.absolute = settled.relative * (typical_distance(expected, settled.centre) +
                                           OFFSET_SHARE * fabs(settled.centre));
  return settled;
}

static double ulp_at(DType dtype, double size) {
  const DTypeInfo *info = dtype_info(dtype == DTYPE_C64 ? DTYPE_F32 : dtype);
  if (info->kind != KIND_FLOAT)
    return 1;
  int lowest = 2 - (1 << (info->exponent_bits - 1)), exponent = size > 0 ? ilogb(size) : lowest;
  return ldexp(1, (exponent < lowest ? lowest : exponent) - info->mantissa_bits);
}

static void copy_element(uint64_t bits[2], const HostArray *array, int64_t index) {
  size_t bytes = dtype_bytes(array->dtype);
  memcpy(bits, (const char *)array->data + index * bytes, bytes);
}

static bool same_bits(const HostArray *a, const HostArray *b) {
  return a->dtype == b->dtype &&
         (!host_array_bytes(a) || !memcmp(a->data, b->data, host_array_bytes(a)));
}

typedef struct Tally {
  Comparison *result;
  double typical, worst_excess;
  double least_ulp; // as a share of the value; 0 for integers
} Tally;

static double larger(double a, double b) { return a > b ? a : b; }

static void tally_error(Tally *tally, int64_t index, double error, double size, double distance) {
  Comparison *result = tally->result;
  if (!isfinite(error)) {
    error = INFINITY;
    size = distance = 0;
  }
  double allowed = result->tolerance.absolute + result->tolerance.relative * distance;
  double excess = allowed > 0 ? error / allowed : error;
  result->failures += error > allowed;
  result->max_absolute = larger(error, result->max_absolute);
  result->max_relative = larger(size > 0 ? error / size : INFINITY, result->max_relative);
  if (!(error <= result->max_ulps * tally->least_ulp * size))
    result->max_ulps = larger(error / ulp_at(result->got.dtype, size), result->max_ulps);
  if (excess > tally->worst_excess) {
    tally->worst_excess = excess;
    result->worst = index;
  }
  if (tally->least_ulp > 0)
    result->max_deviation = larger(
        error < size + tally->typical ? error / (size + tally->typical) : 1, result->max_deviation);
}

static void tally_any(Tally *tally, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    long double complex a = element(&tally->result->got, i),
                        b = element(&tally->result->expected, i);
    if (!same_part(creall(a), creall(b)) || !same_part(cimagl(a), cimagl(b)))
      tally_error(tally, i, magnitude(a - b), magnitude(b),
                  magnitude(b - tally->result->tolerance.centre));
  }
}

static bool is_within_float(DType dtype) { return dtype_is_float(dtype) && dtype != DTYPE_F64; }

// Converts the chunk that starts at `first`, and returns its length.
static int widen_chunk(const HostArray *array, int64_t first, float values[CHUNK]) {
  int length = (int)min64(CHUNK, shape_elements(&array->shape) - first);
  array_convert_part(array, first, length, DTYPE_F32, values);
  return length;
}

// The same, several times as fast, since a diff compares every op's result.
static void tally_floats(Tally *tally, int64_t count) {
  float a[CHUNK], b[CHUNK];
  for (int64_t first = 0; first < count; first += CHUNK) {
    widen_chunk(&tally->result->got, first, a);
    for (int i = 0, length = widen_chunk(&tally->result->expected, first, b); i < length; i++)
      if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i])))
        tally_error(tally, first + i, fabs((double)a[i] - b[i]), fabsf(b[i]),
                    fabs(b[i] - tally->result->tolerance.centre));
  }
}

void require_comparable(Context *context, const char *label, const HostArray *got,
                        const HostArray *expected) {
  if (!array_same_shape(got, expected) ||
      dtype_is_complex(got->dtype) != dtype_is_complex(expected->dtype))
    fail(context, NULL, NCC_MISMATCH, "%s is %s, but %s is expected", label,
         array_type_text(context, got), array_type_text(context, expected));
}

Comparison compare_arrays(const char *label, const HostArray *got, const HostArray *expected,
                          Tolerance tolerance) {
  if (same_bits(got, expected))
    return (Comparison){label, {got->name, got->dtype, got->shape}, .worst = -1};
  int64_t count = shape_elements(&got->shape);
  Comparison result = {label, *got, *expected, settle(tolerance, got, expected), .worst = -1};
  Tally tally = {&result, typical_distance(expected, 0), -1,
                 default_tolerance(got->dtype) ? ulp_at(got->dtype, 1) / 2 : 0};
  if (is_within_float(got->dtype) && is_within_float(expected->dtype))
    tally_floats(&tally, count);
  else
    tally_any(&tally, count);
  if (result.worst >= 0) {
    copy_element(result.worst_got, got, result.worst);
    copy_element(result.worst_expected, expected, result.worst);
  }
  result.got.data = result.expected.data = NULL;
  return result;
}

NonFinite find_non_finite(const HostArray *array) {
  NonFinite found = {0};
  HostArray real = array_as_real(array);
  int parts = real.dtype == array->dtype ? 1 : 2;
  int64_t count = dtype_is_float(real.dtype) ? shape_elements(&real.shape) : 0;
  float values[CHUNK];
  for (int64_t first = 0; first < count; first += CHUNK) {
    for (int i = 0, length = widen_chunk(&real, first, values); i < length; i += parts) {
      float a = values[i], b = values[i + parts - 1];
      if (isfinite(a) && isfinite(b))
        continue;
      NonFiniteKind kind = isnan(a) || isnan(b) ? NON_FINITE_NAN : NON_FINITE_INFINITY;
      if (!found.counts[kind]++)
        found.firsts[kind] = (first + i) / parts;
    }
  }
  return found;
}

// A ULP is of the element's own size and type. So many in a match only say that one is near zero,
// and any say nothing if the work was done in a coarser type.
static bool has_meaningful_ulps(const Comparison *comparison) {
  enum { MOST_IN_A_MATCH = 64 };
  DType dtype = comparison->got.dtype;
  return coarser_float(dtype, comparison->tolerance.narrowest) == dtype &&
         (comparison->failures || comparison->max_ulps <= MOST_IN_A_MATCH);
}

void comparison_print(Text *text, const Comparison *comparison) {
  Context *context = text->context;
  const HostArray *got = &comparison->got;
  text_printf(text, "%s %s: ", comparison->label, array_type_text(context, got));
  if (comparison->worst < 0) {
    text_puts(text, "matches exactly\n");
    return;
  }
  if (comparison->failures)
    text_printf(text, "MISMATCH in %lld of %lld elements", (long long)comparison->failures,
                (long long)shape_elements(&got->shape));
  else
    text_puts(text, "matches");
  text_printf(text, " (rtol %.3g, atol %.3g", comparison->tolerance.relative,
              comparison->tolerance.absolute);
  if (comparison->tolerance.centre != 0)
    text_printf(text, ", around %.4g", comparison->tolerance.centre);
  text_printf(text, ")\n  largest error: %.3g absolute, %.3g relative", comparison->max_absolute,
              comparison->max_relative);
  if (has_meaningful_ulps(comparison))
    text_printf(text, ", %.3g ULP", comparison->max_ulps);
  text_printf(text, "\n  worst element: %s is ",
              array_index_text(context, &got->shape, comparison->worst));
  array_print_element(text,
                      &(HostArray){.dtype = got->dtype, .data = (void *)comparison->worst_got}, 0);
  text_puts(text, ", expected ");
  array_print_element(
      text,
      &(HostArray){.dtype = comparison->expected.dtype, .data = (void *)comparison->worst_expected},
      0);
  text_puts(text, "\n");
}

static json_t *finite_or_null(double value) {
  return isfinite(value) ? json_real(value) : json_null();
}

json_t *comparison_json(Context *context, const Comparison *comparison) {
  return json_pack("{s:o, s:I, s:o, s:o, s:o, s:I}", "name", json_text(context, comparison->label),
                   "mismatches", (json_int_t)comparison->failures, "max_absolute_error",
                   finite_or_null(comparison->max_absolute), "max_relative_error",
                   finite_or_null(comparison->max_relative), "max_ulp_error",
                   finite_or_null(comparison->max_ulps), "worst_index",
                   (json_int_t)comparison->worst);
}
