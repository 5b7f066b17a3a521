// The process among others and over time: its ancestors, its rank, its progress and what its sensor has seen.
#include "capture/sections/sections.h"
#include "cpython/process_group.h"
#include "sampling/status.h"
#include "shared/protocol.h"

namespace segvcatch::sections {
namespace {

using watch::status;

void write_milliseconds(Json& json, View key, Microseconds span) {
  json.number(key, std::max<Microseconds>(span, 0) / kMillisecond);
}

void write_settings(Json& json, const Capture& capture) {
  json.string_if_any("role", watch::kRoleNames[static_cast<size_t>(status.role.load())]);
  if (const Microseconds limit = capture.settings.hang_time)
    json.number("hang_seconds", (limit + kSecond - 1) / kSecond);
  write_milliseconds(json, "record_ms", shared::protocol::kStateSeconds * kSecond);
  if (status.has_measured && status.earlier_oom_kills >= 0) json.number("earlier_oom_kills", status.earlier_oom_kills);
}

void write_place(Json& json, const watch::Place& place) {
  json.string("function", place.function);
  json.string("file", place.file);
  place.line != 0 ? json.number("line", place.line) : json.null("line");
}

void write_observations(Json& json, const Event& event, size_t most_samples) {
  json.flag("idle", status.is_idle);
  json.flag("serving", status.is_serving);
  if (!status.has_measured) return;
  write_memory_samples(json, "memory", event.began, most_samples);
  json.list("growth", [&] {
    for (const watch::MemoryHistory::Growth& growth : status.memory.growth()) {
      json.object({}, [&] {
        json.number("size", static_cast<int64_t>(growth.bytes));
        json.number("times", growth.times);
        write_place(json, growth.place);
      });
    }
  });
}

void write_rank_samples(Json& json, const watch::RankSamples& samples, Microseconds now) {
  json.list("lines", [&] {
    for (const watch::RankSamples::Line& line : samples.lines())
      json.object({}, [&] { write_place(json, line.place); });
  });
  json.list("taken", [&] {
    for (size_t i = 0; i < samples.size(); ++i) {
      json.object({}, [&] {
        write_milliseconds(json, "age_ms", now - samples[i].time);
        json.number("calls", static_cast<int64_t>(samples[i].calls));
        json.flag("waiting", samples[i].is_waiting);
        write_milliseconds(json, "queued_ms", samples[i].queued);
        json.list("stack", [&] {
          for (const uint16_t line : samples[i].stack) json.number({}, line);
        });
      });
    }
  });
}

}  // namespace

void write_memory_samples(Json& json, View key, Microseconds now, size_t most) {
  const auto& samples = status.memory.samples();
  // The latest half are all there, since they show how the memory ran out.
  const size_t count = std::min(samples.size(), most);
  const size_t spread = count / 2;
  const size_t first_of_latest = samples.size() - (count - spread);
  json.list(key, [&] {
    for (size_t i = 0; i < count; ++i) {
      const auto& sample = samples[i < spread ? i * first_of_latest / spread : first_of_latest + i - spread];
      json.object({}, [&] {
        write_milliseconds(json, "age_ms", now - sample.time);
        json.number("private_bytes", static_cast<int64_t>(sample.private_bytes));
        json.number("shared_bytes", static_cast<int64_t>(sample.shared_bytes));
        if (sample.copied_bytes != 0) json.number("copied_bytes", static_cast<int64_t>(sample.copied_bytes));
        json.number("shm_bytes", static_cast<int64_t>(sample.shm_bytes));
        if (sample.available_bytes <= INT64_MAX) {
          json.number("available_bytes", static_cast<int64_t>(sample.available_bytes));
        }
      });
    }
  });
}

void write_lineage(Json& json, const Capture& capture) {
  const Event& event = capture.event;
  if (const watch::ProcessStat own = watch::stat_of(event.pid_in_proc); own.pid != 0) {
    json.number("start_ticks", static_cast<int64_t>(own.start_ticks));
  }
  if (!event.has_own_proc()) return;
  watch::Ancestors found;
  const bool is_known = status.is_watching(event.pid) && status.has_ancestors;
  if (!is_known) watch::load_ancestors(event.pid, capture.workspace.environment.rank_variables(), found);
  json.list("ancestors", [&] {
    for (const watch::Ancestor& ancestor : is_known ? status.ancestors : found) {
      json.object({}, [&] {
        json.number("pid", ancestor.stat.pid);
        json.number("start_ticks", static_cast<int64_t>(ancestor.stat.start_ticks));
        write_masked_if_any(json, "name", ancestor.stat.name);
        json.flag("watched", ancestor.watched);
        json.flag("same_rank", ancestor.same_rank);
      });
    }
  });
}

// The Python side derives the rest from the environment.
void write_job(Json& json, const Capture& capture) {
  const Rank stated = capture.settings.rank;
  Rank group = stated.is_known() || capture.event.is_state() ? Rank() : cpython::group_rank();
  if (!group.is_known() && status.is_watching(capture.event.pid)) group = status.group_rank;
  json.object("job", [&] {
    capture.settings.job_id.for_each([&](View id) { write_masked(json, "id", id); });
    const Rank rank = stated.is_known() ? stated : group;
    if (rank.is_known()) {
      json.number("rank", rank.number());
      json.string("rank_source", stated.is_known() ? "set_job" : cpython::rank_library());
    }
    const int64_t world_size = stated.world_size() != 0 ? stated.world_size() : rank.world_size();
    if (world_size != 0) json.number("world_size", world_size);
  });
}

void write_progress(Json& json, const Capture& capture) {
  const Event& event = capture.event;
  const bool is_watched = status.is_watching(event.pid);
  if (!is_watched && !watch::has_calls()) return;
  const Pace pace = watch::has_calls() ? context::pace() : status.stall.frames;
  json.object("progress", [&] {
    json.string("by", watch::has_calls() ? "calls" : "frames");
    const Microseconds stalled = is_watched ? status.stall.stalled_at(event.began) : event.began - pace.last();
    write_milliseconds(json, "stalled_ms", stalled);
    json.number("steps", static_cast<int64_t>(pace.steps()));
    if (pace.steps() > 1) {
      write_milliseconds(json, "step_ms", pace.usual_gap());
      write_milliseconds(json, "longest_step_ms", pace.longest_gap());
    }
    if (is_watched) {
      const bool has_just_moved = status.stall.last_progress() > status.progress_seen;
      const Microseconds used = clock::cpu_time_of_process(event.pid) - status.cpu_time_at_progress;
      write_milliseconds(json, "stalled_cpu_ms", has_just_moved ? 0 : used);
      json.flag("is_looping", status.is_looping);
      // The frames are sampled from a second after the last call.
      if (watch::has_calls() && event.began - pace.last() > 2 * kSecond)
        write_milliseconds(json, "frames_stalled_ms", stalled);
    }
  });
}

void write_watch(Json& json, const Capture& capture) {
  if (!status.is_watching(capture.event.pid)) return;
  json.object("watch", [&] {
    write_settings(json, capture);
    write_observations(json, capture.event, SIZE_MAX);
    // The sensor itself takes the dump that was requested, and so is taking no sample.
    if (!capture.event.request.empty() && status.samples.size() != 0)
      json.object("samples", [&] { write_rank_samples(json, status.samples, capture.event.began); });
  });
}

void write_watch_settings(Json& json, const Capture& capture) {
  json.object("watch", [&] { write_settings(json, capture); });
}

void write_watch_state(Json& json, const Capture& capture) {
  json.object("watch", [&] { write_observations(json, capture.event, 1); });
}

}  // namespace segvcatch::sections
