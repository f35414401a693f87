// Types narrower than a byte. No engine has them, so a wider carrier holds each value: int8, uint8
// or bfloat16. Inputs, outputs and constants lie packed in HBM, and the engines pack and unpack
// them.

#include "support/sub_byte.h"
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/errors.h"
#include "penguin/passes.h"

typedef struct Widening {
  Builder *b;
  DType *types;      // by id: what each tensor was, if it was narrower than a byte
  Tensor **unpacked; // by id: an input or a constant as float32, on its way to the carrier
  int count;
} Widening;

static DType narrow_type(const Widening *self, const Tensor *tensor) {
  return tensor->id < self->count ? self->types[tensor->id] : DTYPE_NONE;
}

static DType carrier_of(DType dtype) {
  return dtype_is_float(dtype) ? DTYPE_BF16 : dtype_is_signed(dtype) ? DTYPE_I8 : DTYPE_U8;
}

static int code_count(DType dtype) { return 1 << dtype_bits(dtype); }

static Value low_bits(Value x, DType dtype) { return bit_and(x, code_count(dtype) - 1); }

static Value sign_extended(Value x, DType dtype) {
  int half = code_count(dtype) / 2;
  return sub(bit_xor(low_bits(x, dtype), half), half);
}

// As in XLA, ties go to even, what is too large saturates, and NaN becomes -0.
static Value round_to_fp4(Value x) {
  Value size = minimum(magnitude(x), 6);
  Value per_step = where(less(size, 2), 2, where(less(size, 4), 1, 0.5));
  Value step = where(less(size, 2), 0.5, where(less(size, 4), 1, 2));
  size = mul(unary(SCALAR_ROUND_EVEN, mul(size, per_step)), step);
  return where(is_nan(x), -0.0, flip_sign(size, x));
}

// Brings any real value into the type, and gives it in the carrier.
static Value narrowed(Value x, DType dtype) {
  if (dtype_is_float(dtype))
    return convert(round_to_fp4(convert(x, DTYPE_F32)), DTYPE_BF16);
  bool saturates = dtype_is_float(type_of(x)) || dtype_is_complex(type_of(x));
  int least = dtype_is_signed(dtype) ? -code_count(dtype) / 2 : 0;
  x = convert(x, carrier_of(dtype));
  if (saturates)
    return minimum(maximum(x, least), least + code_count(dtype) - 1);
  return least ? sign_extended(x, dtype) : low_bits(x, dtype);
}

// A code is an element's bits, as a float32 so that the Vector engine can work on it. fp4's
// magnitudes lie on three lines: 0, 0.5 ... 2, then 3, 4, then 6.
static Value encode(Value x, DType dtype) {
  if (!dtype_is_float(dtype))
    return convert(low_bits(x, dtype), DTYPE_F32);
  x = convert(x, DTYPE_F32);
  Value size = magnitude(x), is_negative = less(bitcast(x, DTYPE_I32), 0);
  Value code = minimum(minimum(mul(size, 2), add(size, 2)), add(mul(size, 0.5), 4));
  return add(code, where(is_negative, 8, 0));
}

// With its sign bit flipped, a signed code is the value plus a constant. Flipping whole bytes
// before they are split saves the Vector engine several passes over the elements.
static Tensor *biased(Value bytes, DType dtype) {
  int signs = UINT8_MAX / (code_count(dtype) - 1) * (code_count(dtype) / 2);
  return (dtype_is_signed(dtype) ? bit_xor(bytes, signs) : bytes).tensor;
}

// From a biased code to a float32. Spread over an fp8's fields, fp4's are its value over 64.
static Value decode(Value code, DType dtype) {
  int half = code_count(dtype) / 2;
  if (!dtype_is_float(dtype))
    return dtype_is_signed(dtype) ? add(code, -half) : code;
  Value bits = add(mul(code, 4), mul(indicator(greater_equal(code, half)), 0x80 - 4 * half));
  return mul(convert(bitcast(convert(bits, DTYPE_U8), DTYPE_F8E4M3), DTYPE_F32), 64);
}

