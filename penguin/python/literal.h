// Python for the graph's values, shared by IRWriter and the NKI writer.
#pragma once

#include "penguin/python/python.h"
#include "support/literals.h"

// A quoted string on one line, whatever its bytes.
void print_python_string(Text *text, const char *string);
// Text that cannot end the comment that it is in.
void print_python_comment(Text *text, const char *string);
// `value=...`, or `bits=...` if no Python number would give the same bits back.
void print_python_scalar(Text *text, Scalar scalar);
// False, printing nothing, if only its bits can spell it.
bool print_python_number(Text *text, Scalar scalar);
// A call of the named class, with the scalar's type and value.
void print_python_immediate(Text *text, const char *class_name, Scalar scalar);

typedef struct CallStyle {
  const char *module, *immediate_class;
  void (*print_access)(void *data, const AccessPattern *access);
  void *data;
} CallStyle;

// The call of the instruction's class, up to its last keyword.
void print_python_instruction(Text *text, const IsaInstruction *isa, const CallStyle *style);
// Lists a constant among those to save, and returns its file's name.
const char *add_constant_file(Context *context, WrittenPython *written, const char *stem,
                              const Tensor *constant);
