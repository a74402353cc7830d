#include "commands.h"
#include "text.h"

namespace fusile::cli {

void devices_command() {
  for (const DeviceInfo& device : devices()) {
    fmt::print("{:<10} {}{}\n", device.name, device.available ? "" : "unavailable: ", device.description);
  }
}

}  // namespace fusile::cli
