// Turns an instruction into a job: finds its operands in host memory, and what it must wait for.
#pragma once

#include "sim/machine.h"
#include "sim/machine/history.h"
#include "sim/machine/job.h"

const BirAllocation *allocation_of(const Memory *memory, const BoundOperand *operand);
char *first_element(const Memory *memory, const BoundOperand *operand);

// Whether lanes give the opcode its effect. The others have none, or run on the calling thread.
bool opcode_is_job(Opcode opcode);
void job_prepare(const Memory *memory, Job *job, const BoundInstruction *instruction);
// Whether an output shares addresses with the input.
bool is_overwritten(const BoundInstruction *instruction, int input);
// Whether an output could change the input before all of it is read.
bool job_overwrites_input(const Job *job, const BoundInstruction *instruction, int input);
// Sets job->after, and enters the job in the history.
void job_order(const Memory *memory, JobHistory *history, Job *job,
               const BoundInstruction *instruction);
