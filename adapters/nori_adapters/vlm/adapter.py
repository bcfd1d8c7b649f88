"""The `chat` ability. docs/planner.md is its guide."""

import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, Literal

import PIL.Image
from msgspec.structs import replace

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters.vlm.generated import GeneratedText
from nori_adapters.vlm.question import MAX_IMAGES, Question
from nori_bus import Adapter, BusError, Meta, Observation
from nori_bus.sdk import listing, needs_extra

with needs_extra("vlm"):
    import torch
    import transformers

    from nori_adapters._common import runtime
    from nori_adapters.vlm.prompt import Prompter

_COLDEST = 1e-4  # dividing logits by less overflows, and the result is greedy anyway
_SPLIT_SWITCHES = ("do_image_splitting", "do_pan_and_scan")
# One sequence as a tensor, whatever generation_config.json says. `GeneratedText` looks for the stop strings.
_ONE_PLAIN_ANSWER = {"num_beams": 1, "num_return_sequences": 1, "return_dict_in_generate": False, "stop_strings": None}


class VlmAdapter(Adapter):
    def __init__(
        self,
        model: str,
        device: str = "auto",
        dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto",
        context_tokens: int = 32_768,
        split_images: bool | None = None,
    ) -> None:
        if context_tokens < 2:
            raise BusError("bad_setting", f"context_tokens is {context_tokens}, too few for a question and an answer")
        self._checkpoint = checkpoint = Checkpoint(model)
        self._device = runtime.choose_device(device)
        # Most CPUs emulate 16-bit floats, several times slower.
        self._dtype = "float32" if dtype == "auto" and self._device.type == "cpu" else dtype
        self._split_images = split_images
        config = _read_config(checkpoint)
        self._takes_images = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        self._context_tokens = min(context_tokens, positions or context_tokens)
        # `generate` only calls back, so it runs on a thread of its own while `chat` yields. All torch work goes there:
        # a second thread would start a second OpenMP team, and with more threads than cores they sleep between steps.
        self._generator = ThreadPoolExecutor(1, "nori-vlm")
        self.meta = Meta(
            kind="vlm",
            min_images=0,
            max_images=MAX_IMAGES if self._takes_images else 0,
            source=model,
            extra={
                "model_type": config.model_type,
                "revision": checkpoint.folder.name if checkpoint.folder.parent.name == "snapshots" else None,
                "context_tokens": self._context_tokens,
            },
        )

    def load(self) -> None:
        self._checkpoint.fetch()
        self._prompter = Prompter(self._load_processor(), self._context_tokens)
        self._model = self._generator.submit(self._load_model).result()
        ends = self._model.generation_config.eos_token_id
        self._end_tokens = {*(ends if isinstance(ends, list) else [ends]), self._prompter.tokenizer.eos_token_id}
        self._end_tokens.discard(None)
        stops = self._model.generation_config.stop_strings or []
        self._stops = [stops] if isinstance(stops, str) else [*filter(None, stops)]
        self.meta = replace(
            self.meta,
            checkpoint=self._checkpoint.identity(self._dtype, self._split_images),
            runtime=runtime.describe_runtime(self._model, library="transformers"),
        )

    def warm_up(self, observation: Observation) -> None:
        """With no image, which would take a CPU many seconds."""
        list(self.chat(Observation(instruction="Hello", options={"max_tokens": 2})))

    def chat(self, observation: Observation) -> Generator[str, None, dict[str, Any]]:
        question = Question.of(observation)
        if len(observation.images) > (most := self.meta.max_images or 0):
            wanted = f"up to {most} images" if most else "only text"
            raise BusError("bad_input", f"the model takes {wanted}, and {len(observation.images)} images came")
        images = [PIL.Image.fromarray(pixels) for pixels in observation.images.values()]
        turns = question.turns(observation.instruction, images, self._prompter.as_text)
        inputs = self._generator.submit(self._prompter.encode, turns).result()

        pieces: SimpleQueue[str | None] = SimpleQueue()
        is_abandoned = threading.Event()
        answer = self._generator.submit(self._generate, inputs, question, observation.seed, pieces, is_abandoned)
        answer.add_done_callback(lambda _: pieces.put(None))
        try:
            yield from iter(pieces.get, None)
        finally:
            is_abandoned.set()
        return answer.result()

    def _generate(
        self, inputs: Any, question: Question, seed: int, pieces: SimpleQueue[str | None], is_abandoned: threading.Event
    ) -> dict[str, Any]:
        prompt_tokens, generated = inputs["input_ids"].shape[1], GeneratedText([*question.stop, *self._stops])

        def should_stop(tokens: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
            said = [token for token in tokens[0, prompt_tokens:].tolist() if token not in self._end_tokens]
            text = self._prompter.tokenizer.decode(said, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            if piece := generated.advance(text):
                pieces.put(piece)
            return torch.tensor([generated.has_met_stop or is_abandoned.is_set()], device=tokens.device)

        sampling = {"temperature": question.temperature, "top_p": question.top_p, "top_k": 0}
        is_sampled = question.temperature >= _COLDEST
        with runtime.on_device(self._device), torch.inference_mode(), runtime.seeded(seed):
            tokens = self._model.generate(
                **inputs.to(self._device, self._model.dtype) if self._takes_images else inputs.to(self._device),
                **sampling if is_sampled else {},
                **_ONE_PLAIN_ANSWER,
                do_sample=is_sampled,
                max_new_tokens=min(question.max_tokens, self._context_tokens - prompt_tokens),
                eos_token_id=sorted(self._end_tokens) or None,
                stopping_criteria=transformers.StoppingCriteriaList([should_stop]),
            )[0, prompt_tokens:].tolist()
        if piece := generated.rest():
            pieces.put(piece)
        return {
            "text": generated.text,
            "finish_reason": "stop" if generated.has_met_stop or tokens[-1] in self._end_tokens else "length",
            "prompt_tokens": prompt_tokens,
            "completion_tokens": len(tokens),
        }

    def _load_processor(self) -> Any:
        loader = transformers.AutoProcessor if self._takes_images else transformers.AutoTokenizer
        processor = loader.from_pretrained(self._checkpoint.folder, trust_remote_code=False)
        processor.chat_template = processor.chat_template or getattr(processor, "tokenizer", processor).chat_template
        if not processor.chat_template:
            raise self._checkpoint.refusal("has no chat template: choose the model's instruction-tuned variant")
        if self._split_images is not None:
            switches = [name for name in _SPLIT_SWITCHES if hasattr(getattr(processor, "image_processor", None), name)]
            if self._split_images and not switches:
                raise BusError("bad_setting", "split_images is true, and this model's processor cannot split images")
            for name in switches:
                setattr(processor.image_processor, name, self._split_images)
        return processor

    def _load_model(self) -> Any:
        loader = transformers.AutoModelForImageTextToText if self._takes_images else transformers.AutoModelForCausalLM
        transformers.logging.disable_progress_bar()
        with runtime.refusing_mismatches(self._checkpoint):
            model, report = loader.from_pretrained(
                self._checkpoint.folder,
                dtype=self._dtype,
                device_map=self._device,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        if missing := sorted(report["missing_keys"]):  # transformers has filled them with random numbers
            raise runtime.mismatched_weights(self._checkpoint, f"{len(missing)} are missing: {listing(missing)}")
        return model


def _read_config(checkpoint: Checkpoint) -> Any:
    if checkpoint.config.get("model_type") in transformers.CONFIG_MAPPING:
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        mappings = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        if any(type(config) in mapping for mapping in mappings) and not config.is_encoder_decoder:
            return config
    raise checkpoint.wrong_type(f"a chat model that is built into transformers {transformers.__version__}")
