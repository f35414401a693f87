// Whether instructions that were saved for one target mean the same on another. What merely does
// not fit or does not exist there is left to the verifiers.
#pragma once

#include "support/target.h"

// Each form has the decisions of those before it.
typedef enum SavedForm { SAVED_INSTRUCTIONS, SAVED_ADDRESSES, SAVED_SEMAPHORES } SavedForm;

void check_retargeting(Context *context, SavedForm form, const Target *saved, const Target *target);
