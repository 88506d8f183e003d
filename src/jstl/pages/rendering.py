"""Fills in a template. Every value is escaped, so that users' text stays text."""

import base64
import io

import jinja2
from PIL import Image

_LEAST_JPEG_SIDE = 96


def render(template: str, **values: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jstl.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["grouped"] = "{:,}".format
    return environment.get_template(template).render(values).encode(errors="replace")


def data_url(image: Image.Image, *, is_photograph: bool = False) -> str:
    kind = "jpeg" if is_photograph and max(image.size) >= _LEAST_JPEG_SIDE else "png"
    image.save(content := io.BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
