#pragma once

#include <string>
#include <string_view>

#include "daemon/runtime/devices.h"

namespace kiln::daemon {

// Tells systemd how the daemon is, in the datagrams of sd_notify(3). With no $NOTIFY_SOCKET it does
// nothing. Safe from any thread.
class ServiceManager {
 public:
  // A daemon that is not the `service` itself has only inherited the variables, and keeps silent.
  explicit ServiceManager(bool service);

  // `problem` follows the state of the devices in `systemctl status`.
  void Ready(const Devices& devices, std::string_view problem = {}) const;
  void ShowDevices(const Devices& devices) const;
  // `Ready` ends it, whether the reload worked or not.
  void Reloading() const;
  void Stopping() const { Send("STOPPING=1\nSTATUS=shutting down"); }
  void Alive() const { Send("WATCHDOG=1"); }

  // How often to call `Alive`, or -1 if there is no watchdog.
  int pulse_milliseconds() const { return pulse_milliseconds_; }

 private:
  void Send(std::string_view message) const;

  std::string socket_;
  int pulse_milliseconds_ = -1;
};

}  // namespace kiln::daemon
