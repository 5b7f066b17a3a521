// Stops another process for just as long as it takes to copy its registers, its stacks and its Python frames.
#pragma once

#include "capture/capture.h"

namespace segvcatch::outside {

// The workspace's threads are copies afterwards. The kernel lets the threads go if this process dies meanwhile.
void copy_threads(Capture& capture);

}  // namespace segvcatch::outside
