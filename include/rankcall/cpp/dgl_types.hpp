// The statuses and messages of DGL's socket communicator, under DGL's names.
#ifndef RANKCALL_CPP_DGL_TYPES_HPP
#define RANKCALL_CPP_DGL_TYPES_HPP

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <vector>

#include "../dgl.h"
#include "base.hpp"

namespace rankcall::dgl {

using STATUS = int;

// DGL defines these as macros, so a file that has included its headers first uses those.
#ifndef ADD_SUCCESS
inline constexpr STATUS ADD_SUCCESS = 3400;
inline constexpr STATUS MSG_GT_SIZE = RANKCALL_ERR_DGL_TOO_LARGE;
inline constexpr STATUS MSG_LE_ZERO = RANKCALL_ERR_DGL_NO_BYTES;
inline constexpr STATUS QUEUE_CLOSE = RANKCALL_ERR_DGL_CLOSED;
inline constexpr STATUS QUEUE_FULL = RANKCALL_ERR_DGL_FULL;
inline constexpr STATUS REMOVE_SUCCESS = 3405;
inline constexpr STATUS QUEUE_EMPTY = RANKCALL_ERR_DGL_EMPTY;
#endif

enum RPCStatus { kRPCSuccess = 0, kRPCTimeOut = 1 };

// Bytes that are freed by hand, as DGL's are: whoever owns the message calls `deallocator`, if it has one.
struct Message {
    Message() = default;
    Message(char *bytes, int64_t length) : data(bytes), size(length) {}

    char *data = nullptr;
    int64_t size = 0;
    int receiver_id = -1;
    std::function<void(Message *)> deallocator;
};

// The deallocator for data from `new char[]`.
inline void DefaultMessageDeleter(Message *msg) {
    delete[] msg->data;
}

// Stands for DGL's NDArray. It is contiguous and row-major, and copies share its bytes.
struct Tensor {
    std::vector<int64_t> shape;
    uint8_t code = RANKCALL_DGL_FLOAT;
    uint8_t bits = 32;
    std::shared_ptr<void> data; // To send memory that you keep, give it a deleter that does nothing.
    size_t size = 0;            // In bytes.

    // A tensor of one dimension. Set `shape` afterwards for another.
    template <typename T>
    static Tensor FromVector(std::vector<T> values) {
        const auto owner = std::make_shared<std::vector<T>>(std::move(values));
        return {{static_cast<int64_t>(owner->size())},
                CodeOf<T>(),
                sizeof(T) * 8,
                std::shared_ptr<void>(owner, owner->data()),
                owner->size() * sizeof(T)};
    }

    // Copies the elements, and throws unless T is their type.
    template <typename T>
    std::vector<T> ToVector() const {
        if (code != CodeOf<T>() || bits != sizeof(T) * 8) {
            throw Error(RANKCALL_ERR_ARGUMENT, "the tensor's elements have type code " +
                                                   std::to_string(code) + " and " + std::to_string(bits) +
                                                   " bits");
        }
        const T *first = static_cast<const T *>(data.get());
        return std::vector<T>(first, first + size / sizeof(T));
    }

private:
    template <typename T>
    static constexpr uint8_t CodeOf() {
        static_assert(std::is_arithmetic_v<T> && !std::is_same_v<T, bool>, "the elements must be numbers");
        if (std::is_floating_point_v<T>) {
            return RANKCALL_DGL_FLOAT;
        }
        return std::is_signed_v<T> ? RANKCALL_DGL_INT : RANKCALL_DGL_UINT;
    }
};

struct RPCMessage {
    int32_t service_id = 0;
    int64_t msg_seq = 0;
    int32_t client_id = 0;
    int32_t server_id = 0;
    std::string data;
    std::vector<Tensor> tensors;
    int32_t group_id = 0;
};

} // namespace rankcall::dgl

#endif
