#include "frontend/module.h"

#include "frontend/errors.h"
#include "frontend/model_limits.h"

#include <mlir-c/Diagnostics.h>
#include <stdio.h>
#include <string.h>

// What MLIR calls text that it parses from memory.
static const char generic_file_name[] = "-";

static Span span_of_mlir(MlirStringRef string) { return (Span){string.data, string.length}; }

const char *mlir_op_name(MlirOperation op) {
  return mlirIdentifierStr(mlirOperationGetName(op)).data; // identifiers end in a NUL
}

MlirAttribute mlir_op_attribute(MlirOperation op, const char *name) {
  return mlirOperationGetAttributeByName(op, mlirStringRefCreateFromCString(name));
}

MlirAttribute mlir_dictionary_entry(MlirAttribute dictionary, const char *name) {
  if (!dictionary.ptr || !mlirAttributeIsADictionary(dictionary))
    return (MlirAttribute){0};
  return mlirDictionaryAttrGetElementByName(dictionary, mlirStringRefCreateFromCString(name));
}

MlirAttribute mlir_array_element(MlirAttribute array, intptr_t index) {
  if (!array.ptr || !mlirAttributeIsAArray(array) || index >= mlirArrayAttrGetNumElements(array))
    return (MlirAttribute){0};
  return mlirArrayAttrGetElement(array, index);
}

const char *mlir_string(Context *context, MlirAttribute attribute) {
  MlirStringRef string;
  if (attribute.ptr && mlirAttributeIsAString(attribute))
    string = mlirStringAttrGetValue(attribute);
  else if (attribute.ptr && mlirAttributeIsASymbolRef(attribute))
    string = mlirSymbolRefAttrGetRootReference(attribute);
  else
    return NULL;
  return context_strndup(context, string.length ? string.data : "", string.length);
}

typedef struct FixedBuffer {
  char *data;
  size_t size;
} FixedBuffer;

static void append_to_buffer(MlirStringRef piece, void *data) {
  FixedBuffer *buffer = data;
  size_t used = strlen(buffer->data);
  snprintf(buffer->data + used, buffer->size - used, "%.*s", (int)piece.length, piece.data);
}

const char *mlir_type_text(Context *context, MlirType type) {
  char text[160] = "";
  mlirTypePrint(type, append_to_buffer, &(FixedBuffer){text, sizeof text});
  return context_strdup(context, text);
}

MlirBlock mlir_op_block(MlirOperation op, int region) {
  if (region >= mlirOperationGetNumRegions(op))
    return (MlirBlock){0};
  return mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
}

bool mlir_type_is_double(MlirType tensor) {
  MlirType element = mlirShapedTypeGetElementType(tensor);
  return mlirTypeIsAF64(mlirTypeIsAComplex(element) ? mlirComplexTypeGetElementType(element)
                                                    : element);
}

static Span file_name_of(MlirLocation where) {
  return span_of_mlir(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(where)));
}

static MlirLogicalResult record_complaint(MlirDiagnostic diagnostic, void *data) {
  SourceModule *module = data;
  if (module->complaint[0] || mlirDiagnosticGetSeverity(diagnostic) != MlirDiagnosticError)
    return mlirLogicalResultSuccess();
  mlirDiagnosticPrint(diagnostic, append_to_buffer,
                      &(FixedBuffer){module->complaint, sizeof module->complaint});
  MlirLocation where = mlirDiagnosticGetLocation(diagnostic);
  if (mlirLocationIsAFileLineColRange(where) &&
      span_equals(file_name_of(where), generic_file_name)) {
    module->complaint_line = mlirLocationFileLineColRangeGetStartLine(where);
    module->complaint_column = mlirLocationFileLineColRangeGetStartColumn(where);
  }
  return mlirLogicalResultSuccess();
}

static void release_mlir(void *data) {
  SourceModule *module = data;
  if (!mlirModuleIsNull(module->parsed))
    mlirModuleDestroy(module->parsed);
  mlirContextDestroy(module->mlir);
}

static const void *symbol_key(const SourceModule *module, const char *name) {
  return mlirIdentifierGet(module->mlir, mlirStringRefCreateFromCString(name)).ptr;
}

MlirOperation source_module_symbol(const SourceModule *module, const char *name) {
  return (MlirOperation){pointer_map_get(&module->symbols, symbol_key(module, name))};
}

static void index_symbols(SourceModule *module) {
  module->root = mlirModuleGetOperation(module->parsed);
  for (;;) {
    MlirOperation first = mlirBlockGetFirstOperation(mlir_op_block(module->root, 0));
    if (!first.ptr || strcmp(mlir_op_name(first), "builtin.module") != 0 ||
        mlirOperationGetNextInBlock(first).ptr)
      break;
    module->root = first;
  }
  FOR_EACH_MLIR_OP(op, mlir_op_block(module->root, 0)) {
    const char *name = mlir_string(module->context, mlir_op_attribute(op, "sym_name"));
    if (name)
      pointer_map_set(module->context, &module->symbols, symbol_key(module, name), op.ptr);
  }
}

