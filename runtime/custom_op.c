#include "runtime/custom_op.h"

#include "runtime/arrays.h"
#include "runtime/errors.h"
#include "runtime/host_link.h"

#include <dlfcn.h>
#include <ffi.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ARGUMENTS = 127 }; // what C promises
enum { MAX_NAME_BYTES = 4096 };

// Narrow floats are passed as float.
static ffi_type *const SCALAR_TYPES[DTYPE_COUNT] = {
    [DTYPE_BOOL] = &ffi_type_uint8, [DTYPE_I8] = &ffi_type_sint8,   [DTYPE_I16] = &ffi_type_sint16,
    [DTYPE_I32] = &ffi_type_sint32, [DTYPE_I64] = &ffi_type_sint64, [DTYPE_U8] = &ffi_type_uint8,
    [DTYPE_U16] = &ffi_type_uint16, [DTYPE_U32] = &ffi_type_uint32, [DTYPE_U64] = &ffi_type_uint64,
    [DTYPE_F32] = &ffi_type_float,  [DTYPE_F64] = &ffi_type_double};

// dlsym also searches a library's dependencies, through which a model could name any function of
// the C library, and it finds data too. What an indirect function resolves to may have no entry.
static void *own_function(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  struct link_map *expected = NULL, *found = NULL;
  const ElfW(Sym) *entry = NULL;
  Dl_info info;
  bool is_own = symbol && !dlinfo(library, RTLD_DI_LINKMAP, &expected) &&
                dladdr1(symbol, &info, (void **)&found, RTLD_DL_LINKMAP) && found == expected &&
                dladdr1(symbol, &info, (void **)&entry, RTLD_DL_SYMENT);
  return is_own && (!entry || ELF64_ST_TYPE(entry->st_info) == STT_FUNC) ? symbol : NULL;
}

// A target is a function's name, and then " R=O" for each result R that aliases operand O.
static const char *target_of(const BirStmt *stmt) {
  const char *target = stmt->instruction.isa.attributes.call.name;
  return target ? target : "";
}

static void *find_function(Context *context, const CustomOps *ops, const BirStmt *stmt) {
  char name[MAX_NAME_BYTES]; // not from the pool, since a loop may make any number of calls
  snprintf(name, sizeof name, "%.*s", (int)strcspn(target_of(stmt), " "), target_of(stmt));
  FOR_EACH (library, *ops) {
    void *function = own_function(*library, name);
    if (function)
      return function;
  }
  fail(context, stmt->location, NCC_CUSTOM_UNBOUND,
       "custom_call '%s' is not built in, and %s; define a C function of that name and pass its "
       "library with --custom-op LIB.so",
       name, ops->count ? "no given library exports it as a function" : "no library is given");
}

static void close_library(void *library) { dlclose(library); }

const CustomOps *custom_ops_load(Context *context, const Strings *paths, const BirModule *module) {
  CustomOps *ops = NEW(context, CustomOps);
  FOR_EACH (path, *paths) {
    // Without a slash, dlopen would search the system's folders instead.
    void *library = dlopen(strchr(*path, '/') ? *path : context_format(context, "./%s", *path),
                           RTLD_NOW | RTLD_LOCAL);
    if (!library)
      fail(context, &(Location){*path}, NCC_CUSTOM_LIBRARY, "cannot load this library: %s",
           dlerror());
    context_own(context, close_library, library);
    PUSH(context, *ops, library);
  }
  BirBlock all = bir_statements(context, &module->body);
  FOR_EACH (stmt, all)
    if ((*stmt)->kind == BIR_INSTRUCTION && (*stmt)->instruction.isa.opcode == OPCODE_CUSTOM_OP &&
        !is_host_call(*stmt))
      find_function(context, ops, *stmt);
  return ops;
}

typedef struct ForeignCall {
  ffi_type *types[MAX_ARGUMENTS];
  uint64_t values[MAX_ARGUMENTS];
  void *places[MAX_ARGUMENTS];
  int count;
} ForeignCall;

static void pass(ForeignCall *call, ffi_type *type, uint64_t bits) {
  call->types[call->count] = type;
  call->values[call->count] = bits;
  call->places[call->count] = &call->values[call->count];
  call->count++;
}

// An aliased result starts as a copy of its operand, and the function gets one pointer for both.
static void apply_aliases(Context *context, const BirStmt *stmt, ForeignCall *call,
                          const HostArray *ins, const HostArray *outs) {
  const IsaInstruction *isa = &stmt->instruction.isa;
  for (char *at = strchr(target_of(stmt), ' '); at; at = strchr(at, ' ')) {
    long to = strtol(at + 1, &at, 10), from = *at == '=' ? strtol(at + 1, &at, 10) : -1;
    if (to < 0 || to >= isa->out_count || from < 0 || from >= isa->in_count ||
        host_array_bytes(&outs[to]) != host_array_bytes(&ins[from]))
      fail(context, stmt->location, NCC_CUSTOM_UNBOUND,
           "custom_call '%s' has an alias that joins no result to an operand of its size",
           target_of(stmt));
    if (host_array_bytes(&outs[to]))
      memmove(outs[to].data, ins[from].data, host_array_bytes(&outs[to]));
    call->values[from] = (uintptr_t)outs[to].data;
  }
}

void custom_op_call(Context *context, const CustomOps *ops, const BirStmt *stmt,
                    const HostArray *ins, const HostArray *outs) {
  const IsaInstruction *isa = &stmt->instruction.isa;
  const CallAttributes *attributes = &isa->attributes.call;
  if (isa->in_count + isa->out_count + attributes->argument_count > MAX_ARGUMENTS)
    fail(context, stmt->location, NCC_CUSTOM_UNBOUND,
         "custom_call '%s' has more than %d operands, results and attributes; pack some together",
         attributes->name, MAX_ARGUMENTS);
  ForeignCall call = {0};
  for (int i = 0; i < isa->in_count; i++)
    pass(&call, &ffi_type_pointer, (uintptr_t)ins[i].data);
  for (int i = 0; i < isa->out_count; i++)
    pass(&call, &ffi_type_pointer, (uintptr_t)outs[i].data);
  for (int i = 0; i < attributes->argument_count; i++) {
    Scalar value = attributes->arguments[i];
    if (!SCALAR_TYPES[value.dtype])
      value = scalar_convert(value, DTYPE_F32);
    pass(&call, SCALAR_TYPES[value.dtype], value.bits);
  }
  ffi_cif interface;
  if (ffi_prep_cif(&interface, FFI_DEFAULT_ABI, call.count, &ffi_type_void, call.types) != FFI_OK)
    fail(context, stmt->location, NCC_INTERNAL, "libffi rejects the call of '%s'",
         attributes->name);
  apply_aliases(context, stmt, &call, ins, outs);
  ffi_call(&interface, FFI_FN(find_function(context, ops, stmt)), NULL, call.places);
  for (int i = 0; i < isa->out_count; i++)
    array_copy_bools(&outs[i], outs[i].data);
}