// `first * ratio ** i` at place i of the shape's last axis.
static Value by_lane(Builder *b, DType dtype, Shape shape, double first, double ratio) {
  int64_t lanes = shape.dims[shape.rank - 1];
  Tensor *table = tensor_create(b->context, b->function, NULL, dtype, &DIMS(lanes));
  char *data = context_alloc(b->context, lanes, dtype_bytes(dtype));
  for (int i = 0; i < lanes; i++)
    scalar_store(scalar_from_double(dtype, first * pow(ratio, i)), data + i * dtype_bytes(dtype));
  table->kind = TENSOR_CONSTANT;
  table->data = data;
  return (Value){b, build_broadcast(b, table, shape, DIMS(shape.rank - 1))};
}

// The codes in each uint8, lowest first, along a new last axis.
static Value split_codes(Builder *b, Tensor *bytes, DType dtype, int lanes) {
  Shape shape = dims_join(b, bytes->shape, DIMS(lanes));
  Value fields = bit_and(((Value){b, build_fill(b, bytes, shape)}),
                         by_lane(b, DTYPE_U8, shape, code_count(dtype) - 1, code_count(dtype)));
  return mul(convert(fields, DTYPE_F32), by_lane(b, DTYPE_F32, shape, 1, 1.0 / code_count(dtype)));
}

// The reverse, which gives float32.
static Value join_codes(Value codes, DType dtype) {
  Builder *b = codes.builder;
  Shape shape = codes.tensor->shape;
  Value fields = mul(codes, by_lane(b, DTYPE_F32, shape, 1, code_count(dtype)));
  return (Value){b, build_fold(b, SCALAR_ADD, fields.tensor, DIMS(shape.rank - 1))};
}

static Shape with_rank(Shape shape) { return shape.rank ? shape : DIMS(1); }

// Rows as they lie packed, with the unused places of their last bytes.
static Shape padded_rows(const Tensor *bytes, DType dtype) {
  Shape shape = with_rank(bytes->shape);
  shape.dims[shape.rank - 1] *= elements_per_byte(dtype);
  return shape;
}

// Each lane of the bytes is decoded alone: by a mask, and a scale that its conversion can apply.
static Tensor *decode_lanes(Builder *b, Tensor *bytes, DType dtype) {
  Shape column = dims_join(b, bytes->shape, DIMS(1));
  Value codes = {b, build_reshape(b, biased((Value){b, bytes}, dtype), column)};
  Tensors lanes = {0};
  for (int unit = 1; unit <= UINT8_MAX; unit *= code_count(dtype)) {
    Value field = convert(bit_and(codes, (code_count(dtype) - 1) * unit), DTYPE_F32);
    PUSH(b->context, lanes, decode(unit > 1 ? mul(field, 1.0 / unit) : field, dtype).tensor);
  }
  return build_concatenate(b, lanes, column.rank - 1);
}

// Gives float32.
static Tensor *unpack(Builder *b, Tensor *bytes, DType dtype, Shape shape) {
  Shape rows = padded_rows(bytes, dtype);
  Tensor *x = build_reshape(b, decode_lanes(b, bytes, dtype), rows);
  x = build_slice(b, x, rows.rank - 1, 0, row_length(shape), 1);
  return build_reshape(b, x, shape);
}

static void pack_into(Builder *b, Tensor *bytes, Tensor *x, DType dtype) {
  Shape rows = padded_rows(bytes, dtype);
  int64_t unused = row_length(rows) - row_length(x->shape);
  x = build_reshape(b, x, with_rank(x->shape));
  if (unused)
    x = build_pad_axis(b, x, build_int(b, x->dtype, 0), rows.rank - 1, 0, unused);
  x = build_reshape(b, x, dims_join(b, bytes->shape, DIMS(elements_per_byte(dtype))));
  build_assign(b, bytes, convert(join_codes(encode((Value){b, x}, dtype), dtype), DTYPE_U8).tensor);
}

