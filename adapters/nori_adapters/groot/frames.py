"""A camera's frame, padded, cropped and resized as NVIDIA's processor does it outside training."""

from dataclasses import dataclass

import numpy as np

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters.groot.options import Options
from nori_bus import BusError
from nori_bus.sdk import Pixels

_MAX_ASPECT = 8  # a sliver would grow to gigabytes


@dataclass(frozen=True, kw_only=True)
class Framing:
    letterbox: bool
    size: tuple[int, int]  # of a square frame, afterwards
    # A fraction keeps the frame's aspect, as with albumentations. A size does not, as with torchvision.
    crop: float | tuple[int, int]

    @classmethod
    def read(cls, checkpoint: Checkpoint, options: Options, letterbox: bool | None) -> "Framing":
        target, crop_size = options.image_target_size, options.image_crop_size
        size, crop = target, crop_size or 0.0
        if options.use_albumentations:
            edge = options.shortest_image_edge or (target[0] if target else 0)
            size = (edge, edge) if edge else None
            crop = options.crop_fraction or (min(crop_size[0] / target[0], 1.0) if crop_size and target else 0.0)
        if not size or not crop:
            raise checkpoint.refusal("needs image_target_size and image_crop_size in its processor_config.json")
        return cls(
            letterbox=bool(options.letter_box_transform if letterbox is None else letterbox), size=size, crop=crop
        )

    def apply(self, frame: Pixels) -> Pixels:
        height, width, _ = frame.shape
        if max(height, width) > _MAX_ASPECT * min(height, width):
            raise BusError(
                "bad_input", f"a frame of {width}x{height} is over {_MAX_ASPECT} times as long as it is wide"
            )
        if self.letterbox:
            bars = [max(height, width) - side for side in (height, width)]
            frame = np.pad(frame, [*((bar // 2, bar - bar // 2) for bar in bars), (0, 0)])
        return self._to_size(frame, self.crop) if isinstance(self.crop, tuple) else self._to_edge(frame, self.crop)

    def _to_edge(self, frame: Pixels, fraction: float) -> Pixels:
        frame = self._scaled(frame)
        height, width = (max(1, int(side * fraction)) for side in frame.shape[:2])
        top, left = (frame.shape[0] - height) // 2, (frame.shape[1] - width) // 2
        return self._scaled(frame[top : top + height, left : left + width])

    def _scaled(self, frame: Pixels) -> Pixels:
        import cv2

        scale = self.size[0] / min(frame.shape[:2])
        height, width = (round(side * scale) for side in frame.shape[:2])
        return np.asarray(cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA), np.uint8)

    def _to_size(self, frame: Pixels, crop: tuple[int, int]) -> Pixels:
        import torch
        from torchvision.transforms.v2.functional import center_crop, resize

        cropped = center_crop(resize(torch.tensor(frame).permute(2, 0, 1), self.size), crop)
        return np.asarray(resize(cropped, self.size).permute(1, 2, 0))
