// Numbers, strings, lists and keywords.
#include "penguin/python/reader.h"

#include "penguin/errors.h"

#include <limits.h>
#include <string.h>

void fail_value(Reader *reader, Field value, const char *expected) {
  PyErr_Clear();
  fail(reader->context, reader->where, NCC_BAD_KEYWORD, "%s %s %s", value.name,
       value.object ? "must be" : "is missing; give", expected);
}

void reader_descend(Reader *reader) {
  if (++reader->depth > MAX_READ_DEPTH)
    fail(reader->context, reader->where, NCC_BAD_GRAPH,
         "this nests more than %d deep, or contains itself", MAX_READ_DEPTH);
}

static Field named(PyObject *object, const char *name) {
  return (Field){object == Py_None ? NULL : object, name};
}

bool value_is(Field value, const char *class_name) {
  PyObject *name = value.object ? PyType_GetName(Py_TYPE(value.object)) : NULL;
  bool matches = name && PyUnicode_CompareWithASCIIString(name, class_name) == 0;
  Py_XDECREF(name);
  return matches;
}

static bool value_is_list(Field value) {
  return value.object && (PyList_Check(value.object) || PyTuple_Check(value.object));
}

PyObject *node_keywords(Reader *reader, Field node) {
  PyObject *dict = node.object ? PyObject_GenericGetDict(node.object, NULL) : NULL;
  if (!dict)
    fail_value(reader, node, "a Penguin object");
  Py_DECREF(dict); // the node keeps it
  return dict;
}

Field node_field(Reader *reader, Field node, const char *name) {
  return named(PyDict_GetItemString(node_keywords(reader, node), name), name);
}

int list_length(Reader *reader, Field list) {
  if (!list.object)
    return 0;
  if (!value_is_list(list))
    fail_value(reader, list, "a list");
  return (int)(PyList_Check(list.object) ? PyList_Size(list.object) : PyTuple_Size(list.object));
}

Field list_item(Reader *reader, Field list, int index) {
  if (index >= list_length(reader, list))
    fail_value(reader, list, context_format(reader->context, "a list of %d items", index + 1));
  bool is_list = PyList_Check(list.object);
  return named((is_list ? PyList_GetItem : PyTuple_GetItem)(list.object, index), list.name);
}

int64_t read_int(Reader *reader, Field value) {
  int64_t number = value.object ? PyLong_AsLongLong(value.object) : 0;
  if (!value.object || (number == -1 && PyErr_Occurred()))
    fail_value(reader, value, "an integer of at most 64 bits");
  return number;
}

int64_t read_int_or(Reader *reader, Field value, int64_t absent) {
  return value.object ? read_int(reader, value) : absent;
}

bool read_bool(Reader *reader, Field value) { return read_int_or(reader, value, 0) != 0; }

int read_small_int(Reader *reader, Field value, int absent) {
  int64_t number = read_int_or(reader, value, absent);
  if (number < INT_MIN || number > INT_MAX)
    fail_value(reader, value, "an integer of at most 32 bits");
  return (int)number;
}

int read_ints(Reader *reader, Field list, int64_t *values, int capacity) {
  int count = list_length(reader, list);
  if (count > capacity)
    fail_value(reader, list, context_format(reader->context, "at most %d integers", capacity));
  for (int i = 0; i < count; i++)
    values[i] = read_int(reader, list_item(reader, list, i));
  return count;
}

static const char *borrow_string(Reader *reader, Field value) {
  const char *text = value.object ? PyUnicode_AsUTF8AndSize(value.object, NULL) : NULL;
  if (!text)
    fail_value(reader, value, "a string");
  return text;
}

const char *read_string(Reader *reader, Field value) {
  if (!value.object)
    return NULL;
  if (!PyUnicode_Check(value.object))
    fail_value(reader, value, "a string");
  const char *text = PyUnicode_AsUTF8AndSize(value.object, NULL);
  if (text)
    return context_strdup(reader->context, text);
  PyErr_Clear(); // a file name that is not UTF-8
  PyObject *bytes = PyUnicode_AsEncodedString(value.object, "utf-8", "surrogateescape");
  if (!bytes)
    fail_value(reader, value, "valid Unicode");
  context_defer(reader->context, (void (*)(void *))Py_DecRef, bytes);
  return context_strdup(reader->context, PyBytes_AsString(bytes));
}

int read_choice(Reader *reader, Field value, const EnumNames *names) {
  int choice = value.object ? enum_find(names, borrow_string(reader, value)) : 0;
  if (choice >= 0)
    return choice;
  Text expected = text_create(reader->context);
  for (int i = 0; i < names->count; i++)
    text_printf(&expected, "%s%s", i ? ", " : "one of ", enum_name(names, i));
  fail_value(reader, value, expected.data);
}

