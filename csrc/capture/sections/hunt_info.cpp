#include "capture/sections/sections.h"
namespace segvcatch::sections {
namespace {

using hunt::EntryId;
using hunt::FrameEntry;

constexpr size_t kMaxFrames = 256;  // more than the allocator keeps

template <typename Enum, size_t Count>
View name_of(Enum value, const char* const (&names)[Count]) {
  return static_cast<size_t>(value) < Count ? names[static_cast<size_t>(value)] : "";
}

class Depot {
 public:
  explicit Depot(const hunt::Ledger& ledger) : start_(ledger.depot) {}

  template <typename T>
  T at(EntryId id) const {
    return memory::get<T>(address_of(id));
  }

  void read_place(EntryId id, cpython::FrameText& text) const {
    const auto place = at<hunt::PlaceEntry>(id);
    add_text(place.function, text.function);
    add_text(place.qualified_name, text.qualified_name);
    add_text(place.file, text.file);
    text.line = place.line;
    text.first_line = place.first_line;
  }

  void add_text(EntryId id, Text& text) const {
    if (id != 0) memory::read_string(address_of(id) + sizeof(hunt::TextEntry), text);
  }

 private:
  uint64_t address_of(EntryId id) const { return start_ + id * sizeof(uint64_t); }

  uint64_t start_;
};

void write_frames(Json& json, const Capture& capture, EntryId innermost) {
  const Depot depot(capture.workspace.hunted.ledger);
  const Deadline deadline = capture.budget.end.at_most(capture.budget.capture / 8);
  List<FrameEntry, kMaxFrames> frames;
  frames.clear();
  uint64_t omitted[2] = {};  // of each language
  size_t outermost[2] = {};
  for (EntryId id = innermost, seen = 0; id != 0 && seen < kMaxFrames; ++seen) {
    const auto frame = depot.at<FrameEntry>(id);
    id = frame.caller;
    if (frame.kind <= FrameEntry::kPython) {
      outermost[frame.kind] = frames.size();
      frames.add(frame);
    } else {
      omitted[FrameEntry::kNative] = frame.value % (1 << hunt::kOmittedBits);
      omitted[FrameEntry::kPython] = frame.value >> hunt::kOmittedBits;
    }
  }
  for (size_t i = 0; i < frames.size(); ++i) {
    const FrameEntry& frame = frames[i];
    json.object({}, [&] {
      if (frame.kind == FrameEntry::kNative) {
        write_native_frame(json, capture, {frame.value, 0, 0, Trust::kTable, false, 0}, deadline);
      } else {
        cpython::FrameText text;
        depot.read_place(frame.value, text);
        write_python_frame(json, capture, text);
      }
      if (i == outermost[frame.kind] && omitted[frame.kind] != 0) {
        json.number("omitted_after", static_cast<int64_t>(omitted[frame.kind]));
      }
    });
  }
}

void write_trace(Json& json, const Capture& capture, hunt::Trace trace) {
  json.number("thread_id", trace.thread);
  json.list("frames", [&] { write_frames(json, capture, trace.stack); });
  const auto innermost = Depot(capture.workspace.hunted.ledger).at<FrameEntry>(trace.stack);
  json.flag("truncated", trace.stack == 0 || (innermost.kind == FrameEntry::kCut && innermost.value == 0));
}

}  // namespace

void write_block(Json& json, const Capture& capture) {
  constexpr const char* kErrors[] = {"", "overflow", "use-after-free", "double-free", "damage"};
  constexpr const char* kMoments[] = {"access", "free", "exit"};
  if (!capture.workspace.hunted.has_block()) return;
  const hunt::Misuse& misuse = capture.workspace.hunted.misuse;
  const hunt::Slot& block = misuse.block;
  json.object("block", [&] {
    json.address("address", block.address);
    json.number("size", static_cast<int64_t>(block.size));
    json.string("function", name_of(block.allocated_by, hunt::kFunctionNames));
    json.string("error", name_of(misuse.error, kErrors));
    if (misuse.error != hunt::Error::kDoubleFree) json.number("offset", misuse.offset);
    json.string("found_at", name_of(misuse.found_at, kMoments));
    json.object("allocated", [&] { write_trace(json, capture, block.allocated); });
    if (block.state != hunt::State::kFreed) return;
    TextBuffer<128> type;
    Depot(capture.workspace.hunted.ledger).add_text(block.python_type, type);
    json.string_if_any("python_type", type.view());
    json.object("freed", [&] {
      json.string("function", block.freed_by == hunt::Function::kFree ? "free" : "realloc");
      write_trace(json, capture, block.freed);
    });
  });
}

void write_hunt(Json& json, const Capture& capture) {
  if (!capture.workspace.hunted.is_hunted()) return;
  const auto& counts = capture.workspace.hunted.ledger.counts;
  uint64_t unguarded = 0;
  for (size_t reason = hunt::kGuarded + 1; reason < hunt::kProcesses; ++reason) unguarded += counts[reason];
  json.object("hunt", [&] {
    json.number("guarded", static_cast<int64_t>(counts[hunt::kGuarded]));
    json.number("unguarded", static_cast<int64_t>(unguarded));
  });
}

}  // namespace segvcatch::sections
