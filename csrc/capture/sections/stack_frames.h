// Writes one frame of a stack.
#pragma once

#include "capture/capture.h"

namespace segvcatch::sections {

void write_native_frame(Json& json, const Capture& capture, const NativeFrame& frame, Deadline deadline);
// Writes its function, file and line alone.
void write_python_place(Json& json, const cpython::FrameText& text);
// Also adds its file to the workspace's sources.
void write_python_frame(Json& json, const Capture& capture, const cpython::FrameText& text);

}  // namespace segvcatch::sections
