// The plugin from C, where the sanitizers can watch it. Compiling needs jaxlib, so these load a
// saved program; tests/python/test_pjrt.py has the rest.
#include "runtime/errors.h"
#include "runtime/pjrt/plugin.h"
#include "runtime/tonga.h"
#include "support/text.h"

#include <criterion/criterion.h>
#include <string.h>

enum { FLOAT32 = 11 };

static const char SQUARE[] =
    "func.func @main(%x: tensor<2x2xf32> {tf.aliasing_output = 0 : i32}) -> tensor<2x2xf32> {\n"
    "  %0 = stablehlo.multiply %x, %x : tensor<2x2xf32>\n"
    "  return %0 : tensor<2x2xf32>\n"
    "}\n";
static const char INTERFACE[] =
    "{\"name\": \"square\", \"inputs\": [{\"is_donated\": true}], \"outputs\": [{}]}";
// executable_build_options {device_assignment {1 replica, 1 partition, {device 1}}}
static const char ON_DEVICE_1[] = "\x1A\x0B\x4A\x09\x08\x01\x10\x01\x1A\x03\x0A\x01\x01";

static PjrtError *call(PjrtSlot slot, void *args) {
  return ((PjrtError * (*)(void *)) pjrt_table()->functions[slot])(args);
}

static void expect_error(PjrtError *error, const char *code) {
  cr_assert_not_null(error);
  const PjrtErrorMethods *methods = *(const PjrtErrorMethods **)error;
  const char *text = NULL;
  size_t length = 0;
  methods->message(error, &text, &length);
  cr_expect_not_null(strstr(text, code), "%s", text);
  methods->destroy(error);
}

static void destroy(PjrtSlot slot, void *handle) {
  cr_assert_null(call(slot, &(PjrtHandleArgs){.handle = handle}));
}

static void *create_client(void) {
  PjrtCreateArgs args = {{sizeof args}};
  cr_assert_null(call(SLOT_CLIENT_CREATE, &args));
  return args.client;
}

static void append(void *text, const void *bytes, size_t length) {
  text_append(text, bytes, length);
}

static Text saved_square(Context *context) {
  Text saved = text_create(context);
  TongaProgram *program = NULL;
  text_append(&saved, INTERFACE, sizeof INTERFACE);
  text_append(&saved, SQUARE, sizeof SQUARE);
  cr_assert_null(tonga_compile("square.mlir", SQUARE, strlen(SQUARE), NULL, &program));
  cr_assert_null(tonga_program_serialize(program, append, &saved));
  tonga_program_destroy(program);
  text_append(&saved, "", 1);
  text_append(&saved, ON_DEVICE_1, strlen(ON_DEVICE_1));
  return saved;
}

static void *put_transposed(void *client, int id, const float data[4]) {
  PjrtFindArgs found = {.client = client, id};
  cr_assert_null(call(SLOT_CLIENT_FIND_DEVICE, &found));
  PjrtPutArgs args = {.client = client,
                      (const char *)data,
                      FLOAT32,
                      (int64_t[]){2, 2},
                      2,
                      (int64_t[]){4, 8},
                      2,
                      .device = found.device};
  cr_assert_null(call(SLOT_CLIENT_PUT, &args));
  return args.buffer;
}

static PjrtError *execute(void *executable, void *input, void **output) {
  void *const *inputs = &input;
  return call(SLOT_LOADED_EXECUTE,
              &(PjrtExecuteArgs){.executable = executable, NULL, &inputs, 1, 1, &output});
}

Test(pjrt, a_saved_program_runs_on_its_device_after_its_client_is_gone) {
  Context *context = context_create();
  Text saved = saved_square(context);
  void *client = create_client(), *output = NULL;
  PjrtDeserializeArgs load = {.client = client, saved.data, saved.length};
  cr_assert_null(call(SLOT_CLIENT_DESERIALIZE, &load));
  const float values[] = {1, 2, 3, 4}, squares[] = {1, 9, 4, 16};
  void *elsewhere = put_transposed(client, 0, values), *input = put_transposed(client, 1, values);
  destroy(SLOT_CLIENT_DESTROY, client);

  expect_error(execute(load.executable, elsewhere, &output), "is on device 0");
  float got[4];
  cr_expect_null(call(SLOT_BUFFER_GET, &(PjrtGetArgs){.buffer = elsewhere, NULL, got, sizeof got}));
  cr_assert_null(execute(load.executable, input, &output));
  cr_assert_null(call(SLOT_BUFFER_GET, &(PjrtGetArgs){.buffer = output, NULL, got, sizeof got}));
  cr_expect_arr_eq(got, squares, sizeof got);
  destroy(SLOT_BUFFER_DESTROY, output);
  expect_error(execute(load.executable, input, &output), NCC_BAD_BUFFER);

  PjrtLentArgs again = {.handle = load.executable};
  cr_assert_null(call(SLOT_EXECUTABLE_SERIALIZE, &again));
  cr_assert_eq(again.count, saved.length);
  cr_expect_arr_eq(again.items, saved.data, saved.length);
  again.release(again.owner);
  destroy(SLOT_LOADED_DESTROY, load.executable);
  destroy(SLOT_BUFFER_DESTROY, input);
  destroy(SLOT_BUFFER_DESTROY, elsewhere);
  context_destroy(context);
}

Test(pjrt, a_saved_program_that_is_cut_short_is_refused) {
  Context *context = context_create();
  Text saved = saved_square(context);
  void *client = create_client();
  const size_t lengths[] = {0, sizeof INTERFACE, saved.length / 2, saved.length - 1};
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    const char *bytes = context_copy(context, saved.data, lengths[i], 1);
    expect_error(
        call(SLOT_CLIENT_DESERIALIZE, &(PjrtDeserializeArgs){.client = client, bytes, lengths[i]}),
        i + 1 < COUNT_OF(lengths) ? NCC_NOT_A_MODEL : "cut short");
  }
  destroy(SLOT_CLIENT_DESTROY, client);
  context_destroy(context);
}

Test(pjrt, an_older_caller_is_refused) {
  expect_error(call(SLOT_CLIENT_CREATE, &(PjrtCreateArgs){{offsetof(PjrtCreateArgs, client)}}),
               "older than the plugin's");
}
