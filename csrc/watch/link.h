// The sensor's connection to the recorder. It starts a recorder if it finds none, also after one has died.
#pragma once

#include <utility>

#include "dump/recorder_socket.h"

namespace segvcatch {

// For one thread at a time. Zeroed memory is one that has never connected.
class Link {
 public:
  // Returns whether it is connected. After a failure, the next attempts wait for a while unless they are `urgent`.
  bool connect(bool urgent);
  void close();
  // In place of the connection that it has, which stays open for the thread that holds it.
  void adopt(const recorder::Socket& socket) { socket_ = socket; }
  recorder::Socket& socket() { return socket_; }

  // True once after each connection to a recorder that knows nothing of this process yet.
  bool take_news() { return std::exchange(is_new_, false); }
  bool has_lost_a_recorder() const { return losses_ != 0; }
  // Whether no recorder will start, so that it has stopped trying.
  bool has_given_up() const;
  // Whether the recorder has left packets unread for a while, as when it is stopped.
  bool is_ignored() const;

  bool send(View words, View body = {});
  // Returns false if none came in that time.
  bool receive(Text& packet, Microseconds wait);

 private:
  long connect_or_start();
  void note_failure();

  recorder::Socket socket_;
  Microseconds next_attempt_;
  Microseconds unread_since_;
  int failures_;  // in a row
  int losses_;    // of recorders that had answered
  bool is_connected_;
  bool is_new_;
};

}  // namespace segvcatch
