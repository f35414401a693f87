// Threads that work through one queue of jobs. Every lane visits every job in order, does its own
// rows, and waits for other lanes only where a job says that it must. With several devices the
// lanes form teams, and each team does only its own devices' jobs. A thread that would wait
// takes a job of another lane, or parts of the batch that another thread is on.
#pragma once

#include "sim/machine/job.h"

typedef struct Crew Crew;

// The caller is the first of `threads`, and the others start once there is work enough. They stop
// when the enclosing context_protect ends.
Crew *crew_create(Context *context, int threads, int devices);
void crew_count_work(Context *context, Crew *crew, int64_t elements);
bool crew_is_hired(const Crew *crew);
// The caller's scratch memory, which is free between its calls to the crew.
Lane *crew_own_lane(const Crew *crew);

// The place for the next job, with its number set. The caller fills it in, then submits it.
Job *crew_reserve(Crew *crew);
void crew_submit(Crew *crew);
// Works until every lane has finished job `number`.
void crew_complete(Crew *crew, int64_t number);
void crew_complete_all(Crew *crew);
// The earliest in program order. Only while no job is pending.
Incident crew_incident(const Crew *crew, IncidentKind kind);
