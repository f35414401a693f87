#include "frontend/ir.h"

#include "frontend/errors.h"
#include "frontend/model_limits.h"
#include "frontend/modules.h"
#include "frontend/pointer_map.h"
#include "frontend/syntax/generic.h"
#include "support/shape.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Diagnostics.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SOURCE_BUDGET = 400 };

// MLIR's callbacks write here and not to the pool, because an error must not unwind through C++.
typedef struct ShortText {
  char data[400];
} ShortText;

typedef struct IrParse {
  SourceFile file;
  GenericText generic;
  MlirContext mlir;
  MlirModule module;
  PointerMap symbols;
  ShortText complaint; // MLIR's first
  MlirLocation complaint_location;
} IrParse;

typedef struct IrCopier {
  Context *context;
  const IrParse *parse;
  Location where;    // of the op being copied
  PointerMap copies; // by MLIR's handle, which equal types and attributes share
} IrCopier;

static const IrAttribute absent = {IR_ABSENT};

static TextSpan span_of_mlir(MlirStringRef string) {
  return (TextSpan){string.length ? string.data : "", string.length};
}

static char *copy_string(IrCopier *copier, MlirStringRef string) {
  return context_strndup(copier->context, span_of_mlir(string).start, string.length);
}

static void append_short(MlirStringRef piece, void *data) {
  ShortText *text = data;
  size_t used = strlen(text->data);
  snprintf(text->data + used, sizeof text->data - used, "%.*s", (int)piece.length, piece.data);
}

static void *new_copy(IrCopier *copier, const void *handle, size_t size) {
  void *copy = context_alloc(copier->context, 1, size);
  pointer_map_set(copier->context, &copier->copies, handle, copy);
  return copy;
}

static void check_nesting(IrCopier *copier, int depth, int leaves) {
  if (depth > MAX_SYNTAX_DEPTH || leaves > MAX_TUPLE_LEAVES)
    fail(copier->context, &copier->where, NCC_MODEL_LIMIT,
         "a type or attribute nests more than %d deep, or holds more than %d tensors",
         MAX_SYNTAX_DEPTH, MAX_TUPLE_LEAVES);
}

static const char *type_text(IrCopier *copier, MlirType mlir) {
  ShortText text = {""};
  mlirTypePrint(mlir, append_short, &text);
  return context_strdup(copier->context, text.data);
}

// What is between the brackets of a dialect's type that starts with `opening`, or NULL.
static char *type_parameters(IrCopier *copier, MlirType mlir, const char *opening) {
  if (!mlirTypeIsAOpaque(mlir))
    return NULL;
  TextSpan text = span_of_mlir(mlirOpaqueTypeGetData(mlir));
  size_t length = strlen(opening);
  return span_starts_with(text, opening) && text.length > length
             ? context_strndup(copier->context, text.start + length, text.length - length - 1)
             : NULL;
}

// The encoding is bounds<8, ?>, or the older type_extensions<bounds = [8, ?]>.
static void read_bounds(IrCopier *copier, IrType *type, MlirAttribute encoding) {
  if (!encoding.ptr || !mlirAttributeIsAOpaque(encoding) || type->dims.count > MAX_RANK)
    return;
  char *at = strstr(copy_string(copier, mlirOpaqueAttrGetData(encoding)), "bounds");
  type->is_dynamic = false;
  for (int d = 0; d < type->dims.count; d++) {
    at = at ? strpbrk(at, "?-0123456789") : NULL;
    int64_t bound = at && *at != '?' ? strtoll(at, NULL, 10) : -1;
    at = at ? strchr(at, ',') : NULL;
    if (type->dims.items[d] < 0 && bound >= 0) {
      type->dims.items[d] = bound;
      type->bounded |= 1U << d;
    }
    type->is_dynamic |= type->dims.items[d] < 0;
  }
}

static const char *storage_type(IrCopier *copier, const char *quantization) {
  bool is_unsigned = quantization[0] == 'u' && quantization[1] != 'i';
  const char *rest = quantization + is_unsigned;
  return context_format(copier->context, "%s%.*s", is_unsigned ? "ui" : "",
                        (int)strcspn(rest, "<: "), rest);
}

