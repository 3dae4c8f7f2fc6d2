// DGL's SocketSender and SocketReceiver. docs/dgl.md has the whole contract.
//
// A `timeout` is in milliseconds and 0 waits for ever, as in DGL and unlike in dgl.h. A wait that Cancel or
// the destructor ends gives QUEUE_CLOSE or false where the method returns those, and otherwise throws
// RANKCALL_ERR_CANCELLED. A peer that died or sent bad bytes throws RANKCALL_ERR_PEER.
#ifndef RANKCALL_CPP_DGL_HPP
#define RANKCALL_CPP_DGL_HPP

#include <string_view>

#include "dgl_types.hpp"

namespace rankcall::detail {

inline rankcall_dgl_config DglConfig(int64_t queue_size, int max_thread_count) noexcept {
    auto config = Sized<rankcall_dgl_config>();
    config.queue_size = queue_size;
    config.max_thread_count = max_thread_count;
    return config;
}

inline int64_t DglTimeoutMs(int timeout) noexcept {
    return timeout == 0 ? -1 : timeout;
}

// Converts a code to DGL's status. The queue's error codes already have DGL's numbers.
inline dgl::STATUS DglStatus(rankcall_code code, dgl::STATUS success) noexcept {
    if (code == RANKCALL_ERR_CANCELLED) {
        return RANKCALL_ERR_DGL_CLOSED;
    }
    return code == RANKCALL_OK ? success : code;
}

inline const std::string &DglNetType() {
    static const std::string type = RANKCALL_DGL_NET_TYPE;
    return type;
}

} // namespace rankcall::detail

namespace rankcall::dgl {

// Destroying a sender that was not finalized drops what is queued, and its receivers take it for dead.
class SocketSender {
public:
    // `queue_size` is in bytes, and 0 means 20 GiB. A `max_thread_count` of 0 gives each receiver its own
    // queue.
    explicit SocketSender(int64_t queue_size = 0, int max_thread_count = 0) {
        const auto config = detail::DglConfig(queue_size, max_thread_count);
        detail::Call(rankcall_dgl_sender_create, &config, handle_.out());
    }

    // Records "tcp://HOST:PORT". It returns true or throws.
    bool ConnectReceiver(const std::string &addr, int recv_id) {
        detail::Call(rankcall_dgl_sender_connect_receiver, handle_.get(), addr.c_str(), recv_id);
        return true;
    }

    // Dials the recorded receivers, for 3 s for each try after the first. False means that one was not
    // reached.
    bool ConnectReceiverFinalize(int max_try_times) {
        return detail::CallAllowing({RANKCALL_ERR_NETWORK, RANKCALL_ERR_CANCELLED},
                                    rankcall_dgl_sender_connect_receiver_finalize, handle_.get(),
                                    max_try_times, -1) == RANKCALL_OK;
    }

    // Copies the bytes, and waits while the queue has no room. It gives ADD_SUCCESS, MSG_GT_SIZE, QUEUE_CLOSE
    // or, after the timeout, QUEUE_FULL.
    STATUS SendBytes(std::string_view bytes, int recv_id, int timeout = 0) {
        const rankcall_code code = detail::CallAllowing({RANKCALL_ERR_DGL_TOO_LARGE, RANKCALL_ERR_DGL_CLOSED,
                                                         RANKCALL_ERR_DGL_FULL, RANKCALL_ERR_CANCELLED},
                                                        rankcall_dgl_sender_send, handle_.get(), bytes.data(),
                                                        bytes.size(), recv_id, detail::DglTimeoutMs(timeout));
        return detail::DglStatus(code, ADD_SUCCESS);
    }

    // The same. With ADD_SUCCESS the message's deallocator has run; otherwise the data is still yours.
    STATUS Send(Message msg, int recv_id, int timeout = 0) {
        if (msg.data == nullptr || msg.size < 0) {
            throw Error(RANKCALL_ERR_ARGUMENT, "the message's data is null or its size is negative");
        }
        const STATUS status = SendBytes({msg.data, static_cast<size_t>(msg.size)}, recv_id, timeout);
        if (status == ADD_SUCCESS && msg.deallocator) {
            msg.receiver_id = recv_id;
            msg.deallocator(&msg);
        }
        return status;
    }

