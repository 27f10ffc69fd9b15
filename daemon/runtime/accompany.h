#pragma once

#include <memory>
#include <utility>

namespace kiln::daemon {

// `object` again, with `companion` kept until just after it has ended.
template <typename Object, typename Companion>
std::shared_ptr<Object> Accompany(std::shared_ptr<Object> object, Companion companion) {
  struct Both {
    Companion companion;
    std::shared_ptr<Object> object;
  };
  Object* const pointer = object.get();
  return {std::make_shared<Both>(std::move(companion), std::move(object)), pointer};
}

}  // namespace kiln::daemon
