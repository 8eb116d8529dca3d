// JupyterLab loads a prebuilt extension through two functions. These are they, so no bundler is needed.
(() => {
  const here = document.currentScript.src;
  const wanted = ['application', 'apputils', 'cells', 'coreutils', 'mainmenu', 'notebook', 'outputarea', 'services', 'ui-components']
    .map(name => `@jupyterlab/${name}`)
    .concat('@lumino/widgets', 'yjs');
  let shared;

  (window._JUPYTERLAB ??= {})['@ganymede/lab'] = {
    init(scope) {
      shared = scope;
    },
    async get() {
      const { lab } = await import(new URL('lab.js', here));
      const load = async name => shared[name] && (await Object.values(shared[name])[0].get())();
      for (const name of wanted) lab[name.split('/').at(-1)] = await load(name);
      lab.lumino = await load('@lumino/coreutils');
      lab.widgetManager = await load('@jupyter-widgets/jupyterlab-manager'); // It need not be installed.
      const plugins = (await import(new URL('plugins.js', here))).default;
      return () => ({ __esModule: true, default: plugins });
    },
  };
})();
