// A request for a snapshot. It travels through the dump folder, so it reaches every host that shares that.
#pragma once

#include "safe/settings.h"

namespace segvcatch {

class Requests {
 public:
  // Takes the request that lies there now for an old one.
  void start(const Settings& settings) {
    id_[0] = '\0';
    stale_looks_ = 0;
    take_new(settings);
  }

  // The id of a request for this process that it has not seen before, or an empty string. Valid until the next call.
  View take_new(const Settings& settings);

 private:
  char id_[33];
  size_t stale_looks_;  // how often in a row the file held nothing new
};

}  // namespace segvcatch
