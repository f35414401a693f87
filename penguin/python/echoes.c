#include "penguin/python/echoes.h"

#include <ctype.h>
#include <string.h>

#include "penguin/clone.h"
#include "support/interner.h"

typedef enum LineKind { LINE_OTHER, LINE_TENSOR, LINE_OP } LineKind;

typedef struct ScriptLine {
  const char *start, *end; // the end is at its newline
  LineKind kind;           // an op within a region is LINE_OTHER
  int first;               // the earliest line of its form
  bool is_executed;
  const char *name;     // a tensor's
  int rank;             // likewise
  bool has_form;        // all of it has been understood
  VECTOR(int) operands; // an op's sources and then its results, as lines
  int source_count;
  Location location;
  union { // what the line stands for, once the reader has come to it
    Tensor *tensor;
    const Stmt *stmt;
  };
} ScriptLine;

struct Echoes {
  Context *context;
  VECTOR(ScriptLine) lines;
  int *definitions; // by variable: one more than its line, or 0
  int variable_count;
  Text form; // of the line being read
  Interner forms;
  VECTOR(int) first_lines; // by form
  int next_tensor, next_op;
};

// The unread part of a line. The functions that read it give false for any unexpected spelling.
typedef struct LineRest {
  const char *at, *end;
} LineRest;

static bool take(LineRest *rest, const char *word) {
  size_t length = strlen(word);
  bool is_there = (size_t)(rest->end - rest->at) >= length && !memcmp(rest->at, word, length);
  rest->at += is_there ? length : 0;
  return is_there;
}

static bool take_number(LineRest *rest, int *number) {
  const char *start = rest->at;
  for (*number = 0; isdigit((unsigned char)*rest->at) && *number < INT32_MAX / 10; rest->at++)
    *number = *number * 10 + (*rest->at - '0');
  return rest->at > start;
}

// Only a string without escapes, which Python reads as it stands.
static bool take_string(Context *context, LineRest *rest, const char **string) {
  if (!take(rest, "\""))
    return false;
  size_t length = strcspn(rest->at, "\"\\\n");
  *string = context_strndup(context, rest->at, length);
  rest->at += length;
  return take(rest, "\"");
}

// Adds all that precedes the word to the line's form.
static bool keep_until(Echoes *self, LineRest *rest, const char *word) {
  const char *found = memmem(rest->at, rest->end - rest->at, word, strlen(word));
  if (!found)
    return false;
  text_append(&self->form, rest->at, found - rest->at);
  rest->at = found + strlen(word);
  return true;
}

// -1 if no line so far defines it.
static int defining_line(const Echoes *self, int variable) {
  return variable < self->variable_count ? self->definitions[variable] - 1 : -1;
}

static bool read_tensor_line(Echoes *self, LineRest *rest, ScriptLine *line) {
  int id = 0, size = 0;
  if (!take_string(self->context, rest, &line->name) || !take(rest, ", shape=("))
    return false;
  for (LineRest shape = *rest; take_number(&shape, &size); take(&shape, ", "))
    line->rank++;
  if (!keep_until(self, rest, ", id=") || !take_number(rest, &id))
    return false;
  text_append(&self->form, rest->at, rest->end - rest->at);
  return true;
}

// An operand's rank is part of the form, since axes may count back from the last.
static bool take_operands(Echoes *self, LineRest *rest, ScriptLine *line) {
  for (int variable = 0; take(rest, "v") && take_number(rest, &variable); take(rest, ", ")) {
    int operand = defining_line(self, variable);
    if (operand < 0 || self->lines.items[operand].kind != LINE_TENSOR ||
        !self->lines.items[operand].has_form)
      return false;
    PUSH(self->context, line->operands, operand);
    text_append(&self->form, &(char){(char)('a' + self->lines.items[operand].rank)}, 1);
  }
  text_puts(&self->form, "]");
  return take(rest, "]");
}

static bool take_location(Context *context, LineRest *rest, Location *location) {
  int hlo_id = 0;
  if (!take(rest, "m1.DebugLocation(tensor_op_name=") ||
      !take_string(context, rest, &location->op_name) || !take(rest, ", file=") ||
      !take_string(context, rest, &location->source_file) || !take(rest, ", line=") ||
      !take_number(rest, &location->source_line) || !take(rest, ", column=0, hlo_id=") ||
      !take_number(rest, &hlo_id) || !take(rest, ", model_file=model_file, model_line=") ||
      !take_number(rest, &location->line) || !take(rest, ", model_column=") ||
      !take_number(rest, &location->column) ||
      (take(rest, ", module=") && !take_string(context, rest, &location->module)))
    return false;
  location->is_backward = take(rest, ", backward=1");
  location->op_name = *location->op_name ? location->op_name : NULL;
  location->source_file = *location->source_file ? location->source_file : NULL;
  return take(rest, "))") && rest->at == rest->end;
}

static bool read_op_line(Echoes *self, LineRest *rest, ScriptLine *line) {
  int id = 0;
  if (!take_operands(self, rest, line))
    return false;
  line->source_count = line->operands.count;
  return take(rest, ", dsts=[") && take_operands(self, rest, line) &&
         keep_until(self, rest, ", id=") && take_number(rest, &id) &&
         take(rest, ", parent=v0, dl=") && take_location(self->context, rest, &line->location);
}

// Whether an op joins the function's own body. The user's text may spell anything, so strings are
// stepped over.
static bool is_outside_regions(LineRest rest) {
  for (char quote = 0; rest.at < rest.end; rest.at++) {
    if (quote && *rest.at == '\\')
      rest.at++;
    else if (quote ? *rest.at == quote : *rest.at == '"' || *rest.at == '\'')
      quote = (char)(quote ? 0 : *rest.at);
    else if (!quote && *rest.at == ',' && take(&(LineRest){rest.at, rest.end}, ", parent=v"))
      return take(&rest, ", parent=v0,");
  }
  return false;
}

