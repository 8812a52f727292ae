"""`serve`, `stats` and the benchmarks' commands, as an operator meets them."""

import json
import os
import signal
import ssl
import stat
import urllib.error
import urllib.request

import pytest
from servers import MIB, Chain

import kvkeep


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def fetch(url, token=None, data=None, context=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, data, headers), context=context
        ) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def one_line_error(result, words, status=1):
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr.splitlines()[-1]


def test_by_default_it_serves_its_owner_alone_where_the_client_looks(serve):
    sidecar = serve(store="data/kvkeep", disk=None)
    assert sidecar.served["listen"] == [sidecar.address]
    assert sidecar.served["disk_bytes"] > 0
    assert (mode(sidecar.store), mode(sidecar.store / "sidecar.sock")) == (0o700, 0o600)
    assert not (sidecar.store / "token").exists()
    kvkeep.Client().ping()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_writes_out_the_backlog_and_removes_the_socket(sidecar, stop):
    client, chain = sidecar.client(), Chain("unflushed", 8, MIB)
    assert all(client.put(chain.keys, chain.blocks))
    sidecar.process.send_signal(stop)
    assert sidecar.process.wait() == 0
    assert not (sidecar.store / "sidecar.sock").exists()
    sidecar.start()
    assert chain.count_in(client) == 8


def test_a_store_may_have_a_long_and_odd_path(serve, kvkeep_command):
    sidecar = serve(store="é ?#%41" + "x" * 150)
    Chain("far", 1).put_in(sidecar.client())
    assert (
        json.loads(kvkeep_command("stats", "--store", sidecar.store, "--json").stdout)["puts"] == 1
    )


def test_a_group_gets_the_socket_that_was_named(serve, tmp_path):
    shared = tmp_path / "shared.sock"
    sidecar = serve("--listen", f"unix:{shared}", "--group", os.getgid())
    assert (mode(shared), mode(sidecar.store / "sidecar.sock")) == (0o660, 0o600)
    Chain("shared", 1).put_in(kvkeep.Client(f"unix:{shared}"))


def test_the_token_is_kept_unless_the_environment_gives_one(serve, monkeypatch):
    sidecar = serve("--listen", "localhost:0")
    kept = sidecar.token
    assert (len(kept), mode(sidecar.store / "token")) == (64, 0o600)
    sidecar.stop()
    sidecar.start()
    kvkeep.Client(sidecar.tcp, token=kept).ping()

    monkeypatch.setenv("KVKEEP_TOKEN", "from a secret\r\n")
    sidecar.stop()
    sidecar.start()
    kvkeep.Client(sidecar.tcp).ping()
    with pytest.raises(kvkeep.SidecarError, match="KVKEEP_TOKEN"):
        kvkeep.Client(sidecar.tcp, token=kept).ping()


def test_metrics_need_the_token_and_health_does_not(serve):
    sidecar = serve("--http", "127.0.0.1:0")
    client = sidecar.client()
    Chain("counted", 3).put_in(client).count_in(client)
    url = f"http://{sidecar.served['http']}"
    assert fetch(url + "/healthz") == (200, "ok\n")
    assert [fetch(url + "/metrics", token)[0] for token in [None, "wrong"]] == [401, 401]
    assert fetch(url + "/other", sidecar.token)[0] == 404
    assert fetch(url + "/healthz", data=b"")[0] == 405
    lines = fetch(url + "/metrics", sidecar.token)[1].splitlines()
    values = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    assert "# TYPE kvkeep_dram_hits_total counter" in lines
    assert float(values["kvkeep_dram_hits_total"]) == 3
    assert float(values["kvkeep_dram_limit_bytes"]) == 32 * MIB
    assert values['kvkeep_call_seconds_count{method="Lease",result="ok"}'] == "1"


def test_tls_covers_grpc_and_http(serve, certify, kvkeep_command):
    certificate, key = certify()
    listeners = ["--listen", "localhost:0", "--http", "localhost:0"]
    sidecar = serve(*listeners, "--tls-cert", certificate, "--tls-key", key)
    client = kvkeep.Client(sidecar.tcp, token=sidecar.token, tls_authority=certificate)
    assert Chain("private", 3, MIB).put_in(client).count_in(client) == 3
    context = ssl.create_default_context(cafile=certificate)
    assert fetch(f"https://{sidecar.served['http']}/healthz", context=context)[0] == 200

    stats = ["stats", "--store", sidecar.store, "--server", sidecar.tcp, "--json"]
    assert json.loads(kvkeep_command(*stats, "--tls-ca", certificate).stdout)["puts"] == 3
    one_line_error(kvkeep_command(*stats), "unavailable")
    one_line_error(kvkeep_command(*stats, "--tls-ca", certify()[0]), "unavailable")
    for settings in {}, {"tls_authority": certify()[0]}:
        with pytest.raises(kvkeep.SidecarError):
            kvkeep.Client(sidecar.tcp, token=sidecar.token, **settings).ping()


