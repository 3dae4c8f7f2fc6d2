"""What rankcall.bus and rankcall.rpc do to the process that they live in."""

import pytest

from support import PROGRAMS

# The worst moment for Ctrl-C is when the library's call has just returned.
INTERRUPT_AFTER = """
        def interrupt_after(module, name):
            real = getattr(module, name)

            def interrupted(*arguments, **options):
                setattr(module, name, real)
                real(*arguments, **options)
                raise KeyboardInterrupt

            setattr(module, name, interrupted)

        def interrupted(call):
            try:
                call()
            except KeyboardInterrupt:
                return True
"""


def test_every_wait_answers_ctrl_c(cluster):
    assert cluster(4).launch(0, PROGRAMS / "brpc_blocked.py").output() == "closed\n"


def test_ctrl_c_just_as_a_wait_ends_loses_nothing(cluster):
    program = """
        bus, peer = MessageBus(0, table, interceptors=[0, 1]), MessageBus(1, table)
        bus.dispatch(Message(scope_idx=5))
        interrupt_after(rankcall.bus._bus, "invoke")
        assert interrupted(bus.recv)
        print(bus.recv(1, 0), bus.recv(0, 0).scope_idx, bus.recv(0, 0))

        try:
            peer.barrier(0)
        except rankcall.MissingRanks:
            pass  # It counts as having come.
        interrupt_after(rankcall.Future, "_wait")
        assert interrupted(bus.barrier)
        bus.barrier(0)
        try:
            bus.barrier(0)
        except rankcall.MissingRanks as error:
            print(error.ranks)
    """
    assert cluster(2).process(0, INTERRUPT_AFTER + program).output() == "None 5 None\n[1]\n"


def test_exit_runs_callbacks_and_waits_for_no_handler(cluster):
    program = """
        server, entered = global_rpc_server(), threading.Event()
        server.initialize()
        service = server.add_service(lambda request: (entered.set(), threading.Event().wait()))
        service.send_request(0, callback=lambda response: print(type(response.error).__name__))
        entered.wait()
    """
    assert cluster(1).process(0, program).output() == "ClosedError\n"


def test_forked_child_keeps_variables_and_is_told_to_spawn(cluster):
    program = """
        import warnings
        warnings.simplefilter("ignore")
        bus, server = MessageBus(0, interceptors=[0]), global_rpc_server()
        server.initialize()
        service = server.add_service(lambda request: request.reply(request.archive))
        bus.dispatch(Message(vars={"x": Tensor(b"kept", [2], "bfloat16")}))
        message, future = bus.recv(), service.start_call(0, b"parent")
        if not os.fork():
            for call in (bus.recv, bus.barrier, future.result, server.finalize, lambda: service.call(0)):
                try:
                    call()
                except rankcall.ForkedError:
                    print(bytes(message.vars["x"].data))
            sys.exit()
        os.wait()
        print(bytes(future.result()))
    """
    assert cluster(1).process(0, program).output().split() == ["b'kept'"] * 5 + ["b'parent'"]


def test_memory_is_freed_without_the_collector(cluster):
    program = """
        import gc
        gc.disable()
        bus, server = MessageBus(0, interceptors=[0]), global_rpc_server()
        server.initialize()
        service = server.add_service(lambda request: request.reply(request.archive))
        large = bytes(1 << 20)
        for _ in range(250):
            bus.dispatch(Message(vars={"x": Tensor(large, [1 << 19], "bfloat16")}))
            bus.recv()
            service.call(0, large)
        print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
    """
    assert int(cluster(1).process(0, program).output()) < 200 << 10


def test_a_variable_outlives_the_finalizers_of_a_cycle_that_holds_it(cluster):
    program = """
        import gc
        class Holder:
            def __init__(self, tensor):
                self.tensor, self.cycle = tensor, self
            def __del__(self):
                print(self.tensor.data[0])
        bus, size = MessageBus(0, interceptors=[0]), 48 << 20  # So large that freeing it unmaps it.
        bus.dispatch(Message(vars={"x": Tensor(bytes([7]) * size, [size // 2], "bfloat16")}))
        Holder(bus.recv().vars["x"])
        gc.collect()
    """
    assert cluster(1).process(0, program).output() == "7\n"


def test_futures_give_their_handles_back(cluster):
    program = """
        bus, message = MessageBus(0, interceptors=[0]), Message()
        cancel = rankcall._library.unchecked("future_cancel")
        def free_handles(handles):
            return sum(cancel(handle, None) == rankcall._abi.Code.HANDLE for handle in handles)
        ended, dropped = bus.start_send(0, message), bus.start_send(0, message)
        handles = [future._handle.pointer for future in (ended, dropped)]
        print(free_handles(handles), ended.result(), free_handles(handles))
        del dropped
        print(free_handles(handles))
    """
    assert cluster(1).process(0, program).output() == "0 None 1\n2\n"


def test_import_starts_nothing(cluster):
    program = 'print("librankcall" in open("/proc/self/maps").read(), "numpy" in sys.modules)'
    assert cluster(1).process(0, program).output() == "False False\n"


@pytest.mark.parametrize(
    "imported, first, slack",
    [
        ("rankcall.bus", "rankcall.bus.MessageBus()", 12345),
        ("rankcall.bus", "rankcall.Engine(1, print)", 12345),
        ("rankcall.rpc", "rankcall.Engine(1, print)", 12345),
        ("rankcall", "rankcall.Engine(1, print)", 2_000_000),
        ("rankcall", "rankcall.set_parallelism(2)", 2_000_000),
    ],
)
def test_timer_slack_follows_the_imports_and_not_the_first_object(python, imported, first, slack):
    program = f"""
import ctypes, sys, {imported}
SET, GET, prctl = 29, 30, ctypes.CDLL(None).prctl
prctl(SET, ctypes.c_ulong(12345))
sys.addaudithook(lambda event, names: event == "ctypes.dlopen" and names[0] and print(prctl(GET)))
{first}
"""
    assert python("-c", program).output() == f"{slack}\n"
