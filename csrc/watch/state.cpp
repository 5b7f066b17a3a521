#include "watch/state.h"

#include "capture/sections/sections.h"
#include "safe/files.h"
#include "safe/soft_errors.h"
#include "snapshot/scratch.h"

namespace segvcatch::state {
namespace {

constexpr size_t kMostSamples = 20;  // a journal has them for every process

// The text stays in the buffer. Only one that overflows it is passed on in pieces, and is then lost.
long keep(void* text, View bytes) {
  *static_cast<View*>(text) = bytes;
  return bytes.size() < Scratch::kBufferBytes ? 0 : -EFBIG;
}

template <typename Write>
View render(Event& event, Write write) {
  Scratch& scratch = *Scratch::get();
  const Settings& settings = settings::current();
  const pid_t subject = event.thread;
  event.kind = EventKind::kState;
  event.describe_calling_thread();
  if (subject != 0) event.thread = subject;
  const Buffer buffer = {scratch.buffer, sizeof scratch.buffer};
  Capture capture = {event, settings, Budget::of(event, settings.timeout), scratch.workspace, buffer, 0, true};
  capture.in_collector = false;
  files::access = {false, false};
  View text;
  scratch.workspace.json.start(buffer, keep, &text);
  write(capture);
  return scratch.workspace.json.finish() == 0 ? trim(text) : View();
}

}  // namespace

bool prepare(watch::RankVariables& variables) {
  Scratch* scratch = Scratch::get();
  if (scratch == nullptr) return false;
  soft_errors::clear();
  scratch->workspace.environment.load(settings::current());
  variables = scratch->workspace.environment.rank_variables();
  return true;
}

View identity() {
  Event event = {};
  return render(event, [](Capture& capture) { capture.write_identity(); });
}

View current(Event& event) {
  return render(event, [](Capture& capture) { capture.write_state(); });
}

View memory_history() {
  Event event = {};
  return render(event, [&](Capture& capture) {
    capture.workspace.json.time("time", event.time);
    sections::write_memory_samples(capture.workspace.json, "samples", event.began, kMostSamples);
  });
}

}  // namespace segvcatch::state
