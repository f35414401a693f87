// Ops that the dialect's verifier would refuse.
#include "tests/frontend/model.h"

#define IMAGE "tensor<1x8x2xf32>"
#define KERNEL "tensor<3x2x5xf32>"
#define INDICES "tensor<5x1xi32>"

static void expect_ill_typed(const char *op, const char *words) {
  Context *context = context_create();
  const char *model = context_format(
      context,
      MAIN("%%s: " F32 ", %%v: " VECTOR4 ", %%m: " MATRIX ", %%i: " I32 ", %%n: " INDICES
           ", %%image: " IMAGE ", %%kernel: " KERNEL,
           "%%0 = %s") "func.func private @f(%%x: " F32 ") -> " F32 " { return %%x : " F32 " }",
      op);
  cr_expect_eq(expect_refusal(model, NCC_ILL_TYPED, words).location.line, 2, "%s", op);
  context_destroy(context);
}

Test(ill_typed, elementwise) {
  expect_ill_typed("stablehlo.add %s, %v : (" F32 ", " VECTOR4 ") -> " VECTOR4,
                   "the second operand");
  expect_ill_typed("stablehlo.add %s : " F32, "takes 2 operands");
  expect_ill_typed("stablehlo.sqrt %i : " I32, "not defined on tensor<i32>");
  expect_ill_typed("stablehlo.abs %s : (" F32 ") -> " I32,
                   "result 0 is tensor<i32>, but must be tensor<f32>");
  expect_ill_typed("stablehlo.compare XX, %s, %s : (" F32 ", " F32 ") -> tensor<i1>", "one of");
  expect_ill_typed("stablehlo.compare LT, %i, %i, FLOAT : (" I32 ", " I32 ") -> tensor<i1>",
                   "compare_type");
  expect_ill_typed("stablehlo.clamp %v, %m, %s : (" VECTOR4 ", " MATRIX ", " F32 ") -> " MATRIX,
                   "lower bound");
}

Test(ill_typed, movement) {
  expect_ill_typed("stablehlo.reshape %m : (" MATRIX ") -> " VECTOR4, "number of elements");
  expect_ill_typed("stablehlo.transpose %m, dims = [0, 0] : (" MATRIX ") -> " MATRIX, "again");
  expect_ill_typed("stablehlo.broadcast_in_dim %v, dims = [1] : (" VECTOR4 ") -> " MATRIX,
                   "cannot be broadcast");
  expect_ill_typed("stablehlo.slice %v [1:5] : (" VECTOR4 ") -> " VECTOR4, "1:5:1");
  expect_ill_typed("stablehlo.pad %v, %s, low = [-9], high = [0], interior = [0] : (" VECTOR4
                   ", " F32 ") -> " VECTOR4,
                   "size -5");
  expect_ill_typed("stablehlo.concatenate %v, %m, dim = 0 : (" VECTOR4 ", " MATRIX ") -> " VECTOR4,
                   "an operand");
  expect_ill_typed("stablehlo.iota dim = 1 : " VECTOR4, "rank is 1");
  expect_ill_typed("stablehlo.dynamic_slice %v, %i, sizes = [5] : (" VECTOR4 ", " I32
                   ") -> tensor<5xf32>",
                   "does not fit");
}

#define DOT(dims, type)                                                                            \
  "stablehlo.dot_general %m, %m, contracting_dims = " dims " : (" MATRIX ", " MATRIX ") -> " type
#define CONVOLUTION(layout, groups, type)                                                          \
  "stablehlo.convolution(%image, %kernel) dim_numbers = " layout                                   \
  "x[0, i, o]->[b, 0, f], window = {stride = [2]} "                                                \
  "{feature_group_count = " groups "} : (" IMAGE ", " KERNEL ") -> " type

Test(ill_typed, contractions) {
  expect_ill_typed(DOT("[1] x [0]", MATRIX), "[3] on the left, but [2]");
  expect_ill_typed(DOT("[1] x [1]", MATRIX), "must be tensor<2x2xf32>");
  expect_ill_typed(DOT("[2] x [1]", MATRIX), "rank is 2");
  expect_ill_typed(CONVOLUTION("[b, 0, f]", "1", IMAGE), "must be tensor<1x3x5xf32>");
  expect_ill_typed(CONVOLUTION("[b, f, 0]", "1", IMAGE), "8 features");
  expect_ill_typed(CONVOLUTION("[b, 1, f]", "1", IMAGE), "dim_numbers");
  expect_ill_typed(CONVOLUTION("[b, 0, f]", "0", IMAGE), "group counts");
}

#define GATHER(fields, sizes)                                                                      \
  "\"stablehlo.gather\"(%m, %n) {dimension_numbers = #stablehlo.gather<offset_dims = [1], "        \
  "index_vector_dim = 1, " fields ">, slice_sizes = array<i64: " sizes ">} : (" MATRIX             \
  ", " INDICES ") -> " MATRIX

