// Paddle's BinaryArchive, the payload of its RPC. docs/rpc.md has the encoding.
#ifndef RANKCALL_CPP_ARCHIVE_HPP
#define RANKCALL_CPP_ARCHIVE_HPP

#include <array>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base.hpp"

namespace rankcall::paddle {

// Bytes that are written at the end and read from a cursor. Reading past the end throws.
class BinaryArchive {
public:
    char *Buffer() { return bytes_.data(); }
    char *Cursor() { return bytes_.data() + position_; }
    char *Finish() { return bytes_.data() + bytes_.size(); }
    size_t Position() const { return position_; }
    size_t Length() const { return bytes_.size(); }
    size_t Capacity() const { return bytes_.capacity(); }
    size_t Remaining() const { return bytes_.size() - std::min(position_, bytes_.size()); }
    bool Empty() const { return bytes_.empty(); }

    void Reserve(size_t capacity) { bytes_.reserve(capacity); }
    void Resize(size_t length) {
        bytes_.resize(length);
        position_ = std::min(position_, length);
    }
    void Clear() { Resize(0); }
    void Reset() { *this = BinaryArchive(); }

    void AdvanceCursor(size_t size) {
        PrepareRead(size);
        position_ += size;
    }

    // Throws unless `count` values of `size` bytes are left to read.
    void PrepareRead(size_t count, size_t size = 1) const {
        if (size != 0 && count > Remaining() / size) {
            throw Error(RANKCALL_ERR_ARGUMENT, "reading " + std::to_string(count) + " times " +
                                                   std::to_string(size) + " bytes from an archive that has " +
                                                   std::to_string(Remaining()) + " left");
        }
    }

    void Write(const void *data, size_t size) {
        const char *bytes = static_cast<const char *>(data);
        bytes_.insert(bytes_.end(), bytes, bytes + size);
    }
    void Read(void *data, size_t size) {
        PrepareRead(size);
        std::copy_n(Cursor(), size, static_cast<char *>(data));
        position_ += size;
    }
    // Takes the last bytes, which shortens the archive.
    void ReadBack(void *data, size_t size) {
        PrepareRead(size);
        std::copy_n(Finish() - size, size, static_cast<char *>(data));
        bytes_.resize(bytes_.size() - size);
    }

    template <typename T>
    void PutRaw(const T &value) {
        static_assert(std::is_trivially_copyable_v<T>);
        Write(&value, sizeof value);
    }
    template <typename T>
    void GetRaw(T &value) {
        static_assert(std::is_trivially_copyable_v<T>);
        Read(&value, sizeof value);
    }
    template <typename T>
    T GetRaw() {
        T value;
        GetRaw(value);
        return value;
    }
    template <typename T>
    T Get();

private:
    std::vector<char> bytes_;
    size_t position_ = 0;
};

} // namespace rankcall::paddle

namespace rankcall::detail {

template <typename T, template <typename...> class Template>
inline constexpr bool kIsA = false;
template <template <typename...> class Template, typename... Arguments>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;
template <typename T, template <typename...> class... Templates>
inline constexpr bool kIsOneOf = (kIsA<T, Templates> || ...);

template <typename T>
inline constexpr bool kIsArray = std::is_array_v<T>;
template <typename T, size_t N>
inline constexpr bool kIsArray<std::array<T, N>> = true;

template <typename T>
inline constexpr bool kIsTuple = kIsOneOf<T, std::pair, std::tuple>;
template <typename T>
inline constexpr bool kIsSequence = kIsOneOf<T, std::basic_string, std::vector>;
template <typename T>
inline constexpr bool kIsMap =
    kIsOneOf<T, std::map, std::multimap, std::unordered_map, std::unordered_multimap>;
template <typename T>
inline constexpr bool kIsSet =
    kIsOneOf<T, std::set, std::multiset, std::unordered_set, std::unordered_multiset>;

// Any bytes are a valid value of these types, so arrays of them are copied whole. That does not hold for
// bool.
template <typename T>
inline constexpr bool kIsNumber = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;

template <typename T>
using IfArchivable = std::enable_if_t<std::is_arithmetic_v<T> || kIsArray<T> || kIsTuple<T> ||
                                          kIsSequence<T> || kIsMap<T> || kIsSet<T>,
                                      paddle::BinaryArchive &>;

} // namespace rankcall::detail

namespace rankcall::paddle {

// For a type of your own, overload these two in its namespace.
template <typename T>
detail::IfArchivable<T> operator<<(BinaryArchive &archive, const T &value) {
    if constexpr (std::is_arithmetic_v<T>) {
        archive.PutRaw(value);
    } else if constexpr (detail::kIsTuple<T>) {
        std::apply([&](const auto &...members) { (void)(archive << ... << members); }, value);
    } else {
        if constexpr (!detail::kIsArray<T>) {
            archive.PutRaw<uint64_t>(value.size());
        }
        if constexpr (detail::kIsSequence<T>) {
            if constexpr (detail::kIsNumber<typename T::value_type>) {
                archive.Write(value.data(), value.size() * sizeof(typename T::value_type));
                return archive;
            }
        }
        for (const auto &element : value) {
            archive << element;
        }
    }
    return archive;
}

template <typename T>
detail::IfArchivable<T> operator>>(BinaryArchive &archive, T &value) {
    if constexpr (std::is_same_v<T, bool>) {
        value = archive.GetRaw<uint8_t>() != 0;
    } else if constexpr (std::is_arithmetic_v<T>) {
        archive.GetRaw(value);
    } else if constexpr (detail::kIsTuple<T>) {
        std::apply([&](auto &...members) { (void)(archive >> ... >> members); }, value);
    } else if constexpr (detail::kIsArray<T>) {
        for (auto &element : value) {
            archive >> element;
        }
    } else {
        using Element = typename T::value_type;
        // The count comes from a peer, so it is checked against the remaining bytes before anything is
        // allocated.
        const size_t count = archive.GetRaw<uint64_t>();
        archive.PrepareRead(count, detail::kIsNumber<Element> ? sizeof(Element) : 1);
        value.clear();
        if constexpr (detail::kIsSequence<T> && detail::kIsNumber<Element>) {
            value.resize(count);
            archive.Read(value.data(), count * sizeof(Element));
        } else {
            for (size_t i = 0; i < count; i++) {
                if constexpr (detail::kIsMap<T>) {
                    value.insert(archive.Get<std::pair<typename T::key_type, typename T::mapped_type>>());
                } else {
                    value.insert(value.end(), archive.Get<Element>());
                }
            }
        }
    }
    return archive;
}

template <typename T>
T BinaryArchive::Get() {
    T value{};
    *this >> value;
    return value;
}

} // namespace rankcall::paddle

#endif
