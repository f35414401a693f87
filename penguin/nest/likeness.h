// What makes two nest-level statements alike, and what may differ between them.
#pragma once

#include "penguin/graph.h"
#include "support/form.h"

typedef struct TensorPlace {
  Tensor **place;
  bool is_write;
} TensorPlace;

// Where nest-level statements name tensors and locations. Those of one form list them alike.
typedef struct Places {
  VECTOR(TensorPlace) tensors;
  VECTOR(const Location **) locations;
} Places;

void add_places(Context *context, Places *places, Stmt *stmt);
// Adds all that instruction selection sees of a statement, but not which tensors it has.
void form_add_statement(Form *form, Stmt *stmt, const Places *places);
