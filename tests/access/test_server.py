"""What only a real server shows: the command, revoking, TLS and the files' modes."""

import asyncio
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from bus_core.dags.local.launch import _environment
from click.testing import CliRunner

import bus_core
from bus_core.cli.main import main
from bus_core.client.endpoint import PINNED_CERTIFICATE
from bus_core.errors import UnauthorizedError, UnreachableError, UntrustedServerError
from bus_core.settings import Settings
from tests.harness import Server, require, wait_until


def token(root, *arguments, exit_code=0):
    result = CliRunner().invoke(main, ["token", *arguments, "--store-root", str(root)])
    assert result.exit_code == exit_code, result.output
    return result.stderr if exit_code else result.stdout.removesuffix("\n")


def test_tokens_are_made_listed_and_revoked_with_no_server_and_kept_hashed(bus):
    bus.close()
    secret = token(bus.root, "create", "shop", "--allow", "publish:a.*", "--allow", "read")
    assert "Revoke it" in token(bus.root, "create", "shop", "--allow", "read", exit_code=1)
    assert "not an action" in token(bus.root, "create", "x", "--allow", "write", exit_code=1)
    [listed] = json.loads(token(bus.root, "list", "--json"))["tokens"]
    assert (listed["name"], listed["allow"]) == ("shop", ["publish:a.*", "read"])
    assert not any(secret[4:].encode() in file.read_bytes() for file in bus.root.glob("state*"))
    bus.restart()
    bus.publish("a.1", token=secret)
    token(bus.root, "revoke", "shop")
    bus.publish("a.1", token=secret, status=401)
    assert "shop" not in token(bus.root, "list")
    assert "no token named" in token(bus.root, "revoke", "shop", exit_code=1)


def test_waiting_ends_when_its_caller_is_no_longer_let_in(start_server):
    server = start_server("--log-level", "debug")

    def ask(method, path, **headers):
        return requests.request(method, server.url + path, headers=headers, timeout=60)

    with ThreadPoolExecutor(4) as pool:
        anonymous = pool.submit(ask, "GET", "/v1/messages?wait=300")
        wait_until(lambda: ask("GET", "/v1/status").json()["waiters"])
        kept = token(server.root, "create", "kept", "--allow", "admin")
        assert anonymous.result().status_code == 401
        gone = token(server.root, "create", "gone", "--allow", "read", "--allow", "consume")
        ask("PUT", f"/v1/subscriptions/s?token={gone}")
        poll = pool.submit(ask, "GET", f"/v1/messages?wait=300&token={gone}")
        receive = pool.submit(ask, "POST", f"/v1/subscriptions/s/receive?wait=300&token={gone}")
        stream = pool.submit(ask, "GET", f"/v1/messages?token={gone}", Accept="text/event-stream")
        other = pool.submit(ask, "GET", "/v1/messages?wait=300", Authorization=f"Bearer {kept}")
        with server.client(token=kept) as admin:
            wait_until(lambda: admin.status().waiters == 4)
            token(server.root, "revoke", "gone")
            assert (poll.result().status_code, receive.result().status_code) == (401, 401)
            admin.publish("t", "my diary")
    assert "revoked" in stream.result().text
    assert "diary" not in stream.result().text
    assert "diary" in other.result().text
    server.stop()
    assert not any(text in server.log.read_text() for text in (kept, gone, "diary"))


class TlsServer(Server):
    def client(self, **options):
        options = {"ca": self.root.with_name("cert.pem")} | options
        return bus_core.connect(f"https://localhost:{self.port}", **options)


def test_over_tls_a_private_certificate_is_trusted_when_named_and_the_store_is_private(
    tmp_path, monkeypatch
):
    cert, key, root = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "bus"
    command = [require("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-out", cert]
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*command, "-keyout", key, *names], check=True, capture_output=True)
    server = TlsServer(root, config=f'tls_cert = "{cert}"\ntls_key = "{key}"')

    async def count(**options):
        async with bus_core.connect_async(f"https://localhost:{server.port}", **options) as bus:
            return (await bus.status()).messages

    umask = os.umask(0)
    try:
        root.mkdir()
        server.start()
        secret = token(root, "create", "t", "--allow", "admin")
        with server.client(token=secret) as bus:
            bus.publish("t", "x")
            bus.rotate()
            bus.sql("FROM messages")
        assert [path for path in (root, *root.rglob("*")) if path.stat().st_mode & 0o077] == []
        with pytest.raises(UnreachableError, match="use https://"):
            bus_core.connect(server.url, retry_for=0).status()
        assert asyncio.run(count(token=secret, ca=cert)) == 1
        with pytest.raises(UntrustedServerError, match="BUS_CA"):
            asyncio.run(count())
        with pytest.raises(UntrustedServerError), server.client(ca=None) as bus:
            bus.status()
        # The pipeline of `bus up` finds the server at an address that the certificate lacks.
        settings = Settings(address=f"127.0.0.1:{server.port}", tls_cert=str(cert), tls_key="k")
        monkeypatch.setenv(PINNED_CERTIFICATE, _environment(settings, None, "")[PINNED_CERTIFICATE])
        with pytest.raises(UnauthorizedError), bus_core.connect(settings.url) as bus:
            bus.status()
    finally:
        os.umask(umask)
        server.kill()


def test_a_certificate_that_cannot_be_used_stops_the_start(tmp_path):
    variables = {"BUS_TLS_CERT": str(tmp_path / "none.pem"), "BUS_TLS_KEY": str(tmp_path / "k")}
    result = CliRunner().invoke(main, ["serve", "--store-root", str(tmp_path)], env=variables)
    assert (result.exit_code, "none.pem" in result.stderr) == (1, True)


def test_a_store_root_that_holds_other_things_keeps_its_mode(open_bus, tmp_path):
    (root := tmp_path / "bus").mkdir()
    (root / "notes.txt").touch()
    (root / "stores").mkdir()
    for path in (root, root / "stores"):
        path.chmod(0o755)
    open_bus()
    assert [path.stat().st_mode & 0o777 for path in (root, root / "stores")] == [0o755, 0o700]
