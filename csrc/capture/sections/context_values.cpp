// The program's own data, which is written only in a masked form.
#include "capture/sections/sections.h"
#include "context/store.h"
#include "dump/secrets.h"
#include "safe/soft_errors.h"

namespace segvcatch::sections {
namespace {

constexpr size_t kBreadcrumbsInState = 10;  // a state is recorded every few seconds

void write_entry(Json& json, const context::Entry& entry) {
  const View key = entry.key.view();
  const context::Value& value = entry.value;
  if (value.kind != context::Kind::kBool && secrets::is_secret_name(key)) return json.string(key, secrets::kMask);
  switch (value.kind) {
    case context::Kind::kNone: return json.null(key);
    case context::Kind::kBool: return json.boolean(key, value.whole != 0);
    case context::Kind::kWhole: return json.number(key, value.whole);
    case context::Kind::kReal: return json.real(key, value.real);
    case context::Kind::kText: return write_masked(json, key, entry.text.view());
  }
}

void write_entries(Json& json, uint64_t pthread, bool with_process) {
  json.object("context", [&] {
    context::for_each_entry(
        pthread, with_process,
        [](const context::Entry& entry, void* out) { write_entry(*static_cast<Json*>(out), entry); }, &json);
  });
}

void write_breadcrumbs(Json& json, size_t most) {
  struct Writer {
    Json& json;
    size_t most;
    size_t left;
  } writer = {json, most, 0};
  context::for_each_breadcrumb([](const context::Breadcrumb&, void* count) { ++*static_cast<size_t*>(count); },
                               &writer.left);
  const auto write = [](const context::Breadcrumb& crumb, void* argument) {
    Writer& out = *static_cast<Writer*>(argument);
    if (out.left > out.most) {
      --out.left;
      return;
    }
    out.json.object({}, [&] {
      out.json.time("time", crumb.time);
      write_masked(out.json, "message", crumb.message.view());
    });
  };
  json.list("breadcrumbs", [&] { context::for_each_breadcrumb(write, &writer); });
}

}  // namespace

void write_memory(Json& json, View key, Span span) {
  // A multiple of three, so that the pieces of base64 join. A secret's last bytes in one piece, or its first in the
  // next, are too few to be recognized alone, and so each piece is scrubbed with a margin.
  constexpr size_t kPiece = 3 << 13;
  constexpr size_t kMargin = 8;
  char bytes[kPiece + 2 * kMargin];
  if (span.size == 0 || memory::read_some(span.address, bytes, 1) == 0) return;
  json.object(key, [&] {
    json.address("address", span.address);
    json.begin_base64("data");
    for (uint64_t done = 0; done < span.size; done += kPiece) {
      const size_t before = done == 0 ? 0 : kMargin;
      const size_t wanted = std::min<uint64_t>(span.size - done, kPiece);
      const size_t count = memory::read_some(span.address + done - before, bytes, before + wanted + kMargin);
      secrets::scrub(bytes, count);
      json.add_base64(first(skip(View(bytes, count), before), wanted));
      if (count < before + wanted) break;
    }
    json.end_base64();
  });
}

void write_masked(Json& json, View key, View text) {
  TextBuffer<2 * kMaxPath> masked;
  secrets::mask(text, masked);
  json.string(key, masked.view());
}

void write_masked_if_any(Json& json, View key, View text) {
  if (!text.empty()) write_masked(json, key, text);
}

void write_thread_context(Json& json, uint64_t pthread) {
  if (context::has_entries(pthread)) write_entries(json, pthread, false);
}

void write_inherited_keys(Json& json, uint64_t pthread) {
  const auto write_key = [](const context::Entry& entry, void* out) {
    if (entry.is_inherited) static_cast<Json*>(out)->string({}, entry.key.view());
  };
  json.list("inherited_context", [&] { context::for_each_entry(pthread, true, write_key, &json); });
}

void write_context(Json& json, const Capture& capture) {
  write_entries(json, capture.event_pthread(), true);
  if (context::has_dropped_entries())
    soft_errors::add("context", "there were too many context values to keep them all");
  write_breadcrumbs(json, capture.event.is_state() ? kBreadcrumbsInState : SIZE_MAX);
}

}  // namespace segvcatch::sections
