"""Sweeps through `server_url`: against `transformers serve`, and against a stub for vLLM's fields and for faults."""

import json
import os
import sys
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, dynamic_module_utils

from benchmarks.speed.serving import serving
from tests.support.data import write_jsonl
from tests.support.models import save_tiny_model
from tests.support.sampling import TOKENIZER, assert_fits, next_logits
from tests.support.sweeps import QUESTIONS, fails, lines, result, sweep
from trl_coverage import sample
from trl_coverage.sampling import server


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A model whose own generation config would distort any parameter left to it."""
    folder = save_tiny_model(tmp_path_factory.mktemp("served"))
    distorting = {"top_k": 2, "top_p": 0.3, "min_p": 0.5, "repetition_penalty": 9.0, "temperature": 0.1}
    Path(folder, "generation_config.json").write_text(json.dumps({"do_sample": True, "eos_token_id": 0, **distorting}))
    with serving([Path(sys.executable).with_name("transformers"), "serve", folder, "--device", "cpu"], folder) as url:
        yield {"model_name_or_path": folder, "server_url": url, "output_dir": "out"}


@pytest.mark.xdist_group("served")
def test_a_real_server_draws_from_the_plain_softmax_and_resumes(served, capsys):
    keys = served | {"eval_file": write_jsonl("one.jsonl", [{"prompt": "abcdefgh", "answers": list("abc")}])}
    keys |= {"num_samples": 50, "max_new_tokens": 1, "server_concurrency": 8, "prompt_format": "text"}
    sweep(**keys, temperatures=[1.3])
    chances = (
        next_logits(
            AutoModelForCausalLM.from_pretrained(served["model_name_or_path"]), TOKENIZER("abcdefgh")["input_ids"]
        )
        / 1.3
    ).softmax(0)
    chances[0], chances[1:4] = chances[:4].sum(), 0  # special tokens all give an empty text
    assert_fits([(TOKENIZER(each["text"])["input_ids"] or [0])[0] for each in lines("out/samples.jsonl")[1:]], chances)
    sweep(**keys, temperatures=[1.3])
    assert "500 of 500 samples are already" in capsys.readouterr().out


@pytest.mark.xdist_group("served")
@pytest.mark.parametrize("chat", [False, True])
def test_a_real_servers_greedy_text_is_ours(served, chat):
    prompts = [[{"role": "user", "content": row["prompt"]}] if chat else row["prompt"] for row in QUESTIONS[:6]]
    model, options = (
        AutoModelForCausalLM.from_pretrained(served["model_name_or_path"]),
        {"temperatures": [0], "max_new_tokens": 12},
    )
    options["stop"] = [sample(model, TOKENIZER, prompts, **options)[0].text[3:5]]
    file = write_jsonl("prompts.jsonl", [{"prompt": each, "answers": ["a"]} for each in prompts])
    sweep(**served, **options, eval_file=file, num_samples=1, num_blocks=0, prompt_format="chat" if chat else "text")
    theirs = {
        str(each["prompt"]): (each["text"], each["finish_reason"] == "length")
        for each in lines("out/samples.jsonl")[1:]
    }
    ours = sample(model, TOKENIZER, prompts, **options)
    assert theirs == {str(prompts[each.prompt_index]): (each.text, each.finish_reason == "length") for each in ours}


@pytest.mark.xdist_group("served")
def test_a_real_server_applies_each_cut_of_a_list(served):
    rows = [{"prompt": "abcdefgh" + "?" * n, "answers": list("abcdefgh")} for n in range(2)]
    keys = {"num_samples": 8, "num_blocks": 0, "max_new_tokens": 1, "prompt_format": "text", "temperatures": [2]}
    sweep(**served, **keys, eval_file=write_jsonl("two.jsonl", rows), top_k=[1, 40], min_p=[0, 0.999])
    texts = {}
    for header, *drawn in map(lines, Path("out/settings").glob("*/samples.jsonl")):
        texts[header["settings"]["top_k"], header["settings"]["min_p"]] = {(s["prompt"], s["text"]) for s in drawn}
    assert texts[1, None] == texts[None, 0.999] and len(texts[1, None]) == 2 < len(texts[40, None]) - 4


class Stub(BaseHTTPRequestHandler):
    def do_POST(self):
        body, own = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        with own.lock:
            own.requests.append((self.headers, body))
            status, own.open = own.status(len(own.requests)), own.open + 1
            own.most_open = max(own.most_open, own.open)
        time.sleep(0.005)
        choice = {"text": "abz"[body["seed"] % 3], "finish_reason": "stop"}
        with own.lock:
            own.open -= 1
            reply = own.first.pop(0) if own.first else {"choices": [choice]}
        self.reply(status, reply)

    def do_GET(self):
        self.reply(
            200,
            {
                "data": [
                    {"id": "other", "root": "x"},
                    {"id": "served/name", "root": self.server.root(), "owned_by": "vllm"},
                ]
            },
        )

    def reply(self, status, content):
        reply = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(reply),
            "retry-after-ms": 1,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def stub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Stub) as own:
        own.requests, own.open, own.most_open, own.lock, own.status = [], 0, 0, threading.Lock(), lambda _: 200
        own.first, own.root = [], lambda: None
        own.keys = {
            "server_url": f"http://127.0.0.1:{own.server_port}/v1/",
            "model_name_or_path": "served/name",
            "eval_file": write_jsonl("questions.jsonl", QUESTIONS),
            "output_dir": "out",
            "temperatures": [0.5, 1],
            "num_samples": 2,
            "server_concurrency": 3,
        }
        threading.Thread(target=own.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield own
        own.shutdown()


def test_every_parameter_is_sent_with_bounded_concurrency_and_no_openai_credentials(stub):
    os.environ.update(OPENAI_API_KEY="secret", OPENAI_ORG_ID="secret", OPENAI_PROJECT_ID="secret")
    assert "logits" in sweep(**stub.keys, stop=["\n"])["by_budget"]["turn"]["unavailable"]
    headers, body = stub.requests[0]
    assert len({each["seed"] for _, each in stub.requests}) == 96 and 1 < stub.most_open <= 3
    assert "secret" not in str(headers)
    assert {key: value for key, value in body.items() if key not in ("prompt", "seed")} == {
        **{"model": "served/name", "temperature": 0.5, "max_tokens": 128, "stop": ["\n"], "n": 1},
        **{"top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0},
    }


def test_prompts_alone_get_their_variety_from_a_server(stub, helpers):
    prompts = write_jsonl("alone.jsonl", [{"prompt": row["prompt"]} for row in QUESTIONS])
    found = sweep(**stub.keys | {"eval_file": prompts}, **helpers)
    assert found["by_variety"] and found["incoherence"] is None and found["baseline"] is None
    assert all({"distinct", "sound"} <= point["figures"].keys() for point in found["points"])


def test_min_p_reaches_the_server_the_store_and_the_serving_config(stub):
    result = sweep(**stub.keys, min_p=0.25)
    assert {body["min_p"] for _, body in stub.requests} == {0.25} and "min_p=0.25" in result["vllm"]
    assert lines("out/samples.jsonl")[0]["settings"]["min_p"] == 0.25
    assert json.loads(Path("out/generation_config.json").read_text())["min_p"] == 0.25


def test_a_server_that_refuses_vllms_fields_gets_a_generation_config(stub):
    stub.status = lambda number: 422 if number == 1 else 200
    sweep(**stub.keys | {"temperatures": [0.5]}, min_p=0.25, top_k=7)
    body = stub.requests[-1][1]
    sent = json.loads(body["generation_config"])
    assert (sent["min_p"], sent["top_k"], sent["temperature"], sent["max_new_tokens"]) == (0.25, 7, 0.5, 128)
    assert not body.keys() & {"min_p", "top_k", "repetition_penalty"}


@pytest.mark.parametrize(("named_by", "is_run"), [("user", True), ("server", False)])
def test_only_a_model_that_the_user_names_is_trusted_with_its_code(stub, named_by, is_run, monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(Path("modules").resolve()))
    folder = save_tiny_model(Path("custom").resolve())
    Path(folder, "own.py").write_text(
        "import pathlib, transformers\npathlib.Path('ran').touch()\nclass Own(transformers.LlamaConfig): pass"
    )
    config = Path(folder, "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"auto_map": {"AutoConfig": "own.Own"}}))
    stub.root = lambda: folder
    keys = stub.keys | ({"model_name_or_path": folder} if named_by == "user" else {})
    sweep(**keys | {"temperatures": [1], "num_samples": 1}, trust_remote_code=True)
    assert Path("ran").exists() == is_run


def test_passing_faults_are_retried_and_a_lasting_one_loses_nothing(stub, capsys):
    expected = sweep(**stub.keys | {"output_dir": "unbroken"})["points"]
    stub.requests.clear()
    stub.status = lambda number: 500 if number > 40 else 429 if number % 4 == 0 else 200
    assert "the prompt of questions.jsonl, line" in fails(capsys, **stub.keys)
    assert len(lines("out/samples.jsonl")) == 1 + 30 and len(stub.requests) <= 40 + 3 * (1 + server.RETRIES)
    stub.requests.clear()
    stub.status = lambda _: 200
    assert sweep(**stub.keys)["points"] == expected and len(stub.requests) == 96 - 30


def test_a_key_is_asked_for_and_sent_but_never_stored(stub, capsys):
    stub.status = lambda _: 401
    assert "TRL_COVERAGE_API_KEY" in fails(capsys, **stub.keys)
    os.environ["TRL_COVERAGE_API_KEY"], stub.status = "secret", lambda _: 200
    sweep(**stub.keys | {"model_name_or_path": "another/name"})
    assert stub.requests[-1][0]["Authorization"] == "Bearer secret"
    assert "secret" not in Path("out/samples.jsonl").read_text() + str(result())


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"reshape": True}, "`reshape` is unavailable"),
        ({"slopes": "score"}, "`slopes: score` is unavailable"),
        ({"turn": True}, "`turn` is unavailable"),
        ({"dtype": "float16"}, "no effect with `server_url`"),
        ({"server_url": "127.0.0.1"}, "must look like"),
        ({"server_concurrency": 0}, "must be from 1"),
    ],
)
def test_what_a_server_cannot_do_is_refused(stub, capsys, more, message):
    assert message in fails(capsys, **stub.keys | more) and not stub.requests


@pytest.mark.parametrize(
    "broken",
    [
        *({"choices": [{"text": "Fragm", "finish_reason": reason}]} for reason in ("abort", "error", None)),
        {"choices": [{"text": "Fragm"}]},
        {"error": {"message": "Fragm"}},
    ],
    ids=range(5),
)
def test_a_reply_that_was_broken_off_is_asked_for_again(stub, broken):
    keys = stub.keys | {"temperatures": [1], "num_samples": 1}
    expected, stub.first = sweep(**keys | {"output_dir": "unbroken"})["points"], [broken] * 2
    assert sweep(**keys)["points"] == expected and len(stub.requests) == 2 * 24 + 2
    assert "Fragm" not in Path("out/samples.jsonl").read_text()


def test_a_server_that_keeps_aborting_is_named(stub, capsys, monkeypatch):
    monkeypatch.setattr(server, "FIRST_PAUSE", 0)
    stub.first = [{"choices": [{"text": "", "finish_reason": "abort"}]}] * 99
    assert "aborted" in fails(capsys, **stub.keys) and not Path("out/samples.jsonl").exists()


def test_a_reply_cut_off_while_reasoning_is_a_cut_off_sample(stub):
    stub.first = [{"choices": [{"message": {"content": None, "reasoning": "hm"}, "finish_reason": "length"}]}]
    sweep(**stub.keys)
    first = lines("out/samples.jsonl")[1]
    assert (first["text"], first["finish_reason"], len(stub.requests)) == ("<think>hm", "length", 96)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_that_comes_apart_is_kept_and_only_the_answer_is_scored(stub, field):
    stub.first = [{"choices": [{"message": {"content": "\n\na", field: "z"}, "finish_reason": "stop"}]}] * 96
    found = sweep(**stub.keys)
    assert {each["text"] for each in lines("out/samples.jsonl")[1:]} == {"<think>z</think>\n\na"}
    assert [point["figures"]["precision"]["value"] for point in found["points"]] == [1, 1]


def test_vllm_gets_no_temperature_above_two(stub, capsys):
    assert "up to 2, and `temperatures` has 2.5" in fails(capsys, **stub.keys | {"temperatures": [1, 2.5]})
    assert not stub.requests


def test_a_server_gets_four_stop_strings_and_the_others_are_applied_here(stub):
    stub.first = [{"choices": [{"text": "a5b", "finish_reason": "length"}]}] * 96
    found = sweep(**stub.keys, stop=list("12345"))
    assert {tuple(body["stop"]) for _, body in stub.requests} == {tuple("1234")}
    assert {(each["text"], each["finish_reason"]) for each in lines("out/samples.jsonl")[1:]} == {("a", "stop")}
    assert any("VLLM_MAX_STOP_STRINGS=5" in note for note in found["notes"])


def test_a_special_token_can_stop_a_sample_and_others_are_no_part_of_its_text(stub, tiny):
    stub.root, stub.first = lambda: tiny, [{"choices": [{"text": "<unk>a<user>b", "finish_reason": "length"}]}] * 96
    found = sweep(**stub.keys, stop=["<user>"], max_new_tokens=4)
    assert {each["text"] for each in lines("out/samples.jsonl")[1:]} == {"a"}
    assert "skip_special_tokens=False" in found["vllm"] and stub.requests[0][1]["skip_special_tokens"] is False


def test_aborted_samples_in_a_store_are_drawn_again(stub):
    expected, (header, *rows) = sweep(**stub.keys)["points"], lines("out/samples.jsonl")
    for row, reason in zip(rows, ["abort", None] * 10, strict=False):
        row.update(text="Fragm", finish_reason=reason)
    write_jsonl("out/samples.jsonl", [header, *rows])
    assert sweep(**stub.keys)["points"] == expected and len(stub.requests) == 96 + 20
    assert sweep(samples_file="out", eval_file="questions.jsonl", output_dir="again")["points"] == expected


def test_the_first_root_that_is_reported_binds_the_store(stub, capsys):
    sweep(**stub.keys)  # as stores without a root were drawn
    stub.root = lambda: "first"
    sweep(**stub.keys)
    stub.root = lambda: None
    sweep(**stub.keys)
    stub.root = lambda: "second"
    assert "was 'first' and is 'second'" in fails(capsys, **stub.keys) and len(stub.requests) == 96
    sweep(**stub.keys, overwrite_output_dir=True)
    assert lines("out/samples.jsonl")[0]["settings"]["served_root"] == "second"


def test_weights_that_change_during_a_sweep_stop_it(stub, capsys):
    stub.root = lambda: "first" if len(stub.requests) < 20 else "second"
    assert "changed from 'first' to 'second'" in fails(capsys, **stub.keys)
    assert 1 < len(lines("out/samples.jsonl")) <= 20


def test_a_password_is_sent_but_never_stored_or_shown(stub, capsys, monkeypatch):
    monkeypatch.setattr(server, "FIRST_PAUSE", 0)
    keys = stub.keys | {"server_url": stub.keys["server_url"].replace("//", "//me:made%2Fup@")}
    stub.first = [{"error": "made/up is wrong"}] * (1 + server.RETRIES)
    assert "made" not in fails(capsys, **keys) + fails(capsys, **keys | {"server_url": "http://me:made/up@127.0.0.1"})
    sweep(**keys)
    assert stub.requests[-1][0]["Authorization"] == "Basic " + b64encode(b"me:made/up").decode()
    assert not any(b"made" in path.read_bytes() for path in Path("out").iterdir() if path.is_file())


def test_a_search_through_a_server_tries_decoders_alone(stub):
    found = sweep(**stub.keys | {"server_concurrency": 16}, search=True)
    assert found["search"]["num_settings"] == 5 * 2 and found["search"]["stratified"] is None
    cut = [body for _, body in stub.requests if body["top_p"] < 1 or body["min_p"]]
    assert cut and all(
        body["samplers"][0] == "temperature" and not (body["min_p"] and body["top_p"] < 1) for body in cut
    )
