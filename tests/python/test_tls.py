import ctypes
import dataclasses

import pytest

import rankcall
from support import ANY_PORT, ROOT, WAIT_LIMIT, until

FILES = ROOT / "engine/mtls/testdata/openssl"
GOOD = rankcall.TLS(FILES / "good.pem", FILES / "good-pkcs8.key", FILES / "ca.pem", key_password="secret")
REVOKED = rankcall.TLS(str(FILES / "revoked.pem"), str(FILES / "revoked.key"), [str(FILES / "ca.pem")])
TLS_INFO = (
    f"tlsCert: {GOOD.cert_file}; tlsCaPath: {FILES}; tlsCaFile: ca.pem; tlsPkPwd: secret;"
    f"tlsPk: {GOOD.key_file.read_text()}"
)


@pytest.mark.parametrize("tls", [GOOD, REVOKED, TLS_INFO], ids=["paths", "strings", "tls_info"])
def test_action(new_controller, new_worker, tls):
    controller = new_controller(tls=GOOD)
    worker = new_worker(controller, tls=tls)
    worker.on("echo")(lambda payload: payload)
    worker.start()
    controller.wait_for_world(WAIT_LIMIT)
    assert controller.call("echo", b"private")[0].data == b"private"


def test_self_signed_key_in_memory(new_controller, new_worker, tmp_path):
    key, certificate = rankcall._tls.self_signed()
    (path := tmp_path / "own.pem").write_text(certificate)
    tls = rankcall.TLS(path, None, path, key_pem=key)
    assert "PRIVATE KEY" in key and "PRIVATE KEY" not in certificate + repr(tls)
    new_worker(new_controller(tls=tls), tls=tls).start().wait_joined(WAIT_LIMIT)


def test_no_key_is_written_to_a_short_buffer():
    key, certificate = ctypes.create_string_buffer(300), ctypes.create_string_buffer(300)
    with pytest.raises(rankcall.Error, match="holds 300 bytes"):
        rankcall._library.invoke("tls_self_signed", key, certificate, 300)
    assert key.raw == certificate.raw == bytes(300)


def test_revoked_worker_stays_out(new_controller, new_worker, caplog):
    controller = new_controller(tls=dataclasses.replace(GOOD, crl_files=FILES / "crl-v2.pem"))
    new_worker(controller, tls=REVOKED).start()
    until(lambda: "revoked" in caplog.text)
    assert controller.next_event(0) is None


@pytest.mark.parametrize(
    "change, error, message",
    [
        ({"key_password": "wrong"}, rankcall.ArgumentError, "password"),
        ({"cert_file": FILES / "absent.pem"}, rankcall.ArgumentError, "absent.pem"),
        ({"ca_files": []}, rankcall.ArgumentError, "CA"),
        ({"key_file": None}, TypeError, "NoneType"),
        ({"key_pem": "text"}, rankcall.ArgumentError, "both as a file and as text"),
        ({"ca_files": 5}, TypeError, "int"),
    ],
)
def test_bad_settings(change, error, message):
    with pytest.raises(error, match=message):
        rankcall.Controller(1, ANY_PORT, tls=dataclasses.replace(GOOD, **change))


def test_directory_of_revocation_lists_without_their_names_is_refused():
    with pytest.raises(rankcall.ArgumentError, match="needs tlsCrlFile"):
        rankcall.Controller(1, ANY_PORT, tls=f"tlsCrlPath: {FILES}; {TLS_INFO}")


def test_password_is_not_shown():
    assert "secret" not in repr(GOOD)
