"""Fill in the Jinja templates in templates/, which make the site and an audit's page."""

import jinja2

from lowp_kernels.support import names

_FILTERS = {
    "plain": names.plain,
    "counted": names.counted,
    "listing": names.listing,
    "number": names.format_number,
    "percent": names.format_percent,
    "ratio": names.format_ratio,
}


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lowp_kernels.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= _FILTERS
    return environment.get_template(template).render(values)