static void describe_leaf(IrCopier *copier, IrType *type, MlirType mlir) {
  type->is_tensor = mlirTypeIsATensor(mlir);
  type->is_dynamic = type->is_tensor && !mlirShapedTypeHasStaticShape(mlir);
  for (int i = 0; mlirTypeIsARankedTensor(mlir) && i < mlirShapedTypeGetRank(mlir); i++)
    PUSH(copier->context, type->dims, mlirShapedTypeGetDimSize(mlir, i));
  if (type->is_dynamic && mlirTypeIsARankedTensor(mlir))
    read_bounds(copier, type, mlirRankedTensorTypeGetEncoding(mlir));
  type->text = type_text(copier, mlir);
  const char *name = type->element_text =
      type->is_tensor ? type_text(copier, mlirShapedTypeGetElementType(mlir)) : type->text;
  if (type->is_tensor)
    type->quantization = type_parameters(copier, mlirShapedTypeGetElementType(mlir), "uniform<");
  name = type->quantization ? storage_type(copier, type->quantization) : name;
  name = strcmp(name, "index") ? name + span_starts_with(span_of(name), "si") : "i64";
  type->dtype = dtype_find(SPELLING_MLIR, name);
  type->holds_double = type->dtype == DTYPE_F64 || type->dtype == DTYPE_C128;
  if (!mlirTypeIsAOpaque(mlir) || !span_equals(span_of_mlir(mlirOpaqueTypeGetData(mlir)), "token"))
    PUSH(copier->context, type->leaves, type);
}

// An asynchronous op's future stands for the tuple of its results.
static MlirType tuple_if_future(IrCopier *copier, MlirType mlir) {
  const char *results = type_parameters(copier, mlir, "future<");
  if (!results)
    return mlir;
  const char *text = context_format(copier->context, "tuple<%s>", results);
  MlirType tuple = mlirTypeParseGet(copier->parse->mlir, mlirStringRefCreateFromCString(text));
  return tuple.ptr ? tuple : mlir;
}

static const IrType *copy_type(IrCopier *copier, MlirType mlir, int depth) {
  IrType *type = pointer_map_get(&copier->copies, mlir.ptr);
  if (type)
    return type;
  check_nesting(copier, depth, 0);
  type = new_copy(copier, mlir.ptr, sizeof *type);
  mlir = tuple_if_future(copier, mlir);
  type->is_tuple = mlirTypeIsATuple(mlir);
  if (!type->is_tuple)
    describe_leaf(copier, type, mlir);
  for (int i = 0; type->is_tuple && i < mlirTupleTypeGetNumTypes(mlir); i++) {
    const IrType *part = copy_type(copier, mlirTupleTypeGetType(mlir, i), depth + 1);
    PUSH(copier->context, type->parts, part);
    FOR_EACH (leaf, part->leaves)
      PUSH(copier->context, type->leaves, *leaf);
    type->holds_double |= part->holds_double;
    type->depth = part->depth < type->depth ? type->depth : part->depth + 1;
    check_nesting(copier, type->depth, type->leaves.count);
  }
  return type;
}

static MlirType results_if_function(IrCopier *copier, MlirType type) {
  if (!mlirTypeIsAFunction(type))
    return type;
  intptr_t count = mlirFunctionTypeGetNumResults(type);
  MlirType *results = NEW_ARRAY(copier->context, MlirType, count);
  for (int i = 0; i < count; i++)
    results[i] = mlirFunctionTypeGetResult(type, i);
  return mlirTupleTypeGet(copier->parse->mlir, count, results);
}

