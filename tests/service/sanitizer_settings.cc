// ThreadSanitizer calls this, if it is linked in.
//
// The distribution's gRPC is not instrumented, so its own locks and atomics are invisible, and what
// it hands between its threads looks like a race. These rules ignore only the allocations and
// copies that those libraries make themselves. A rule of the kind "race:" would hide all of the
// server, whose handlers have gRPC on their stacks.
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libgrpc.so\n"
         "called_from_lib:libgrpc++.so\n"
         "called_from_lib:libgpr.so\n"
         "race:kvstore/disk/uring_queue.cc\n";  // See tests/kvstore/sanitizer_settings.cc.
}
