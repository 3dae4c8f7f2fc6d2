// The host's intrusive reference counting.
#ifndef RANKCALL_HARNESS_HOST_REF_H
#define RANKCALL_HARNESS_HOST_REF_H

#include <atomic>
#include <cstdint>
#include <new>
#include <utility>

namespace ock::ttp {

class Referable {
public:
    virtual ~Referable() = default;

    void IncreaseRef() { __sync_add_and_fetch(&mRefCount, 1); }

    void DecreaseRef() {
        if (__sync_fetch_and_sub(&mRefCount, 1) == 1) {
            Dispose();
        }
    }

protected:
    int32_t mRefCount = 0; // The adapter reads it, so it has the host's name and type.

private:
    // Out of line, or GCC cannot tell the last owner from the others and warns of a use after free.
    [[gnu::noinline]] void Dispose() { delete this; }
};

// Has no operator* and no conversion to bool, since the host's has neither.
template <typename T>
class Ref {
public:
    Ref() noexcept = default;

    Ref(T *target) noexcept : target_(target) {
        if (target_ != nullptr) {
            target_->IncreaseRef();
        }
    }

    Ref(const Ref &other) noexcept : Ref(other.target_) {}
    Ref(Ref &&other) noexcept : target_(std::exchange(other.target_, nullptr)) {}

    ~Ref() {
        if (target_ != nullptr) {
            target_->DecreaseRef();
        }
    }

    Ref &operator=(Ref other) noexcept {
        std::swap(target_, other.target_);
        return *this;
    }

    void Set(T *target) { *this = target; }
    T *Get() const { return target_; }
    T *operator->() const { return target_; }

    bool operator==(const Ref &other) const { return target_ == other.target_; }
    bool operator!=(const Ref &other) const { return target_ != other.target_; }
    bool operator==(T *other) const { return target_ == other; }
    bool operator!=(T *other) const { return target_ != other; }

private:
    T *target_ = nullptr;
};

template <typename T, typename... Args>
Ref<T> MakeRef(Args... args) {
    return new (std::nothrow) T(args...);
}

} // namespace ock::ttp

#endif
