// Reads the nodes that executed Python has left into the graph.
//
// No Python code runs meanwhile and every reference is borrowed, so any of these may fail.
#pragma once

#include "penguin/python/interpreter.h"

#include "penguin/python/echoes.h"
#include "penguin/python/spelling.h"

enum { MAX_READ_DEPTH = 400 };

typedef struct Reader {
  Context *context;
  const PythonScript *script;
  Function *function;
  Echoes *echoes;        // NULL if every line was executed
  const Location *where; // of the node being read
  int depth;
  PyObject *axis_nodes;
  const AffineAxis **axes; // one for each of those, made on first use
} Reader;

// A Python value, with the keyword to blame for it. `object` is NULL if it is absent or None.
typedef struct Field {
  PyObject *object;
  const char *name;
} Field;

_Noreturn void fail_value(Reader *reader, Field value, const char *expected);
void reader_descend(Reader *reader);

// Whether the value's class has that name.
bool value_is(Field value, const char *class_name);
// The node's attributes, as a dict.
PyObject *node_keywords(Reader *reader, Field node);
Field node_field(Reader *reader, Field node, const char *name);
// An absent list is empty.
int list_length(Reader *reader, Field list);
Field list_item(Reader *reader, Field list, int index);

bool read_bool(Reader *reader, Field value); // false if absent
int64_t read_int(Reader *reader, Field value);
int64_t read_int_or(Reader *reader, Field value, int64_t absent);
// For a C int.
int read_small_int(Reader *reader, Field value, int absent);
// The number read, which is at most `capacity`.
int read_ints(Reader *reader, Field list, int64_t *values, int capacity);
const char *read_string(Reader *reader, Field value);                 // NULL if absent
int read_choice(Reader *reader, Field value, const EnumNames *names); // 0 if absent
DType read_dtype(Reader *reader, Field value);
ScalarOp read_callable(Reader *reader, Field value);
// From the node's `value` or `bits`.
Scalar read_scalar(Reader *reader, Field node, DType dtype);
// A dict's entries, without those named in `skipped`, which ends with NULL.
Attributes read_attributes(Reader *reader, PyObject *dict, const char *const *skipped);

// From the node's `dl` and the line that made it.
const Location *read_location(Reader *reader, Field node);
Tensor *read_tensor(Reader *reader, Field value);
Block read_block(Reader *reader, Field list);
// Fills in any statement but a tensor op.
void read_lowered_stmt(Reader *reader, Field node, Stmt *stmt);
Function *read_function(Context *context, const PythonScript *script, Echoes *echoes,
                        PyObject *object);