    // Queues the whole message, or throws and queues none of it.
    void Send(const RPCMessage &msg, int recv_id, int timeout = 0) {
        std::vector<rankcall_dgl_tensor> tensors;
        for (const Tensor &tensor : msg.tensors) {
            auto &out = tensors.emplace_back(detail::Sized<rankcall_dgl_tensor>());
            out.data = tensor.data.get();
            out.size = tensor.size;
            out.shape = tensor.shape.data();
            out.ndim = static_cast<int32_t>(tensor.shape.size());
            out.code = tensor.code;
            out.bits = tensor.bits;
        }
        auto message = detail::Sized<rankcall_dgl_message>();
        message.service_id = msg.service_id;
        message.msg_seq = msg.msg_seq;
        message.client_id = msg.client_id;
        message.server_id = msg.server_id;
        message.group_id = msg.group_id;
        message.data = const_cast<char *>(msg.data.data());
        message.data_size = msg.data.size();
        message.tensors = tensors.data();
        message.tensor_count = tensors.size();
        detail::Call(rankcall_dgl_sender_send_message, handle_.get(), &message, recv_id,
                     detail::DglTimeoutMs(timeout));
    }

    // Sends what is queued and the end signal. After RANKCALL_ERR_TIMEOUT it may be called again.
    void Finalize(int timeout = 0) {
        detail::Call(rankcall_dgl_sender_finalize, handle_.get(), detail::DglTimeoutMs(timeout));
    }

    // Ends the waits that are in progress. Later ones are not affected.
    void Cancel() { detail::Call(rankcall_dgl_sender_cancel, handle_.get()); }

    const std::string &NetType() const { return detail::DglNetType(); }

private:
    detail::Handle<rankcall_dgl_sender, rankcall_dgl_sender_destroy> handle_;
};

// Destroying a receiver drops what is queued. What it has handed out stays valid.
class SocketReceiver {
public:
    // `queue_size` is in bytes for each sender, and 0 means 20 GiB.
    explicit SocketReceiver(int64_t queue_size = 0, int max_thread_count = 0) {
        const auto config = detail::DglConfig(queue_size, max_thread_count);
        detail::Call(rankcall_dgl_receiver_create, &config, handle_.out());
    }

    // Listens at "tcp://HOST:PORT" and, if `blocking`, waits until the senders have connected. They are
    // numbered from 0 as they come. A call that did not block may be followed by one with the same address
    // that does.
    bool Wait(const std::string &addr, int num_sender, bool blocking = true) {
        return detail::CallAllowing({RANKCALL_ERR_TIMEOUT, RANKCALL_ERR_CANCELLED},
                                    rankcall_dgl_receiver_wait, handle_.get(), addr.c_str(), num_sender,
                                    blocking ? -1 : 0) != RANKCALL_ERR_CANCELLED;
    }

    // The address that Wait bound, which tells the port if that was 0. Before Wait it is "".
    std::string Address() const { return detail::Text(rankcall_dgl_receiver_address, handle_.get()); }

    // Takes the next frame of each sender in turn. It gives REMOVE_SUCCESS, QUEUE_EMPTY after the timeout, or
    // QUEUE_CLOSE if nothing more will come. Free the data with msg->deallocator, never with `delete[]`.
    // `send_id` may be null; with RANKCALL_ERR_PEER it is the sender at fault.
    STATUS Recv(Message *msg, int *send_id, int timeout = 0) {
        return Take(msg, RANKCALL_DGL_ANY_SENDER, send_id, timeout);
    }

    // The same for one sender.
    STATUS RecvFrom(Message *msg, int send_id, int timeout = 0) {
        // The library would take -1 for any sender.
        if (send_id < 0) {
            throw Error(RANKCALL_ERR_ARGUMENT, "the sender's id is negative: " + std::to_string(send_id));
        }
        return Take(msg, send_id, nullptr, timeout);
    }

