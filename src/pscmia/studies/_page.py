"""A study's files: a CSV a table, a PNG a figure, and one page that holds them all."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version

from pscmia.report import TEMPLATES
from pscmia.report.plots import data_url, plot_style, png
from pscmia.run import RunFolder, Settings
from pscmia.studies._cell import data_name
from pscmia.studies._study import Study
from pscmia.studies._table import NOT_MEASURED

INDEX = "index.html"


def own_files(folder: RunFolder, name: str) -> list[str]:
    """Return the study's page, and the files that it wrote before."""
    earlier = (file for file in folder.manifest.written if file.startswith(f"{name}/"))
    return [f"{name}/{INDEX}", *earlier]


def write_page(
    folder: RunFolder, name: str, study: Study, cells: Sequence[tuple[str, Settings]]
) -> None:
    """Replace the study's files. `cells` has the variant and the settings of each cell."""
    with plot_style():
        plots = [(plot, png(plot.figure)) for plot in study.plots()]
    page = TEMPLATES.get_template("study.html").render(
        name=name,
        study=study,
        plots=[(plot.title, data_url(image)) for plot, image in plots],
        cells=[(variant, data_name(settings.data), settings) for variant, settings in cells],
        not_measured=NOT_MEASURED,
        version=version("pscmia"),
    )
    files = {f"{name}/{table.name}.csv": table.csv() for table in study.tables}
    files |= {f"{name}/{plot.name}.png": image for plot, image in plots}
    files[f"{name}/{INDEX}"] = page.encode()
    folder.check_replaceable(files)
    folder.remove(own_files(folder, name))
    folder.write(files)


def write_index(folder: RunFolder, studies: Mapping[str, type[Study]]) -> None:
    """List the studies that the folder holds."""
    held = {name: kind.title for name, kind in studies.items() if folder.is_own(f"{name}/{INDEX}")}
    folder.write({INDEX: TEMPLATES.get_template("studies.html").render(studies=held).encode()})
