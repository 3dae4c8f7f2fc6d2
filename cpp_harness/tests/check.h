// A very small test framework. A program runs the one case that its argument names, so each case has a
// process, an environment and a Go runtime to itself. A failed check ends that process, from any thread.
#ifndef RANKCALL_HARNESS_TESTS_CHECK_H
#define RANKCALL_HARNESS_TESTS_CHECK_H

#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace check {

using Cases = std::map<std::string, void (*)()>;
Cases &AllCases();

[[noreturn]] void Fail(const char *file, int line, const std::string &why);
[[noreturn]] void Skip(const char *why);

#ifdef RANKCALL_TESTS_ASAN
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

#ifdef RANKCALL_TESTS_EMULATED
constexpr bool kEmulated = true;
#else
constexpr bool kEmulated = false;
#endif

template <typename T>
std::string Show(const T &value) {
    std::ostringstream text;
    text << value;
    return text.str();
}

template <typename T>
std::string Show(const std::vector<T> &values) {
    std::string text;
    for (const T &value : values) {
        text += (text.empty() ? "" : ", ") + Show(value);
    }
    return "[" + text + "]";
}

template <typename Got, typename Want>
void Equal(const Got &got, const Want &want, const char *what, const char *file, int line) {
    if (!(got == want)) {
        Fail(file, line, std::string(what) + " is " + Show(got) + ", not " + Show(want));
    }
}

void Contains(const std::string &text, const std::string &part, const char *file, int line);

} // namespace check

// CMake finds the cases by looking for TEST at the start of a line.
#define TEST(name)                                                                                           \
    static void Test_##name();                                                                               \
    [[maybe_unused]] static const bool name##_listed = check::AllCases().emplace(#name, Test_##name).second; \
    static void Test_##name()

#define CHECK(condition) ((condition) ? void() : check::Fail(__FILE__, __LINE__, "false: " #condition))
#define CHECK_EQ(got, ...) check::Equal((got), (__VA_ARGS__), #got, __FILE__, __LINE__)
#define CHECK_CONTAINS(text, part) check::Contains((text), (part), __FILE__, __LINE__)

#endif
