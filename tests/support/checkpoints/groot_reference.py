"""What NVIDIA's Gr00tPolicy computes from a checkpoint, restated from its source with no code of ours.

It works value by value, in float64. Frames go through torchvision, or LeRobot's copy of the albumentations steps.
"""

import json
import re

import numpy as np
import PIL.Image


def nvidia_chunk(folder, frames, states, instruction, seed=7, tag="new_embodiment", slot=10):
    """`frames` has a list of views for each of video's delta_indices, and `states` a vector for each of state's."""
    import torch
    from lerobot.policies.groot.groot_n1_7 import GR00TN17
    from lerobot.policies.groot.processor_groot import _build_n1_7_processor

    options = json.loads((folder / "processor_config.json").read_text())["processor_kwargs"]
    robot, stats = options["modality_configs"][tag], json.loads((folder / "statistics.json").read_text())[tag]
    model = GR00TN17.from_pretrained(str(folder)).eval()
    qwen = _build_n1_7_processor(model.config.model_name)

    images = [framed(view, options) for views in frames for view in views]
    text = re.sub(r"[^\w\s]", "", instruction.lower()) if options.get("formalize_language", True) else instruction
    content = [*({"type": "image", "image": image} for image in images), {"type": "text", "text": text}]
    prompt = qwen.apply_chat_template([{"role": "user", "content": content}], tokenize=False)
    inputs = dict(qwen(text=[prompt], images=images, return_tensors="pt"))
    split = [_split(state, robot["state"], stats["state"]) for state in states]
    inputs["state"] = torch.zeros(1, len(states), model.config.max_state_dim)
    if not (options.get("exclude_state") or robot["state"].get("exclude_state")):
        encoded = torch.tensor([_encoded(groups, robot["state"], stats["state"], options) for groups in split])
        inputs["state"][0, :, : encoded.shape[1]] = encoded
    torch.manual_seed(seed)
    with torch.no_grad():
        rows = model.get_action(inputs | {"embodiment_id": torch.tensor([slot])})["action_pred"][0].double().numpy()
    count = len(robot["action"]["delta_indices"])
    return np.array([_decoded(rows[at], at, split[-1], robot["action"], stats, options) for at in range(count)])


def framed(frame, options):
    from lerobot.policies.groot.processor_groot import _transform_n1_7_image_for_vlm_albumentations
    from torchvision.transforms import v2

    target, crop, padded = options["image_target_size"], options["image_crop_size"], options["letter_box_transform"]
    if options["use_albumentations"]:
        sizes = {name: options[name] for name in ("shortest_image_edge", "crop_fraction", "image_crop_size")}
        return _transform_n1_7_image_for_vlm_albumentations(
            frame, image_target_size=target or [0, 0], letter_box_transform=padded, **sizes
        )
    picture = PIL.Image.fromarray(frame)
    if padded:
        square = PIL.Image.new("RGB", [max(picture.size)] * 2)
        square.paste(picture, ((square.width - picture.width) // 2, (square.height - picture.height) // 2))
        picture = square
    steps = v2.Compose([v2.ToImage(), v2.Resize(target), v2.CenterCrop(crop), v2.Resize(target)])
    return steps(picture).permute(1, 2, 0).numpy()


def _split(vector, modality, stats):
    values = iter(map(float, vector))
    return {key: [next(values) for _ in stats[key]["mean"]] for key in modality["modality_keys"]}


def _encoded(groups, modality, stats, options):
    low, high = ("q01", "q99") if options.get("use_percentiles") else ("min", "max")
    encoded = []
    for key, values in groups.items():
        if options.get("apply_sincos_state_encoding") and key in (modality.get("sin_cos_embedding_keys") or []):
            encoded += [*np.sin(values), *np.cos(values)]
            continue
        for at, value in enumerate(values):
            of = {name: row[at] for name, row in stats[key].items()}
            if key in (modality.get("mean_std_embedding_keys") or []):
                encoded.append((value - of["mean"]) / of["std"] if of["std"] else value)
            else:
                scaled = 0.0 if np.isclose(of[high], of[low]) else 2 * (value - of[low]) / (of[high] - of[low]) - 1
                encoded.append(min(max(scaled, -1.0), 1.0) if options.get("clip_outliers", True) else scaled)
    return encoded


def _decoded(row, step, state, modality, stats, options):
    decoded = []
    for (key, values), config in zip(
        _split(row, modality, stats["action"]).items(), modality["action_configs"], strict=True
    ):
        is_relative = config["rep"] == "RELATIVE" and options["use_relative_action"]
        of = {name: np.array(rows) for name, rows in stats["relative_action" if is_relative else "action"][key].items()}
        of = {name: rows[step] if rows.ndim == 2 else rows for name, rows in of.items()}
        low, high = ("q01", "q99") if options.get("use_percentiles") and not is_relative else ("min", "max")
        if key in (modality.get("mean_std_embedding_keys") or []):
            values = np.where(of["std"] == 0, values, of["mean"] + of["std"] * values)
        else:
            values = of[low] + (of[high] - of[low]) * (np.clip(values, -1, 1) + 1) / 2
        if is_relative:
            values = _after(np.array(state[config.get("state_key") or key]), values, config)
        decoded += list(values)
    return decoded


def _after(start, move, config):
    from lerobot.policies.groot.utils import relative_eef_to_absolute
    from scipy.spatial.transform import Rotation

    if config["type"] == "NON_EEF":
        return start + move
    if config["format"] == "XYZ_ROT6D":
        return relative_eef_to_absolute(move[None, None], start[None])[0, 0]
    turn = Rotation.from_rotvec(start[3:])
    return [*(start[:3] + turn.apply(move[:3])), *(turn * Rotation.from_rotvec(move[3:])).as_rotvec()]