static IrKind copy_dialect_text(IrCopier *copier, IrAttribute *attribute, MlirAttribute mlir) {
  char *text = copy_string(copier, mlirOpaqueAttrGetData(mlir));
  char *open = strchr(text, '<'), *close = strrchr(text, '>');
  bool has_brackets = open && close && open < close;
  if (has_brackets)
    *close = '\0';
  attribute->dialect = has_brackets ? open + 1 : text;
  if (!span_starts_with(span_of(text), "blob<"))
    return IR_DIALECT;
  long index = strtol(attribute->dialect, NULL, 10);
  if (index < 0 || index >= copier->parse->generic.blobs.count)
    return IR_OTHER;
  attribute->hex = copier->parse->generic.blobs.items[index].hex;
  return IR_DIALECT;
}

static void copy_dense(IrCopier *copier, IrAttribute *attribute, MlirAttribute mlir) {
  attribute->is_splat = mlirDenseElementsAttrIsSplat(mlir);
  if (attribute->type->dtype == DTYPE_BOOL) {
    int64_t count = attribute->is_splat ? 1 : mlirElementsAttrGetNumElements(mlir);
    uint8_t *bools = NEW_ARRAY(copier->context, uint8_t, count);
    for (int64_t i = 0; i < count; i++)
      bools[i] = mlirDenseElementsAttrGetBoolValue(mlir, i);
    attribute->dense = bools;
  } else if (attribute->type->dtype) {
    attribute->dense = mlirDenseElementsAttrGetRawData(mlir);
  }
}

// array<i64: 1, 2> reads as [1, 2].
static void copy_dense_array(IrCopier *copier, IrAttribute *list, MlirAttribute mlir) {
  for (int i = 0; i < mlirDenseArrayGetNumElements(mlir); i++) {
    int64_t number = mlirAttributeIsADenseI64Array(mlir)   ? mlirDenseI64ArrayGetElement(mlir, i)
                     : mlirAttributeIsADenseI32Array(mlir) ? mlirDenseI32ArrayGetElement(mlir, i)
                                                           : mlirDenseBoolArrayGetElement(mlir, i);
    IrAttribute *element = NEW(copier->context, IrAttribute);
    *element = (IrAttribute){IR_INTEGER, list->type, .number = scalar_from_int(DTYPE_I64, number)};
    PUSH(copier->context, list->entries, (IrEntry){NULL, element});
  }
}

static const IrAttribute *copy_attribute(IrCopier *copier, MlirAttribute mlir, int depth);

static void add_entry(IrCopier *copier, IrAttribute *to, MlirNamedAttribute entry, int depth) {
  const char *name = entry.name.ptr ? mlirIdentifierStr(entry.name).data : NULL; // ends in a NUL
  PUSH(copier->context, to->entries,
       (IrEntry){name, copy_attribute(copier, entry.attribute, depth + 1)});
}

static IrKind copy_contents(IrCopier *copier, IrAttribute *to, MlirAttribute mlir, int depth) {
  DType dtype = to->type->dtype;
  if (mlirAttributeIsAInteger(mlir)) {
    if (dtype || mlirIntegerTypeGetWidth(mlirAttributeGetType(mlir)) <= 64)
      to->number = scalar_from_int(dtype ? dtype : DTYPE_I64, mlirIntegerAttrGetValueInt(mlir));
    return IR_INTEGER;
  }
  if (mlirAttributeIsAFloat(mlir)) {
    to->number = scalar_from_double(dtype ? dtype : DTYPE_F64, mlirFloatAttrGetValueDouble(mlir));
    return IR_FLOAT;
  }
  if (mlirAttributeIsADictionary(mlir)) {
    for (int i = 0; i < mlirDictionaryAttrGetNumElements(mlir); i++)
      add_entry(copier, to, mlirDictionaryAttrGetElement(mlir, i), depth);
    return IR_DICTIONARY;
  }
  if (mlirAttributeIsAArray(mlir)) {
    for (int i = 0; i < mlirArrayAttrGetNumElements(mlir); i++)
      add_entry(copier, to, (MlirNamedAttribute){{0}, mlirArrayAttrGetElement(mlir, i)}, depth);
    return IR_LIST;
  }
  if (mlirAttributeIsADenseI64Array(mlir) || mlirAttributeIsADenseI32Array(mlir) ||
      mlirAttributeIsADenseBoolArray(mlir)) {
    copy_dense_array(copier, to, mlir);
    return IR_LIST;
  }
  if (mlirAttributeIsADenseElements(mlir)) {
    copy_dense(copier, to, mlir);
    return IR_DENSE;
  }
  if (mlirAttributeIsAType(mlir)) {
    to->type = copy_type(copier, results_if_function(copier, mlirTypeAttrGetValue(mlir)), 0);
    return IR_TYPE;
  }
  if (mlirAttributeIsAString(mlir))
    to->string = copy_string(copier, mlirStringAttrGetValue(mlir));
  else if (mlirAttributeIsASymbolRef(mlir))
    to->string = copy_string(copier, mlirSymbolRefAttrGetRootReference(mlir));
  return mlirAttributeIsAOpaque(mlir) ? copy_dialect_text(copier, to, mlir) : IR_OTHER;
}

