// Matmuls with several values to a cell of the array, and the MX format.
//
// Double row: each pair of products is rounded to 11 bits, and a chain has 32 pairs.
// MX: each pair is rounded so, then each four; the scales apply, and a chain has 16 fours.
// A quadrant's four blocks are taken in the order 0, 2, 1, 3.
// Sparse (assumed): the kept products are summed in order, in chains of 32.
#include <math.h>
#include <string.h>

#include "sim/machine/semantics.h"
#include "sim/machine/wide_sum.h"
#include "support/numeric.h"

enum { MOVING, STATIONARY };
enum { PACKING = 4, SCALE_PLANE = 4, PLACE_PLANE = 2, MOST_CHAINS = 8, SCALE_BIAS = 127 };

static Opcode opcode_of(const Span *span) { return span->job->stmt->instruction.isa.opcode; }

static DType unpacked_type(DType dtype) {
  return dtype == DTYPE_F8E5M2_X4 ? DTYPE_F8E5M2 : DTYPE_F8E4M3FN;
}

static void unpack_fp4(const Span *source, const HostTile *tile, int part, float *plane) {
  static const float magnitudes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  fetch(source, tile, AS_BITS, plane);
  for (int i = 0; i < block_words(source); i++) {
    uint32_t code;
    memcpy(&code, plane + i, sizeof code);
    code >>= 4 * part;
    plane[i] = code & 8 ? -magnitudes[code & 7] : magnitudes[code & 7];
  }
}

// The first of an x4 element's values is in its lowest bits.
static void unpack_mx(const Span *source, int operand) {
  const HostTile *data = &source->job->ins[operand];
  float(*planes)[STRIP_WORDS + SLACK] = source->lane->planes[operand];
  HostTile bytes = *data, scales = source->job->ins[2 + operand];
  bytes.dtype = unpacked_type(data->dtype);
  bytes.bytes = 1;
  for (int part = 0; part < PACKING; part++, bytes.data++) {
    if (data->dtype == DTYPE_F4E2M1FN_X4)
      unpack_fp4(source, data, part, planes[part]);
    else
      fetch(source, &bytes, AS_FLOATS, planes[part]);
  }
  scales.dtype = DTYPE_F8E8M0FNU;
  for (int row = 0; row < source->shape.rows; row += 8) {
    Span scale_row = span_of_rows(source, mx_scale_row(row), 1);
    fetch(&scale_row, &scales, AS_FLOATS, planes[SCALE_PLANE] + (int64_t)row * STRIP_COLUMNS);
  }
}

// Fetches the same columns from each of the equal parts of a tile's rows.
static void fetch_parts(Span source, const HostTile *tile, int parts, int operand,
                        int first_plane) {
  for (int part = 0; part < parts; part++, source.first += tile->length / parts)
    fetch(&source, tile, AS_FLOATS, source.lane->planes[operand][first_plane + part]);
}

// Unpacks up to STRIP_COLUMNS columns of an operand into the lane's planes.
static void unpack(const Span *rows, int operand, int64_t first, int64_t end) {
  const HostTile *ins = rows->job->ins;
  Span source = *rows;
  source.row = 0;
  source.first = first;
  source.shape =
      (BlockShape){ins[operand].rows, (int)min64(STRIP_COLUMNS, end - first), STRIP_COLUMNS};
  bool is_sparse = opcode_of(rows) == OPCODE_MATMUL_SPARSE;
  if (opcode_of(rows) == OPCODE_MATMUL_MX)
    unpack_mx(&source, operand);
  else
    fetch_parts(source, &ins[operand], is_sparse && operand == MOVING ? 4 : 2, operand, 0);
  if (is_sparse && operand == STATIONARY)
    fetch_parts(source, &ins[2], 2, operand, PLACE_PLANE);
}

static const float *plane_row(const Span *span, int operand, int plane, int64_t k) {
  return span->lane->planes[operand][plane] + k * STRIP_COLUMNS;
}

// The partition that gives an MX sum's term.
static int mx_partition(int term) {
  static const int blocks[] = {0, 2, 1, 3};
  return term / 32 * 32 + blocks[term % 32 / 8] * 8 + term % 8;
}

static Cell dense_cell(const Span *span, int term, int column) {
  bool is_mx = opcode_of(span) == OPCODE_MATMUL_MX;
  int k = is_mx ? mx_partition(term) : term;
  Cell cell = {is_mx ? PACKING : 2};
  for (int part = 0; part < cell.terms; part++) {
    cell.stationary[part] = plane_row(span, STATIONARY, part, k)[column];
    cell.moving[part] = plane_row(span, MOVING, part, k);
  }
  if (is_mx) {
    cell.scale = plane_row(span, STATIONARY, SCALE_PLANE, k & -8)[column];
    cell.moving_scales = plane_row(span, MOVING, SCALE_PLANE, k & -8);
  }
  return cell;
}

