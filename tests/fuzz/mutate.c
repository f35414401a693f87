// Changes whole words and numbers, since few changes of single bytes get past a text's parser.
#include "tests/fuzz/fuzz.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

static const char EDGE_NUMBERS[] =
    "0 0 1 1 1 2 2 3 4 5 7 16 31 32 33 127 128 129 255 256 513 4097 65535 65536 16777217 "
    "2147483647 2147483648 4294967296 1099511627776 4611686018427387904 9223372036854775807 ";

static int kind_of(char c) {
  return isdigit((unsigned char)c) ? 'n' : isalpha((unsigned char)c) || c == '_' ? 'w' : 0;
}

static Bytes token_at(Bytes text, size_t at) {
  int kind = kind_of(text.data[at]);
  size_t end = at + 1;
  while (kind && at && kind_of(text.data[at - 1]) == kind)
    at--;
  while (kind && end < text.length && kind_of(text.data[end]) == kind)
    end++;
  return (Bytes){text.data + at, end - at};
}

// The first token of the kind from a random place on, or else the last token.
static Bytes pick(Bytes text, int kind, unsigned *seed) {
  size_t at = rand_r(seed) % text.length;
  while (at + 1 < text.length && kind_of(text.data[at]) != kind)
    at++;
  return token_at(text, at);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  if (!size || rand_r(&seed) % 4 == 0)
    return LLVMFuzzerMutate(data, size, room);
  Bytes text = {(const char *)data, size}, edges = {EDGE_NUMBERS, sizeof EDGE_NUMBERS - 1};
  int kind = rand_r(&seed) % 4 ? 'n' : 'w';
  Bytes old = pick(text, kind, &seed);
  Bytes new = pick(kind == 'n' && rand_r(&seed) % 4 ? edges : text, kind, &seed);
  bool is_everywhere = rand_r(&seed) % 2; // which keeps a model's types consistent
  bool is_negated = kind == 'n' && rand_r(&seed) % 8 == 0;
  char *changed = malloc(room + size + sizeof EDGE_NUMBERS);
  size_t length = 0;
  for (size_t at = 0; at < size && length < room;) {
    Bytes token = token_at(text, at);
    at += token.length;
    if (token.data == old.data || (is_everywhere && token.length == old.length &&
                                   !memcmp(token.data, old.data, old.length))) {
      token = new;
      if (is_negated)
        changed[length++] = '-';
    }
    memcpy(changed + length, token.data, token.length);
    length += token.length;
  }
  length = length < room ? length : room;
  memcpy(data, changed, length);
  free(changed);
  return length;
}
