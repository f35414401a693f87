// Error codes of the support library.
#pragma once

// --target names neither a chip nor a file.
#define NCC_UNKNOWN_TARGET "NCC_ETGT001"
// A target file is not JSON, or has an unknown key or a value out of range.
#define NCC_BAD_TARGET_FILE "NCC_ETGT002"
// A model or target file is UTF-16 or UTF-32.
#define NCC_NOT_UTF8 "NCC_EFIO004"
