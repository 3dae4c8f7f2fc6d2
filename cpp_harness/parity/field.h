// A JSON value that knows its place in the file, so that every complaint about it can name that place.
#ifndef RANKCALL_HARNESS_PARITY_FIELD_H
#define RANKCALL_HARNESS_PARITY_FIELD_H

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

namespace parity {

class Field {
public:
    explicit Field(const nlohmann::json &value, std::string place = "")
        : value_(&value), place_(std::move(place)) {}

    [[noreturn]] void Reject(const std::string &why) const {
        throw std::runtime_error((place_.empty() ? "the scenario" : place_) + " " + why);
    }

    bool IsText() const { return value_->is_string(); }
    bool Has(const char *key) const { return Object().contains(key); }

    Field operator[](const char *key) const {
        if (!Has(key)) {
            Reject(std::string("lacks \"") + key + "\"");
        }
        return Member(key);
    }

    // A mistyped key would otherwise give a scenario that passes without testing what it says.
    void AllowOnly(std::initializer_list<std::string_view> keys) const {
        for (const auto &member : Object().items()) {
            if (std::find(keys.begin(), keys.end(), member.key()) == keys.end()) {
                Reject("has the unknown key \"" + member.key() + "\"");
            }
        }
    }

    std::vector<std::pair<std::string, Field>> Members() const {
        std::vector<std::pair<std::string, Field>> members;
        for (const auto &member : Object().items()) {
            members.emplace_back(member.key(), Member(member.key()));
        }
        return members;
    }

    std::vector<Field> Items() const {
        Require(value_->is_array(), "a list");
        std::vector<Field> items;
        for (const auto &item : *value_) {
            items.emplace_back(item, place_ + "[" + std::to_string(items.size()) + "]");
        }
        return items;
    }

    std::string Text() const {
        Require(IsText(), "a string");
        return value_->get<std::string>();
    }

    double Number(double least, double most) const {
        Require(value_->is_number() && *value_ >= least && *value_ <= most,
                "a number from " + nlohmann::json(least).dump() + " to " + nlohmann::json(most).dump());
        return value_->get<double>();
    }

    // For types of at most 32 bits, whose every value a double holds exactly.
    template <typename T>
    T Integer(T least = std::numeric_limits<T>::min(), T most = std::numeric_limits<T>::max()) const {
        if (!value_->is_number_integer() || value_->get<double>() < least || value_->get<double>() > most) {
            Reject("must be an integer from " + std::to_string(least) + " to " + std::to_string(most));
        }
        return value_->get<T>();
    }

    template <typename T>
    std::optional<T> OptionalInteger(const char *key) const {
        return Has(key) ? std::optional<T>(Member(key).Integer<T>()) : std::nullopt;
    }

    std::optional<std::string> OptionalText(const char *key) const {
        return Has(key) ? std::optional(Member(key).Text()) : std::nullopt;
    }

    bool Flag(const char *key, bool ifAbsent = false) const {
        if (!Has(key)) {
            return ifAbsent;
        }
        const Field flag = Member(key);
        flag.Require(flag.value_->is_boolean(), "true or false");
        return flag.value_->get<bool>();
    }

private:
    void Require(bool holds, const std::string &kind) const {
        if (!holds) {
            Reject("must be " + kind);
        }
    }

    const nlohmann::json &Object() const {
        Require(value_->is_object(), "an object");
        return *value_;
    }

    Field Member(const std::string &key) const {
        return Field(value_->at(key), place_.empty() ? key : place_ + "." + key);
    }

    const nlohmann::json *value_;
    std::string place_;
};

} // namespace parity

#endif
