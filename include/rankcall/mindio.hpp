// What the replacement action_engine.cpp offers MindIO TFT beyond the members of its class. Any thread may
// call these once Initialize has returned. Each returns false, or "", if the engine or the rank is unknown.
#ifndef RANKCALL_MINDIO_HPP
#define RANKCALL_MINDIO_HPP

#include <cstdint>
#include <string>

namespace ock {
namespace ttp {
class ActionEngine;
}
} // namespace ock

namespace rankcall {
namespace mindio {

// Says that a rank's link has ended. With the host's own server the class sees that by itself, so this call
// adds nothing. With another, the rank is sent the running action again once it can be, and is lost if that
// takes longer than the grace. Under the policy `mindio`, which has no grace, it is lost at once. The next
// action tries it again, so no call need match this one when the rank reconnects.
bool LinkGone(ock::ttp::ActionEngine *engine, int32_t rank);

// The running action stops waiting for the rank at once, and later ones leave it out, until DeclareBack.
bool DeclareLost(ock::ttp::ActionEngine *engine, int32_t rank);
bool DeclareBack(ock::ttp::ActionEngine *engine, int32_t rank);

// Ends the running action; false if there is none.
bool Cancel(ock::ttp::ActionEngine *engine);

// The running or last action in one line, such as "ok 0-6, lost 7".
std::string Report(ock::ttp::ActionEngine *engine);

} // namespace mindio
} // namespace rankcall

#endif
