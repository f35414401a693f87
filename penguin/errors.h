// The error codes of the Penguin stage.
#pragma once

// Penguin Python or an NKI kernel raised an exception.
#define NCC_PYTHON_ERROR "NCC_EPYT001"
// The embedded interpreter could not start.
#define NCC_NO_INTERPRETER "NCC_EPYT002"
// An op lacks a keyword, or has one of the wrong kind or out of range.
#define NCC_BAD_KEYWORD "NCC_EPYT003"
// An op's operands, results or regions do not fit it.
#define NCC_BAD_OPERANDS "NCC_EPYT004"
// A graph breaks a rule of its level, such as reading a tensor that nothing wrote.
#define NCC_BAD_GRAPH "NCC_EPYT005"
