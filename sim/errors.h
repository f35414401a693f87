// Error codes of the simulator.
#pragma once

// Every unfinished engine and queue waits for another.
#define NCC_DEADLOCK "NCC_ESIM001"
// A loop that depends on data passed the trip limit.
#define NCC_TRIP_LIMIT "NCC_ESIM002"
// The cores of a group do not run the same exchanges in the same order.
#define NCC_MISMATCHED_COLLECTIVE "NCC_ESIM003"
// An estimate has neither a count nor a bound for a loop that depends on data.
#define NCC_UNKNOWN_TRIPS "NCC_ESIM004"
// A trip count is given for no such loop, or is past the loop's bound.
#define NCC_BAD_TRIPS "NCC_EARG002"
// The program would run too many instructions to simulate.
#define NCC_TOO_MANY_INSTRUCTIONS "NCC_EXTP004"
// Two accesses conflict and no semaphore orders them.
#define NCC_RACE "NCC_EHAZ001"
// An instruction reads, or the host receives, bytes that were not written.
#define NCC_UNWRITTEN "NCC_EHAZ002"
// An instruction reads bytes that were last written as part of another buffer.
#define NCC_OVERWRITTEN "NCC_EHAZ003"
// Other work could satisfy a wait in place of the work that it is for.
#define NCC_AMBIGUOUS_WAIT "NCC_EHAZ004"
#define NCC_HARMLESS_RACE "NCC_WHAZ001"
#define NCC_HARMLESS_READ "NCC_WHAZ002"
