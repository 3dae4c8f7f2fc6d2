// Structs announce their size, which is how programs and libraries of different versions get along.
#include "abi_fixture.h"

using namespace abi_test;

namespace {

// A struct as a later version of the header might declare it.
template <typename Struct>
struct Grown {
    explicit Grown(const Struct &fields) : known(fields) { known.struct_size = sizeof *this; }

    Struct known;
    uint64_t laterField = 0;
};

// `use` passes a struct to the library, all else being in order.
template <typename Struct, typename Use>
void CheckWrongSizes(const char *name, size_t tooShort, const Struct &good, Use use) {
    for (const size_t size : {size_t{0}, sizeof(size_t), sizeof good - 1, tooShort, SIZE_MAX}) {
        Struct wrong = good;
        wrong.struct_size = size;
        CHECK_REFUSED(ARGUMENT, "struct_size", use(&wrong, error));
        CHECK_REFUSED(ARGUMENT, name, use(&wrong, error));
    }
}

template <typename Struct, typename Use>
void CheckInput(const char *name, size_t tooShort, Struct good, Use use) {
    CHECK_OK(use(&good, error));
    CheckWrongSizes(name, tooShort, good, use);
    Grown<Struct> grown(good);
    CHECK_OK(use(&grown.known, error));
    grown.laterField = uint64_t{1} << 63;
    CHECK_REFUSED(ARGUMENT, "does not know", use(&grown.known, error));
    CHECK_REFUSED(ARGUMENT, name, use(&grown.known, error));
}

// Returns what the library wrote into a longer struct.
template <typename Struct, typename Use>
Struct CheckOutput(const char *name, size_t tooShort, Use use) {
    CheckWrongSizes(name, tooShort, Blank<Struct>(), use);
    Grown<Struct> grown(Blank<Struct>());
    grown.laterField = 1;
    CHECK_OK(use(&grown.known, error));
    CHECK_EQ(grown.known.struct_size, sizeof grown);
    CHECK_EQ(grown.laterField, 0u);
    return grown.known;
}

rankcall_code TryConfig(const rankcall_engine_config *config, rankcall_error *error) {
    rankcall_engine *engine = nullptr;
    const rankcall_code code = rankcall_engine_create(config, &engine, error);
    rankcall_engine_destroy(engine, nullptr);
    return code;
}

rankcall_code TryProtocol(const rankcall_protocol *protocol, rankcall_error *error) {
    auto config = Blank<rankcall_engine_config>();
    config.protocol = protocol;
    return TryConfig(&config, error);
}

rankcall_protocol ProtocolOf(const rankcall_op *ops, size_t count) {
    auto protocol = Blank<rankcall_protocol>();
    protocol.ops = ops;
    protocol.op_count = count;
    return protocol;
}

} // namespace

TEST(sizes_of_config_structs) {
    const rankcall_op op = {sizeof op, "only", 1000};
    CheckInput("rankcall_engine_config", TOO_SHORT(rankcall_engine_config), Blank<rankcall_engine_config>(),
               TryConfig);
    CheckInput("rankcall_protocol", TOO_SHORT(rankcall_protocol), ProtocolOf(&op, 1), TryProtocol);
    CheckInput("rankcall_op", TOO_SHORT(rankcall_op), op, [](const rankcall_op *ops, rankcall_error *error) {
        const rankcall_protocol protocol = ProtocolOf(ops, 1);
        return TryProtocol(&protocol, error);
    });
}

TEST(sizes_of_action_structs) {
    const Engine engine(4);
    Action action({0});
    CheckInput<rankcall_action>("rankcall_action", TOO_SHORT(rankcall_action), action,
                                [&](const rankcall_action *each, rankcall_error *error) {
                                    return rankcall_engine_process(engine, each, nullptr, error);
                                });
    CheckInput("rankcall_group", TOO_SHORT(rankcall_group), action.group,
               [&](const rankcall_group *groups, rankcall_error *error) {
                   action.groups = groups;
                   return rankcall_engine_process(engine, &action, nullptr, error);
               });
}

TEST(sizes_of_report_structs) {
    const Report report = Engine(4).Process(Action({3, 2})).report;
    const auto summary = CheckOutput<rankcall_summary>(
        "rankcall_summary", TOO_SHORT(rankcall_summary),
        [&](auto *out, auto *error) { return rankcall_report_summary(report.Handle(), out, error); });
    CHECK_EQ(summary.rank_count, 2u);
    const auto rank = CheckOutput<rankcall_rank_report>(
        "rankcall_rank_report", TOO_SHORT(rankcall_rank_report),
        [&](auto *out, auto *error) { return rankcall_report_rank(report.Handle(), 1, out, error); });
    CHECK_EQ(rank.rank, 2);
}

TEST(arrays_of_longer_structs_are_walked_by_their_own_size) {
    const Grown<rankcall_op> ops[] = {Grown<rankcall_op>({0, "first", 60001}),
                                      Grown<rankcall_op>({0, "second", 60002})};
    const rankcall_protocol protocol = ProtocolOf(&ops[0].known, 2);
    auto config = Blank<rankcall_engine_config>();
    config.protocol = &protocol;
    const Engine engine(4, &config);

    Action action({0});
    const Action other({2, 3});
    Grown<rankcall_group> groups[] = {Grown(action.group), Grown(other.group)};
    action.op = 1;
    action.groups = &groups[0].known;
    action.group_count = 2;
    const Report report = engine.Process(action).report;
    CHECK_EQ(report.Text(), "ok 0,2-3");
    CHECK_EQ(report.Summary().limit_ms, 60002);

    groups[1].laterField = 1;
    CHECK_REFUSED(ARGUMENT, "does not know", rankcall_engine_process(engine, &action, nullptr, error));
    groups[1].laterField = 0;
    groups[1].known.struct_size = 0;
    CHECK_REFUSED(ARGUMENT, "struct_size", rankcall_engine_process(engine, &action, nullptr, error));
}
