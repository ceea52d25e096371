"""The templates of the site and of an audit's page."""

from typing import Any

import jinja2

from lowp_kernels.support.names import counted, plain


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lowp_kernels.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": plain, "counted": counted}
    return environment.get_template(template).render(values)