// Gives the line its kind, and returns whether it has a form too.
static bool read_line(Echoes *self, ScriptLine *line) {
  LineRest rest = {line->start, line->end};
  int variable = 0;
  if (!take(&rest, "v") || !take_number(&rest, &variable) || !take(&rest, " = ") ||
      variable >= self->variable_count || !keep_until(self, &rest, "("))
    return false;
  self->definitions[variable] = self->lines.count + 1;
  if (take(&rest, "name=")) {
    line->kind = LINE_TENSOR;
    return read_tensor_line(self, &rest, line);
  }
  if (!take(&rest, "srcs=["))
    return false;
  bool has_form = read_op_line(self, &rest, line);
  if (has_form || is_outside_regions((LineRest){line->start, line->end}))
    line->kind = LINE_OP;
  return has_form;
}

static void add_line(Echoes *self, const char *start, const char *end) {
  ScriptLine line = {start, end, .first = self->lines.count};
  self->form.length = 0;
  line.has_form = read_line(self, &line);
  if (line.has_form) {
    int form = intern(self->context, &self->forms, self->form.data, self->form.length);
    if (form == self->first_lines.count)
      PUSH(self->context, self->first_lines, line.first);
    line.first = self->first_lines.items[form];
  }
  line.is_executed = line.first == self->lines.count;
  PUSH(self->context, self->lines, line);
}

// Python needs every variable that an executed line names. A later one is only spelled in a string.
static void execute_definitions(Echoes *self, const ScriptLine *line) {
  for (LineRest rest = {line->start, line->end};
       (rest.at = memchr(rest.at, 'v', rest.end - rest.at));) {
    int variable = 0;
    rest.at++;
    int definition = take_number(&rest, &variable) ? defining_line(self, variable) : -1;
    if (definition >= 0 && definition < line - self->lines.items)
      self->lines.items[definition].is_executed = true;
  }
}

static void write_executed(const Echoes *self, Text *shortened) {
  int tensors = 0, ops = 0;
  FOR_EACH (line, self->lines) {
    if (!line->is_executed) {
      ++*(line->kind == LINE_TENSOR ? &tensors : &ops);
      continue;
    }
    if (tensors || ops)
      text_printf(shortened, "v0._leave_room(%d, %d)\n", tensors, ops);
    tensors = ops = 0;
    text_append(shortened, line->start, line->end + 1 - line->start);
  }
}

Echoes *echoes_find(const char *text, size_t length, Text *shortened) {
  enum { SHORTEST_DEFINITION = 16 };
  Context *context = shortened->context;
  Echoes *self = NEW(context, Echoes);
  int variables = (int)(length / SHORTEST_DEFINITION) + 1;
  *self = (Echoes){context, .definitions = NEW_ARRAY(context, int, variables), variables,
                   text_create(context)};
  int lines = 0;
  for (const char *at = text; (at = memchr(at, '\n', text + length - at)); at++)
    lines++;
  RESERVE(context, self->lines, lines);
  for (const char *end = NULL, *at = text; (end = memchr(at, '\n', text + length - at));
       at = end + 1)
    add_line(self, at, end);
  for (int i = self->lines.count - 1; i >= 0; i--)
    if (self->lines.items[i].is_executed)
      execute_definitions(self, &self->lines.items[i]);
  write_executed(self, shortened);
  return self;
}

// NULL past the last, where loading adds copies of outputs.
static ScriptLine *next_line(Echoes *self, int *next, LineKind kind) {
  while (*next < self->lines.count && self->lines.items[*next].kind != kind)
    ++*next;
  return *next < self->lines.count ? &self->lines.items[(*next)++] : NULL;
}

void echoes_note_tensor(Echoes *echoes, Tensor *tensor) {
  next_line(echoes, &echoes->next_tensor, LINE_TENSOR)->tensor = tensor;
}

void echoes_make_tensor(Echoes *echoes, Function *function) {
  ScriptLine *line = next_line(echoes, &echoes->next_tensor, LINE_TENSOR);
  const Tensor *first = echoes->lines.items[line->first].tensor;
  Tensor *tensor = line->tensor =
      tensor_create(echoes->context, function, line->name, first->dtype, &first->shape);
  tensor->attributes = attributes_clone(echoes->context, &first->attributes);
  if (first->kind == TENSOR_SPLAT) { // any other kind comes from a later line
    tensor->kind = TENSOR_SPLAT;
    tensor->value = first->value;
  }
}

void echoes_note_op(Echoes *echoes, const Stmt *stmt) {
  ScriptLine *line = next_line(echoes, &echoes->next_op, LINE_OP);
  if (line)
    line->stmt = stmt;
}

Stmt *echoes_make_op(Echoes *echoes, Function *function) {
  Context *context = echoes->context;
  ScriptLine *line = next_line(echoes, &echoes->next_op, LINE_OP);
  const Stmt *first = echoes->lines.items[line->first].stmt;
  line->location.file = first->location->file;
  Stmt *stmt = stmt_create(context, function, STMT_OP, &line->location);
  stmt->op.kind = first->op.kind;
  stmt->op.attributes = attributes_clone(context, &first->op.attributes);
  for (int i = 0; i < line->operands.count; i++) {
    Tensors *side = i < line->source_count ? &stmt->op.srcs : &stmt->op.dsts;
    PUSH(context, *side, echoes->lines.items[line->operands.items[i]].tensor);
  }
  return stmt;
}
