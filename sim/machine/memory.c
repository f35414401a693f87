// An input, constant or output that shares its addresses with nothing lives in the caller's own
// array. All others live in one mapping for each memory, where tensors that the allocator
// overlapped do overlap. It leaves out the addresses that none of them has, so that many cores fit.
#include "sim/machine/memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "sim/machine/errors.h"
#include "sim/machine/tile.h"
#include "sim/ranges.h"
#include "sim/usage.h"
#include "support/numeric.h"
#include "support/pages.h"

typedef struct Mapping {
  Context *context;
  int64_t reserved;
  void *start;
  size_t bytes;
} Mapping;

static void unmap(void *resource) {
  const Mapping *mapping = resource;
  context_reserve(mapping->context, -mapping->reserved);
  if (mapping->start)
    munmap(mapping->start, mapping->bytes);
}

// Freed blocks wait here for the next run, by the logarithm of their size. The C library would give
// them back to the kernel, and a small program would spend most of its time in page faults.
enum { SCRATCH_CLASSES = 20, SPARES = 3, SCRATCH_MARGIN = 2 * CACHE_LINE };
enum { WORTH_MAPPING = (1 << (SCRATCH_CLASSES - 1)) - 3 * SCRATCH_MARGIN };
static void *_Atomic spare_blocks[SCRATCH_CLASSES][SPARES];

// A block starts with its class.
static void release_scratch(void *block) {
  int size_class = *(const int *)block;
  for (int i = 0; i < SPARES && block; i++)
    block = atomic_exchange(&spare_blocks[size_class][i], block);
  free(block);
}

void *allocate_scratch(Context *context, int64_t bytes) {
  // The margins are for the class, for alignment, and for a vector load that runs over the end.
  int size_class = 64 - __builtin_clzll(bytes + (int64_t)3 * SCRATCH_MARGIN);
  if (size_class >= SCRATCH_CLASSES)
    return map_zeroed(context, bytes);
  int *block = NULL;
  for (int i = 0; i < SPARES && !block; i++)
    block = atomic_exchange(&spare_blocks[size_class][i], NULL);
  block = block ? block : malloc((size_t)1 << size_class);
  if (!block)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
  *block = size_class;
  context_defer(context, release_scratch, block);
  char *start = (char *)(block + 1);
  return start + -(uintptr_t)start % SCRATCH_MARGIN;
}

void *map_zeroed(Context *context, int64_t bytes) {
  if (bytes < WORTH_MAPPING)
    return memset(allocate_scratch(context, bytes), 0, bytes);
  Mapping *mapping = NEW(context, Mapping);
  mapping->context = context;
  context_defer(context, unmap, mapping);
  context_reserve(context, bytes);
  mapping->reserved = bytes;
  size_t alignment = bytes < HUGE_PAGE ? CACHE_LINE : HUGE_PAGE;
  mapping->bytes = bytes + alignment;
  char *start = mmap(NULL, mapping->bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY,
         "cannot map %lld bytes of host memory for the simulated chip; `estimate` needs none",
         (long long)bytes);
  mapping->start = start;
  return start + -(uintptr_t)start % alignment;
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
  // A caller that donates an input gives its array as the output too.
  for (int i = 0; i < module->outputs.count; i++) {
    const BirAllocation *output = &module->allocations.items[module->outputs.items[i]];
    if (output->alias < 0 || options->outputs[i].data != options->inputs[output->alias].data)
      continue;
    int donor = module->inputs.items[output->alias];
    if (max64(output->bytes, module->allocations.items[donor].bytes) == bir_tensor_bytes(output))
      memory->starts[module->outputs.items[i]] = memory->starts[donor] = options->outputs[i].data;
  }
}

// The addresses of a memory's allocations that have no place yet, in whole cache lines.
static RangeSet homeless_addresses(Context *context, const Memory *memory, MemorySpace space) {
  RangeSet set = {0};
  for (int i = 0; i < memory->module->allocations.count; i++) {
    const BirAllocation *allocation = &memory->module->allocations.items[i];
    if (allocation->space == space && !memory->starts[i])
      ranges_add(context, &set,
                 (ByteRange){allocation->address / CACHE_LINE * CACHE_LINE,
                             round_up(allocation->address + allocation->bytes, CACHE_LINE)});
  }
  return set;
}

static int64_t bytes_below(const RangeSet *set, int64_t address) {
  int64_t bytes = 0;
  for (int i = 0; i < set->count && set->items[i].start < address; i++)
    bytes += min64(set->items[i].end, address) - set->items[i].start;
  return bytes;
}

static void map_space(Context *context, Memory *memory, MemorySpace space, const void **contents) {
  RangeSet addresses = homeless_addresses(context, memory, space);
  int64_t bytes = bytes_below(&addresses, INT64_MAX);
  if (space != MEMORY_HBM) {
    // An odd number of cache lines puts a tile's rows in different cache sets, and leaves room for
    // vector loads to run over.
    memory->pitches[space] = (bytes + CACHE_LINE) | CACHE_LINE;
    bytes = memory->pitches[space] * PARTITIONS;
  }
  char *base = map_zeroed(context, bytes);
  // A tile touches a page for each row. A small program would spend more on clearing huge ones.
  if (end_of_allocations(memory->module, MEMORY_HBM) >= (int64_t)2 * HUGE_PAGE)
    prefer_huge_pages(base, bytes);
  for (int i = 0; i < memory->module->allocations.count; i++) {
    const BirAllocation *allocation = &memory->module->allocations.items[i];
    if (allocation->space != space || memory->starts[i])
      continue;
    memory->starts[i] = base + bytes_below(&addresses, allocation->address);
    if (contents[i])
      memcpy(memory->starts[i], contents[i],
             min64(allocation->bytes, bir_tensor_bytes(allocation)));
  }
}

Memory memory_create(Context *context, const BirModule *module, const SimOptions *options) {
  Memory memory = {module, .starts = NEW_ARRAY(context, char *, module->allocations.count),
                   .is_written = find_written(context, module)};
  const void **contents = initial_contents(context, module, options);
  borrow_host_arrays(context, &memory, options, contents);
  for (MemorySpace space = MEMORY_HBM; space < MEMORY_COUNT; space++)
    map_space(context, &memory, space, contents);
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
