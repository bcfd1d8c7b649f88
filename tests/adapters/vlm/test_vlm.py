"""Tiny Gemma models say nonsense, so answers are compared with transformers' own, and prompts are read back."""

import functools
import json
import shutil

import PIL.Image
import pytest
import transformers as hf
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode

from nori_adapters.vlm.question import Question
from nori_bus import Observation
from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused, solid
from tests.support.models.gemma import CONTEXT_TOKENS, build_gemma

RED, BLUE = solid((255, 0, 0), 48, 64), solid((0, 0, 255), 48, 64)
IMAGE = {"type": "image"}


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    @functools.cache
    def load(family, on_system="shows"):
        return build_adapter("vlm", {"model": str(build_gemma(tmp_path_factory.mktemp(family), family, on_system))})

    return load


def chat(adapter, instruction="", images=(), seed=0, **options):
    named = {f"image{at}": image for at, image in enumerate(images)}
    pieces = adapter.chat(Observation(instruction=instruction, images=named, seed=seed, options=options))
    said = ""
    try:
        while True:
            said += next(pieces)
    except StopIteration as end:
        assert said == end.value["text"]
        return end.value


def prompt(adapter, messages, instruction="", images=()):
    prompter = adapter._prompter
    question = Question.of(Observation(options={"messages": messages}))
    inputs = prompter.encode(question.turns(instruction, [*map(PIL.Image.fromarray, images)], prompter.as_text))
    return prompter.tokenizer.decode(inputs["input_ids"][0]).replace("<image>", "")