Test(ill_typed, indexing) {
  expect_ill_typed(GATHER("collapsed_slice_dims = [0], start_index_map = [0]", "1, 3"),
                   "must be tensor<5x3xf32>");
  expect_ill_typed(GATHER("collapsed_slice_dims = [0], start_index_map = [0]", "2, 3"),
                   "must be 1");
  expect_ill_typed(GATHER("collapsed_slice_dims = [0], start_index_map = [0, 1]", "1, 3"),
                   "start_index_map");
  expect_ill_typed(GATHER("start_index_map = [0]", "1, 3"), "offset_dims must have 2");
  expect_ill_typed("\"stablehlo.scatter\"(%v, %n, %v) (" COMBINER(
                       "add") ") {scatter_dimension_numbers = #stablehlo.scatter<"
                              "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], "
                              "index_vector_dim = 1>} : (" VECTOR4 ", " INDICES ", " VECTOR4
                              ") -> " VECTOR4,
                   "an update is tensor<4xf32>, but must be tensor<5xf32>");
}

Test(ill_typed, reductions) {
  expect_ill_typed(
      "stablehlo.reduce(%m init: %s) applies stablehlo.add across dimensions = [0] : (" MATRIX
      ", " F32 ") -> " VECTOR4,
      "must be tensor<3xf32>");
  expect_ill_typed("\"stablehlo.reduce\"(%i, %i) (" COMBINER("add") ") {dimensions = []} : (" I32
                                                                    ", " I32 ") -> " I32,
                   "body argument 0");
  expect_ill_typed("\"stablehlo.reduce_window\"(%v, %s) (" COMBINER(
                       "add") ") {window_dimensions = [2]} : (" VECTOR4 ", " F32 ") -> " VECTOR4,
                   "must be tensor<3xf32>");
  expect_ill_typed("\"stablehlo.sort\"(%v) (" COMBINER("add") ") : (" VECTOR4 ") -> " VECTOR4,
                   "must be tensor<i1>");
  expect_ill_typed("\"stablehlo.sort\"(%v) : (" VECTOR4 ") -> " VECTOR4, "1 region");
}

Test(ill_typed, control_flow) {
  expect_ill_typed("call @f(%i) : (" I32 ") -> " F32, "body argument 0");
  expect_ill_typed("call @f(%s) : (" F32 ") -> " I32, "result 0");
  expect_ill_typed("stablehlo.while(%x = %s) : " F32 " cond { stablehlo.return %x : " F32
                   " } do { stablehlo.return %x : " F32 " }",
                   "must be tensor<i1>");
  expect_ill_typed("\"stablehlo.case\"(%i) ({ stablehlo.return %v : " VECTOR4 " }) : (" I32
                   ") -> " F32,
                   "body result 0");
  expect_ill_typed("stablehlo.abs %0 : " F32, "before it is defined");
}

Test(ill_typed, attributes_that_change_no_value) {
  expect_ill_typed("stablehlo.iota dim = -1 : " VECTOR4, "must not be negative");
  expect_ill_typed("stablehlo.tanh %s {result_accuracy = #stablehlo.result_accuracy<ulps = 4, "
                   "mode = #stablehlo.result_accuracy_mode<HIGHEST>>} : " F32,
                   "only in the mode TOLERANCE");
  expect_ill_typed(DOT("[1] x [1] {precision_config = [\"FAST\"]}", "tensor<2x2xf32>"), "HIGHEST");
  expect_ill_typed(DOT("[1] x [1], algorithm = <lhs_precision_type = bf16, rhs_precision_type = "
                       "f16, accumulation_type = f32, lhs_component_count = 1, rhs_component_count "
                       "= 1, num_primitive_operations = 1, allow_imprecise_accumulation = false>",
                       "tensor<2x2xf32>"),
                   "no such algorithm");
  expect_ill_typed("stablehlo.composite \"f\" %s {decomposition = @f} : (" F32 ") -> " F32,
                   "namespace");
  expect_ill_typed("stablehlo.custom_call @f(%s) {operand_layouts = []} : (" F32 ") -> " F32,
                   "or neither");
  expect_ill_typed("stablehlo.custom_call @f(%s) {backend_config = {}} : (" F32 ") -> " F32,
                   "api_version");
  expect_ill_typed("\"stablehlo.all_gather\"(%v) {all_gather_dim = 0, replica_groups = dense<0> : "
                   "tensor<1x1xi64>, use_global_device_ids} : (" VECTOR4 ") -> " VECTOR4,
                   "channel_handle");
  expect_ill_typed("\"stablehlo.reduce_window\"(%v, %s) (" COMBINER(
                       "add") ") {window_dimensions = [1], padding = dense<0> : tensor<2x1xi64>} "
                              ": (" VECTOR4 ", " F32 ") -> " VECTOR4,
                   "list of pairs");
}

Test(ill_typed, a_shape_that_is_not_the_results) {
  expect_refusal(MAIN("%v: " VECTOR4, "%s = stablehlo.constant dense<2> : tensor<2xi64>\n"
                                      "%0 = stablehlo.dynamic_reshape %v, %s : (" VECTOR4
                                      ", tensor<2xi64>) -> tensor<1x4xf32>"),
                 NCC_ILL_TYPED, "the shape is [2, 2]");
}

#define QUANTIZED(storage) "tensor<4x!quant.uniform<" storage ":f32, 0.5:1>>"

Test(ill_typed, a_quantized_sum_of_another_storage_type) {
  expect_refusal(
      MAIN("%q: " QUANTIZED("i8"), "%0 = stablehlo.add %q, %q : (" QUANTIZED("i8") ", " QUANTIZED(
                                       "i8") ") -> " QUANTIZED("u8")),
      NCC_ILL_TYPED, "one storage type");
}
