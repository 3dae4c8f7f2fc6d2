// The demo's own messages, and how they travel over TCP. rankcall knows none of this.
#ifndef DEMO_WIRE_H
#define DEMO_WIRE_H

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

enum Op : uint32_t { kSave, kPause };
enum MessageType : int32_t { kRequest, kReply, kMessageTypes };

// Followed by the name of a checkpoint, for kSave.
struct RequestHeader {
    uint32_t op;
    uint32_t sn;
};

// Followed by the file that was written or, if the status is not 0, by what went wrong.
struct ReplyHeader {
    int32_t rank;
    int32_t status;
    uint32_t sn;
};

template <typename Header>
std::string Pack(const Header &header, std::string_view tail = {}) {
    return std::string(reinterpret_cast<const char *>(&header), sizeof header).append(tail);
}

// Takes a header off the front of a message, leaving its tail.
template <typename Header>
std::optional<Header> Unpack(std::string_view &message) {
    Header header;
    if (message.size() < sizeof header) {
        return std::nullopt;
    }
    std::memcpy(&header, message.data(), sizeof header);
    message.remove_prefix(sizeof header);
    return header;
}

// Repeats `transfer(offset)`, a send or a recv, until `size` bytes have moved. False if the link broke.
template <typename Transfer>
bool TransferAll(size_t size, Transfer transfer) {
    for (size_t done = 0; done < size;) {
        const ssize_t moved = transfer(done);
        if (moved > 0) {
            done += moved;
        } else if (moved == 0 || errno != EINTR) {
            return false;
        }
    }
    return true;
}

// On the wire a message follows its length, in 16 bits.
inline bool WriteMessage(int link, std::string_view message) {
    const std::string frame = Pack(static_cast<uint16_t>(message.size()), message);
    return message.size() <= UINT16_MAX && TransferAll(frame.size(), [&](size_t done) {
               return send(link, &frame[done], frame.size() - done, MSG_NOSIGNAL);
           });
}

// Blocks until a message comes, or returns nothing once the link has closed.
inline std::optional<std::string> ReadMessage(int link) {
    const auto read = [link](char *bytes, size_t size) {
        return TransferAll(size, [&](size_t done) { return recv(link, bytes + done, size - done, 0); });
    };
    uint16_t length = 0;
    if (!read(reinterpret_cast<char *>(&length), sizeof length)) {
        return std::nullopt;
    }
    std::string message(length, '\0');
    return read(message.data(), length) ? std::optional(message) : std::nullopt;
}

#endif
