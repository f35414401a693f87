#include "runtime/pjrt/request.h"

#include "runtime/errors.h"

#include <inttypes.h>
#include <string.h>

// Field numbers, from compile_options.proto and xla_data.proto in openxla/xla.
enum { OPTIONS_BUILD = 3, OPTIONS_OVERRIDE = 7 };
enum { BUILD_REPLICAS = 4, BUILD_PARTITIONS = 5, BUILD_ASSIGNMENT = 9 };
enum { ASSIGNMENT_PARTITION = 3, PARTITION_DEVICES = 1 };
enum { MAP_KEY = 1, MAP_VALUE = 2 };
enum { OVERRIDE_STRING = 1, OVERRIDE_BOOL = 2, OVERRIDE_INTEGER = 3 };

enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

typedef struct ProtoField {
  int number; // 0 past the last
  uint64_t integer;
  Bytes bytes;
} ProtoField;

static Bytes take_bytes(Context *context, Bytes *rest, uint64_t length) {
  if (length > rest->length)
    fail(context, NULL, NCC_USAGE, "the compile options are cut short");
  Bytes taken = {rest->data, length};
  *rest = (Bytes){rest->data + length, rest->length - length};
  return taken;
}

static uint64_t take_varint(Context *context, Bytes *rest) {
  uint64_t value = 0, byte = 0x80;
  for (int shift = 0; byte & 0x80 && shift < 64; shift += 7) {
    byte = (unsigned char)*take_bytes(context, rest, 1).data;
    value |= (byte & 0x7F) << shift;
  }
  return value;
}

static ProtoField take_field(Context *context, Bytes *rest) {
  uint64_t tag = rest->length ? take_varint(context, rest) : 0, wire = tag & 7;
  ProtoField field = {(int)(tag >> 3)};
  if (tag && (wire == WIRE_VARINT || wire == WIRE_BYTES))
    field.integer = take_varint(context, rest);
  uint64_t fixed = wire == WIRE_64_BITS ? 8 : wire == WIRE_32_BITS ? 4 : 0;
  if (wire != WIRE_VARINT)
    field.bytes = take_bytes(context, rest, wire == WIRE_BYTES ? field.integer : fixed);
  return field;
}

// The next with that number, or else all zeros.
static ProtoField next_field(Context *context, Bytes *rest, int number) {
  ProtoField field = take_field(context, rest);
  while (field.number && field.number != number)
    field = take_field(context, rest);
  return field;
}

static ProtoField find_field(Context *context, Bytes message, int number) {
  return next_field(context, &message, number);
}

static const char *text_of(Context *context, Bytes bytes) {
  return context_strndup(context, bytes.data ? bytes.data : "", bytes.length);
}

static void read_setting(Context *context, CompileRequest *request, Bytes entry) {
  const char *name = text_of(context, find_field(context, entry, MAP_KEY).bytes);
  if (!strncmp(name, "xla_", strlen("xla_")))
    return;
  Bytes choice = find_field(context, entry, MAP_VALUE).bytes;
  ProtoField given = take_field(context, &choice);
  const char *value = NULL;
  switch (given.number) {
  case OVERRIDE_STRING: value = text_of(context, given.bytes); break;
  case OVERRIDE_BOOL: value = given.integer ? "true" : "false"; break;
  case OVERRIDE_INTEGER: value = context_format(context, "%" PRId64, (int64_t)given.integer); break;
  default: fail(context, NULL, NCC_USAGE, "give the compiler option '%s' as a string", name);
  }
  PUSH(context, request->settings, (PjrtSetting){name, value});
}

// Without an assignment, they are the first devices.
static void read_devices(Context *context, const PjrtClient *client, CompileRequest *request) {
  int count =
      client_device(context, client, (int64_t)request->replicas * request->partitions - 1)->id + 1;
  request->devices = NEW_ARRAY(context, int, count);
  Bytes rest = request->assignment;
  for (int partition = 0; partition < request->partitions; partition++) {
    Bytes listed = next_field(context, &rest, ASSIGNMENT_PARTITION).bytes;
    Bytes ids = find_field(context, listed, PARTITION_DEVICES).bytes;
    for (int at = partition; at < count; at += request->partitions) {
      int64_t id = request->assignment.length ? (int64_t)take_varint(context, &ids) : at;
      request->devices[at] = client_device(context, client, id)->id;
    }
  }
}

static int count_in(Context *context, Bytes build, int number) {
  int count = (int)find_field(context, build, number).integer;
  return count > 1 ? count : 1;
}

CompileRequest request_read(Context *context, const PjrtClient *client, Bytes proto) {
  proto.data = text_of(context, proto);
  Bytes build = find_field(context, proto, OPTIONS_BUILD).bytes, rest = proto;
  CompileRequest request = {proto, find_field(context, build, BUILD_ASSIGNMENT).bytes,
                            count_in(context, build, BUILD_REPLICAS),
                            count_in(context, build, BUILD_PARTITIONS)};
  read_devices(context, client, &request);
  for (ProtoField entry; (entry = next_field(context, &rest, OPTIONS_OVERRIDE)).number;)
    read_setting(context, &request, entry.bytes);
  return request;
}