static const IrAttribute *copy_attribute(IrCopier *copier, MlirAttribute mlir, int depth) {
  IrAttribute *attribute = pointer_map_get(&copier->copies, mlir.ptr);
  if (!attribute) {
    check_nesting(copier, depth, 0);
    attribute = new_copy(copier, mlir.ptr, sizeof *attribute);
    attribute->type = copy_type(copier, mlirAttributeGetType(mlir), 0);
    attribute->kind = copy_contents(copier, attribute, mlir, depth);
  }
  return attribute;
}

static MlirStringRef file_name_of(MlirLocation where) {
  return mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(where));
}

// MLIR calls text that it parses from memory "-".
static bool is_in_generic_text(MlirLocation where) {
  return mlirLocationIsAFileLineColRange(where) &&
         span_equals(span_of_mlir(file_name_of(where)), "-");
}

// The outermost name is a stack of the user's scopes. Without any, the function of the user's
// frame, whose name is around its position, stands for the module.
static void read_name(IrCopier *copier, IrOp *op, MlirLocation where, bool has_found_source) {
  Location *own = &op->location;
  const char *name = span_of_mlir(mlirIdentifierStr(mlirLocationNameGetName(where))).start;
  own->is_backward |= stack_is_backward(name);
  if (strchr(name, '/')) {
    const char *module = module_in_stack(copier->context, name);
    own->module = module ? module : own->module;
  } else if (has_found_source && !own->module &&
             mlirLocationIsAFileLineColRange(mlirLocationNameGetChildLoc(where))) {
    own->module = module_of_function(copier->context, name);
  }
}

// Searches a traceback, innermost frame first, for one outside site-packages and dist-packages.
// Aliases can make a location exponentially large, so there is a budget.
static void find_source(IrCopier *copier, IrOp *op, MlirLocation where, int *budget) {
  if (op->is_users_source || --*budget < 0 || is_in_generic_text(where))
    return;
  if (mlirLocationIsAFileLineColRange(where)) {
    op->is_users_source = !strstr(file_name_of(where).data, "-packages");
    if (op->is_users_source || !op->location.source_file) {
      op->location.source_file = copy_string(copier, file_name_of(where));
      op->location.source_line = mlirLocationFileLineColRangeGetStartLine(where);
    }
  } else if (mlirLocationIsAName(where)) {
    bool is_outermost = *budget == SOURCE_BUDGET - 1;
    find_source(copier, op, mlirLocationNameGetChildLoc(where), budget);
    read_name(copier, op, where, op->is_users_source && !is_outermost);
  } else if (mlirLocationIsACallSite(where)) {
    find_source(copier, op, mlirLocationCallSiteGetCallee(where), budget);
    find_source(copier, op, mlirLocationCallSiteGetCaller(where), budget);
  } else if (mlirLocationIsAFused(where)) {
    unsigned count = mlirLocationFusedGetNumLocations(where);
    MlirLocation *parts = NEW_ARRAY(copier->context, MlirLocation, count);
    mlirLocationFusedGetLocations(where, parts);
    for (unsigned i = 0; i < count; i++)
      find_source(copier, op, parts[i], budget);
  }
}