def test_bad_settings_are_refused_by_name_before_anything_is_made(
    kvkeep_command, certify, tmp_path
):
    certificate, other_key = certify()[0], certify()[1]
    for flags, words, status in [
        (["--listen", "0.0.0.0:0"], "beyond loopback", 1),
        (["--http", "[::]:0"], "beyond loopback", 1),
        (["--listen", "7000"], "HOST:PORT", 2),
        (["--tls-cert", certificate], "both", 1),
        (["--tls-cert", certificate, "--tls-key", other_key], "the certificate's key", 1),
        (["--tls-cert", other_key, "--tls-key", other_key], "not a PEM certificate", 1),
        (["--tls-cert", tmp_path / "absent", "--tls-key", other_key], "No such file", 1),
        (["--dram", "lots"], "not a size", 2),
        (["--disk", "100"], "give a unit", 1),
        (["--dram", "900TB"], "doesn't fit", 1),
        (["--group", "0"], "--listen", 1),
        (["--remote-ca", certificate], "need --remote", 1),
    ]:
        one_line_error(kvkeep_command("serve", "--store", tmp_path / "s", *flags), words, status)
        assert not (tmp_path / "s").exists()


def test_a_second_server_takes_nothing_from_the_first(serve, kvkeep_command, tmp_path):
    first = serve("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
    (tmp_path / "notes").write_text("mine")
    other = ["--store", tmp_path / "other"]
    for flags, words in [
        (["--store", first.store], "server"),
        ([*other, "--listen", first.tcp], "the port is taken"),
        ([*other, "--http", first.served["http"]], "the port is taken"),
        ([*other, "--listen", first.address], "another server"),
        ([*other, "--listen", f"unix:{tmp_path}/notes"], "not a socket"),
    ]:
        one_line_error(kvkeep_command("serve", "--dram", "8MB", *flags), words)
    assert (tmp_path / "notes").read_text() == "mine"
    first.client().ping()


def test_stats_come_from_the_server_or_else_from_the_folder(sidecar, kvkeep_command):
    Chain("counted", 5).put_in(sidecar.client())
    stats = ["stats", "--store", sidecar.store]
    served = json.loads(kvkeep_command(*stats, "--json").stdout)
    assert (served["served"], served["dram_blocks"]) == (True, 5)
    assert "33.6 MB" in kvkeep_command(*stats).stdout
    sidecar.stop()
    alone = json.loads(kvkeep_command(*stats, "--json").stdout)
    assert (alone["served"], alone["disk_blocks"]) == (False, 5)
    one_line_error(kvkeep_command("stats", "--server", sidecar.address), "cannot connect")


def test_clear_works_through_the_server_or_else_on_the_folder(sidecar, kvkeep_command):
    def clear(*flags):
        return json.loads(
            kvkeep_command("clear", "--store", sidecar.store, "--json", *flags).stdout
        )

    client = sidecar.client()
    chain = Chain("cleared", 4).put_in(client)
    assert (clear(), chain.count_in(client)) == ({"blocks": 4}, 0)
    client.pin(chain.put_in(client).keys[:1])
    sidecar.stop()
    assert [clear(), clear("--pinned"), clear()] == [{"blocks": count} for count in (3, 1, 0)]


def test_bench_store_reports_each_speed_and_leaves_nothing(kvkeep_command, tmp_path):
    bench = ["bench", "store", "--store", tmp_path, "--json", "--block-bytes"]
    speeds = json.loads(kvkeep_command(*bench, "70000", "--total", "4MB", "--rounds", "1").stdout)
    for tier in "dram", "disk":
        assert min(speeds[f"{tier}_get_gbps"], speeds[f"{tier}_put_gbps"]) > 0
    assert list(tmp_path.iterdir()) == []
    one_line_error(kvkeep_command(*bench, "0"), "a block has 1 to")
    one_line_error(kvkeep_command(*bench, "1", "--total", "1TB"), "two servers' pools")


def test_bench_trace_reads_a_file_as_people_save_it(kvkeep_command, tmp_path):
    trace = tmp_path / "trace.jsonl"
    bench = ["bench", "trace", trace, "--capacity-blocks", "8", "--json"]
    one_line_error(kvkeep_command(*bench), "No such file")
    trace.write_bytes(b'\xef\xbb\xbf{"hash_ids": [1, 2]}\r\n\r\n{"hash_ids": [1, 2, 3]}')
    rates = json.loads(kvkeep_command(*bench).stdout)
    assert (rates["hit_rate"], rates["lru_hit_rate"]) == (0.4, 0.4)
    for text, words in [("", "no requests"), ('{"hash_ids": []}\n{"hash_ids": ["1"]}', ":2: ")]:
        trace.write_text(text)
        one_line_error(kvkeep_command(*bench), words)
