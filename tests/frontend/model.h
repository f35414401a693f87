// Runs the frontend on a model's text.
#pragma once

#include "frontend/errors.h"
#include "frontend/frontend.h"

#include <criterion/criterion.h>

// A function with no results around `body`, which starts on line 2.
#define MAIN(arguments, body) "func.func @main(" arguments ") {\n" body "\nreturn\n}\n"

#define F32 "tensor<f32>"
#define I32 "tensor<i32>"
#define VECTOR4 "tensor<4xf32>"
#define MATRIX "tensor<2x3xf32>"
// A region that applies one op to two f32 scalars.
#define COMBINER(name)                                                                             \
  "{ ^bb0(%p: " F32 ", %q: " F32 "): %r = stablehlo." name " %p, %q : " F32                        \
  "\n stablehlo.return %r : " F32 " }"

typedef struct Outcome {
  Context *context; // lasts until the next model is tried
  PenguinSource source;
  const Diagnostic *error; // NULL if the model printed
} Outcome;

Outcome try_model(const char *text, FrontendOptions options);
// Fails the test if the model is refused.
Outcome printed(const char *text);
// The Python holds each of the pieces that follow, in that order.
#define EXPECT_PRINTS(model, ...)                                                                  \
  expect_in_order(printed(model).source.text, (const char *[]){__VA_ARGS__, NULL})
void expect_in_order(const char *python, const char *const *pieces);
// The model is refused with that code, and the message holds `words`.
Diagnostic expect_refusal(const char *text, const char *code, const char *words);
int count_of(const char *text, const char *piece);