static Cell sparse_cell(const Span *span, int term, int column) {
  int k = term / 2, place = (int)plane_row(span, STATIONARY, PLACE_PLANE + term % 2, k)[column];
  if (place >= 4)
    report(span, INCIDENT_BAD_INDEX, k, place);
  return (Cell){1,
                {plane_row(span, STATIONARY, term % 2, k)[column]},
                {plane_row(span, MOVING, place % 4, k)}};
}

// One row of the result, from one column of the stationary planes.
static void multiply_planes(const Span *span, int column, float *sums) {
  bool is_sparse = opcode_of(span) == OPCODE_MATMUL_SPARSE;
  int terms = span->job->ins[MOVING].rows * (is_sparse ? 2 : 1);
  int length = opcode_of(span) == OPCODE_MATMUL_MX ? CHAIN_LENGTH / 2 : CHAIN_LENGTH;
  double chains[MOST_CHAINS][STRIP_COLUMNS] = {0};
  for (int term = 0; term < terms; term++) {
    Cell cell = is_sparse ? sparse_cell(span, term, column) : dense_cell(span, term, column);
    span->kernels->add_cell(chains[term / length], &cell);
  }
  for (int i = 0; i < span->shape.count; i++) {
    double ends[MOST_CHAINS];
    for (int chain = 0; chain < MOST_CHAINS; chain++)
      ends[chain] = chains[chain][i];
    sums[i] = (float)wide_add_pairwise(ends, (int)ceil_div(terms, length));
  }
}

void run_matmul_mode(const Span *rows) {
  int64_t columns = rows->job->outs[0].length;
  float *sums = rows->lane->blocks[0];
  for (Span tile = *rows; tile.row < rows_end(rows); tile.row += STRIP_COLUMNS) {
    unpack(rows, STATIONARY, tile.row, rows_end(rows));
    for (tile.first = 0; tile.first < columns; tile.first += STRIP_COLUMNS) {
      tile.shape = (BlockShape){(int)min64(STRIP_COLUMNS, rows_end(rows) - tile.row),
                                (int)min64(STRIP_COLUMNS, columns - tile.first), STRIP_COLUMNS};
      unpack(rows, MOVING, tile.first, columns);
      for (int row = 0; row < tile.shape.rows; row++)
        multiply_planes(&tile, row, sums + (int64_t)row * STRIP_COLUMNS);
      write_products(&tile, sums);
    }
  }
}

// Scales the block of 8 rows by 4 values at `values`, and returns its scale's code. Inf and NaN
// give the NaN scale.
static int scale_block(float *values, int64_t pitch, DType element, MxScale kind) {
  float largest = 0;
  for (int i = 0; i < 8 * PACKING; i++) {
    float size = fabsf(values[i / PACKING * pitch + i % PACKING]);
    largest = size > largest || isnan(size) ? size : largest;
  }
  float limit = element == DTYPE_F8E5M2 ? 57344 : 448;
  int headroom = ilogbf(limit) - (kind == MX_SCALE_DOUBLED), code = UINT8_MAX;
  if (isfinite(largest))
    code = largest == 0 ? 0 : (int)max64(0, ilogbf(largest) - headroom + SCALE_BIAS);
  float inverse = code == UINT8_MAX ? NAN : ldexpf(1, SCALE_BIAS - code);
  for (int i = 0; i < 8 * PACKING; i++) {
    float *value = &values[i / PACKING * pitch + i % PACKING];
    *value *= inverse;
    if (fabsf(*value) > limit)
      *value = copysignf(limit, *value);
  }
  return code;
}

void run_quantize_mx(const Span *rows) {
  enum { COUNT = BLOCK_WORDS / 8 };
  const Job *job = rows->job;
  HostTile bytes = job->outs[0];
  bytes.dtype = unpacked_type(bytes.dtype);
  bytes.bytes = 1;
  if (bytes.length == 1)
    bytes.rank = 0;
  tile_append(&bytes, PACKING, 1);
  for (Span block = *rows; block.row < rows_end(rows); block.row += 8)
    for (block.first = 0; block.first < bytes.length; block.first += COUNT) {
      block.shape = (BlockShape){8, (int)min64(COUNT, bytes.length - block.first), COUNT};
      float *values = fetch(&block, &job->ins[0], AS_FLOATS, rows->lane->blocks[0]);
      for (int i = 0; i < block.shape.count; i += PACKING)
        tile_set(&job->outs[1], mx_scale_row(block.row), (block.first + i) / PACKING,
                 scale_block(values + i, COUNT, bytes.dtype, job->attributes->mx_scale));
      put(&block, &bytes, AS_FLOATS, values);
    }
}
