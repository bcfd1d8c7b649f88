"""The body of `POST /act`."""

from typing import Any

import numpy as np
import pydantic

from nori_bridges.molmoact2.arrays import decoded
from nori_bridges.molmoact2.cameras import SUFFIX
from nori_bridges.serving.keyed.values import image_at, read_images
from nori_bridges.serving.pictures import read_picture
from nori_bus import BusError, Image, printable
from nori_bus.sdk import Floats, as_floats
from nori_bus.sdk.limits import MAX_IMAGE_PIXELS

MAX_BODY_BYTES = 2**26


class ActRequest(pydantic.BaseModel, extra="allow"):
    """The images are the fields whose names end in `_cam`, or the entries of `images_jpeg`."""

    instruction: str
    state: Any
    num_steps: int | None = None
    enable_cuda_graph: bool | None = None
    normalization_tag: str | None = None
    images_jpeg: dict[str, str] | None = None

    @pydantic.field_validator("state", "num_steps", "enable_cuda_graph", mode="before")
    @classmethod
    def _decode(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        return decoded(info.field_name or "", value)

    def state_vector(self) -> Floats:
        return as_floats(self.state, "state").reshape(-1)

    def image_names(self) -> list[str]:
        arrays = (field.removesuffix(SUFFIX) for field in self.model_extra or () if field.endswith(SUFFIX))
        return list(dict.fromkeys([*arrays, *(self.images_jpeg or ())]))

    def image(self, name: str) -> Image:
        if self.images_jpeg and name in self.images_jpeg:
            return read_picture(self.images_jpeg[name], f"images_jpeg.{name}", MAX_BODY_BYTES, MAX_IMAGE_PIXELS)
        field = name + SUFFIX
        pixels = decoded(field, (self.model_extra or {})[field])
        if not isinstance(pixels, np.ndarray) or pixels.ndim != 3:
            raise BusError("bad_input", f"{printable(field)} must be a json_numpy array of shape (height, width, 3)")
        return image_at(read_images(field, pixels, prefer_channels_first=False), 0, 0)
