// What a call costs beyond the chip's own time, as its caller sees it.
#pragma once

#include "runtime/driver.h"

// To copy over PCIe the inputs that are neither weights nor donated, and then the outputs that take
// no input's place. Each chip has a link of its own.
double host_copy_ns(const Program *program);