DType read_dtype(Reader *reader, Field value) {
  DType dtype = dtype_find(SPELLING_PENGUIN, borrow_string(reader, value));
  if (dtype == DTYPE_NONE)
    fail_value(reader, value, "an element type such as \"float32\"");
  return dtype;
}

ScalarOp read_callable(Reader *reader, Field value) {
  if (!value_is(value, "Callable"))
    fail_value(reader, value, "a function such as np.add");
  return (ScalarOp)read_int(reader, node_field(reader, value, "index"));
}

static double read_real(Reader *reader, Field value) {
  double number = value.object ? PyFloat_AsDouble(value.object) : 0;
  if (!value.object || (number == -1 && PyErr_Occurred()))
    fail_value(reader, value, "a number");
  return number;
}

static Scalar scalar_of_bits(Reader *reader, Field value, DType dtype) {
  if (!PyLong_Check(value.object))
    fail_value(reader, value, "an integer");
  uint64_t bits = PyLong_AsUnsignedLongLongMask(value.object);
  int width = 8 * dtype_bytes(dtype);
  return (Scalar){dtype, width < 64 ? bits & ((UINT64_C(1) << width) - 1) : bits};
}

Scalar read_scalar(Reader *reader, Field node, DType dtype) {
  Field bits = node_field(reader, node, "bits"), value = node_field(reader, node, "value");
  if (bits.object)
    return scalar_of_bits(reader, bits, dtype);
  if (value.object && PyLong_Check(value.object) && dtype_is_integer(dtype))
    return scalar_of_bits(reader, value, dtype);
  if (value.object && PyComplex_Check(value.object) && dtype == DTYPE_C64) {
    Scalar real = scalar_from_double(DTYPE_F32, PyComplex_RealAsDouble(value.object));
    Scalar imaginary = scalar_from_double(DTYPE_F32, PyComplex_ImagAsDouble(value.object));
    return (Scalar){dtype, real.bits | imaginary.bits << 32};
  }
  double number = read_real(reader, value);
  if (dtype_info(dtype)->kind != KIND_PACKED)
    return scalar_from_double(dtype, number);
  if (number != 0)
    fail_value(reader, value, "0 for a packed type");
  return (Scalar){dtype, 0};
}

// Integers past 63 bits keep their low 64, as a uint64 argument needs.
static Attribute read_attribute(Reader *reader, Field value, const char *name) {
  PyObject *object = value.object;
  if (!object)
    return (Attribute){name, ATTRIBUTE_NONE};
  if (PyLong_Check(object))
    return (Attribute){name, ATTRIBUTE_INT, .integer = PyLong_AsUnsignedLongLongMask(object)};
  if (PyUnicode_Check(object))
    return (Attribute){name, ATTRIBUTE_STRING, .string = read_string(reader, value)};
  if (value_is(value, "Callable"))
    return (Attribute){name, ATTRIBUTE_CALLABLE, .callable = read_callable(reader, value)};
  if (!value_is_list(value) && PyIndex_Check(object))
    return (Attribute){name, ATTRIBUTE_INT, .integer = read_int(reader, value)};
  if (!value_is_list(value) && PyNumber_Check(object))
    return (Attribute){name, ATTRIBUTE_FLOAT, .real = read_real(reader, value)};
  // What no pass could read, such as a view or a dict of the vendor's, is dropped.
  Attribute list = {name, value_is_list(value) ? ATTRIBUTE_LIST : ATTRIBUTE_NONE};
  reader_descend(reader);
  for (int i = 0; list.kind == ATTRIBUTE_LIST && i < list_length(reader, value); i++)
    PUSH(reader->context, list.list, read_attribute(reader, list_item(reader, value, i), NULL));
  reader->depth--;
  return list;
}

static bool is_listed(const char *name, const char *const *names) {
  while (*names && strcmp(*names, name) != 0)
    names++;
  return *names != NULL;
}

Attributes read_attributes(Reader *reader, PyObject *dict, const char *const *skipped) {
  Attributes attributes = {0};
  PyObject *key = NULL, *object = NULL;
  for (Py_ssize_t at = 0; dict && PyDict_Next(dict, &at, &key, &object);) {
    const char *name = borrow_string(reader, (Field){key, "an attribute's name"});
    if (is_listed(name, skipped))
      continue;
    name = context_strdup(reader->context, name);
    Attribute attribute = read_attribute(reader, named(object, name), name);
    if (attribute.kind != ATTRIBUTE_NONE)
      PUSH(reader->context, attributes, attribute);
  }
  return attributes;
}