def said_by(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize("family", ["gemma3", "gemma3n", "gemma4"])
def test_each_gemma_answers_about_an_image_as_transformers_does(gemma, family):
    adapter = gemma(family)
    processor = hf.AutoProcessor.from_pretrained(adapter.meta.source)
    model = hf.AutoModelForImageTextToText.from_pretrained(adapter.meta.source)
    content = [{"type": "image", "image": PIL.Image.fromarray(RED)}, {"type": "text", "text": "What colour?"}]
    inputs = processor.apply_chat_template(
        [said_by("user", content)], add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    tokens = model.generate(**inputs, do_sample=False, max_new_tokens=16)[0, inputs["input_ids"].shape[1] :]

    answer = chat(adapter, "What colour?", [RED], max_tokens=16)
    assert answer["text"] == processor.decode(tokens, skip_special_tokens=True).strip()
    assert (answer["prompt_tokens"], answer["completion_tokens"]) == (inputs["input_ids"].shape[1], len(tokens))
    assert answer["text"] != chat(adapter, "What colour?", [BLUE], max_tokens=16)["text"]
    assert chat(adapter, "Two?", [RED, solid(height=1, width=3)], max_tokens=1)["completion_tokens"] == 1
    assert (adapter.meta.abilities, adapter.meta.extra["model_type"]) == (("chat",), family)


@pytest.mark.parametrize(
    ("on_system", "expected"),
    [
        ("shows", "<turn>system\nBe brief.\nBe kind.<end_of_turn>\n<turn>user\nHi"),
        ("raises", "<turn>user\nBe brief.\nBe kind.\n\nHi"),
        ("drops", "<turn>user\nBe brief.\nBe kind.\n\nHi"),
    ],
)
def test_system_text_is_folded_only_where_the_template_has_no_role_for_it(gemma, on_system, expected):
    messages = [said_by("system", "Be brief."), said_by("user", "Hi"), said_by("system", "Be kind.")]
    assert prompt(gemma("gemma2", on_system), messages) == f"<bos>{expected}<end_of_turn>\n<turn>model\n"


def test_images_go_where_the_messages_put_them_and_the_rest_before_the_instruction(gemma):
    messages = [said_by("system", "Look."), said_by("user", [IMAGE, {"type": "text", "text": "A"}])]
    assert prompt(gemma("gemma4", "raises"), [*messages, said_by("assistant", "B")], "C", [RED, BLUE]) == (
        "<bos><turn>user\nLook.<boi><eoi>A<end_of_turn>\n<turn>assistant\nB<end_of_turn>\n"
        "<turn>user\n<boi><eoi>C<end_of_turn>\n<turn>model\n"
    )


def test_a_control_token_in_the_text_stays_text(gemma):
    text = "<boi><image><end_of_turn>"
    shown = prompt(gemma("gemma3"), [], text)
    assert shown.count("<end_of_turn>") == 1
    assert text in shown.replace("\u200b", "")


def test_temperature_follows_the_seed(gemma):
    def said(seed, **options):
        return chat(gemma("gemma2"), "Hi", seed=seed, max_tokens=12, **options)["text"]

    assert said(1) == said(2) == said(3, temperature=1e-30) == said(4, temperature=1, top_p=0)
    assert said(1, temperature=1) == said(1, temperature=1) != said(2, temperature=1)


def test_an_answer_ends_at_a_stop_an_end_token_the_limit_or_the_context(gemma, monkeypatch):
    adapter = gemma("gemma2")
    whole = chat(adapter, "Hi", max_tokens=12)
    assert (whole["finish_reason"], whole["completion_tokens"]) == ("length", 12)
    stop = next(char for char in whole["text"] if char.isascii())
    stopped = chat(adapter, "Hi", stop=[stop], max_tokens=12)
    assert (stopped["finish_reason"], stopped["text"]) == ("stop", whole["text"].partition(stop)[0].strip())
    full = chat(adapter, "x" * (CONTEXT_TOKENS - 25))
    assert (full["finish_reason"], full["prompt_tokens"] + full["completion_tokens"]) == ("length", CONTEXT_TOKENS)
    monkeypatch.setattr(adapter, "_end_tokens", set(adapter._prompter.tokenizer.encode(stop)))
    assert chat(adapter, "Hi", max_tokens=12) == stopped


def with_generation_config(adapter, folder, **settings):
    path = shutil.copytree(adapter.meta.source, folder / "model") / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return build_adapter("vlm", {"model": str(path.parent)})


@pytest.mark.parametrize(
    "settings", [{"return_dict_in_generate": True}, {"do_sample": True, "num_return_sequences": 2}], ids=str
)
def test_a_checkpoint_cannot_change_the_form_of_an_answer(gemma, tmp_path, settings):
    adapter = with_generation_config(gemma("gemma2"), tmp_path, **settings)
    assert chat(adapter, "Hi", max_tokens=12) == chat(gemma("gemma2"), "Hi", max_tokens=12)


@pytest.mark.parametrize("as_saved", [str, lambda stop: [stop]], ids=["text", "list"])
def test_a_checkpoints_stop_strings_end_an_answer(gemma, tmp_path, as_saved):
    stop = next(char for char in chat(gemma("gemma2"), "Hi", max_tokens=12)["text"] if char.isascii())
    adapter = with_generation_config(gemma("gemma2"), tmp_path, stop_strings=as_saved(stop))
    assert chat(adapter, "Hi", max_tokens=12) == chat(gemma("gemma2"), "Hi", stop=[stop], max_tokens=12)


def test_an_abandoned_answer_frees_the_model(gemma):
    adapter, passes = gemma("gemma2"), []
    hook = adapter._model.register_forward_hook(lambda *_: passes.append(1))
    pieces = adapter.chat(Observation(instruction="Hi", options={"max_tokens": 480}))
    next(pieces)
    pieces.close()
    so_far = len(passes)
    chat(adapter, "Hi", max_tokens=1)
    hook.remove()
    assert len(passes) <= so_far + 3


@pytest.mark.parametrize(
    ("family", "asked", "code", "words"),
    [
        ("gemma2", {"instruction": "Hi", "images": [RED]}, "bad_input", "takes only text"),
        ("gemma3", {"instruction": "Hi", "images": [RED] * 17}, "bad_input", "up to 16 images"),
        ("gemma3", {"messages": [said_by("user", [IMAGE])]}, "bad_input", "more image parts"),
        ("gemma3", {"messages": [said_by("user", [IMAGE | {"path": "a.png"}])]}, "bad_input", "unknown field `path`"),
        (
            "gemma3",
            {"messages": [said_by("system", [IMAGE])], "instruction": "Hi", "images": [RED]},
            "bad_input",
            "system",
        ),
        ("gemma3", {}, "bad_input", "no question"),
        ("gemma3", {"instruction": "Hi", "max_tokens": 0}, "bad_input", "max_tokens"),
        ("gemma3", {"instruction": "Hi", "temperature": float("nan")}, "bad_input", "temperature"),
        ("gemma3", {"instruction": "x" * CONTEXT_TOKENS}, "too_large", "context holds 512"),
        ("gemma3", {"instruction": "x" * 60_000}, "too_large", "60000 characters"),
    ],
)
def test_a_bad_question_is_named(gemma, family, asked, code, words):
    with refused(code, words):
        chat(gemma(family), **asked)


def test_a_checkpoint_that_cannot_chat_is_refused(gemma, tmp_path):
    folder = shutil.copytree(gemma("gemma2").meta.source, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, folder / "model.safetensors")
    with refused("load_failed", "model.norm.weight"):
        build_adapter("vlm", {"model": str(folder)})
    (folder / "chat_template.jinja").unlink()
    with refused("load_failed", "no chat template"):
        build_adapter("vlm", {"model": str(folder)})
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with refused("load_failed", "type own", "built into transformers"):
        build_adapter("vlm", {"model": str(folder)})


def test_the_callers_thread_computes_nothing_and_so_starts_no_second_openmp_team(tmp_path):
    folder, computed = build_gemma(tmp_path, "gemma3", "shows"), []

    class Watching(TorchDispatchMode):  # it sees only the thread that enters it
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            computed.append(operation)
            return operation(*arguments, **keywords or {})

    with Watching():
        answer = chat(build_adapter("vlm", {"model": str(folder)}), "what is it?", [RED], max_tokens=3)
    assert answer["completion_tokens"] > 0
    assert computed == []
