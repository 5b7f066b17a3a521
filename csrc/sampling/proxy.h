// The sensor has a descriptor table of its own, so that its files never meet the program's. The proxy is a second
// thread, which keeps the program's table. It sleeps, and runs for the sensor what needs the program's descriptors.
#pragma once

namespace segvcatch::watch::proxy {

// Before either thread starts.
void reset();
// For the proxy's thread. Returns after `dismiss`.
void serve();
void dismiss();

// For the sensor: has the proxy run `job`, and does not wait. It does nothing if the proxy is at work.
void start(void (*job)(void*));

// Runs `job` where the program's descriptors are, and returns when it has: on the proxy if the sensor calls, and
// otherwise on the calling thread. It does nothing while the proxy is at a job from `start`. May be used in a signal
// handler.
void run(void (*job)(void*), void* argument);

template <typename Job>
void run(Job job) {
  run([](void* argument) { (*static_cast<Job*>(argument))(); }, &job);
}

}  // namespace segvcatch::watch::proxy
