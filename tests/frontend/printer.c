// The shape of the Python text.
#include "tests/frontend/model.h"

#include <string.h>

Test(printer, skeleton_and_name_families) {
  EXPECT_PRINTS("func.func @main(%a: " MATRIX ", %b: tensor<3x2xf32>) -> tensor<2x2xf32> {\n"
                "%0 = stablehlo.dot %a, %b : (" MATRIX ", tensor<3x2xf32>) -> tensor<2x2xf32>\n"
                "%1 = chlo.erf %0 : tensor<2x2xf32> -> tensor<2x2xf32>\n"
                "%2 = chlo.erf %1 : tensor<2x2xf32> -> tensor<2x2xf32>\n"
                "return %2 : tensor<2x2xf32>\n}",
                "penguin.ir.ir as m0\n", "import numpy as np\nv0 = m0.Function(id_=0",
                "\"mac-count=12\"", "def weight_load(p):", "support as m7",
                "v1 = m0.Tensor(name=\"input0\"", "v4 = m0.Tensor(name=\"dot.1\"", "XlaFE as m8\n",
                "v3 = m8.NeuronTensorOp(srcs=[v1, v2], dsts=[v4], xla_op='mhlo.dot'",
                "id=4, parent=v0", "import scipy.special as m9", "name=\"erf.1\"", "op=m9.erf",
                "tensor_op_name=\"erf.2\"", "v0.markOutput(v8)\nv0.id=9\nir=v0\n");
}

Test(printer, names_start_again_for_each_model) {
  for (int i = 0; i < 2; i++)
    EXPECT_PRINTS(MAIN("%x: " F32, "%0 = stablehlo.abs %x : " F32), "name=\"abs.1\"");
}

Test(printer, layouts_follow_rank) {
  EXPECT_PRINTS(MAIN("%a: " VECTOR4 ", %b: " MATRIX
                     ", %c: tensor<1x2x3xf32>, %d: tensor<1x2x3x4xf32>, %e: tensor<1x1x1x1x1xf32>",
                     ""),
                "layout=\"N\", transpose=(0,)", "layout=\"NC\"", "layout=\"NHC\"",
                "layout=\"NHWC\"", "layout=\"\"");
}

Test(printer, type_table) {
  EXPECT_PRINTS(
      MAIN("%a: tensor<f16>, %b: tensor<bf16>, %c: tensor<ui8>, %d: tensor<si16>, %e: tensor<i1>, "
           "%f: tensor<f8E4M3FN>, %g: tensor<f8E4M3B11FNUZ>, %h: tensor<complex<f32>>",
           ""),
      "dtype=\"float16\"", "dtype=m7.dtype.bfloat16", "\"uint8\"", "\"int16\"", "\"bool\"",
      "m7.dtype.float8_e4m3fn,", "m7.dtype.float8_e4m3b11fnuz", "\"complex64\"");
}

Test(printer, ufunc_table_follows_the_element_type) {
  EXPECT_PRINTS(
      MAIN("%f: " F32 ", %i: " I32 ", %b: tensor<i1>",
           "%0 = stablehlo.divide %f, %f : " F32 "\n%1 = stablehlo.divide %i, %i : " I32 "\n"
           "%2 = stablehlo.not %i : " I32 "\n%3 = stablehlo.not %b : tensor<i1>\n"
           "%4 = stablehlo.add %b, %b : tensor<i1>\n%5 = stablehlo.remainder %f, %f : " F32 "\n"
           "%6 = stablehlo.compare LT, %f, %f, TOTALORDER : (" F32 ", " F32 ") -> tensor<i1>\n"
           "%7 = stablehlo.select %b, %f, %f : tensor<i1>, " F32),
      "'mhlo.binary', op=np.divide", "m0.int_div", "'mhlo.unary', op=np.bitwise_not",
      "np.logical_not", "np.bitwise_or", "np.fmod", "np.less, compare_type='TOTALORDER'",
      "'mhlo.ternary', op=np.select");
}

Test(printer, tensor_attributes) {
  EXPECT_PRINTS(MAIN("%x: " F32 " {neuron.transposable = true}",
                     "%0 = stablehlo.abs %x {neuron.no_opt = \"1\", neuron.remat.value = "
                     "\"always\", neuron.non_local, "
                     "neuron.symName = \"mine\", mhlo.frontend_attributes = {\"a b\" = \"c\", "
                     "dropped = 1}} : " F32),
                "attrs={'CrossPassTensor': \"\", 'transposable': True}", "name=\"mine.1\"",
                "attrs={'no-opt': \"1\", 'remat.value': \"always\"}, non_local=True",
                "frontend_attributes=[('a b', 'c'),]");
}

Test(printer, a_body_of_one_commutative_op_becomes_its_callable) {
#define REDUCE(name)                                                                               \
  MAIN("%x: " VECTOR4 ", %z: " F32, "%0 = stablehlo.reduce(%x init: %z) applies stablehlo." name   \
                                    " across dimensions = [0] : (" VECTOR4 ", " F32 ") -> " F32)
  EXPECT_PRINTS(REDUCE("maximum"), "reduce_dims=[0], op=np.maximum");
  EXPECT_PRINTS(REDUCE("subtract"), "v3 = m0.Region(parent=v0)", "v3.markInput(v4)", "np.subtract",
                "v3.markOutput(", "regions=[v3]");
}
