#include "sim/shards.h"

#include <string.h>

#include "sim/machine/memory.h"

static void copy_block(const HostArray *whole, const HostArray *block, int64_t offset,
                       bool to_block) {
  const Shape *shape = &block->shape;
  int64_t bytes = dtype_bytes(block->dtype), row = shape->rank ? shape->dims[shape->rank - 1] : 1;
  for (int64_t at = 0, count = shape_elements(shape); at < count; at += row) {
    int64_t position = offset, rest = at, stride = 1;
    for (int back = 1; back <= shape->rank; back++) {
      position += rest % shape->dims[shape->rank - back] * stride;
      rest /= shape->dims[shape->rank - back];
      stride *= whole->shape.dims[whole->shape.rank - back];
    }
    char *in_block = (char *)block->data + at * bytes;
    char *in_whole = (char *)whole->data + position * bytes;
    memcpy(to_block ? in_block : in_whole, to_block ? in_whole : in_block, row * bytes);
  }
}

static HostArray create_block(Context *context, const BirAllocation *allocation) {
  HostArray block = {allocation->name, allocation->dtype, allocation->shape};
  block.data = map_zeroed(context, host_array_bytes(&block));
  return block;
}

const SimOptions *shards_place(Context *context, const BirModule *module, const SimOptions *options,
                               int core) {
  SimOptions *own = context_copy(context, options, 1, sizeof *options);
  HostArray *inputs = NEW_ARRAY(context, HostArray, module->inputs.count);
  own->inputs = inputs;
  own->outputs = NEW_ARRAY(context, HostArray, module->outputs.count);
  if (module->cores > 1) // a crew for each core would crowd the host
    own->threads = 1;
  for (int i = 0; i < module->inputs.count; i++) {
    const BirAllocation *input = &module->allocations.items[module->inputs.items[i]];
    inputs[i] = input->sharding.offsets.count ? create_block(context, input) : options->inputs[i];
    if (input->sharding.offsets.count)
      copy_block(&options->inputs[i], &inputs[i], input->sharding.offsets.items[core], true);
  }
  for (int i = 0; i < module->outputs.count; i++) {
    const BirAllocation *output = &module->allocations.items[module->outputs.items[i]];
    own->outputs[i] = core || output->sharding.offsets.count ? create_block(context, output)
                                                             : options->outputs[i];
  }
  return own;
}

void shards_collect(const BirModule *module, const SimOptions *options, const SimOptions *own,
                    int core) {
  for (int i = 0; i < module->outputs.count; i++) {
    const BirSharding *sharding = &module->allocations.items[module->outputs.items[i]].sharding;
    if (sharding->offsets.count)
      copy_block(&options->outputs[i], &own->outputs[i], sharding->offsets.items[core], false);
  }
}
