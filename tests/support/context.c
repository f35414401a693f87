#include "support/context.h"

#include <criterion/criterion.h>
#include <string.h>

#include "support/text.h"

static void count_release(void *count) { ++*(int *)count; }

static void refuse(Context *context, void *released) {
  context_defer(context, count_release, released);
  fail(context, &(Location){"model.mlir", 3, 7}, NCC_INTERNAL, "%d is too many", 12);
}

Test(context, a_failure_unwinds_with_its_cause_and_releases_what_was_deferred) {
  Context *context = context_create();
  int released = 0;
  cr_assert_not(context_protect(context, refuse, &released));
  cr_assert_eq(released, 1);
  cr_assert_str_eq(context_error(context)->message, "12 is too many");
  cr_assert_eq(context_error(context)->location.column, 7);
  context_destroy(context);
}

static void overflow(Context *context, void *unused) {
  (void)unused;
  context_alloc(context, SIZE_MAX / 2, 4);
}

Test(context, an_overflowing_size_is_out_of_memory) {
  Context *context = context_create();
  cr_assert_not(context_protect(context, overflow, NULL));
  cr_assert_str_eq(context_error(context)->code, NCC_OUT_OF_HOST_MEMORY);
  context_destroy(context);
}

enum { PIECES = 1000, PIECE_BYTES = 100000 };

static void fill_pieces(Context *context, void *data) {
  char **pieces = data;
  context_map_ahead(context);
  for (int i = 0; i < PIECES; i++) {
    pieces[i] = NEW_ARRAY(context, char, PIECE_BYTES);
    cr_assert(!pieces[i][0] && !pieces[i][PIECE_BYTES - 1]);
    pieces[i][0] = pieces[i][PIECE_BYTES - 1] = (char)i;
  }
}

Test(context, mapping_ahead_keeps_what_was_written_meanwhile) {
  Context *context = context_create();
  char *pieces[PIECES];
  cr_assert(context_protect(context, fill_pieces, pieces));
  for (int i = 0; i < PIECES; i++)
    cr_assert(pieces[i][0] == (char)i && pieces[i][PIECE_BYTES - 1] == (char)i);
  context_destroy(context);
}

Test(context, vectors_and_texts_keep_their_contents_as_they_grow) {
  Context *context = context_create();
  VECTOR(int) numbers = {0};
  Text text = text_create(context);
  for (int number = 0; number < 100000; number++) {
    PUSH(context, numbers, number);
    text_printf(&text, "%d", number % 10);
  }
  FOR_EACH (number, numbers)
    cr_assert(*number == number - numbers.items && text.data[*number] == '0' + *number % 10);
  cr_assert_eq(text.length, 100000);
  context_destroy(context);
}

Test(context, rewinding_keeps_what_is_older_and_gives_zeros_again) {
  static const size_t sizes[] = {1, 100, 5000, 30000, 1 << 20};
  Context *context = context_create();
  const char *older = context_strdup(context, "older");
  PoolMark mark = context_mark(context);
  int released = 0;
  for (int round = 1; round <= 20; round++) {
    context_own(context, count_release, &released);
    for (int i = 0; i < 3 * round; i++) {
      size_t size = sizes[(i + round) % COUNT_OF(sizes)];
      char *bytes = context_alloc(context, size, 1);
      cr_assert(!*bytes && !memcmp(bytes, bytes + 1, size - 1));
      memset(bytes, 0xff, size);
    }
    context_rewind(context, mark);
    cr_assert_eq(released, round);
    cr_assert_str_eq(older, "older");
  }
  context_destroy(context);
}

static void refuse_in_scratch(Context *context, void *released) {
  context_defer(context, count_release, released);
  fail(context_scratch(context), NULL, NCC_INTERNAL, "from %s", "scratch");
}

Test(context, a_scratch_pool_fails_as_its_parent) {
  Context *context = context_create();
  int released = 0;
  cr_assert_not(context_protect(context, refuse_in_scratch, &released));
  cr_assert_eq(released, 1);
  cr_assert_str_eq(context_error(context)->message, "from scratch");
  context_destroy(context);
}
