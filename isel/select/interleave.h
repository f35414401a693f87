#pragma once

#include "isel/select/emitter.h"
#include "penguin/nest/from_ops.h"

// NULL unless the node is a select that interleaves its values.
Producer produce_interleaved;
