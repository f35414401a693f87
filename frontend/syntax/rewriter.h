// What the parts of the rewrite share.
#pragma once

#include "frontend/pointer_map.h"
#include "frontend/syntax/generic.h"

typedef struct Rewriter {
  Context *context;
  Scanner in;
  GenericText out;
  int depth;
  PointerMap aliases;
} Rewriter;

// Copies the definition of a type, attribute or location.
void rewrite_alias(Rewriter *rewriter);

// One op's parts. Each is written when generic order allows; regions go straight to the output.
typedef struct Draft {
  Rewriter *rewriter;
  const char *start;
  Span name;
  Spans operands;
  Spans attributes;                  // pieces of text, to be joined as they are
  Spans operand_types, result_types; // to be joined with commas
  Spans block_arguments;             // pieces of text for each region's entry block
  Span applied_op;                   // the whole body of a compact reduce
  int regions;
} Draft;

// Appends source text, remembering where it came from, or text made up by the caller.
void generic_put(Rewriter *rewriter, Span span);
void generic_put_list(Rewriter *rewriter, Spans spans);
// Reads a `{-# ... #-}` section, after all uses of its resources.
void generic_read_resources(Rewriter *rewriter, Span section);

// Starts an attribute; its value is whatever is then pushed onto draft->attributes.
void draft_begin_attribute(Draft *draft, Span name);
void draft_attribute(Draft *draft, const char *name, Span value);
// Takes in the entries of a dictionary, if one is next.
void draft_read_dictionary(Draft *draft);
// Reads a symbol, an enumerator or an attribute; the first two become strings.
bool draft_read_value(Draft *draft, Span name);
// The next `loc(...)`, or an empty span.
Span rewrite_read_location(Rewriter *rewriter);
void draft_begin_region(Draft *draft);
void draft_read_region(Draft *draft);

// Reads an op by its format; see frontend/source_ops.def.
void draft_read_format(Draft *draft, const char *format);
