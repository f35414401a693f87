#include "support/target.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/errors.h"

typedef struct Loading {
  const char *path;
  Target target;
  char error[2048];
} Loading;

static void load(Context *context, void *data) {
  Loading *loading = data;
  loading->target = *target_load(context, loading->path);
}

static Loading load_named(const char *path) {
  Context *context = context_create();
  Loading loading = {path};
  if (!context_protect(context, load, &loading))
    (void)snprintf(loading.error, sizeof loading.error, "%s %s", context_error(context)->code,
                   context_error(context)->message);
  context_destroy(context);
  return loading;
}

static Loading load_text(const char *json) {
  char path[] = "/tmp/tonga-target-XXXXXX";
  int file = mkstemp(path);
  cr_assert_eq(write(file, json, strlen(json)), (ssize_t)strlen(json));
  close(file);
  Loading loading = load_named(path);
  unlink(path);
  return loading;
}

Test(target, chips_have_their_documented_sizes) {
  cr_expect_eq(load_named("inf2").target.sbuf_partition_bytes, 192L << 10);
  cr_expect_eq(load_named("trn2").target.sbuf_partition_bytes, 224L << 10);
  cr_expect_eq(load_named("trn3").target.generation, 4);
  cr_expect(strstr(load_named("trn9").error, NCC_UNKNOWN_TARGET));
}

Test(target, a_file_overrides_its_base) {
  Loading loading = load_text("\xEF\xBB\xBF{\"tensor_ghz\": 3,\r\n \"base\": \"trn2\", "
                              "\"version\": 1, \"psum_banks\": 16.0}\r\n");
  cr_assert_str_empty(loading.error);
  cr_expect_eq(loading.target.tensor_ghz, 3);
  cr_expect_eq(loading.target.psum_banks, 16);
  cr_expect_eq(loading.target.vector_ghz, 0.96);
}

Test(target, a_file_gives_and_takes_capabilities) {
  Loading loading = load_text("{\"base\": \"trn2\", \"has_mx\": true, \"has_top_k\": false}");
  cr_assert_str_empty(loading.error);
  cr_expect(loading.target.has_mx && !loading.target.has_top_k);
  cr_expect(loading.target.has_double_row && !loading.target.has_exponential);
}

Test(target, a_bad_file_is_told_what_is_wrong) {
  static const char *const cases[][2] = {
      {"{\"tensor_gz\": 3}", "unknown key \"tensor_gz\""},
      {"{\"tensor_ghz\": 0}", "\"tensor_ghz\" must be a number from"},
      {"{\"launch_ns\": \"0\"}", "\"launch_ns\" must be a number"},
      {"{\"psum_banks\": 2.5}", "a whole number"},
      {"{\"has_mx\": 1}", "\"has_mx\" must be true or false"},
      {"{\"psum_banks\": true}", "a whole number"},
      {"{\"version\": 2}", "\"version\" must be 1"},
      {"{\"base\": 1}", "\"base\" must be"},
      {"{\"launch_ns\": 1, \"launch_ns\": 2}", "duplicate"},
      {"[]", "one object"},
      {"{", "must be JSON"}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    Loading loading = load_text(cases[i][0]);
    cr_expect(strstr(loading.error, NCC_BAD_TARGET_FILE) && strstr(loading.error, cases[i][1]),
              "%s: %s", cases[i][0], loading.error);
  }
}
