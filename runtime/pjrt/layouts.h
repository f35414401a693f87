// PJRT's layouts. Every array is row-major, so a layout is one of a few strings, such as "{1,0}".
#pragma once

#include "runtime/pjrt/call.h"

const char *row_major_layout(size_t rank);
PjrtError *layout_serialize(PjrtLentArgs *args);
PjrtError *layout_by_default(PjrtDefaultLayoutArgs *args);
PjrtError *layout_of_buffer(PjrtValueArgs *args);
