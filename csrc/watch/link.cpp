#include "watch/link.h"

#include "sampling/status.h"
#include "watch/recorder_start.h"

namespace segvcatch {
namespace {

using watch::status;

constexpr int kMostFailures = 4;
constexpr int kMostLosses = 20;
// Other processes of the job may be about to listen at the address.
constexpr int kMostRaces = 50;

}  // namespace

long Link::connect_or_start() {
  long error = socket_.connect("sensor");
  for (int race = 0; error == -ECONNREFUSED && race < kMostRaces; ++race) {
    const sys::File listener(recorder::listen());
    if (!listener && listener.error() != EADDRINUSE) return -listener.error();
    listener ? static_cast<void>(error = start_recorder(listener.fd())) : clock::sleep(kMillisecond);
    if (listener && error != 0) return error;
    error = socket_.connect("sensor");
    if (listener) break;
  }
  return error;
}

bool Link::connect(bool urgent) {
  if (is_connected_ || has_given_up() || (!urgent && clock::now() < next_attempt_)) return is_connected_;
  long error = connect_or_start();
  if (error == -EACCES || error == -EPROTOTYPE || error == -ECONNREFUSED) {  // a stranger has the address
    recorder::use_private_address();
    error = connect_or_start();
  }
  is_connected_ = is_new_ = error == 0;
  unread_since_ = 0;
  if (!is_connected_) note_failure();
  return is_connected_;
}

void Link::note_failure() {
  // The first may only have met a recorder that was ending. A second is one that refuses us, or cannot run.
  if (++failures_ == 2) recorder::use_private_address();
  next_attempt_ = clock::now() + (failures_ - 1) * kSecond / 4;
}

void Link::close() {
  socket_.close();
  is_connected_ = false;
  status.has_recorder = false;
}

bool Link::has_given_up() const { return failures_ >= kMostFailures || losses_ >= kMostLosses; }

bool Link::is_ignored() const {
  return unread_since_ != 0 && clock::now() - unread_since_ > 3 * kSecond && socket_.unread_bytes() != 0;
}

bool Link::send(View words, View body) {
  if (!is_connected_) return false;
  if (socket_.unread_bytes() == 0) unread_since_ = clock::now();
  return socket_.send(words, body) == 0;
}

bool Link::receive(Text& packet, Microseconds wait) {
  const long error = is_connected_ ? socket_.receive(packet, wait) : -EAGAIN;
  if (error == 0) {
    status.has_recorder = true;
    failures_ = 0;
  } else if (error == -EPIPE) {
    status.has_recorder ? static_cast<void>(++losses_) : note_failure();
    close();
  }
  return error == 0;
}

}  // namespace segvcatch
