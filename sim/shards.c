#include "sim/shards.h"

#include <string.h>

#include "sim/machine/memory.h"
#include "sim/machine/tile.h"
#include "support/numeric.h"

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

static HostArray describe_block(const BirAllocation *allocation) {
  return (HostArray){allocation->name, allocation->dtype, allocation->shape};
}

static int64_t padded_bytes(const HostArray *block) {
  return round_up(host_array_bytes(block), CACHE_LINE);
}

// Gives data to the arrays that lack it, in one mapping: the kernel limits how many a process has.
static void map_blocks(Context *context, HostArray *arrays, int count) {
  int64_t bytes = 0;
  for (int i = 0; i < count; i++)
    bytes += arrays[i].data ? 0 : padded_bytes(&arrays[i]);
  char *next = map_zeroed(context, bytes);
  for (int i = 0; i < count; i++) {
    if (arrays[i].data)
      continue;
    arrays[i].data = next;
    next += padded_bytes(&arrays[i]);
  }
}

const SimOptions *shards_place(Context *context, const BirModule *module, const SimOptions *options,
                               int core) {
  int count = module->inputs.count + module->outputs.count;
  SimOptions *own = context_copy(context, options, 1, sizeof *options);
  HostArray *inputs = NEW_ARRAY(context, HostArray, count);
  own->inputs = inputs;
  own->outputs = inputs + module->inputs.count;
  if (module->cores > 1) // a crew for each core would crowd the host
    own->threads = 1;
  for (int i = 0; i < module->inputs.count; i++) {
    const BirAllocation *input = &module->allocations.items[module->inputs.items[i]];
    inputs[i] = input->sharding.offsets.count ? describe_block(input) : options->inputs[i];
  }
  for (int i = 0; i < module->outputs.count; i++) {
    const BirAllocation *output = &module->allocations.items[module->outputs.items[i]];
    own->outputs[i] =
        core || output->sharding.offsets.count ? describe_block(output) : options->outputs[i];
  }
  map_blocks(context, inputs, count);
  for (int i = 0; i < module->inputs.count; i++) {
    const BirSharding *sharding = &module->allocations.items[module->inputs.items[i]].sharding;
    if (sharding->offsets.count)
      copy_block(&options->inputs[i], &inputs[i], sharding->offsets.items[core], true);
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
