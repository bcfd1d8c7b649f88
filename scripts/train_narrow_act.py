"""Train the demo's ACT with few channels, so that the tests can ship its weights. `widen` makes them a checkpoint."""

import json
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import torch
from demonstrations import CHUNK_HZ, demonstrate, fit
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.act.processor_act import make_act_pre_post_processors
from torch import nn
from torchvision.ops import FrozenBatchNorm2d
from train_demo_act import as_batch, small_act, statistics

from nori_bus.sim.arm import JOINTS, UNITS

_CHANNELS = {3: 3, 64: 8, 128: 16, 256: 16, 512: 32}  # ResNet18's, and how many of them are trained
_BATCH = 32


def widen(weights: Path, out_dir: Path) -> Path:
    """An ordinary LeRobot checkpoint, whose other channels are zeros."""
    config = _config()
    policy = ACTPolicy(config)
    with np.load(weights) as saved:
        for name, tensor in policy.state_dict().items():
            narrow = torch.from_numpy(saved[name])
            tensor.zero_()[tuple(map(slice, narrow.shape))] = narrow
        stats = json.loads(str(saved["stats"]))
    stats = {key: {name: torch.tensor(values) for name, values in of.items()} for key, of in stats.items()}
    for part in (policy, *make_act_pre_post_processors(config, stats)):
        part.save_pretrained(out_dir)
    (out_dir / "nori_meta.json").write_text(json.dumps({"chunk_hz": CHUNK_HZ, "joints": JOINTS, "units": UNITS}))
    return out_dir


def _config() -> ACTConfig:
    return replace(small_act(), dim_model=48, dim_feedforward=96, n_encoder_layers=1)


def _narrow(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, FrozenBatchNorm2d):
                setattr(parent, name, nn.BatchNorm2d(_CHANNELS[len(layer.weight)]))
            elif isinstance(layer, nn.Conv2d):
                outputs, inputs = (_CHANNELS.get(count, count) for count in layer.weight.shape[:2])
                layer.weight = nn.Parameter(layer.weight.new_empty(outputs, inputs, *layer.kernel_size))
                layer.reset_parameters()


@click.command(help=__doc__)
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--steps", type=click.IntRange(min=1), default=1800, show_default=True)
def main(out: Path, steps: int) -> None:
    torch.manual_seed(0)
    examples, config = demonstrate(6000), _config()
    policy, stats = ACTPolicy(config), statistics(examples)
    _narrow(policy)
    policy.to(memory_format=torch.channels_last)
    before, _ = make_act_pre_post_processors(config, stats)
    fit(policy, lambda: policy(before(as_batch(examples.sample(_BATCH))))[0], steps, peak_rate=4e-3)
    weights = {name: tensor.half().numpy() for name, tensor in policy.state_dict().items()}
    np.savez_compressed(out, stats=json.dumps(stats, default=torch.Tensor.tolist), **weights)


if __name__ == "__main__":
    main()