// A value may be used before it is defined, so its definition only fills it in.
static IrValue *copy_value(IrCopier *copier, MlirValue mlir) {
  IrValue *value = pointer_map_get(&copier->copies, mlir.ptr);
  if (!value) {
    value = new_copy(copier, mlir.ptr, sizeof *value);
    value->type = copy_type(copier, mlirValueGetType(mlir), 0);
    if (mlirValueIsABlockArgument(mlir) && mlirLocationIsAName(mlirValueGetLocation(mlir)))
      value->name = copy_string(
          copier, mlirIdentifierStr(mlirLocationNameGetName(mlirValueGetLocation(mlir))));
  }
  return value;
}

typedef VECTOR(MlirValue) MlirValues;

static IrValues copy_values(IrCopier *copier, MlirValues mlir) {
  IrValues values = {NEW_ARRAY(copier->context, const IrValue *, mlir.count), mlir.count};
  MlirType *types = NEW_ARRAY(copier->context, MlirType, mlir.count);
  for (int i = 0; i < mlir.count; i++) {
    values.items[i] = copy_value(copier, mlir.items[i]);
    types[i] = mlirValueGetType(mlir.items[i]);
  }
  values.type = copy_type(copier, mlirTupleTypeGet(copier->parse->mlir, mlir.count, types), 0);
  return values;
}

static const IrOp *copy_op(IrCopier *copier, MlirOperation mlir);

static IrRegion copy_region(IrCopier *copier, MlirBlock block) {
  if (!block.ptr)
    return (IrRegion){0};
  MlirValues arguments = {0};
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++)
    PUSH(copier->context, arguments, mlirBlockGetArgument(block, i));
  IrRegion region = {.arguments = copy_values(copier, arguments)};
  for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr;
       op = mlirOperationGetNextInBlock(op))
    PUSH(copier->context, region.ops, copy_op(copier, op));
  for (; block.ptr; block = mlirBlockGetNextInRegion(block))
    region.blocks++;
  return region;
}

static const IrOp *copy_op(IrCopier *copier, MlirOperation mlir) {
  IrOp *op = NEW(copier->context, IrOp);
  op->name = mlirIdentifierStr(mlirOperationGetName(mlir)).data;
  MlirAttribute offset = mlirOperationGetDiscardableAttributeByName(
      mlir, mlirStringRefCreateFromCString(SOURCE_OFFSET_ATTRIBUTE));
  if (offset.ptr)
    copier->where = op->location =
        source_file_locate(&copier->parse->file, mlirIntegerAttrGetValueInt(offset));
  find_source(copier, op, mlirOperationGetLocation(mlir), &(int){SOURCE_BUDGET});
  IrAttribute *attributes = NEW(copier->context, IrAttribute);
  *attributes = (IrAttribute){IR_DICTIONARY};
  op->attributes = attributes;
  for (intptr_t i = 0, count = mlirOperationGetNumDiscardableAttributes(mlir); i < count; i++)
    add_entry(copier, attributes, mlirOperationGetDiscardableAttribute(mlir, i), 0);
  MlirValues operands = {0}, results = {0};
  for (int i = 0; i < mlirOperationGetNumOperands(mlir); i++)
    PUSH(copier->context, operands, mlirOperationGetOperand(mlir, i));
  for (int i = 0; i < mlirOperationGetNumResults(mlir); i++) {
    PUSH(copier->context, results, mlirOperationGetResult(mlir, i));
    copy_value(copier, results.items[i])->owner = op;
  }
  op->operands = copy_values(copier, operands);
  op->results = copy_values(copier, results);
  for (int i = 0; i < mlirOperationGetNumRegions(mlir); i++)
    PUSH(copier->context, op->regions,
         copy_region(copier, mlirRegionGetFirstBlock(mlirOperationGetRegion(mlir, i))));
  return op;
}

static MlirLogicalResult record_complaint(MlirDiagnostic diagnostic, void *data) {
  IrParse *parse = data;
  if (!*parse->complaint.data && mlirDiagnosticGetSeverity(diagnostic) == MlirDiagnosticError) {
    mlirDiagnosticPrint(diagnostic, append_short, &parse->complaint);
    parse->complaint_location = mlirDiagnosticGetLocation(diagnostic);
  }
  return mlirLogicalResultSuccess();
}

