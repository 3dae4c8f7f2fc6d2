// Looking at this process, and making children of it.
#ifndef RANKCALL_GUEST_PROCESS_H
#define RANKCALL_GUEST_PROCESS_H

#include <signal.h>
#include <unistd.h>

#include <functional>
#include <vector>

namespace guest {

std::vector<pid_t> ThreadIds();
pid_t OwnThreadId();
size_t DescriptorCount();

// Does nothing if the thread has ended.
void SignalThread(pid_t thread, int signal);

// The handler runs with every signal blocked, so that a storm does not pile frames on one stack.
void Install(int signal, void (*handler)(int), int flags = 0);

sigset_t OwnMask();
bool SameSet(const sigset_t &one, const sigset_t &other);

void SleepMs(int milliseconds);

// Runs `body` in a forked child, which then calls exit(0), and returns its wait status.
int InChild(const std::function<void()> &body);

} // namespace guest

#endif
