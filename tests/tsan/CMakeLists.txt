# Every preset defines it, for clang-tidy. Only `tsan` links it.
add_library(kiln_tsan_abseil OBJECT abseil.cc)
target_link_libraries(kiln_tsan_abseil PUBLIC absl::synchronization)
target_compile_options(kiln_tsan_abseil PRIVATE -fno-sanitize=thread)

string(LENGTH "lts_${absl_VERSION}" length)
set(absl "_ZN4absl${length}lts_${absl_VERSION}")
set(LOCK ${absl}5Mutex4lockEv)
set(UNLOCK ${absl}5Mutex6unlockEv)
set(LOCK_WHEN
    ${absl}5Mutex14LockWhenCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutEb)
string(CONCAT AWAIT_ONCE ${absl}13base_internal12SpinLockWaitEPSt6atomicIjEi
       PKNS1_22SpinLockWaitTransitionENS1_14SchedulingModeE)
foreach(name LOCK UNLOCK LOCK_WHEN AWAIT_ONCE)
  target_compile_definitions(kiln_tsan_abseil PRIVATE KILN_${name}="${${name}}")
  target_link_options(kiln_tsan_abseil INTERFACE LINKER:--wrap=${${name}})
endforeach()
