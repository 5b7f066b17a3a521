// Writes to the job's stderr, which may be full, closed, or some other file by now.
#pragma once

#include "safe/clock.h"

namespace segvcatch::console {

// Chooses the descriptor. Call it before the capture opens any of its own.
void open();
int descriptor();  // -1 if there is none
bool wants_color();

// Gives up on a reader that takes nothing for a second.
void write(View text, Deadline deadline);

void write_report(View text, Deadline deadline);
bool has_report();

}  // namespace segvcatch::console