SourceModule *source_module_parse(Context *context, const char *path, Span text) {
  SourceModule *module = NEW(context, SourceModule);
  module->context = context;
  module->file = source_file_index(context, path, text);
  module->generic = rewrite_to_generic(context, &module->file);
  module->mlir = mlirContextCreateWithThreading(false);
  context_defer(context, release_mlir, module);
  mlirContextSetAllowUnregisteredDialects(module->mlir, true);
  mlirContextAttachDiagnosticHandler(module->mlir, record_complaint, module, NULL);
  const Text *generic = &module->generic.text;
  module->parsed =
      mlirModuleCreateParse(module->mlir, mlirStringRefCreate(generic->data, generic->length));
  if (mlirModuleIsNull(module->parsed)) {
    size_t offset = module->complaint_line
                        ? generic_source_offset(&module->generic, module->complaint_line,
                                                module->complaint_column)
                        : 0;
    Location where = source_file_locate(&module->file, offset);
    fail(context, &where, NCC_MLIR_SYNTAX, "%s", module->complaint);
  }
  index_symbols(module);
  return module;
}

// A search of a traceback, innermost frame first, for one outside any installed library.
typedef struct FrameSearch {
  MlirLocation best;
  bool is_users;
  int budget; // aliases can make a location exponentially large
} FrameSearch;

static bool is_library_file(Span file) {
  static const char marker[] = "-packages"; // site-packages and dist-packages
  return file.length && memmem(file.start, file.length, marker, strlen(marker));
}

static void search_frames(Context *context, FrameSearch *search, MlirLocation where) {
  if (search->is_users || --search->budget < 0)
    return;
  if (mlirLocationIsAFileLineColRange(where)) {
    if (span_equals(file_name_of(where), generic_file_name))
      return;
    search->is_users = !is_library_file(file_name_of(where));
    if (search->is_users || !search->best.ptr)
      search->best = where;
  } else if (mlirLocationIsAName(where)) {
    search_frames(context, search, mlirLocationNameGetChildLoc(where));
  } else if (mlirLocationIsACallSite(where)) {
    search_frames(context, search, mlirLocationCallSiteGetCallee(where));
    search_frames(context, search, mlirLocationCallSiteGetCaller(where));
  } else if (mlirLocationIsAFused(where)) {
    unsigned count = mlirLocationFusedGetNumLocations(where);
    MlirLocation *parts = NEW_ARRAY(context, MlirLocation, count);
    mlirLocationFusedGetLocations(where, parts);
    for (unsigned i = 0; i < count; i++)
      search_frames(context, search, parts[i]);
  }
}

Location source_module_locate(const SourceModule *module, MlirOperation op, Location outer) {
  Location location = outer;
  MlirAttribute offset = mlir_op_attribute(op, SOURCE_OFFSET_ATTRIBUTE);
  if (offset.ptr) {
    Location position = source_file_locate(&module->file, mlirIntegerAttrGetValueInt(offset));
    location.file = position.file;
    location.line = position.line;
    location.column = position.column;
  }
  FrameSearch search = {.budget = 400};
  search_frames(module->context, &search, mlirOperationGetLocation(op));
  if (search.best.ptr && (search.is_users || !outer.source_file)) {
    Span file = file_name_of(search.best);
    location.source_file = context_strndup(module->context, file.start, file.length);
    location.source_line = mlirLocationFileLineColRangeGetStartLine(search.best);
  }
  return location;
}

typedef struct InlinedSize {
  bool is_known; // false while the function is being measured
  int64_t ops;
} InlinedSize;

static int64_t inlined_size(const SourceModule *module, PointerMap *sizes, MlirOperation op,
                            int depth);

static int64_t callee_size(const SourceModule *module, PointerMap *sizes, MlirOperation call,
                           int depth) {
  MlirAttribute callee = mlir_op_attribute(call, "callee");
  if (!callee.ptr)
    callee = mlir_op_attribute(call, "decomposition");
  if (!callee.ptr)
    callee = mlir_array_element(mlir_op_attribute(call, "called_computations"), 0);
  const char *name = mlir_string(module->context, callee);
  MlirOperation function = name ? source_module_symbol(module, name) : (MlirOperation){0};
  if (!function.ptr)
    return 0;
  InlinedSize *size = pointer_map_get(sizes, function.ptr);
  if (!size) {
    size = NEW(module->context, InlinedSize);
    pointer_map_set(module->context, sizes, function.ptr, size);
    *size = (InlinedSize){true, inlined_size(module, sizes, function, depth)};
  } else if (!size->is_known) {
    Location where = source_module_locate(module, call, (Location){0});
    fail(module->context, &where, NCC_BAD_SYMBOL,
         "@%s calls itself, and a NeuronCore has no stack; use a while loop", name);
  }
  return size->ops;
}

static int64_t inlined_size(const SourceModule *module, PointerMap *sizes, MlirOperation op,
                            int depth) {
  int64_t ops = 1;
  if (depth <= MAX_CALL_DEPTH) {
    ops += callee_size(module, sizes, op, depth);
    for (int i = 0; i < mlirOperationGetNumRegions(op); i++)
      if (mlir_op_block(op, i).ptr)
        FOR_EACH_MLIR_OP(inner, mlir_op_block(op, i))
    ops += inlined_size(module, sizes, inner, depth + 1);
    if (ops <= MAX_INLINED_OPS)
      return ops;
  }
  Location where = source_module_locate(module, op, (Location){module->file.path});
  fail(module->context, &where, NCC_MODEL_LIMIT,
       "with its calls inlined, this has more than %d ops or nests more than %d deep; "
       "use a while loop for what repeats",
       MAX_INLINED_OPS, MAX_CALL_DEPTH);
}

void source_module_check_calls(const SourceModule *module, MlirOperation entry) {
  inlined_size(module, &(PointerMap){0}, entry, 0);
}
