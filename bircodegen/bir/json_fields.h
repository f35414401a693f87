// Reading typed fields of BIR's JSON. Each refuses a wrong one, at the record that holds it.
#pragma once

#include "bircodegen/bir/json_format.h"

#define MAX_NUMBER (INT64_C(1) << 61)

typedef struct NamedAxis {
  const BirAxis *axis;
  const struct NamedAxis *outer;
} NamedAxis;

typedef struct ReadStmt {
  BirStmt *stmt;
  const json_t *json;
} ReadStmt;

typedef struct JsonReader {
  Context *context;
  const char *path, *text;
  size_t length;
  const char *record; // the name of the allocation or statement being read
  BirModule *module;
  json_t *allocation_indices, *stmt_indices; // by name
  VECTOR(ReadStmt) stmts;
  const NamedAxis *axes;
} JsonReader;

_Noreturn void refuse_record(const JsonReader *reader, const char *format, ...) PRINTF_LIKE(2);
// NULL if it is absent or null.
const json_t *get_member(const json_t *object, const char *key);
int64_t as_integer(const JsonReader *reader, const json_t *value, const char *what, int64_t low,
                   int64_t high);
int64_t as_number(const JsonReader *reader, const json_t *value, const char *what);
int get_int_or(const JsonReader *reader, const json_t *object, const char *key, int fallback);
bool get_flag(const JsonReader *reader, const json_t *object, const char *key);
// The text belongs to the document.
const char *as_string(const JsonReader *reader, const json_t *value, const char *what);
const char *get_string(const JsonReader *reader, const json_t *object, const char *key);
const char *get_string_copy(const JsonReader *reader, const json_t *object, const char *key);
// An absent list is empty.
const json_t *get_list(const JsonReader *reader, const json_t *object, const char *key, int least,
                       int most);
int as_enum(const JsonReader *reader, const json_t *value, const char *what,
            const EnumNames *names);
int get_enum(const JsonReader *reader, const json_t *object, const char *key,
             const EnumNames *names);
DType get_type(const JsonReader *reader, const json_t *object);
// The number in a name such as "r3" or "I-17".
int number_in_name(const JsonReader *reader, const char *name, const char *prefix, int limit);
