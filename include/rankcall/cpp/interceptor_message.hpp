// The message of Paddle's bus, with the accessors of its protobuf class.
#ifndef RANKCALL_CPP_INTERCEPTOR_MESSAGE_HPP
#define RANKCALL_CPP_INTERCEPTOR_MESSAGE_HPP

#include <string>
#include <vector>

#include "../bus.h"
#include "base.hpp"

namespace rankcall::paddle {

enum MessageType : int32_t {
    STOP = RANKCALL_BUS_STOP,
    DATA_IS_READY = RANKCALL_BUS_DATA_IS_READY,
    DATA_IS_USELESS = RANKCALL_BUS_DATA_IS_USELESS,
    ERR = RANKCALL_BUS_ERR,
    RESET = RANKCALL_BUS_RESET,
    START = RANKCALL_BUS_START,
    DATA_WITH_VARS = RANKCALL_BUS_DATA_WITH_VARS,
    START_LOOP = RANKCALL_BUS_START_LOOP
};

// A named tensor. The fields are those of rankcall_bus_var, and the library serialises them.
struct VarList {
    std::string name;
    int32_t type = RANKCALL_BUS_FLOAT32;
    std::vector<int64_t> shape;
    std::vector<unsigned char> data;
    std::vector<uint64_t> lod;
};

class InterceptorMessage {
public:
    InterceptorMessage() noexcept {
        fields_.type = RESET;
        fields_.gen_step = fields_.start_micro_step = fields_.num_micro_step = -1;
    }

    // Copies a message of the C ABI.
    explicit InterceptorMessage(const rankcall_bus_message &message) : fields_(message) {
        fields_.struct_size = sizeof fields_;
        const char *next = reinterpret_cast<const char *>(message.vars);
        for (size_t i = 0; i < message.var_count; i++) {
            const auto &var = *reinterpret_cast<const rankcall_bus_var *>(next);
            const auto *data = static_cast<const unsigned char *>(var.data);
            vars_.push_back({var.name, var.type, std::vector<int64_t>(var.shape, var.shape + var.ndim),
                             std::vector<unsigned char>(data, data + var.size),
                             std::vector<uint64_t>(var.lod, var.lod + var.lod_length)});
            next += var.struct_size;
        }
        if (!message.has_steps) {
            fields_.gen_step = fields_.start_micro_step = fields_.num_micro_step = -1;
        }
    }

    int64_t src_id() const { return fields_.src_id; }
    int64_t dst_id() const { return fields_.dst_id; }
    MessageType message_type() const { return static_cast<MessageType>(fields_.type); }
    bool ctrl_message() const { return fields_.control != 0; }
    int64_t scope_idx() const { return fields_.scope_idx; }
    int64_t gen_step() const { return fields_.gen_step; }
    int64_t start_micro_step() const { return fields_.start_micro_step; }
    int64_t num_micro_step() const { return fields_.num_micro_step; }
    const std::vector<VarList> &vars_list() const { return vars_; }
    const VarList &vars_list(int index) const { return vars_.at(static_cast<size_t>(index)); }
    int vars_list_size() const { return static_cast<int>(vars_.size()); }

    void set_src_id(int64_t id) { fields_.src_id = id; }
    void set_dst_id(int64_t id) { fields_.dst_id = id; }
    void set_message_type(MessageType type) { fields_.type = type; }
    void set_ctrl_message(bool control) { fields_.control = control; }
    void set_scope_idx(int64_t index) { fields_.scope_idx = index; }
    void set_gen_step(int64_t step) { SetStep(fields_.gen_step, step); }
    void set_start_micro_step(int64_t step) { SetStep(fields_.start_micro_step, step); }
    void set_num_micro_step(int64_t steps) { SetStep(fields_.num_micro_step, steps); }
    // The pointer holds until the next variable is added.
    VarList *add_vars_list() { return &vars_.emplace_back(); }

    // The message for the C ABI. It points into this object and into `vars`.
    rankcall_bus_message View(std::vector<rankcall_bus_var> &vars) const {
        vars.clear();
        for (const VarList &var : vars_) {
            rankcall_bus_var &view = vars.emplace_back(detail::Sized<rankcall_bus_var>());
            view.name = var.name.c_str();
            view.type = var.type;
            view.data = var.data.data();
            view.size = var.data.size();
            view.shape = var.shape.data();
            view.ndim = static_cast<int32_t>(var.shape.size());
            view.lod = var.lod.data();
            view.lod_length = var.lod.size();
        }
        rankcall_bus_message message = fields_;
        message.vars = vars.data();
        message.var_count = vars.size();
        return message;
    }

private:
    void SetStep(int64_t &field, int64_t value) {
        field = value;
        fields_.has_steps = 1;
    }

    rankcall_bus_message fields_ = detail::Sized<rankcall_bus_message>(); // Its variables are never read.
    std::vector<VarList> vars_;
};

} // namespace rankcall::paddle

#endif