// A bitcast, by way of the codes of whichever type is narrower. Bytes stand for any wider type.
static Tensor *recast(Builder *b, Tensor *x, DType from, DType to, const Tensor *result) {
  int from_bits = from ? dtype_bits(from) : 8, to_bits = to ? dtype_bits(to) : 8;
  Value codes = from ? encode((Value){b, x}, from)
                     : (Value){b, build_copy(b, x, DTYPE_U8, DIMS(tensor_bytes(x)))};
  int64_t count = tensor_elements(codes.tensor), lanes = to_bits / from_bits;
  if (from_bits > to_bits)
    codes = split_codes(b, convert(codes, DTYPE_U8).tensor, to, from_bits / to_bits);
  else if (lanes > 1)
    codes =
        join_codes((Value){b, build_reshape(b, codes.tensor, DIMS(count / lanes, lanes))}, from);
  codes = convert(codes, DTYPE_U8);
  if (to)
    codes = convert(decode(convert(low_bits((Value){b, biased(codes, to)}, to), DTYPE_F32), to),
                    result->dtype);
  x = codes.tensor;
  return build_copy(b, x, result->dtype, result->shape);
}

// The elementwise ops that see the carrier's upper bits, and conversion. Otherwise no tensor.
static Value on_own_bits(Builder *b, const Stmt *stmt, DType dtype) {
  ScalarOp op = callable_of(&stmt->op);
  if (op == SCALAR_OP_COUNT)
    return (Value){0};
  Value x = {b, stmt->op.srcs.items[0]}, y = {b, stmt->op.srcs.items[stmt->op.srcs.count - 1]};
  switch (op) {
  case SCALAR_CONVERT: return x;
  case SCALAR_POPCOUNT: return unary(op, low_bits(x, dtype));
  case SCALAR_COUNT_LEADING_ZEROS: return sub(unary(op, low_bits(x, dtype)), 8 - dtype_bits(dtype));
  case SCALAR_SHIFT_RIGHT_LOGICAL: return binary(op, low_bits(x, dtype), y);
  case SCALAR_SHIFT_RIGHT_ARITHMETIC: return binary(op, sign_extended(x, dtype), y);
  case SCALAR_NEXT_AFTER:
    fail(b->context, stmt->location, NCC_BAD_OPERANDS,
         "next_after is not defined for %s here; step its bits with bitcast_convert",
         dtype_name(dtype));
  default: return (Value){0};
  }
}

// Whether its results are among the values of its sources or its regions.
static bool only_chooses(const TensorOp *op) {
  switch (op->kind) {
  case OP_COPY:
  case OP_TRANSPOSE:
  case OP_BROADCAST:
  case OP_SLICE:
  case OP_REVERSE:
  case OP_PAD:
  case OP_CONCATENATE:
  case OP_DYNAMIC_SLICE:
  case OP_DYNAMIC_UPDATE_SLICE:
  case OP_GATHER: return true;
  default: return op->regions.count || callable_of(op) == SCALAR_SELECT;
  }
}

// Replaces an op of one result whose meaning depends on its types' widths.
static bool replace_op(const Widening *self, const Stmt *stmt, bool is_outermost) {
  if (stmt->op.kind != OP_COPY && stmt->op.kind != OP_ELEMENTWISE)
    return false;
  Builder *b = self->b;
  Tensor *src = stmt->op.srcs.items[0], *dst = stmt->op.dsts.items[0], *value = NULL;
  DType from = narrow_type(self, src), to = narrow_type(self, dst);
  if (stmt->op.kind == OP_COPY && from != to)
    value = recast(b, src, from, to, dst);
  if (is_outermost && from && !to && self->unpacked[src->id] && dtype_is_float(dst->dtype) &&
      callable_of(&stmt->op) == SCALAR_CONVERT)
    value = build_convert(b, self->unpacked[src->id], dst->dtype);
  Value wide = to ? on_own_bits(b, stmt, to) : (Value){0};
  if (wide.tensor)
    value = narrowed(wide, to).tensor;
  if (value)
    build_assign(b, dst, value);
  return value;
}

