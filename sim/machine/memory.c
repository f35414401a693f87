// An input, constant or output that shares its addresses with nothing lives in the caller's own
// array. All others live in one mapping, where tensors that the allocator overlapped do overlap.
#include "sim/machine/memory.h"

#include <string.h>
#include <sys/mman.h>

#include "sim/machine/errors.h"
#include "sim/machine/tile.h"
#include "sim/usage.h"
#include "support/numeric.h"
#include "support/pages.h"

typedef struct Mapping {
  void *start;
  size_t bytes;
} Mapping;

static void unmap(void *resource) {
  const Mapping *mapping = resource;
  if (mapping->start)
    munmap(mapping->start, mapping->bytes);
}

void *map_zeroed(Context *context, int64_t bytes) {
  Mapping *mapping = NEW(context, Mapping);
  context_defer(context, unmap, mapping);
  mapping->bytes = bytes + HUGE_PAGE;
  char *start = mmap(NULL, mapping->bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY,
         "cannot map %lld bytes of host memory for the simulated chip; `estimate` needs none",
         (long long)bytes);
  mapping->start = start;
  return start + -(uintptr_t)start % HUGE_PAGE;
}

// The elements that each allocation starts with, or NULL.
static const void **initial_contents(Context *context, const BirModule *module,
                                     const SimOptions *options) {
  const void **contents = NEW_ARRAY(context, const void *, module->allocations.count);
  for (int i = 0; i < module->allocations.count; i++) {
    const BirAllocation *allocation = &module->allocations.items[i];
    if (allocation->kind == BIR_CONST && !allocation->data && bir_tensor_bytes(allocation))
      fail(context, NULL, NCC_ELIDED_CONSTANT,
           "the model leaves out the elements of constant '%s', so it cannot run; export it with "
           "its large constants, or use `estimate`",
           allocation->name);
    contents[i] = allocation->data;
  }
  for (int i = 0; i < module->inputs.count; i++)
    contents[module->inputs.items[i]] = options->inputs[i].data;
  return contents;
}

static void borrow_host_arrays(Context *context, Memory *memory, const SimOptions *options,
                               const void **contents) {
  const BirModule *module = memory->module;
  const bool *overlaps = find_overlaps(context, module);
  for (int i = 0; i < module->outputs.count; i++)
    if (!contents[module->outputs.items[i]])
      memory->starts[module->outputs.items[i]] = options->outputs[i].data;
  for (int i = 0; i < module->allocations.count; i++) {
    const BirAllocation *allocation = &module->allocations.items[i];
    if (allocation->space != MEMORY_HBM || overlaps[i] ||
        allocation->bytes > bir_tensor_bytes(allocation)) {
      memory->starts[i] = NULL;
      memory->is_written[i] = true;
    } else if (contents[i] && !memory->is_written[i]) {
      memory->starts[i] = (char *)contents[i];
    } else if (memory->starts[i]) {
      prefer_huge_pages(memory->starts[i], allocation->bytes);
    }
  }
}

static void map_spaces(Context *context, Memory *memory) {
  FOR_EACH (allocation, memory->module->allocations)
    memory->bytes[allocation->space] =
        max64(memory->bytes[allocation->space], allocation->address + allocation->bytes);
  memory->spaces[MEMORY_HBM] = map_zeroed(context, memory->bytes[MEMORY_HBM]);
  prefer_huge_pages(memory->spaces[MEMORY_HBM], memory->bytes[MEMORY_HBM]);
  for (MemorySpace space = MEMORY_SBUF; space < MEMORY_COUNT; space++) {
    // An odd number of cache lines puts a tile's rows in different cache sets, and leaves room for
    // vector loads to run over.
    memory->pitches[space] =
        (ceil_div(memory->bytes[space], CACHE_LINE) + 1) * CACHE_LINE | CACHE_LINE;
    memory->spaces[space] = map_zeroed(context, memory->pitches[space] * PARTITIONS);
    // A tile touches a page for each row. A small program would spend more on clearing huge ones.
    if (memory->bytes[MEMORY_HBM] >= (int64_t)2 * HUGE_PAGE)
      prefer_huge_pages(memory->spaces[space], memory->pitches[space] * PARTITIONS);
  }
}

// At most what will be touched: allocations may overlap, and borrowed arrays leave holes.
static int64_t own_hbm_bytes(const Memory *memory) {
  int64_t own = 0, room = memory->bytes[MEMORY_HBM];
  for (int i = 0; i < memory->module->allocations.count; i++) {
    const BirAllocation *allocation = &memory->module->allocations.items[i];
    if (memory->starts[i])
      room -= allocation->bytes;
    else if (allocation->space == MEMORY_HBM)
      own = min64(own + allocation->bytes, memory->bytes[MEMORY_HBM]);
  }
  return min64(own, room);
}

Memory memory_create(Context *context, const BirModule *module, const SimOptions *options) {
  Memory memory = {module, .starts = NEW_ARRAY(context, char *, module->allocations.count),
                   .is_written = find_written(context, module)};
  const void **contents = initial_contents(context, module, options);
  borrow_host_arrays(context, &memory, options, contents);
  map_spaces(context, &memory);
  context_reserve(context, own_hbm_bytes(&memory));
  for (int i = 0; i < module->allocations.count; i++) {
    const BirAllocation *allocation = &module->allocations.items[i];
    if (memory.starts[i])
      continue;
    memory.starts[i] = memory.spaces[allocation->space] + allocation->address;
    if (contents[i])
      memcpy(memory.starts[i], contents[i], min64(allocation->bytes, bir_tensor_bytes(allocation)));
  }
  return memory;
}

void memory_read_outputs(const Memory *memory, const SimOptions *options) {
  const BirModule *module = memory->module;
  for (int i = 0; i < module->outputs.count; i++) {
    const BirAllocation *allocation = &module->allocations.items[module->outputs.items[i]];
    const char *start = memory->starts[module->outputs.items[i]];
    int64_t bytes = min64(allocation->bytes, host_array_bytes(&options->outputs[i]));
    if (bytes && start != options->outputs[i].data)
      memcpy(options->outputs[i].data, start, bytes);
  }
}
