// A few aliases that name each other can stand for a type or attribute of any size or depth, which
// MLIR would then try to print in a diagnostic.
#include "frontend/errors.h"
#include "frontend/model_limits.h"
#include "frontend/syntax/rewriter.h"

typedef struct AliasSize {
  size_t bytes;
  int depth;
} AliasSize;

// FNV-1a. Two names that collide only share a size.
static const void *key_of(TextSpan name) {
  uintptr_t hash = 0xCBF29CE484222325;
  for (size_t i = 0; i < name.length; i++)
    hash = (hash ^ (unsigned char)name.start[i]) * 0x100000001B3;
  return (const void *)(hash | 1); // NOLINT(performance-no-int-to-ptr)
}

static AliasSize expand(const PointerMap *aliases, Scanner *value) {
  AliasSize whole = {value->end - value->at, 1};
  for (TextSpan word; (word = scan_token(value)).length;) {
    const AliasSize *part = pointer_map_get(aliases, key_of(word));
    whole.bytes += part ? part->bytes : 0;
    whole.depth = part && part->depth >= whole.depth ? part->depth + 1 : whole.depth;
  }
  return whole;
}

void rewrite_alias(SyntaxRewriter *rewriter) {
  TextSpan line = scan_line(&rewriter->in);
  generic_put(rewriter, line);
  text_puts(&rewriter->out.text, "\n");
  Scanner in = scan_within(&rewriter->in, line);
  TextSpan name = scan_word(&in);
  if (!scan_accept(&in, "=") || scan_accept(&in, "loc")) // locations are never printed
    return;
  AliasSize *expansion = NEW(rewriter->context, AliasSize);
  *expansion = expand(&rewriter->aliases, &in);
  in.at = line.start;
  if (expansion->depth > MAX_SYNTAX_DEPTH ||
      expansion->bytes > in.file->text.length + MAX_ALIAS_GROWTH)
    scan_fail(&in, NCC_MODEL_LIMIT,
              "this alias nests more than %d deep, or stands for over 1 MiB more text than the "
              "file has; flatten the type or attribute",
              MAX_SYNTAX_DEPTH);
  pointer_map_set(rewriter->context, &rewriter->aliases, key_of(name), expansion);
}
