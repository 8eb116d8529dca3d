from ganymede.extensions.lab import assets, page, preferences
from ganymede.http.context import Context
from ganymede.http.extension import Extension


def check() -> None:
    assets.app_folder()


def build(context: Context) -> Extension:
    tables = [page.routes, preferences.routes, *([] if context.config.static_dir else [page.front_door])]
    return Extension(
        "lab",
        [route for table in tables for route in table.bind(context)],
        public_folders=["/static/lab/"],
        pages=[r"/(lab|doc)(/(?!api/|extensions/).*)?"],
    )
