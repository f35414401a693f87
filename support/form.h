// Tells which runs of instructions are the same but for the names of their axes and tensors.
//
// The caller describes one run after another: its instructions and control flow, and then whatever
// matters to it about each of `tensors.met`. Descriptions are compared in full, not by a digest.
#pragma once

#include "support/interner.h"
#include "support/isa.h"

// Gives ids numbers in the order in which a run meets them.
typedef struct Numbering {
  int *numbers; // by id, from 1; 0 if it has not been met
  VECTOR(int) met;
} Numbering;

typedef struct Form {
  Context *context;
  VECTOR(int64_t) words;
  Numbering axes, tensors;
  Interner known;
} Form;

Form form_create(Context *context, int axis_count, int tensor_count);
void form_add(Form *form, int64_t word);
void form_add_all(Form *form, const int64_t *words, int count);
#define FORM_ADD_ALL(form, ...)                                                                    \
  form_add_all(form, (const int64_t[]){__VA_ARGS__}, COUNT_OF(((const int64_t[]){__VA_ARGS__})))
void form_add_string(Form *form, const char *string); // which may be NULL
// Returns the tensor's place in `tensors.met`.
int form_add_tensor(Form *form, int id);
void form_add_expr(Form *form, const AffineExpr *expr); // which may be NULL
void form_add_axis(Form *form, const AffineAxis *axis);
void form_add_predicate(Form *form, AffinePredicate predicate);
void form_add_instruction(Form *form, const IsaInstruction *isa);
// Ends a run, and gives the number of its form. New ones count from 0.
int form_finish(Form *form);
