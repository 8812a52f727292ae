// ThreadSanitizer calls this, if it is linked in.
//
// The distribution's gRPC is not instrumented, so its own locks and atomics are invisible, and what
// it hands between its threads looks like a race. A "race:" rule hides every report that has the
// library on one of its stacks. So there is none for libgrpc++, which calls the server's handlers,
// or for libgpr, which starts their threads.
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libgrpc.so\n"
         "called_from_lib:libgrpc++.so\n"
         "called_from_lib:libgpr.so\n"
         "race:libgrpc.so\n"
         "race:libabsl_\n"
         "race:libupb.so\n"
         "race:CallOpClientRecvStatus::FinishOp\n"  // gRPC's own code, inlined from its headers.
         "race:FakeDevice::Queue\n"  // A call orders the engine's copies and the server's.
         "race:spoil_in_dram\n"      // It plays failing memory, which takes no lock.
         "race:kvstore/disk/uring_queue.cc\n";  // See tests/kvstore/sanitizer_settings.cc.
}