    // Recv into a string, which costs a copy and leaves nothing to free.
    STATUS RecvBytes(std::string *bytes, int *send_id = nullptr, int timeout = 0) {
        detail::RequirePointer(bytes, "the message to fill");
        Message msg;
        const STATUS status = Recv(&msg, send_id, timeout);
        if (status == REMOVE_SUCCESS) {
            const std::unique_ptr<Message, void (*)(Message *)> owner(&msg, Free);
            bytes->assign(msg.data, static_cast<size_t>(msg.size));
        }
        return status;
    }

    // Takes the next whole message, without copying its tensors. If nothing more will come, it throws
    // RANKCALL_ERR_DGL_CLOSED.
    RPCStatus Recv(RPCMessage *msg, int timeout = 0) {
        detail::RequirePointer(msg, "the message to fill");
        auto message = detail::Sized<rankcall_dgl_message>();
        if (detail::CallAllowing({RANKCALL_ERR_DGL_EMPTY}, rankcall_dgl_receiver_recv_message, handle_.get(),
                                 RANKCALL_DGL_ANY_SENDER, detail::DglTimeoutMs(timeout), &message,
                                 nullptr) != RANKCALL_OK) {
            return kRPCTimeOut;
        }
        *msg = Adopt(message);
        return kRPCSuccess;
    }

    // Waits until every sender has ended and all that they sent has been taken. After RANKCALL_ERR_TIMEOUT it
    // may be called again.
    void Finalize(int timeout = 0) {
        detail::Call(rankcall_dgl_receiver_finalize, handle_.get(), detail::DglTimeoutMs(timeout));
    }

    // Ends the waits that are in progress. Later ones are not affected.
    void Cancel() { detail::Call(rankcall_dgl_receiver_cancel, handle_.get()); }

    const std::string &NetType() const { return detail::DglNetType(); }

private:
    static void Free(Message *msg) { rankcall_dgl_free(std::exchange(msg->data, nullptr)); }

    STATUS Take(Message *msg, int from, int *send_id, int timeout) {
        detail::RequirePointer(msg, "the message to fill");
        void *data = nullptr;
        size_t size = 0;
        const rankcall_code code =
            detail::CallAllowing({RANKCALL_ERR_DGL_EMPTY, RANKCALL_ERR_DGL_CLOSED, RANKCALL_ERR_CANCELLED},
                                 rankcall_dgl_receiver_recv, handle_.get(), from,
                                 detail::DglTimeoutMs(timeout), &data, &size, send_id);
        if (code == RANKCALL_OK) {
            *msg = Message(static_cast<char *>(data), static_cast<int64_t>(size));
            msg->deallocator = Free;
        }
        return detail::DglStatus(code, REMOVE_SUCCESS);
    }

    // Moves the tensors' bytes out of a received message, and releases the rest.
    static RPCMessage Adopt(rankcall_dgl_message &message) {
        const std::unique_ptr<rankcall_dgl_message, void (*)(rankcall_dgl_message *)> owner(
            &message, rankcall_dgl_message_release);
        RPCMessage msg{message.service_id, message.msg_seq, message.client_id, message.server_id, {}, {},
                       message.group_id};
        if (message.data_size > 0) {
            msg.data.assign(static_cast<const char *>(message.data), message.data_size);
        }
        // A library that is older than these headers has shorter entries, so their own size is the step.
        char *entry = reinterpret_cast<char *>(message.tensors);
        for (size_t i = 0; i < message.tensor_count; i++) {
            auto &in = *reinterpret_cast<rankcall_dgl_tensor *>(entry);
            std::shared_ptr<void> data(std::exchange(in.data, nullptr), rankcall_dgl_free);
            msg.tensors.push_back({std::vector<int64_t>(in.shape, in.shape + in.ndim), in.code, in.bits,
                                   std::move(data), in.size});
            entry += in.struct_size;
        }
        return msg;
    }

    detail::Handle<rankcall_dgl_receiver, rankcall_dgl_receiver_destroy> handle_;
};

} // namespace rankcall::dgl

#endif
