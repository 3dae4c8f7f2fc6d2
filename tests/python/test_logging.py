import logging

from support import WAIT_LIMIT, next_event, until


def test_library_logs_while_nobody_calls_it(new_job, caplog):
    caplog.set_level(logging.INFO, "rankcall")
    _, workers = new_job(2)
    workers[1].close()
    (record,) = until(lambda: [record for record in caplog.records if "lost" in record.getMessage()])
    assert (record.name, record.levelno) == ("rankcall", logging.WARNING)


def test_handler_exception_is_logged_with_its_traceback(new_job, caplog):
    controller, (worker,) = new_job()
    worker.on("save")(lambda _: 1 / 0)
    controller.call("save")
    (record,) = until(lambda: [record for record in caplog.records if record.exc_info])
    assert record.getMessage() == "the handler of 'save' failed on rank 0"
    assert (record.levelno, record.exc_info[0]) == (logging.ERROR, ZeroDivisionError)


def test_debug_lines(new_job, caplog):
    caplog.set_level(logging.DEBUG, "rankcall")
    controller, _ = new_job()
    controller.call("echo")
    until(lambda: logging.DEBUG in {record.levelno for record in caplog.records})


def test_slow_log_handler_holds_up_no_action(new_job, hang, cleanup):
    controller, workers = new_job(2)
    logger = logging.getLogger("rankcall")
    logger.addFilter(hang)
    cleanup.callback(logger.removeFilter, hang)
    workers[1].raise_fault("loss is NaN")
    assert hang.entered.wait(WAIT_LIMIT)
    assert next_event(controller, "fault").rank == 1
    assert controller.call("echo").ok
