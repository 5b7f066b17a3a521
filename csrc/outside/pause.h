// Stops another process for just as long as it takes to copy its registers, its stacks and its Python frames.
#pragma once

#include <functional>

#include "capture/capture.h"

namespace segvcatch::outside {

// The workspace's threads are copies afterwards. The kernel lets the threads go if this process dies meanwhile.
void copy_threads(Capture& capture);

// Returns false if a thread was too slow to stop. It would stay stopped if this were called again and again.
bool while_paused(Capture& capture, const std::function<void()>& read);

}  // namespace segvcatch::outside