static _Noreturn void fail_with_complaint(Context *context, const IrParse *parse) {
  MlirLocation at = parse->complaint_location;
  size_t offset = 0;
  if (at.ptr && is_in_generic_text(at))
    offset = generic_source_offset(&parse->generic, mlirLocationFileLineColRangeGetStartLine(at),
                                   mlirLocationFileLineColRangeGetStartColumn(at));
  Location where = source_file_locate(&parse->file, offset);
  fail(context, &where, NCC_MLIR_SYNTAX, "%s", parse->complaint.data);
}

static void release_mlir(void *data) {
  IrParse *parse = data;
  if (parse->module.ptr)
    mlirModuleDestroy(parse->module);
  mlirContextDestroy(parse->mlir);
}

static const void *symbol_key(const IrParse *parse, const char *name) {
  return mlirIdentifierGet(parse->mlir, mlirStringRefCreateFromCString(name)).ptr;
}

IrModule ir_parse(Context *context, const char *path, TextSpan text) {
  IrParse *parse = NEW(context, IrParse);
  parse->file = source_file_index(context, path, text);
  parse->generic = rewrite_to_generic(context, &parse->file);
  parse->mlir = mlirContextCreateWithThreading(false);
  context_defer(context, release_mlir, parse);
  mlirContextSetAllowUnregisteredDialects(parse->mlir, true);
  mlirContextAttachDiagnosticHandler(parse->mlir, record_complaint, parse, NULL);
  parse->module = mlirModuleCreateParse(
      parse->mlir, mlirStringRefCreate(parse->generic.text.data, parse->generic.text.length));
  if (!parse->module.ptr)
    fail_with_complaint(context, parse);
  const IrOp *root =
      copy_op(&(IrCopier){context, parse, {path}}, mlirModuleGetOperation(parse->module));
  while (root->regions.items->ops.count == 1 &&
         !strcmp(root->regions.items->ops.items[0]->name, "builtin.module"))
    root = root->regions.items->ops.items[0];
  FOR_EACH (op, root->regions.items->ops) {
    const char *name = ir_entry((*op)->attributes, "sym_name")->string;
    if (name)
      pointer_map_set(context, &parse->symbols, symbol_key(parse, name), (void *)*op);
  }
  return (IrModule){path, root, parse};
}

const IrOp *ir_symbol(const IrModule *module, const char *name) {
  return name ? pointer_map_get(&module->parse->symbols, symbol_key(module->parse, name)) : NULL;
}

Location ir_locate(const IrOp *op, Location outer) {
  const Location *own = &op->location;
  if (own->line) {
    outer.file = own->file;
    outer.line = own->line;
    outer.column = own->column;
  }
  if (op->is_users_source || !outer.source_file) {
    outer.source_file = own->source_file;
    outer.source_line = own->source_line;
  }
  outer.module = own->module ? own->module : outer.module;
  outer.is_backward |= own->is_backward;
  return outer;
}

const IrAttribute *ir_parse_attribute(Context *context, const IrModule *module, const char *text) {
  IrCopier copier = {context, module->parse, {module->path}};
  MlirAttribute mlir =
      mlirAttributeParseGet(module->parse->mlir, mlirStringRefCreateFromCString(text));
  return mlir.ptr ? copy_attribute(&copier, mlir, 0) : &absent;
}

const IrAttribute *ir_entry(const IrAttribute *dictionary, const char *name) {
  for (int i = 0; dictionary->kind == IR_DICTIONARY && i < dictionary->entries.count; i++)
    if (!strcmp(dictionary->entries.items[i].name, name))
      return dictionary->entries.items[i].value;
  return &absent;
}

const IrAttribute *ir_element(const IrAttribute *list, int index) {
  return list->kind == IR_LIST && index < list->entries.count ? list->entries.items[index].value
                                                              : &absent;
}
