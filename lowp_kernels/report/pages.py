"""Fill in the Jinja templates in templates/, which make the site and an audit's page."""

import math

import jinja2

from lowp_kernels.support.names import counted, plain


def _percent(share: float) -> str:
    if not math.isfinite(share):
        return "unknown" if math.isnan(share) else "infinite"
    return f"{100 * share:.3g}%"


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lowp_kernels.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": plain, "counted": counted, "percent": _percent}
    return environment.get_template(template).render(values)