static void widen_block(const Widening *self, Block *block, Block done) {
  Builder *b = self->b;
  FOR_EACH (entry, *block) {
    Stmt *stmt = *entry;
    FOR_EACH (region, stmt->op.regions)
      widen_block(self, &(*region)->body, (Block){0});
    b->block = &done;
    b->location = stmt->location;
    if (replace_op(self, stmt, block == &b->function->body))
      continue;
    PUSH(b->context, done, stmt);
    FOR_EACH (dst, stmt->op.dsts) {
      Tensor *result = *dst;
      if (!narrow_type(self, result) || only_chooses(&stmt->op))
        continue;
      *dst = tensor_create(b->context, b->function, NULL, result->dtype, &result->shape);
      build_assign(b, result, narrowed((Value){b, *dst}, narrow_type(self, result)).tensor);
    }
  }
  *block = done;
  b->block = block;
}

// Makes the tensor an internal one, and gives the bytes that take its place in HBM.
static Tensor *packed_twin(Builder *b, Tensor *tensor, DType dtype) {
  Shape shape = packed_shape(dtype, tensor->shape);
  Tensor *bytes = tensor_create(b->context, b->function, tensor->name, DTYPE_U8, &shape);
  bytes->kind = tensor->kind;
  bytes->is_parameter = tensor->is_parameter;
  bytes->attributes = tensor->attributes;
  if (tensor->kind == TENSOR_CONSTANT) {
    HostArray array = {NULL, dtype, tensor->shape, (void *)tensor->data};
    bytes->data = array_packed(b->context, &array).data;
  } else {
    PUSH(b->context, bytes->attributes, keyword_string("packed_dtype", dtype_name(dtype)));
    PUSH(b->context, bytes->attributes, keyword_int("packed_length", row_length(tensor->shape)));
  }
  *tensor = (Tensor){tensor->id, tensor->name, TENSOR_INTERNAL, tensor->dtype, tensor->shape};
  return bytes;
}

static void substitute(Tensor **place, const Tensor *old, Tensor *new) {
  *place = *place == old ? new : *place;
}

static Tensor *pack_in_hbm(Builder *b, Tensor *tensor, DType dtype) {
  Tensor *bytes = packed_twin(b, tensor, dtype);
  FOR_EACH (input, b->function->inputs)
    substitute(input, tensor, bytes);
  FOR_EACH (output, b->function->outputs)
    substitute(output, tensor, bytes);
  FOR_EACH (alias, b->function->aliases) {
    substitute(&alias->input, tensor, bytes);
    substitute(&alias->output, tensor, bytes);
  }
  return bytes;
}

void widen_sub_bytes(Context *context, Function *function, const CompileOptions *options) {
  Block first = {0};
  const Location *where = function->body.count ? function->body.items[0]->location : NULL;
  Builder b = {context, function, &first, where, options};
  int count = function->tensors.count;
  Widening self = {&b, NEW_ARRAY(context, DType, count), NEW_ARRAY(context, Tensor *, count),
                   count};
  for (int id = 0; id < self.count; id++) {
    Tensor *tensor = function->tensors.items[id];
    if (!dtype_is_sub_byte(tensor->dtype))
      continue;
    DType dtype = self.types[id] = tensor->dtype;
    tensor->dtype = carrier_of(dtype);
    if (tensor->kind == TENSOR_SPLAT)
      tensor->value = scalar_convert(tensor->value, tensor->dtype);
    if (tensor->kind != TENSOR_INPUT && tensor->kind != TENSOR_CONSTANT)
      continue;
    self.unpacked[id] = unpack(&b, pack_in_hbm(&b, tensor, dtype), dtype, tensor->shape);
    build_assign(&b, tensor, build_convert(&b, self.unpacked[id], tensor->dtype));
  }
  widen_block(&self, &function->body, first);
  FOR_EACH (output, function->outputs) {
    Tensor *value = *output;
    DType dtype = narrow_type(&self, value);
    if (dtype)
      pack_into(&b, pack_in_hbm(&b, value, dtype), value, dtype);
  }
}
