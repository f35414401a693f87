// How far real chips have been from Tonga's times, for programs like a given one.
#pragma once

#include "runtime/driver.h"
#include "runtime/report/profile.h"

typedef struct ErrorBand {
  const char *chip, *kind;
  int measurements;         // that no constant was fitted to; 0 if there are too few to tell
  double low, median, high; // of their times over Tonga's
} ErrorBand;

// The kind follows from the run's figures alone, and docs/accuracy.md gives the rule.
ErrorBand error_band(const Program *program, const SimReport *sim, const Profile *profile,
                     double launch_ns);
const char *error_band_text(Context *context, const ErrorBand *band);
