"""The plugin has no build step that would catch a misspelt name."""

from support.programs import PROJECT, node_modules, run


def test_the_plugin_passes_eslint():
    folder = node_modules()
    eslint, config = folder / "node_modules/.bin/eslint", folder / "eslint.config.mjs"
    plugin = PROJECT / "src/ganymede/extensions/lab/plugin"
    run(eslint, "--config", config, "--max-warnings", "0", ".", cwd=plugin)
