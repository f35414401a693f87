#include "runtime/kernel.h"

#include <criterion/criterion.h>
#include <string.h>

static bool is_nki(const char *text) { return kernel_detect(text, strlen(text)); }

Test(kernel, imports_tell_a_kernel_from_a_graph) {
  cr_assert(is_nki("import numpy\nfrom nki import isa"));
  cr_assert(is_nki("import math, nki"));
  cr_assert_not(is_nki(
      "# import nki\nimport monkit\nimport neuronxcc.starfish.penguin.ir.ir\nname = 'import nki'"));
}
