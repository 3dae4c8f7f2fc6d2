// The host's shared byte buffer.
#ifndef RANKCALL_HARNESS_HOST_BUFFER_H
#define RANKCALL_HARNESS_HOST_BUFFER_H

#include <cstdint>
#include <cstring>
#include <memory>

#include "ref.h"

namespace ock::acc {

// Costs two heap allocations, the object and its bytes, as in the host: benchmarks depend on that.
class AccDataBuffer : public ttp::Referable {
public:
    using Ptr = ttp::Ref<AccDataBuffer>;

    // Both return null if memory runs out. The first leaves the bytes uninitialised.
    static Ptr Create(uint32_t size) { return IfComplete(ttp::MakeRef<AccDataBuffer>(size)); }
    static Ptr Create(const void *bytes, uint32_t size) {
        return IfComplete(ttp::MakeRef<AccDataBuffer>(bytes, size));
    }

    explicit AccDataBuffer(uint32_t size)
        : length_(size), capacity_(size), bytes_(new (std::nothrow) uint8_t[size]) {}

    AccDataBuffer(const void *bytes, uint32_t size) : AccDataBuffer(size) {
        if (bytes_ != nullptr && size > 0) {
            std::memcpy(bytes_.get(), bytes, size);
        }
    }

    uint8_t *DataPtr() const { return bytes_.get(); }
    void *DataPtrVoid() const { return bytes_.get(); }
    uint32_t DataLen() const { return length_; }
    uint32_t MemSize() const { return capacity_; }
    void SetDataSize(uint32_t length) { length_ = length; }

private:
    static Ptr IfComplete(Ptr buffer) {
        if (buffer == nullptr || buffer->bytes_ == nullptr) {
            return nullptr;
        }
        return buffer;
    }

    uint32_t length_;
    uint32_t capacity_;
    std::unique_ptr<uint8_t[]> bytes_;
};

using AccDataBufferPtr = AccDataBuffer::Ptr;

} // namespace ock::acc

#endif
